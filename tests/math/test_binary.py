import numpy as np
import pytest
import torch
from onnx import helper

from support.math_ops import (
    FLOATS,
    INTEGERS,
    assert_same,
    check_against_torch,
    reference_op,
    run_op,
)
from support.models import make_model, op_model
from support.oracles import assert_close, run_onnxruntime, run_recurra


def halves(shape, seed):
    """Few distinct values, so that there are ties and zeros."""
    return np.random.default_rng(seed).integers(-4, 5, shape) / 2


DIFFERENTIABLE = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Sum": torch.add,
    "Mean": lambda a, b: (a + b) / 2,
}
SHAPES = [
    ((3, 11), (3, 11)),
    ((2, 3, 9), (3, 1)),
    ((), (5,)),
    ((4, 1, 3), (1, 5, 1)),
    # Rows of half a vector, of one and of two, in planes that do not all fit one tile.
    *(((70, 6, 1), (70, 1, width)) for width in (2, 4, 8, 16, 32)),
    ((0, 3), (3,)),
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_output_and_gradients_match_torch(op, shapes, dtype):
    check_against_torch(op, [halves(shapes[0], 0), halves(shapes[1], 1)], DIFFERENTIABLE[op], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_quotients_and_remainders(dtype):
    inputs = [halves((3, 11), 0) * 3, halves((11,), 1) + 0.25]
    check_against_torch("Div", inputs, torch.div, dtype)
    check_against_torch("Mod", inputs, torch.remainder, dtype)
    check_against_torch("Mod", inputs, torch.fmod, dtype, fmod=1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_prelu(dtype):
    check_against_torch(
        "PRelu",
        [halves((2, 3, 11), 0), halves((3, 1), 1)],
        lambda x, slope: torch.prelu(x, slope[:, 0]),
        dtype,
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_power_of_two_tensors_with_zeros_in_both(dtype):
    inputs = [np.abs(halves((9, 7), 0)), np.abs(halves((7,), 2)) * 2]
    check_against_torch("Pow", inputs, torch.pow, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, 0.5, -0.5, -1, -2, 1.5, 0.25])
def test_power_by_a_constant(exponent, dtype):
    x = np.linspace(0.5, 2, 19) * (-1 if exponent == round(exponent) else 1)
    check_against_torch("Pow", [x, float(exponent)], torch.pow, dtype, constant=[1])


def test_a_constant_exponent_still_broadcasts():
    x = np.arange(3, dtype=np.float32)
    assert_same(run_op("Pow", x, np.full((1, 1), 2, np.float32), constant=[1]), x[None] ** 2)


def test_powers_of_mixed_and_integer_types():
    base = np.array([-3, -1, -1, 1, 2, 3], np.int64)
    assert_same(run_op("Pow", base, np.int32([3, -3, -2, -5, -1, 39])), [-27, -1, 1, 1, 0, 3**39])
    assert_same(run_op("Pow", np.int32([4, 10]), np.float32(0.5)), np.int32([2, 3]))
    assert_same(run_op("Pow", np.float32(-1), np.int64([2**40 + 1, 2])), np.float32([-1, 1]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_where(dtype):
    mask = halves((5, 1, 9), 2) > 0
    inputs = [mask, halves((3, 9), 0), halves((3, 1), 1)]
    check_against_torch("Where", inputs, lambda a, b: torch.where(torch.tensor(mask), a, b), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_clip_with_values_on_its_bounds(dtype):
    x = halves((40,), 0)
    check_against_torch("Clip", [x, -1.0, 0.5], torch.clamp, dtype)
    check_against_torch("Clip", [x, 1.0, -1.0], torch.clamp, dtype)
    check_against_torch("Clip", [x, -1.0], torch.clamp, dtype)
    check_against_torch("Clip", [x, None, 0.5], lambda x, high: x.clamp(max=high), dtype)
    check_against_torch("Clip", [x], lambda x: x.clamp(-1, 1), dtype, opset=7, min=-1.0, max=1.0)


def test_sum_of_hundreds_of_inputs():
    inputs = [halves((2, 9), seed) for seed in range(300)]
    check_against_torch("Sum", inputs, lambda *x: sum(x), np.float32)
    check_against_torch("Max", inputs, lambda *x: torch.stack(x).amax(0), np.float32)


EXACT = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
BITWISE = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


def limits_of(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([low, low + 1, *([-7, -1] if low else []), 0, 1, 3, high - 1, high], dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_compare_exactly(dtype):
    x = limits_of(dtype)
    for op, function in (EXACT | BITWISE).items():
        assert_same(run_op(op, x[:, None], x), function(x[:, None], x))
    assert_same(run_op("Clip", x, dtype(1)), np.maximum(x, 1))
    assert_same(run_op("Where", x > 1, x, x[::-1]), np.where(x > 1, x, x[::-1]))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_and_shifts(dtype):
    a = limits_of(dtype)[:, None]
    b = a[a != 0]
    assert_same(run_op("Div", a, b), reference_op("Div", a, b))
    assert_same(run_op("Mod", a, b), np.mod(a, b))
    assert_same(run_op("Mod", a, b, fmod=1), np.fmod(a, b))
    counts = np.array([0, 1, 7, 8, 31, 32, 63, 64, 100], dtype)
    assert_same(run_op("BitShift", a, counts, direction="LEFT"), a << counts)
    assert_same(run_op("BitShift", a, counts, direction="RIGHT"), a >> counts)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", EXACT)
def test_nan_and_infinity_on_either_side(op, dtype):
    x = np.array([np.nan, -np.inf, -2, -1, 0, 0.5, 1, 3, np.inf], dtype)
    with np.errstate(invalid="ignore"):
        assert_same(run_op(op, x[:, None], x), EXACT[op](x[:, None], x))


@pytest.mark.parametrize("op", ["And", "Or", "Xor", "Equal"])
def test_logic(op):
    model, feeds = op_model(op, [halves((3, 70), 0) > 0, halves((70,), 1) > 0])
    assert_same(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0])


def random_view(rng, name, shape, dtype):
    """Nodes that make a transposed, sliced and partly broadcast view; its feed, and its value."""
    own = [1 if rng.random() < 0.25 else size for size in shape]
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    whole = (rng.standard_normal(np.array(own) * np.abs(steps)) * 9).astype(dtype)
    target = shape if rng.random() < 0.3 else own
    weights = {
        f"{name}.starts": np.where(steps > 0, 0, -1),
        f"{name}.ends": steps * 10**6,
        f"{name}.axes": np.arange(len(shape)),
        f"{name}.steps": steps,
    }
    nodes = [
        helper.make_node("Transpose", [name], [f"{name}.t"], perm=np.argsort(order).tolist()),
        helper.make_node("Slice", [f"{name}.t", *weights], [f"{name}.s"]),
        helper.make_node("Expand", [f"{name}.s", f"{name}.shape"], [f"{name}.view"]),
    ]
    value = np.broadcast_to(whole[tuple(slice(None, None, step) for step in steps)], target)
    return nodes, weights | {f"{name}.shape": np.array(target)}, whole.transpose(order), value


@pytest.mark.parametrize("seed", range(200))
def test_strided_and_broadcast_views(seed):
    rng = np.random.default_rng(seed)
    dtype = rng.choice([np.float32, np.float32, np.float64, np.int32])
    shape = rng.choice([1, 2, 3, 7, 8, 17, 33], rng.integers(1, 5))
    shape[rng.integers(len(shape))] = rng.choice([5, 130, 2000]) if shape.prod() < 600 else 2
    nodes, weights, feeds, values = [], {}, {}, []
    for name in "abc":
        own_nodes, own_weights, feeds[name], value = random_view(rng, name, shape, dtype)
        nodes += own_nodes
        weights |= own_weights
        values.append(value)
    axes = np.flatnonzero(rng.random(len(shape)) < 0.5)
    nodes += [
        helper.make_node("Mul", ["a.view", "b.view"], ["product"]),
        helper.make_node("Add", ["product", "c.view"], ["sum"]),
        helper.make_node("Max", ["sum", "a.view"], ["y"]),
        helper.make_node("ReduceSum", ["b.view", "axes"], ["total"], noop_with_empty_axes=1),
    ]
    model = make_model(nodes, feeds, ["y", "total"], weights | {"axes": axes})
    y, total = run_recurra(model, feeds, threads=1 + seed % 3)
    a, b, c = values
    assert_same(y, np.maximum(a * b + c, a))
    # A sum's rounding follows the sizes of its terms, which may cancel.
    exact = b.sum(tuple(axes), np.float64, keepdims=True)
    assert total.shape == exact.shape
    assert (np.abs(total - exact) <= 1e-6 * np.abs(b).sum(tuple(axes), keepdims=True)).all()


def test_threads_share_a_large_tensor():
    x = np.random.default_rng(0).standard_normal((5, 301, 503), np.float32)
    got = run_op("Mish", x, threads=3)
    assert_same(got, run_op("Mish", x))
    assert_close(got, torch.nn.functional.mish(torch.tensor(x).double()).numpy(), 1e-6)
