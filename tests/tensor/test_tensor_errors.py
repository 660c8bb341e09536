"""Bad shapes, indices and attributes get errors that name the node and the cause."""

import numpy as np
import pytest

import recurra
from support.models import op_model
from support.oracles import run_recurra

X = np.zeros((2, 3), np.float32)
BIG = 2**63 - 1

FAULTS = {
    "reshape_size": ("Reshape", [X, [4, -1]], {}, 'cannot reshape "x0" from [2, 3] to [4, -1]'),
    "reshape_two_open": ("Reshape", [X, [-1, -1]], {}, "more than one -1"),
    "reshape_negative": ("Reshape", [X, [-2, -3]], {}, "negative dimension"),
    "reshape_zero_past_rank": ("Reshape", [X, [6, 1, 0]], {}, "copies a size"),
    "reshape_overflow": ("Reshape", [X, [BIG, BIG]], {}, "overflows"),
    "reshape_float_shape": ("Reshape", [X, np.float32([6])], {}, "where integers belong"),
    "reshape_rank": ("Reshape", [X, [1] * 20], {}, "at most 12"),
    "squeeze_long_axis": ("Squeeze", [X, [1]], {}, "is not of size 1"),
    "squeeze_input_too_early": ("Squeeze", [X, [1]], {"opset": 11}, "only from opset 13"),
    "unsqueeze_twice": ("Unsqueeze", [X, [0, -4]], {}, "listed twice"),
    "unsqueeze_no_axes": ("Unsqueeze", [X], {}, "axes is missing"),
    "flatten_axis": ("Flatten", [X], {"axis": 3}, "axis 3 is out of range"),
    "expand_mismatch": ("Expand", [X, [4]], {}, "do not broadcast"),
    "expand_huge": ("Expand", [X, [2**40, 2, 3]], {}, "max_tensor_bytes"),
    "transpose_rank": ("Transpose", [X], {"perm": [0, 2, 1]}, "perm is [0, 2, 1]"),
    "transpose_twice": ("Transpose", [X], {"perm": [0, 0]}, "listed twice"),
    "slice_zero_step": ("Slice", [X, [0], [1], [0], [0]], {}, "step along axis 0 is 0"),
    "slice_lengths": ("Slice", [X, [0, 0], [1]], {}, "differ in length"),
    "split_sum": ("Split", [X, [BIG, BIG]], {"outputs": 2}, "does not split"),
    "split_uneven": ("Split", [X], {"outputs": 2, "axis": 1, "opset": 13}, "does not split"),
    "concat_shapes": ("Concat", [X, X.T], {"axis": 0}, "may differ only along axis 0"),
    "concat_types": ("Concat", [X, np.float64(X)], {"axis": 0}, "Cast one of them"),
    "tile_rank": ("Tile", [X, [2]], {}, "one count per axis"),
    "tile_overflow": ("Tile", [X, [1, 2**55]], {}, "overflows"),
    "pad_count": ("Pad", [X, [1, 1]], {}, "a start and an end for each"),
    "pad_overflow": ("Pad", [X, [BIG, 0, BIG, 0]], {}, "do not fit"),
    "pad_below_zero": ("Pad", [X, [-3, 0, 0, 0]], {}, "do not fit"),
    "pad_edge_of_nothing": (
        "Pad",
        [X[:0], [1, 0, 0, 0]],
        {"mode": "edge"},
        "no elements to repeat",
    ),
    "pad_mode": ("Pad", [X, [0] * 4], {"mode": "mirror"}, 'mode is "mirror"'),
    "gather_high": ("Gather", [X, [0, 2]], {}, 'index 2 in "x1" is out of range for axis 0'),
    "gather_low": ("Gather", [X, [-BIG]], {}, "out of range"),
    "gather_from_nothing": ("Gather", [X[:0], [0]], {}, "out of range"),
    "gather_floats": ("Gather", [X, np.float32([0])], {}, "where integers belong"),
    "gather_elements_shape": ("GatherElements", [X, [[0] * 4]], {}, "cannot index"),
    "gather_elements_index": ("GatherElements", [X, [[3]]], {"axis": 1}, "out of range"),
    "gather_nd_width": ("GatherND", [X, [[0, 0, 0]]], {}, "cannot index"),
    "gather_nd_batch": ("GatherND", [X, [[0]] * 3], {"batch_dims": 1}, "cannot index"),
    "scatter_nd_index": ("ScatterND", [X, [[1], [2]], X], {}, "out of range"),
    "scatter_into_nothing": ("ScatterND", [X[:0], [[0]], X[:1]], {}, "out of range"),
    "scatter_nd_updates": ("ScatterND", [X, [[0]], X], {}, "the indices pick [1, 3]"),
    "scatter_reduction": ("ScatterND", [X, [[0], [1]], X], {"reduction": "xor"}, "reduction is"),
    "reverse_length": ("ReverseSequence", [X, [1, 3, 0]], {}, "row 1 has length 3"),
    "reverse_rows": ("ReverseSequence", [X, [1]], {}, "one length per row"),
    "range_zero_step": ("Range", [0, 5, 0], {}, "delta is 0"),
    "range_huge": ("Range", [0, BIG, 1], {}, "max_tensor_bytes"),
    "range_nan": ("Range", [0.0, np.nan, 1.0], {}, "no end in reach"),
    "constant_of_shape_negative": ("ConstantOfShape", [[-1]], {}, "negative dimension"),
    "one_hot_depth": ("OneHot", [[0], -2, [0, 1]], {}, "negative dimension"),
    "one_hot_values": ("OneHot", [[0], 2, [1]], {}, "[off_value, on_value]"),
    "trilu_rank": ("Trilu", [X[0]], {}, "rank 2 or more"),
    "eye_like_rank": ("EyeLike", [X[0]], {}, "rank 2."),
    "blocks_uneven": ("SpaceToDepth", [X[None, None]], {"blocksize": 2}, "does not divide"),
    "blocks_zero": ("DepthToSpace", [X[None, None]], {"blocksize": 0}, "blocksize is 0"),
    "compress_past_end": ("Compress", [X, [False, False, True]], {"axis": 0}, "beyond the 2"),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS.keys())
@pytest.mark.parametrize("known", [True, False], ids=["known", "fed"])
def test_fault_is_named(fault, known):
    op, inputs, options, cause = fault
    constant = range(1, len(inputs)) if known else ()
    with pytest.raises(recurra.Error) as caught:
        run_recurra(*op_model(op, inputs, constant=constant, **options))
    assert f'{op} node "node"' in str(caught.value)
    assert cause in str(caught.value)


def test_non_zero_keeps_to_the_size_limit():
    model, feeds = op_model("NonZero", [np.ones((10, 10), bool)])
    with pytest.raises(recurra.Error, match="max_tensor_bytes"):
        run_recurra(model, feeds, limits=recurra.Limits(max_tensor_bytes=1000))
