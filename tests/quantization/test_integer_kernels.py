"""The int8 kernels keep a file's integers: their sums are exact, on every instruction set."""

import numpy as np
import pytest
from onnx import helper
from onnx.numpy_helper import from_array
from onnx.reference import ReferenceEvaluator

import recurra
from support.models import make_model, op_model, parse_model
from support.oracles import assert_close, run_onnxruntime, run_recurra, run_unoptimized
from support.quantized import integer_steps

# The type of the weights, and their least and greatest value.
WEIGHTS = {
    "signed": (np.int8, -128, 127),
    "unsigned": (np.uint8, 0, 255),
    "signed_7_bits": (np.int8, -64, 64),
    "unsigned_7_bits": (np.uint8, 0, 128),
}
# Only the conversion to float32, and the sum of blocks of 512 terms, round.
ROUNDING = 3e-7


def draw(rng, shape, dtype, least=None, most=None):
    """Two in three are at an end of the range, where sums of 16 bits would saturate."""
    least, most = (np.iinfo(dtype).min, np.iinfo(dtype).max) if least is None else (least, most)
    return np.clip(rng.integers(2 * least - most, 2 * most - least, shape), least, most).astype(
        dtype
    )


def scaled_sums(op, x, w, x_zero, w_zero, **attributes):
    nodes = [
        helper.make_node(op, ["x", "w", "x_zero", "w_zero"], ["sums"], **attributes),
        helper.make_node("Cast", ["sums"], ["y"], to=1),
    ]
    return make_model(nodes, {"x": x}, ["y"], {"w": w, "x_zero": x_zero, "w_zero": w_zero})


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS.keys())
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "shape", [(1, 32, 8), (2, 33, 200), (7, 130, 70), (101, 1030, 17)], ids=str
)
def test_matrix_products_are_exact(shape, dtype, weights):
    rng, (rows, depth, columns) = np.random.default_rng(shape), shape
    x, x_zero = draw(rng, (rows, depth), dtype), draw(rng, (), dtype)
    w, w_zero = draw(rng, (depth, columns), *weights), draw(rng, columns, weights[0])
    model = scaled_sums("MatMulInteger", x, w, x_zero, w_zero)
    wanted = (np.int64(x) - x_zero) @ (np.int64(w) - w_zero)
    assert integer_steps(model, {"x": x}) == {"IntegerMatMul"}
    assert_close(run_recurra(model, {"x": x})[0], np.float64(wanted), ROUNDING)
    np.testing.assert_array_equal(run_unoptimized(model, {"x": x})[0], np.float32(wanted))


CONVOLUTIONS = {
    "pointwise": ((2, 40, 3, 5), (9, 40, 1, 1), {}),
    "padded": ((1, 5, 9, 31), (24, 5, 3, 3), {"pads": [1, 2, 0, 1]}),
    "strided": ((3, 17, 8, 9), (33, 17, 2, 3), {"strides": [3, 2], "auto_pad": "SAME_UPPER"}),
    "dilated": ((2, 3, 40), (8, 3, 11), {"dilations": [2], "pads": [7, 0]}),
    "deep": ((1, 70, 4, 4), (70, 70, 3, 3), {"pads": [1, 1, 1, 1]}),
    "volume": ((1, 2, 4, 5, 6), (8, 2, 2, 3, 3), {"dilations": [2, 1, 1], "pads": [1] * 6}),
}


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS.keys())
@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=CONVOLUTIONS.keys())
def test_convolutions_are_exact(case, weights):
    rng, (x_shape, w_shape, attributes) = np.random.default_rng(0), case
    x, x_zero = draw(rng, x_shape, weights[0]), weights[0](77)
    w, w_zero = draw(rng, w_shape, *weights), draw(rng, w_shape[0], weights[0])
    model = scaled_sums("ConvInteger", x, w, x_zero, w_zero, **attributes)
    centred = [np.float64(x) - x_zero, (np.float64(w).T - w_zero).T]
    plain, feeds = op_model("Conv", centred, **attributes)
    (wanted,) = ReferenceEvaluator(plain).run(None, feeds)
    assert integer_steps(model, {"x": x}) == {"IntegerConv"}
    assert_close(run_recurra(model, {"x": x})[0], wanted, ROUNDING)
    np.testing.assert_array_equal(run_unoptimized(model, {"x": x})[0], np.float32(wanted))


