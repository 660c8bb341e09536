import numpy as np
import pytest
import torch
from onnx import TensorProto
from onnx.helper import make_node, np_dtype_to_tensor_dtype
from torch.nn import functional

from support.math_ops import FLOATS, INTEGERS, assert_same, check_against_torch, run_op
from support.models import make_model
from support.oracles import run_recurra

# Quarters, so that every kink below is among the points.
WIDE = np.arange(-18, 19) / 4
UNIT = np.linspace(-0.9, 0.9, 37)
POSITIVE = np.linspace(0.1, 9, 37)

CASES = {
    "Neg": (torch.neg, WIDE, {}),
    "Abs": (torch.abs, WIDE, {}),
    "Sign": (torch.sign, WIDE, {}),
    "Floor": (torch.floor, WIDE, {}),
    "Ceil": (torch.ceil, WIDE, {}),
    "Round": (torch.round, WIDE, {}),
    "Reciprocal": (torch.reciprocal, POSITIVE, {}),
    "Sqrt": (torch.sqrt, POSITIVE, {}),
    "Exp": (torch.exp, WIDE, {}),
    "Expm1": (torch.expm1, WIDE, {}),
    "Log": (torch.log, POSITIVE, {}),
    "Log1p": (torch.log1p, UNIT, {}),
    "Erf": (torch.erf, WIDE, {}),
    "Sin": (torch.sin, WIDE, {}),
    "Cos": (torch.cos, WIDE, {}),
    "Tan": (torch.tan, UNIT, {}),
    "Asin": (torch.asin, UNIT, {}),
    "Acos": (torch.acos, UNIT, {}),
    "Atan": (torch.atan, WIDE, {}),
    "Sinh": (torch.sinh, WIDE, {}),
    "Cosh": (torch.cosh, WIDE, {}),
    "Asinh": (torch.asinh, WIDE, {}),
    "Acosh": (torch.acosh, POSITIVE + 1, {}),
    "Atanh": (torch.atanh, UNIT, {}),
    "Sigmoid": (torch.sigmoid, WIDE, {}),
    "Tanh": (torch.tanh, WIDE, {}),
    "Relu": (torch.relu, WIDE, {}),
    "Softplus": (functional.softplus, WIDE, {}),
    "Softsign": (functional.softsign, WIDE, {}),
    "Mish": (functional.mish, WIDE, {}),
    "HardSwish": (functional.hardswish, WIDE, {}),
    "LeakyRelu": (lambda x: functional.leaky_relu(x, 0.25), WIDE, {"alpha": 0.25}),
    "ThresholdedRelu": (lambda x: functional.threshold(x, 1, 0), WIDE, {}),
    "Elu": (lambda x: functional.elu(x, 1.5), WIDE, {"alpha": 1.5}),
    "Selu": (lambda x: 3 * functional.elu(x, 2), WIDE, {"alpha": 2.0, "gamma": 3.0}),
    "Celu": (lambda x: functional.celu(x, 2), WIDE, {"alpha": 2.0}),
    "HardSigmoid": (lambda x: functional.hardtanh(x / 4 + 0.5, 0, 1), WIDE, {"alpha": 0.25}),
    "Swish": (functional.silu, WIDE, {}),
    "Swish-alpha": (lambda x: x * torch.sigmoid(2 * x), WIDE, {"alpha": 2.0}),
    "Shrink": (lambda x: functional.softshrink(x, 1.5), WIDE, {"lambd": 1.5, "bias": 1.5}),
    "Gelu": (functional.gelu, WIDE, {}),
    "Gelu-tanh": (lambda x: functional.gelu(x, approximate="tanh"), WIDE, {"approximate": "tanh"}),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", CASES)
def test_output_and_gradient_match_torch(name, dtype):
    function, x, attributes = CASES[name]
    check_against_torch(name.split("-")[0], [x], function, dtype, **attributes)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", CASES)
def test_nan_stays_in_its_own_element(name, dtype):
    _, x, attributes = CASES[name]
    x = x.astype(dtype)
    x[[3, -1]] = np.nan
    y = run_op(name.split("-")[0], x, **attributes)
    # ONNX defines Shrink as 0 wherever neither comparison holds.
    assert_same(np.isnan(y), np.isnan(x) & (name != "Shrink"))


@pytest.mark.parametrize(
    ("op", "activation"), [("SwiGLU", functional.silu), ("GeGLU", functional.gelu)]
)
@pytest.mark.parametrize("dtype", FLOATS)
def test_gated_activations(op, activation, dtype):
    check_against_torch(op, [WIDE, UNIT], lambda a, b: activation(a) * b, dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Abs", np.abs),
        ("Neg", np.negative),
        ("Sign", np.sign),
        ("BitwiseNot", np.invert),
        ("Relu", lambda x: np.maximum(x, 0)),
    ],
)
def test_integers_at_their_limits(op, function, dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.min + 1, 0, 1, 5, limits.max - 1, limits.max], dtype)
    assert_same(run_op(op, x), function(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_tests_for_nan_and_infinity(dtype):
    x = np.array([0, -np.inf, np.nan, np.inf, np.finfo(dtype).max] * 15, dtype)
    assert_same(run_op("IsNaN", x), np.isnan(x))
    assert_same(run_op("IsInf", x), np.isinf(x))
    assert_same(run_op("IsInf", x, detect_negative=0), np.isposinf(x))
    assert_same(run_op("IsInf", x, detect_positive=0), np.isneginf(x))
    assert not run_op("IsInf", x, detect_positive=0, detect_negative=0).any()


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, np.bool_])
def test_cast_between_all_types(source):
    x = (np.arange(75) * 1.25).astype(source)
    for target in [*FLOATS, *INTEGERS, np.bool_]:
        to = np_dtype_to_tensor_dtype(np.dtype(target))
        assert_same(run_op("Cast", x, to=to), x.astype(target))
        assert_same(run_op("CastLike", x, np.zeros(1, target)), x.astype(target))


@pytest.mark.parametrize("integer", [np.int32, np.int64])
def test_cast_with_a_few_large_numbers_among_many_small_ones(integer):
    limits, to = np.iinfo(integer), np_dtype_to_tensor_dtype(np.dtype(integer))
    x = np.linspace(-99, 99, 500, dtype=np.float32)
    wanted = x.astype(integer)
    x[[70, 140, 210, 280]] = np.nan, np.inf, -1e30, 2**30 + 128
    wanted[[70, 140, 210, 280]] = 0, limits.max, limits.min, 2**30 + 128
    assert_same(run_op("Cast", x, to=to), wanted)
    assert_same(run_op("Cast", wanted, to=TensorProto.FLOAT), wanted.astype(np.float32))


def test_every_float16_survives_and_every_tie_rounds_to_even():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_same(run_op("Cast", halves, to=TensorProto.FLOAT), halves.astype(np.float32))
    finite = np.append(halves[:0x7C00].astype(np.float32), np.float32(65536))
    ties = (finite[:-1] + finite[1:]) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), finite])
    with np.errstate(over="ignore"):
        assert_same(run_op("Cast", x, to=TensorProto.FLOAT16), x.astype(np.float16))


def test_dropout_nodes_without_names_draw_independent_masks():
    feeds = {"x": np.ones(20_000, np.float32)}
    nodes = [make_node("Dropout", ["x", "ratio", "on"], [name]) for name in "yz"]
    model = make_model(nodes, feeds, ["y", "z"], {"ratio": np.float32(0.5), "on": True})
    y, z = run_recurra(model, feeds)
    # The standard deviation of the share is 0.003.
    assert np.mean(y * z != 0) == pytest.approx(0.25, abs=0.012)
