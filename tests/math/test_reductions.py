import numpy as np
import pytest
import torch

from support.math_ops import (
    FLOATS,
    INTEGERS,
    assert_same,
    check_against_torch,
    reference_op,
    run_op,
)
from support.models import op_model
from support.oracles import assert_close, check_gradients, run_onnxruntime, run_recurra


def product(x, axes, keepdim):
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x if keepdim else x.squeeze(axes)


REDUCTIONS = {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceProd": product,
    "ReduceSumSquare": lambda x, *how: x.square().sum(*how),
    "ReduceL1": lambda x, *how: torch.linalg.vector_norm(x, 1, *how),
    "ReduceL2": lambda x, *how: torch.linalg.vector_norm(x, 2, *how),
    "ReduceLogSum": lambda x, *how: x.sum(*how).log(),
    "ReduceLogSumExp": torch.logsumexp,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axes", [(0,), (1,), (-1,), (0, 3), (1, 2), (2,), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("op", REDUCTIONS)
def test_output_and_gradient_match_torch(op, axes, dtype):
    # Few distinct values, so that there are ties and zeros.
    values = [0.5, 1, 2] if op == "ReduceLogSum" else [-1, -0.5, 0, 0.5, 1, 1, 1, 2]
    x = np.random.default_rng(0).choice(values, (3, 4, 1, 11))
    keep = len(axes) == 1
    check_against_torch(
        op, [x, np.array(axes)], lambda x: REDUCTIONS[op](x, axes, keep), dtype, keepdims=int(keep)
    )


@pytest.mark.parametrize("length", [2, 3, 4, 8, 16, 17, 32, 100])
@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd"])
def test_many_short_rows_each_reduce_as_they_do_alone(op, length):
    x = np.random.default_rng(0).uniform(0.5, 1.5, (37, length)).astype(np.float32)
    x[5, -1] = np.nan
    got = run_op(op, x, np.array([1]))
    assert_close(got, REDUCTIONS[op](torch.tensor(x).double(), (1,), True).numpy(), 1e-5)
    assert_same(got, np.concatenate([run_op(op, row[None], np.array([1])) for row in x]))


@pytest.mark.parametrize("opset", [7, 11, 13, 17, 18, 21])
@pytest.mark.parametrize("axes", [None, [0, 2]], ids=str)
@pytest.mark.parametrize("op", REDUCTIONS)
def test_each_opset_matches_onnxruntime(op, axes, opset):
    x = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3, 4)).astype(np.float32)
    if axes is None:
        model, feeds = op_model(op, [x], opset=opset)
    elif opset >= (13 if op == "ReduceSum" else 18):
        model, feeds = op_model(op, [x, axes], opset=opset)
    else:
        model, feeds = op_model(op, [x], opset=opset, axes=axes)
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-6)


@pytest.mark.parametrize("attributes", [{}, {"axes": [1], "keepdims": 0}], ids=str)
@pytest.mark.parametrize("op", REDUCTIONS)
def test_gradients_with_axes_as_an_attribute(op, attributes):
    x = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3, 2))
    check_gradients(*op_model(op, [x], opset=10, **attributes))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_no_axes_may_mean_no_reduction(op):
    x = np.float32([[0.5, 2], [3, 4]])
    wanted = REDUCTIONS[op](torch.tensor(x)[None], (0,), False).numpy()
    assert_close(run_op(op, x, np.int64([]), noop_with_empty_axes=1), wanted, 1e-6)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_empty_tensors(op):
    x = np.zeros((2, 0, 3), np.float32)
    identities = {"ReduceMean": np.nan, "ReduceProd": 1, "ReduceMin": np.inf}
    identity = identities.get(op, -np.inf if "Log" in op or "Max" in op else 0)
    assert_same(run_op(op, x, [1]), np.full((2, 1, 3), identity, np.float32))
    assert run_op(op, x, [2]).shape == (2, 0, 1)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("axis", [0, 1])
def test_integers(dtype, axis):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (70, 19), dtype)
    assert_same(run_op("ReduceSum", x, [axis], keepdims=0), x.sum(axis, dtype))
    assert_same(run_op("ReduceProd", x | 1, [axis], keepdims=0), (x | 1).prod(axis, dtype))
    assert_same(run_op("ReduceMax", x, [axis], keepdims=0), x.max(axis))
    assert_same(run_op("ReduceMin", x, [axis], keepdims=0), x.min(axis))
    assert_same(
        run_op("ReduceMean", x % 100, [axis], keepdims=0), (x % 100).mean(axis).astype(dtype)
    )
    assert_same(run_op("ReduceMax", x[:0, :2], [0], keepdims=0), np.full(2, limits.min, dtype))
    assert_same(run_op("ArgMax", x, axis=axis, keepdims=0), x.argmax(axis))
    assert_same(run_op("CumSum", x, axis), x.cumsum(axis, dtype))