@pytest.mark.parametrize("shift", [-9, 0, 9])
@pytest.mark.parametrize("count", [1, 15, 1000])
def test_dynamic_rounding_is_onnxruntimes_to_the_bit(count, shift):
    x = np.random.default_rng(count).standard_normal((3, count), "f") + shift
    for given in (x, 0 * x):
        model, feeds = op_model("DynamicQuantizeLinear", [given], outputs=3)
        for got, wanted in zip(
            run_recurra(model, feeds), run_onnxruntime(model, feeds), strict=True
        ):
            np.testing.assert_array_equal(got, wanted, strict=True)


def microsoft_model(op, inputs, constant, outputs=1, **attributes):
    model, feeds = op_model(op, inputs, outputs=outputs, constant=constant, domain="com.microsoft")
    model.graph.node[0].attribute.extend(
        helper.make_attribute(*each) for each in attributes.items()
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feeds


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_an_lstm_of_one_row_rounds_as_onnxruntimes_does(direction, per_channel):
    rng, count = np.random.default_rng(0), 1 + (direction == "bidirectional")
    # Frames of very different sizes: a grid for each would give the small ones other results.
    x = rng.standard_normal((4, 1, 9), "f") * np.float32([0.02, 5, 0.02, 0.02])[:, None, None]
    w, r = (draw(rng, (count, depth, 140), np.uint8) for depth in (9, 35))
    shape = (count, 140) if per_channel else (count,)
    grid = [np.float32(rng.uniform(1e-3, 2e-3, shape)), np.full(shape, 120, np.uint8)]
    h, c, bias, peepholes = (
        rng.standard_normal(size, "f") / 3
        for size in [(count, 1, 35), (count, 1, 35), (count, 280), (count, 105)]
    )
    model, feeds = microsoft_model(
        "DynamicQuantizeLSTM",
        [x, w, r, bias, None, h, c, peepholes, *grid, *grid],
        {1, 2, 3, 7, 8, 9, 10, 11},
        outputs=3,
        hidden_size=35,
        direction=direction,
    )
    assert integer_steps(model, feeds) == {"IntegerLSTM"}
    for got, wanted in zip(run_recurra(model, feeds), run_onnxruntime(model, feeds), strict=True):
        assert_close(got, wanted, 1e-5)  # No state of these lies near a tie between two steps.


def test_old_files_round_their_bias_to_the_steps_of_the_sums():
    rng = np.random.default_rng(0)
    model = parse_model("""old (float[1, 16, 5] x) => (float[1, 8, 4] y) {
        q, scale, zero = DynamicQuantizeLinear(x)  step = Mul(scale, w_scale)
        steps = Div(b, step)  whole = Floor(steps)  bias = Cast<to = 6>(whole)
        sums = ConvInteger(q, w, zero, w_zero)  biased = Add(sums, bias)
        real = Cast<to = 1>(biased)  y = Mul(real, step) }""")
    weights = {"w": draw(rng, (8, 16, 2), np.uint8), "b": rng.standard_normal((8, 1), "f")}
    weights |= {"w_scale": np.float32(0.01), "w_zero": np.uint8(99)}
    feeds = {"x": rng.standard_normal((1, 16, 5), "f")}
    model.graph.initializer.extend(from_array(np.asarray(x), name) for name, x in weights.items())
    assert integer_steps(model, feeds) == {"IntegerConv"}
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], ROUNDING)


def test_weights_alone_leave_the_input_unrounded():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((3, 64), "f"), draw(rng, (64, 16), np.int8)
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scale"], ["real"]),
        helper.make_node("MatMul", ["x", "real"], ["y"]),
    ]
    model = make_model(nodes, {"x": x}, ["y"], {"w": w, "scale": np.float32(0.5)})
    assert_close(run_recurra(model, {"x": x})[0], np.float64(x) @ w / 2, 1e-6)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_packed_weights_are_restored(bits, has_zeros):
    rng = np.random.default_rng(0)
    x, scales, bias = (rng.standard_normal(shape, "f") for shape in [(2, 3, 40), (5, 3), 5])
    w = rng.integers(0, 256, (5, 3, 2 * bits), np.uint8)
    zeros = rng.integers(0, 256, (5, 2 if bits == 4 else 3), np.uint8) if has_zeros else None
    model, feeds = microsoft_model(
        "MatMulNBits",
        [x, w, scales, zeros, None, bias],
        {1, 2, 3, 5},
        K=40,
        N=5,
        bits=bits,
        block_size=16,
    )
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-6)


