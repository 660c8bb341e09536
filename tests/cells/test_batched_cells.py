"""Many rows of a cell, whose step takes both products in tiles that finish their gates."""

import numpy as np
import pytest
import torch

from support.cells import CellCase, torch_outputs
from support.oracles import run_recurra

KINDS = {"LSTM": {}, "GRU": {"linear_before_reset": 1}}
each_kind = pytest.mark.parametrize("kind", KINDS)


def assert_right(kind, threads=1, **sizes):
    case = CellCase(kind, attributes=KINDS[kind], **sizes)
    arrays = case.arrays(seed=case.hidden)
    wanted = torch_outputs(case, {name: torch.tensor(x).double() for name, x in arrays.items()})
    got = run_recurra(*case.model(arrays), threads=threads)
    for name, output in zip(case.outputs, got, strict=True):
        # A few units in the last place of states near 1.
        np.testing.assert_allclose(output, wanted[name], rtol=1e-6, atol=1.5e-6, err_msg=name)


@each_kind
def test_every_way_that_rows_and_units_fall_into_tiles(kind):
    for hidden in range(33, 50):
        assert_right(kind, hidden=hidden, inputs=1 + hidden % 7, batch=hidden - 23, steps=3)


@each_kind
@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    "options",
    [
        {"direction": "reverse", "layout": 1},
        {"bias": False, "state": False},
        {"direction": "bidirectional", "lengths": tuple(1 + row % 9 for row in range(26))},
    ],
    ids=["reverse_batch_first", "bare", "ragged_both_ways"],
)
def test_options(kind, threads, options):
    assert_right(kind, threads, hidden=130, inputs=21, batch=26, steps=9, **options)


@each_kind
def test_threads_share_the_units(kind):
    assert_right(kind, threads=4, hidden=260, inputs=8, batch=12, steps=6)


@each_kind
def test_nan_stays_in_its_row(kind):
    case = CellCase(kind, attributes=KINDS[kind], hidden=34, batch=14)
    arrays = case.arrays()
    clean = run_recurra(*case.model(arrays))[0]
    arrays["X"][1, 4, 0] = np.nan
    spoiled = run_recurra(*case.model(arrays))[0]
    assert np.isnan(spoiled[1:, :, 4]).all()
    np.testing.assert_array_equal(np.delete(spoiled, 4, 2), np.delete(clean, 4, 2))
