"""Faults that users of other engines have hit in recurrent nodes."""

import dataclasses

import numpy as np
import pytest

import recurra
from support.cells import GATES, CellCase
from support.oracles import assert_close, engine_gradients, run_recurra


def one_unit(kind, x, attributes, **more):
    arrays = {
        "X": np.full((1, 1, 1), x, np.float32),
        "W": np.ones((1, GATES[kind], 1), np.float32),
        "R": np.zeros((1, GATES[kind], 1), np.float32),
    }
    return run_recurra(*CellCase(kind, hidden=1, attributes=attributes).model(arrays | more))[
        1
    ].item()


def test_an_activation_without_parameters_takes_its_own_defaults():
    got = one_unit("GRU", 1, {"activations": ["HardSigmoid", "Tanh"]})
    assert got == pytest.approx(0.2284782, abs=1e-7)


def test_input_forget_is_honoured():
    got = one_unit("LSTM", 2, {"input_forget": 1}, initial_c=np.full((1, 1, 1), 3, np.float32))
    assert got == pytest.approx(0.7360762, abs=2e-7)


def row_alone(case, arrays, row, length):
    alone = {n: x[:, row : row + 1] if n.startswith("initial") else x for n, x in arrays.items()}
    alone["X"] = arrays["X"][:length, row : row + 1]
    alone.pop("sequence_lens", None)
    return run_recurra(*case.model(alone))


@pytest.mark.parametrize("kind", GATES)
def test_padding_full_of_nan_is_never_read(kind):
    case = CellCase(kind, direction="bidirectional", lengths=(2, 5, 3))
    arrays = case.arrays()
    padding = np.arange(case.steps)[:, None] >= case.lengths
    arrays["X"][padding] = np.nan
    y, *states = run_recurra(*case.model(arrays))
    for row, length in enumerate(case.lengths):
        y_alone, *states_alone = row_alone(case, arrays, row, length)
        assert_close(y[:length, :, row], y_alone[:, :, 0], 1e-6)
        assert not y[length:, :, row].any()
        for state, alone in zip(states, states_alone, strict=True):
            assert_close(state[:, row], alone[:, 0], 1e-6)

    dy = np.where(padding[:, None, :, None], np.nan, np.ones_like(y))
    gradients = engine_gradients(*case.model(arrays, constant=()), {"Y": dy})
    assert all(np.isfinite(g).all() and g.any() for g in gradients.values())
    assert not gradients["X"][padding].any()


@pytest.mark.parametrize("kind", GATES)
def test_a_row_of_length_zero_keeps_its_state(kind):
    case = CellCase(kind, direction="bidirectional", lengths=(5, 0, 2))
    arrays = case.arrays()
    _, *states = run_recurra(*case.model(arrays))
    for state, name in zip(states, ("initial_h", "initial_c"), strict=False):
        np.testing.assert_array_equal(state[:, 1], arrays[name][:, 1])


@pytest.mark.parametrize("batch", [3, 8])
def test_a_linear_before_reset_gru_without_bias_equals_a_zero_bias(batch):
    case = CellCase("GRU", batch=batch, bias=False, attributes={"linear_before_reset": 1})
    arrays = case.arrays()
    zero = {"B": np.zeros((1, 6 * case.hidden), np.float32)}
    np.testing.assert_array_equal(
        run_recurra(*case.model(arrays))[0], run_recurra(*case.model(arrays | zero))[0]
    )


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("hidden", [4, 70, 600])
def test_a_row_is_the_same_alone_and_in_a_batch(kind, hidden):
    case = CellCase(kind, steps=20, batch=13, inputs=40, hidden=hidden)
    arrays = case.arrays()
    y = run_recurra(*case.model(arrays), threads=2)[0]
    for row in (0, 7, 12):
        np.testing.assert_allclose(
            y[:, :, row], row_alone(case, arrays, row, 20)[0][:, :, 0], rtol=0, atol=1e-6
        )


def test_a_constant_state_of_batch_one_is_named():
    case = CellCase("LSTM", batch=1)
    model, _ = case.model(case.arrays(), constant=("W", "R", "B", "initial_h", "initial_c"))
    feeds = {"X": dataclasses.replace(case, batch=4).arrays()["X"]}
    with pytest.raises(
        recurra.Error,
        match=r'LSTM node "cell".*"initial_h".*\[1, 1, 7\].*\[1, 4, 7\].*Export it again',
    ):
        run_recurra(model, feeds)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("kind", GATES)
def test_nan_stays_in_its_row(kind, precision):
    case = CellCase(kind, inputs=40, hidden=35)
    arrays = case.arrays()
    clean = run_recurra(*case.model(arrays), precision=precision)[0]
    arrays["X"][2, 1, 3] = np.nan
    y = run_recurra(*case.model(arrays), precision=precision)[0]
    assert np.isnan(y[2:, :, 1]).all()
    np.testing.assert_array_equal(y[:2], clean[:2])
    np.testing.assert_array_equal(y[:, :, [0, 2]], clean[:, :, [0, 2]])
