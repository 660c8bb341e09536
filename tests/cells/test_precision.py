"""bf16 and int8 against the exact answer."""

import numpy as np
import pytest

from support.cells import GATES, CellCase, torch_reference
from support.models import op_model
from support.oracles import run_recurra

# Errors in outputs no larger than 1. A factor keeps 8 significant bits in bf16, and is one of at
# least 127 levels across its column's range in int8.
BOUNDS = {"bf16": 2e-2, "int8": 1e-1}


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize(
    ("batch", "inputs", "hidden", "threads"), [(1, 64, 64, 1), (7, 45, 37, 1), (2, 530, 200, 2)]
)
@pytest.mark.parametrize("kind", GATES)
def test_cells_are_close_but_not_exact(kind, batch, inputs, hidden, threads, precision):
    attributes = {"linear_before_reset": 1} if kind == "GRU" else {}
    case = CellCase(
        kind,
        steps=30,
        batch=batch,
        inputs=inputs,
        hidden=hidden,
        direction="bidirectional",
        attributes=attributes,
    )
    arrays = case.arrays()
    y = run_recurra(*case.model(arrays), precision=precision, threads=threads)[0]
    error = np.abs(y - torch_reference(case, arrays, {})[0]["Y"])
    assert y.dtype == np.float32
    assert 1e-5 < error.max() < BOUNDS[precision]
    assert error.mean() < BOUNDS[precision] / 8


@pytest.mark.parametrize("precision", BOUNDS)
def test_each_channel_and_row_has_its_own_scale(precision):
    rng = np.random.default_rng(0)
    rows, columns = 10.0 ** rng.integers(-6, 6, (9, 1)), 10.0 ** rng.integers(-6, 6, 21)
    x, w = rng.standard_normal((9, 100)) * rows, rng.standard_normal((100, 21)) * columns / 10
    x[4] = 0
    (y,) = run_recurra(
        *op_model("MatMul", [np.float32(x), np.float32(w)], constant=[1]), precision=precision
    )
    assert 1e-5 < np.abs((y - x @ w) / rows / columns).max() < BOUNDS[precision]
    assert not y[4].any()


def test_one_large_input_among_zeros_costs_only_its_own_rounding():
    w = np.random.default_rng(0).uniform(-1, 1, (400, 16)).astype(np.float32)
    x = np.zeros((2, 400), np.float32)
    x[0, 7], x[1, 7], x[1, 9] = 1, 0.7, -0.3
    (y,) = run_recurra(*op_model("MatMul", [x, w], constant=[1]), precision="int8")
    np.testing.assert_allclose(y, x @ w, rtol=0, atol=1 / 126 + 2 / 254)


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize(("batch", "hidden"), [(11, 37), (31, 531), (115, 70)])
def test_a_row_has_the_same_bits_alone_and_among_many(precision, batch, hidden):
    case = CellCase("LSTM", steps=3, batch=batch, inputs=45, hidden=hidden, state=False)
    arrays = case.arrays()
    together = run_recurra(*case.model(arrays), precision=precision)[0]
    last = arrays | {"X": arrays["X"][:, -1:]}
    alone = run_recurra(*case.model(last), precision=precision)[0]
    np.testing.assert_array_equal(together[:, :, -1:], alone)