@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 31, 33, 64, 67, 1025, 5000])
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceSum"])
def test_nan_anywhere_in_a_run_reaches_only_its_result(op, length):
    places = np.unique(np.linspace(0, length - 1, 70).astype(int))
    x = np.ones((len(places) + 1, length), np.float32)
    x[np.arange(len(places)), places] = np.nan
    wanted = np.arange(len(x)) < len(places)
    assert_same(np.isnan(run_op(op, x, [1], keepdims=0)), wanted)
    assert_same(np.isnan(run_op(op, x.T, [0], keepdims=0)), wanted)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "axis"), [((1 << 22,), 0), ((1 << 20, 3), 0), ((4001, 777), 0), ((777, 4001), 1)]
)
def test_long_float32_sums_stay_accurate(shape, axis, threads):
    x = np.random.default_rng(0).random(shape, np.float32) + 100
    # A running float32 sum of the longest is off by several per cent.
    got = run_op("ReduceSum", x, [axis], keepdims=0, threads=threads)
    assert_close(got, x.sum(axis, np.float64), 5e-7)
    assert_same(got, run_op("ReduceSum", x, [axis], keepdims=0))
    got = run_op("ReduceMean", x[1:], [axis], keepdims=0, threads=threads)
    assert_close(got, x[1:].mean(axis, np.float64), 5e-7)


def test_log_sum_exp_of_huge_values():
    x = np.float32([[1000, 1000], [-1000, -1000], [-np.inf, -np.inf], [np.inf, 0]])
    wanted = torch.tensor(x).double().logsumexp(1).numpy()
    assert_close(run_op("ReduceLogSumExp", x, [1], keepdims=0), wanted, 1e-7)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("last", [0, 1])
def test_position_of_an_extreme_with_ties_and_nan(op, axis, last):
    x = np.random.default_rng(0).integers(0, 4, (5, 6, 37)).astype(np.float32)
    x[1, 2, [3, 30]] = np.nan
    attributes = {"axis": axis, "select_last_index": last, "keepdims": last}
    assert_same(run_op(op, x, **attributes), reference_op(op, x, **attributes))


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8, np.int64, np.uint64])
@pytest.mark.parametrize(("axis", "k"), [(0, 2), (1, 6), (-1, 0), (-1, 1), (-1, 9)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_breaks_ties_by_position(axis, k, largest, dtype):
    x = np.random.default_rng(0).integers(0, 9, (5, 6, 37)).astype(dtype)
    values, indices = run_op("TopK", x, [k], axis=axis, largest=largest, outputs=2)
    order = np.argsort(x.astype(float) * (-1 if largest else 1), axis, kind="stable")
    assert_same(indices, order.take(np.arange(k), axis))
    assert_same(values, np.take_along_axis(x, indices, axis))


@pytest.mark.parametrize("k", [1, 32, 33, 250, 499, 500])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_long_lanes_with_signs_and_nan(k, largest):
    rng = np.random.default_rng(k)
    x = np.float32([-np.inf, -0.0, 0.0, np.inf, np.nan, *rng.standard_normal(40)])
    x = rng.choice(x, (500, 3))
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, 0, kind="stable")
    assert_same(run_op("TopK", x, [k], axis=0, largest=largest, outputs=2)[1], order[:k])


def test_top_k_ranks_nan_highest_and_takes_k_as_an_attribute():
    x = np.float32([1, np.nan, np.inf, np.nan, -1])
    assert_same(run_op("TopK", x, k=4, opset=9, outputs=2)[1], [1, 3, 2, 0])
    assert_same(run_op("TopK", x, [4], largest=0, outputs=2)[1], [4, 0, 2, 1])


@pytest.mark.parametrize("dtype", FLOATS)
def test_top_k_gradient(dtype):
    x = np.random.default_rng(0).permutation(60).reshape(3, 5, 4) / 8
    check_against_torch("TopK", [x, [2]], lambda x: x.topk(2, 1).values, dtype, axis=1, outputs=2)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_running_totals_match_torch(axis, dtype):
    x = np.random.default_rng(0).integers(-4, 5, (3, 6, 5)) / 2
    check_against_torch("CumSum", [x, axis], lambda x: x.cumsum(axis), dtype)
    check_against_torch("CumProd", [x, axis], lambda x: x.cumprod(axis), dtype)
    check_against_torch("LogCumSumExp", [x], lambda x: x.logcumsumexp(axis), dtype, axis=axis)


@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
def test_reverse_and_exclusive_totals(op, reverse, exclusive):
    inputs = [np.random.default_rng(0).integers(-4, 5, (2, 6, 11)) / 2, np.array(1)]
    attributes = {"reverse": reverse, "exclusive": exclusive}
    assert_same(run_op(op, *inputs, **attributes), reference_op(op, *inputs, **attributes))
    check_gradients(*op_model(op, inputs, opset=26, **attributes))


def test_top_k_gradient_with_k_as_an_attribute():
    x = np.random.default_rng(0).standard_normal((3, 5))
    check_gradients(*op_model("TopK", [x], opset=9, k=2, outputs=2))


@pytest.mark.parametrize("shape", [(5, 531), (3, 4, 13), (11, 3)], ids=str)
@pytest.mark.parametrize("reverse", [0, 1])
def test_running_sums_of_many_lanes(shape, reverse):
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    for axis in range(len(shape)):
        flipped = (axis,) * reverse
        wanted = np.flip(np.flip(x, flipped).cumsum(axis, np.float64), flipped)
        assert_same(run_op("CumSum", x, axis, reverse=reverse), wanted.astype(np.float32))


@pytest.mark.parametrize("k", [1, 6, 40])
def test_top_k_finds_a_nan_late_in_a_long_lane(k):
    x = np.random.default_rng(0).permutation(1000).astype(np.float32)
    x[900] = np.nan
    assert_same(run_op("TopK", x, [k], outputs=2)[1], np.argsort(x)[::-1][:k])
