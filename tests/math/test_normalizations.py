import numpy as np
import pytest
import torch
from torch.nn import functional

from support.math_ops import FLOATS, assert_same, check_against_torch, run_op
from support.models import op_model
from support.oracles import (
    assert_close,
    check_gradients,
    engine_gradients,
    run_onnxruntime,
    run_recurra,
)

EPSILON = 2.0**-10  # exact as an attribute


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((37, 3), -1), ((19, 8), 1), ((20, 67), -1), ((2, 2500), 1), ((3, 5, 9), 1), ((4, 0), 1)],
)
def test_softmax_matches_torch(shape, axis, dtype):
    x = normal(shape)
    check_against_torch("Softmax", x, lambda x: x.softmax(axis), dtype, axis=axis)
    check_against_torch("LogSoftmax", x, lambda x: x.log_softmax(axis), dtype, axis=axis)


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("attributes", [{}, {"axis": 0}, {"axis": 1}], ids=str)
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_old_opsets_flatten_from_the_axis_on(op, attributes, opset):
    x = normal((3, 4, 5))[0].round().astype(np.float32)
    model, feeds = op_model(op, [x], opset=opset, **attributes)
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-6)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [3, 21])
def test_softmax_of_masks_huge_values_and_nan(length, axis):
    x = np.zeros((6, length), np.float32)
    x[:5, 1] = [-np.inf, 3e38, -3e38, np.nan, np.inf]
    x[5] = -np.inf
    x = x if axis else x.T
    exact = torch.tensor(x).double()
    for op, wanted in {
        "Softmax": exact.softmax(axis),
        "LogSoftmax": exact.log_softmax(axis),
    }.items():
        np.testing.assert_allclose(run_op(op, x, axis=axis), wanted.numpy(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("shape", [(2,), (2, 1, 1)])
def test_log_softmax_keeps_the_loss_of_a_confident_answer(shape):
    x = np.float32([0, -30]).reshape(shape) * np.ones(shape[1:] and (2, 3), np.float32)
    np.testing.assert_allclose(run_op("LogSoftmax", x, axis=0)[0], -np.exp(-30), rtol=1e-6)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((37, 5), 1), ((3, 4, 33), -1), ((3, 4, 9), 1), ((2, 2500), 1)]
)
def test_layer_and_rms_normalization_match_torch(shape, axis, dtype):
    inner = shape[axis:]
    inputs = normal(shape, inner, inner)
    attributes = {"axis": axis, "epsilon": EPSILON}

    def layer(x, scale, bias=None):
        return functional.layer_norm(x, inner, scale, bias, EPSILON)

    def rms(x, scale):
        return functional.rms_norm(x, inner, scale, EPSILON)

    check_against_torch("LayerNormalization", inputs, layer, dtype, **attributes)
    check_against_torch("LayerNormalization", inputs[:2], layer, dtype, **attributes)
    check_against_torch("RMSNormalization", inputs[:2], rms, dtype, **attributes)


@pytest.mark.parametrize("scale", [(), (9,), (4, 1), (3, 1, 1), (3, 4, 9)], ids=str)
def test_layer_normalization_broadcasts_its_scale(scale):
    check_against_torch(
        "LayerNormalization",
        normal((3, 4, 9), scale, (4, 9)),
        lambda x, scale, bias: functional.layer_norm(x, (4, 9), eps=EPSILON) * scale + bias,
        np.float32,
        axis=1,
        epsilon=EPSILON,
    )


def test_layer_normalization_of_a_large_offset_on_threads():
    x = (normal((3001, 200))[0] + 1000).astype(np.float32)
    y, mean, inverse = run_op(
        "LayerNormalization", x, np.ones(200, np.float32), outputs=3, threads=3
    )
    exact = torch.native_layer_norm(torch.tensor(x).double(), (200,), None, None, 1e-5)
    # The mean is rounded to 6e-5, and so is each deviation from it.
    assert_close(y, exact[0].numpy(), 1e-4)
    assert_close(mean, exact[1].numpy(), 3e-7)
    assert_close(inverse, exact[2].numpy(), 1e-6)


def test_gradients_through_the_mean_and_the_inverse_deviation():
    inputs = normal((3, 7), (7,), (7,))
    model, feeds = op_model("LayerNormalization", inputs, outputs=3, stash_type=11)
    check_gradients(model, feeds)
    of_mean = engine_gradients(model, feeds, {"y1": np.ones((3, 1))}, ["x0"])["x0"]
    assert_close(of_mean, np.full((3, 7), 1 / 7), 1e-15)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(2, 6, 11), (2, 6, 3, 5)])
def test_normalization_of_channels_matches_torch(shape, dtype):
    inputs = normal(shape, 6, 6)

    def groups(count):
        return lambda x, scale, bias: functional.group_norm(x, count, scale, bias, EPSILON)

    def per_group(x, scale, bias):
        return groups(2)(x, scale.repeat_interleave(3), bias.repeat_interleave(3))

    how = {"epsilon": EPSILON, "num_groups": 2}
    check_against_torch("InstanceNormalization", inputs, groups(6), dtype, epsilon=EPSILON)
    check_against_torch("GroupNormalization", inputs, groups(2), dtype, **how)
    check_against_torch(
        "GroupNormalization", normal(shape, 2, 2), per_group, dtype, opset=18, **how
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_matches_torch(p, axis, dtype):
    check_against_torch(
        "LpNormalization",
        normal((5, 11)),
        lambda x: functional.normalize(x, p, axis),
        dtype,
        p=p,
        axis=axis,
    )


def test_lp_normalization_of_zeros_and_huge_values():
    x = np.float32([[0, 0], [3 * 2.0**100, 4 * 2.0**100]])
    assert_same(run_op("LpNormalization", x), np.float32([[0, 0], [0.6, 0.8]]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lp_normalization_at_the_ends_of_the_range(dtype):
    limits = np.finfo(dtype)
    x = np.array([[limits.max, -limits.max], [limits.tiny, -limits.tiny]], dtype)
    wanted = [[0.5**0.5, -(0.5**0.5)]] * 2
    np.testing.assert_allclose(run_op("LpNormalization", x), wanted, rtol=2 * limits.eps)


@pytest.mark.parametrize("dtype", FLOATS)
def test_mean_variance_normalization_matches_torch(dtype):
    def standardize(x):
        deviation, mean = torch.std_mean(x, (0, 2, 3), correction=0, keepdim=True)
        return (x - mean) / (deviation + EPSILON)

    inputs = normal((2, 3, 4, 5))
    check_against_torch("MeanVarianceNormalization", inputs, standardize, dtype, epsilon=EPSILON)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)])
def test_empty_tensors(shape):
    x, channels = np.zeros(shape, np.float32), np.ones(4, np.float32)
    assert run_op("LayerNormalization", x, np.ones(shape[-1], np.float32)).shape == shape
    assert run_op("InstanceNormalization", x, channels, channels).shape == shape
    assert run_op("GroupNormalization", x, channels, channels, num_groups=2).shape == shape
    assert run_op("LpNormalization", x).shape == shape
    assert run_op("Hardmax", x).shape == shape
    assert run_op("CumSum", x, 2).shape == shape


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_gradient_at_an_old_opset(op):
    check_gradients(*op_model(op, normal((2, 3, 2)), opset=9))


def test_float16_softmax_of_a_row_whose_sum_would_overflow():
    assert_same(
        run_op("Softmax", np.zeros(1 << 17, np.float16)), np.full(1 << 17, 2**-17, np.float16)
    )
