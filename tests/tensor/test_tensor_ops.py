"""The ops that move elements, against ONNX's reference implementation and finite differences."""

import dataclasses

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from support.models import make_model, op_model
from support.oracles import (
    check_gradients,
    engine_gradients,
    run_onnxruntime,
    run_recurra,
    run_unoptimized,
)

INT64 = np.iinfo(np.int64)


class Data:
    """An input of this shape that takes the element type under test."""

    def __init__(self, *shape):
        self.shape = shape

    def draw(self, rng, dtype):
        if np.dtype(dtype).kind == "f":
            return rng.standard_normal(self.shape).astype(dtype)
        return rng.integers(0, 2 if dtype is np.bool_ else 100, self.shape).astype(dtype)


@dataclasses.dataclass
class Case:
    op: str
    inputs: tuple
    attributes: dict
    opset: int
    outputs: int
    oracle: object

    def build(self, dtype, known=True):
        """The model and its feeds. With `known`, all inputs but the data are initializers."""
        rng = np.random.default_rng(0)
        arrays = [
            x.draw(rng, dtype) if isinstance(x, Data) else np.int64(x) if type(x) is list else x
            for x in self.inputs
        ]
        constant = [i for i, x in enumerate(self.inputs) if known and not isinstance(x, Data)]
        return op_model(
            self.op,
            arrays,
            outputs=self.outputs,
            constant=constant,
            opset=self.opset,
            **self.attributes,
        )


def reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def case(op, *inputs, opset=21, outputs=1, oracle=reference, **attributes):
    return Case(op, inputs, attributes, opset, outputs, oracle)


def by_numpy(function):
    return lambda model, feeds: [function(feeds["x0"])]