_RNG = np.random.default_rng(0)
_X, _GRID = _RNG.integers(0, 256, (2, 3, 4, 5), np.uint8), [np.float32(0.013), np.uint8(99)]
_A, _B = (_RNG.integers(0, 256, shape, np.uint8) for shape in [(40, 3), (9, 40)])
_SUMS = _RNG.integers(-9999, 9999, 9, np.int32)
# Forms that the quantisers' files for our models lack.
RARE_FORMS = {
    "old_softmax": (
        "QLinearSoftmax",
        [_X, *_GRID, np.float32(1 / 256), np.uint8(0)],
        {"opset": 11, "axis": 2},
    ),
    "no_zero_points": ("QLinearSigmoid", [_X, _GRID[0], None, np.float32(1 / 256), None], {}),
    "pool_channels_last": (
        "QLinearAveragePool",
        [_X, *_GRID, *_GRID],
        {"kernel_shape": [3, 3], "channels_last": 1},
    ),
    "global_channels_last": (
        "QLinearGlobalAveragePool",
        [_X, *_GRID, *_GRID],
        {"channels_last": 1},
    ),
    "gemm_to_floats": (
        "QGemm",
        [_A, *_GRID, _B, *_GRID, _SUMS],
        {"transA": 1, "transB": 1, "alpha": 0.5},
    ),
    "scale_for_each_column": (
        "MatMulIntegerToFloat",
        [
            _A.T.copy(),
            _B.T.copy(),
            _GRID[0],
            np.float32(_SUMS),
            _GRID[1],
            _B[:, 0].copy(),
            np.float32(_SUMS),
        ],
        {},
    ),
}


@pytest.mark.parametrize(("op", "inputs", "attributes"), RARE_FORMS.values(), ids=RARE_FORMS.keys())
def test_rare_forms_of_onnxruntimes_ops(op, inputs, attributes):
    model, feeds = microsoft_model(op, inputs, range(1, len(inputs)), **attributes)
    (got,), (wanted,) = run_recurra(model, feeds), run_onnxruntime(model, feeds)
    assert got.dtype == wanted.dtype
    if got.dtype == np.float32:
        assert_close(got, wanted, 1e-6)
    else:  # A tie may take either step.
        np.testing.assert_allclose(np.int32(got), np.int32(wanted), rtol=0, atol=1, strict=True)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_input_without_a_range_gives_nan(bad):
    x = np.ones((2, 40), "f")
    x[1, 3] = bad
    inputs = [x, np.ones((40, 8), np.int8), np.float32([1])]
    assert np.isnan(run_recurra(*microsoft_model("DynamicQuantizeMatMul", inputs, {1, 2}))[0]).all()


BYTES, SCALE = np.ones((2, 3), np.uint8), np.float32(1)
FAULTS = {
    "scale_fits_no_axis": ("DequantizeLinear", [BYTES, np.ones(2, "f")], r"the shape \[3\]"),
    "zero_of_another_type": ("DequantizeLinear", [BYTES, SCALE, np.int8(0)], "uint8.*int8"),
    "floats_for_integers": ("MatMulInteger", [np.float32(BYTES), BYTES.T], "Quantise it"),
    "wide_integers": ("QuantizeLinear", [SCALE, SCALE, np.int64(0)], "8 or 16 bits"),
}


@pytest.mark.parametrize(("op", "inputs", "words"), FAULTS.values(), ids=FAULTS.keys())
def test_a_fault_names_its_node_and_its_mend(op, inputs, words):
    with pytest.raises(recurra.Error, match=f'{op} node "node".*{words}'):
        run_recurra(*op_model(op, inputs))