def box(*axes):
    """The index tuples of a grid, as exporters write a slice assignment."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).astype(np.int64)


def take_along(indices, axis):
    """GatherElements, whose indices may be shorter than the data along every axis."""

    def take(x):
        grid = list(np.indices(np.shape(indices)))
        grid[axis] = np.array(indices)
        return x[tuple(grid)]

    return by_numpy(take)


PICKS = [[[2, 0], [-1, 1]], [[0, 0], [1, -3]]]
CASES = {
    "identity": case("Identity", Data(2, 3)),
    "reshape_copies_and_infers": case("Reshape", Data(2, 3, 4), [0, -1, 2]),
    "reshape_to_scalar": case("Reshape", Data(1, 1), []),
    "reshape_allowzero": case("Reshape", Data(0, 3), [3, 0], allowzero=1),
    "flatten": case("Flatten", Data(2, 3, 4), axis=-1),
    "flatten_after_last_axis": case("Flatten", Data(2, 3), axis=2),
    "squeeze_all": case("Squeeze", Data(1, 3, 1)),
    "squeeze_input": case("Squeeze", Data(1, 3, 1), [-1]),
    "squeeze_attribute": case("Squeeze", Data(1, 3, 1), axes=[0], opset=11),
    "unsqueeze_unsorted": case("Unsqueeze", Data(2, 3), [-1, 0]),
    "unsqueeze_attribute": case("Unsqueeze", Data(2, 3), axes=[0, 2], opset=7),
    "expand_both_ways": case("Expand", Data(3, 1), [2, 1, 4]),
    "expand_to_empty": case("Expand", Data(1, 2), [0, 2]),
    "transpose_default": case("Transpose", Data(2, 3, 4)),
    "transpose_perm": case("Transpose", Data(2, 3, 4), perm=[1, 2, 0]),
    "depth_to_space": case("DepthToSpace", Data(1, 8, 2, 3), blocksize=2),
    "depth_to_space_crd": case("DepthToSpace", Data(2, 8, 1, 2), blocksize=2, mode="CRD"),
    "space_to_depth": case("SpaceToDepth", Data(1, 2, 4, 6), blocksize=2),
    "space_to_depth_crd": case("SpaceToDepth", Data(1, 2, 4, 2), blocksize=2, mode="CRD", opset=28),
    "slice": case("Slice", Data(4, 5), [1, -4], [3, 100]),
    "slice_steps": case("Slice", Data(4, 7), [5, 0], [0, 4], [-1, 0], [-2, 3]),
    "slice_reverses": case("Slice", Data(4, 2), [-1], [INT64.min], [0], [-1]),
    "slice_huge_step": case("Slice", Data(4), [1], [INT64.max], [0], [INT64.max]),
    "slice_empty": case("Slice", Data(4, 2), [3], [1]),
    "slice_int32": case("Slice", Data(4, 2), np.int32([1]), np.int32([3])),
    "slice_attributes": case("Slice", Data(4, 5), starts=[1], ends=[-1], axes=[1], opset=9),
    "split_equal": case("Split", Data(2, 6), axis=1, outputs=3, opset=13),
    "split_sizes": case("Split", Data(5, 2), [2, 0, 3], outputs=3),
    "split_short_last": case("Split", Data(7), num_outputs=3, outputs=3),
    "split_attribute": case("Split", Data(2, 5), axis=-1, split=[1, 4], outputs=2, opset=11),
    "concat": case("Concat", Data(2, 1, 3), Data(2, 0, 3), Data(2, 2, 3), axis=-2),
    "concat_empty_cache": case(
        "Concat",
        Data(1, 0, 3),
        Data(2, 2, 3),
        Data(1, 0, 1),
        axis=1,
        oracle=lambda _, feeds: [feeds["x1"]],
    ),
    "concat_one": case("Concat", Data(2, 3), axis=0),
    "tile": case("Tile", Data(2, 1, 3), [2, 3, 2]),
    "tile_zero_times": case("Tile", Data(2, 3), [0, 2]),
    "pad_zeros": case("Pad", Data(2, 3), [1, 0, 2, 3]),
    "pad_value_and_axes": case("Pad", Data(2, 3, 2), [1, 2, 0, 1], Data(), [-1, 0]),
    "pad_crops": case("Pad", Data(4, 5), [-1, 2, 1, -2]),
    "pad_crops_everything": case("Pad", Data(2, 3), [-3, 0, 4, 1]),
    "pad_empty_input": case("Pad", Data(0, 2), [1, 1, 1, 0]),
    "pad_edge": case("Pad", Data(2, 3), [2, 1, 0, 3], mode="edge"),
    "pad_reflect": case("Pad", Data(3, 4), [2, 1, 1, 3], mode="reflect"),
    "pad_reflect_many_times": case(
        "Pad",
        Data(3, 1),
        [11, 2, 9, 1],
        mode="reflect",
        oracle=by_numpy(lambda x: np.pad(x, [(11, 9), (2, 1)], "reflect")),
    ),
    "pad_wrap_many_times": case("Pad", Data(2, 3), [5, 1, 0, 8], mode="wrap"),
    "pad_attributes": case("Pad", Data(2, 3), pads=[0, 1, 1, 0], value=1.0, opset=7),
    "gather_scalar": case("Gather", Data(3, 4), np.int64(-1), axis=1),
    "gather_evenly_spaced": case("Gather", Data(2, 9), [[7, 5], [3, 1]], axis=1),
    "gather_mixed_signs": case("Gather", Data(5, 2), [-1, 0, 1]),
    "gather_repeats": case("Gather", Data(4, 5), np.int32([[3, 0, 3], [1, 3, 3]])),
    "gather_one_row_twice": case("Gather", Data(3, 2), [1, 1]),
    "gather_windows_overlap": case("Gather", Data(5), [[0, 1, 2], [1, 2, 3]]),
    "gather_inner_axis": case("Gather", Data(2, 4, 3), [3, 0, 1], axis=1),
    "gather_nothing": case("Gather", Data(3, 2), [], oracle=by_numpy(lambda x: x[:0])),
    "gather_elements": case(
        "GatherElements", Data(2, 3, 4), PICKS, axis=1, oracle=take_along(PICKS, 1)
    ),
    "gather_elements_last": case(
        "GatherElements", Data(3, 2, 3), PICKS, axis=-1, oracle=take_along(PICKS, 2)
    ),
    "gather_nd": case("GatherND", Data(3, 4, 2), [[2, -1], [0, 1], [2, 3]]),
    "gather_nd_box": case("GatherND", Data(3, 5, 2), box([2, 1], [0, 2, 4])),
    "gather_nd_diagonal": case("GatherND", Data(3, 3), [[0, 0], [1, 1], [2, 2]]),
    "gather_nd_batch": case("GatherND", Data(2, 3, 2), [[[1], [2]], [[0], [0]]], batch_dims=1),
    "scatter_elements": case("ScatterElements", Data(3, 4), [[1, -1], [0, 2]], Data(2, 2), axis=1),
    "scatter_nd": case("ScatterND", Data(4, 3, 2), [[3, 0], [0, -1], [1, 1]], Data(3, 2)),
    "scatter_nd_box": case(
        "ScatterND", Data(2, 6, 8), box([1], range(1, 6), range(7)), Data(1, 5, 7)
    ),
    "scatter_nd_flat_box": case(
        "ScatterND", Data(4, 6), box([3, 1], [0, 2, 4]).reshape(6, 2), Data(6)
    ),
    "scatter_nd_almost_a_box": case("ScatterND", Data(9), [[0], [1], [4], [6]], Data(4)),
    "scatter_nd_everything": case("ScatterND", Data(2, 3), [[0], [1]], Data(2, 3)),
    "reverse_sequence": case("ReverseSequence", Data(4, 3, 2), [4, 1, 2]),
    "reverse_sequence_batch_first": case(
        "ReverseSequence", Data(2, 4), [3, 4], batch_axis=0, time_axis=1
    ),
    "trilu_upper": case("Trilu", Data(2, 3, 4)),
    "trilu_lower": case("Trilu", Data(4, 3), np.int64(-1), upper=0),
    "trilu_far_diagonal": case("Trilu", Data(2, 3), np.int64(7)),
    "compress_flat": case("Compress", Data(2, 3), np.bool_([0, 1, 1, 0, 1])),
    "compress_axis": case("Compress", Data(2, 3, 2), np.bool_([1, 0, 1]), axis=1),
    "compress_nothing": case("Compress", Data(2, 3), np.bool_([0, 0]), axis=0),
}
REDUCTIONS = {
    f"{name}_{reduction}": case(*arguments, reduction=reduction, opset=29)
    for reduction in ("add", "mul", "max", "min", "mean")
    for name, arguments in {
        "scatter_elements": ("ScatterElements", Data(3, 2), [[0, 1], [0, 2], [-3, 1]], Data(3, 2)),
        "scatter_nd": ("ScatterND", Data(3, 5), [[2], [0], [2]], Data(3, 5)),
    }.items()
}
WITHOUT_GRADIENTS = {
    "shape": case("Shape", Data(2, 0, 3)),
    "shape_part": case("Shape", Data(2, 3, 4), start=-2, end=9),
    "size": case("Size", Data(2, 3)),
    "non_zero": case("NonZero", Data(3, 2, 4)),
    "eye_like": case("EyeLike", Data(3, 4), k=-1),
    "eye_like_typed": case("EyeLike", Data(4, 2), k=1, dtype=6),
    "one_hot": case(
        "OneHot",
        [[0, -1], [5, 1]],
        np.int64(3),
        Data(2),
        axis=1,
        oracle=lambda model, feeds: [
            feeds["x2"][[[[1, 0], [0, 0], [0, 1]], [[0, 0], [0, 1], [0, 0]]],]
        ],
    ),
}
# One type of each size, and of each kind.
DTYPES = (np.float32, np.float64, np.float16, np.int64, np.int32, np.uint8, np.bool_)


def table(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases.keys())


def assert_same(got, wanted):
    assert len(got) == len(wanted)
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def read_through_views(model, feeds):
    """The same model, fed transposes that it turns back, so that the op meets strided inputs."""
    nodes = [helper.make_node("Transpose", [f"{name}.T"], [name]) for name in feeds]
    weights = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    turned = {f"{name}.T": x.T.copy() for name, x in feeds.items()}
    outputs = [output.name for output in model.graph.output]
    opset = model.opset_import[0].version
    return make_model([*nodes, *model.graph.node], turned, outputs, weights, opset=opset), turned


@table(CASES | WITHOUT_GRADIENTS)
@pytest.mark.parametrize("known", [True, False], ids=["known", "fed"])
def test_op_matches_its_oracle(case, known):
    for dtype in DTYPES:
        model, feeds = case.build(dtype, known)
        wanted = case.oracle(model, feeds)
        assert_same(run_recurra(model, feeds), wanted)
        assert_same(run_unoptimized(*read_through_views(model, feeds)), wanted)


@table(REDUCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int64, np.uint64])
def test_scatter_reduces(case, dtype):
    model, feeds = case.build(dtype)
    with np.errstate(over="ignore"):
        (wanted,) = reference(model, feeds)
    (got,) = run_recurra(model, feeds)
    # Only the order of three terms may differ.
    np.testing.assert_allclose(got, wanted, rtol=1e-6, strict=True)


@table(CASES | REDUCTIONS)
@pytest.mark.parametrize("known", [True, False], ids=["known", "fed"])
def test_gradient_matches_finite_differences(case, known):
    check_gradients(*case.build(np.float64, known))


@table(CASES | REDUCTIONS)
def test_float16_gradient_is_the_float64_one_rounded(case):
    model, feeds = case.build(np.float16)
    rng = np.random.default_rng(1)
    seeds = {"y0": rng.standard_normal(run_recurra(model, feeds)[0].shape).astype(np.float16)}
    got = engine_gradients(model, feeds, seeds)
    wide_model, _ = case.build(np.float64)
    wide_feeds, wide_seeds = ({k: np.float64(v) for k, v in d.items()} for d in (feeds, seeds))
    for name, wanted in engine_gradients(wide_model, wide_feeds, wide_seeds).items():
        assert got[name].dtype == np.float16
        # A few roundings to 11 bits, of sums below 8.
        np.testing.assert_allclose(got[name], wanted, rtol=2e-3, atol=8e-3)


@pytest.mark.parametrize("shape", [(2, 8, 8), (1, 9, 31), (3, 40, 17), (1, 7, 20)], ids=str)
def test_transpose_of_bytes(shape):
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    (got,) = run_recurra(*op_model("Transpose", [x], perm=[0, 2, 1]))
    assert_same(got, x.transpose(0, 2, 1))


def test_scatter_product_has_a_gradient_where_factors_are_zero():
    inputs = [np.float64([2, 0, 3]), np.int64([0, 0, 1, 2, 2]), np.float64([0, 5, 7, 0, 0])]
    check_gradients(*op_model("ScatterElements", inputs, reduction="mul"))


def test_scatter_leaves_its_input_for_later_readers():
    nodes = [
        helper.make_node("Neg", ["x"], ["cache"]),
        helper.make_node("Slice", ["cache", "zero", "one"], ["old_row"]),
        helper.make_node("ScatterND", ["cache", "first", "row"], ["updated"]),
        helper.make_node("Concat", ["updated", "old_row"], ["y"], axis=0),
    ]
    feeds = {"x": np.float32([[1, 2], [3, 4]]), "row": np.float32([[8, 9]])}
    weights = {"zero": [0], "one": [1], "first": [[0]]}
    (y,) = run_recurra(make_model(nodes, feeds, ["y"], weights), feeds)
    np.testing.assert_array_equal(y, [[8, 9], [-3, -4], [-1, -2]])


@pytest.mark.parametrize(
    "bounds",
    [
        np.int64([2, 11, 3]),
        np.int32([5, -3, -2]),
        np.int16([4, 1, 1]),
        np.float32([0, 1, 0.25]),
        np.float64([1, -1, -0.5]),
    ],
    ids=lambda bounds: bounds.dtype.name,
)
def test_range(bounds):
    model, feeds = op_model("Range", list(bounds))
    assert_same(run_recurra(model, feeds), run_onnxruntime(model, feeds))


def test_range_spans_all_of_int64():
    model, feeds = op_model("Range", list(np.int64([INT64.min, INT64.max, 2**62])))
    assert run_recurra(model, feeds)[0].tolist() == [-(2**63), -(2**62), 0, 2**62]


@pytest.mark.parametrize("shape", [[2, 3], [], [0, 2]])
def test_constant_of_shape(shape):
    value = numpy_helper.from_array(np.int16([7]))
    model, feeds = op_model("ConstantOfShape", [np.int64(shape)], value=value)
    assert_same(run_recurra(model, feeds), [np.full(shape, 7, np.int16)])
