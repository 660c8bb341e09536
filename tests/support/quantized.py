"""Float models to quantise, and ONNX Runtime's quantisers."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import recurra
from support.sequence_models import END, sequence_model

_CAUSAL = f"""
    a = Conv<pads=[2,0]>(x, w16x4x3, v16)  b = Relu(a)
    p = Pad(b, {{0,0,2,0,0,0}})  c = Conv(p, w40x16x3, v40)  d = LeakyRelu(c)
    e = Conv<group=40, pads=[1,0]>(d, w40x1x2)  f = Sigmoid(e)  g = Mul(d, f)  h = Add(g, d)
    t = Transpose<perm=[2,0,1]>(h)
    s = LSTM<hidden_size=36>(t, w1x144x40, u1x144x36, v1x288)  q = Squeeze(s, {{1}})
    r = GRU<hidden_size=33, linear_before_reset=1>(q, w1x99x36, u1x99x33, v1x198)
    k = Squeeze(r, {{1}})  j = Concat<axis=2>(k, q)
    m = MatMul(j, w69x20)  n = Add(m, v20)  o = Slice(n, {{1}}, {{{END}}}, {{2}})
    y = Transpose<perm=[1,2,0]>(o)"""
_IMAGE = """
    a = Conv<pads=[1,1,1,1], strides=[2,1]>(x, w12x4x3x3, v12)  b = Clip(a, {{0.}}, {{6.}})
    c = MaxPool<kernel_shape=[2,2], strides=[2,1]>(b)
    d = Conv<pads=[1,1,1,1]>(c, w24x12x3x3, v24)
    e = GlobalAveragePool(d)  f = Conv(e, w24x24x1x1)  g = Sigmoid(f)  h = Mul(d, g)
    i = AveragePool<kernel_shape=[2,2]>(h)  z = Resize(i, "", {1.,1.,1.,2.})
    j = Reshape(z, {0,48,-1})  t = Transpose<perm=[2,0,1]>(j)
    s, last = LSTM<hidden_size=32, direction="bidirectional">(t, w2x128x48, u2x128x32, v2x256)
    k = Transpose<perm=[1,0,2]>(last)  l = Flatten(k)
    m = Gemm<transB=1>(l, w18x64, v18)  one, two = Split<axis=1, num_outputs=2>(m)
    above = Greater(one, {{0.}})  n = Where(above, one, two)
    o = Softmax(n)  y = Concat<axis=1>(o, m)"""
_TEXT = """
    e = Gather(w50x40, x)  t = Transpose<perm=[1,0,2]>(e)  f = MatMul(t, w40x32)
    s = RNN<hidden_size=32>(f, w1x32x32, u1x32x32)  q = Squeeze(s, {1})
    b = Transpose<perm=[1,0,2]>(q)  k = Transpose<perm=[1,2,0]>(q)  scores = MatMul(b, k)
    c = MatMul(scores, b)  y = MatMul(c, w32x9)"""
# The body, the input as it is declared, and the input's shape.
MODELS = {
    "causal": (_CAUSAL, "float[B,4,T] x", (2, 4, 24)),
    "image": (_IMAGE, "float[B,4,12,W] x", (2, 4, 12, 7)),
    "text": (_TEXT, "int64[B,T] x", (2, 6)),
}


def float_model(name):
    """The model and its feeds. Each weight is scaled so that its sums stay near 1."""
    body, declared, shape = MODELS[name]
    model = sequence_model(body, inputs=declared, opset=19)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for tensor in model.graph.initializer:
        if tensor.name[0] in "wu" and tensor.name != "w50x40":
            array = numpy_helper.to_array(tensor)
            depth = array.shape[-1] if array.ndim == 3 and len(array) < 3 else array[0].size
            tensor.CopyFrom(numpy_helper.from_array(array * 2 / depth**0.5, tensor.name))
    rng = np.random.default_rng(1)
    x = rng.integers(0, 50, shape) if "int64" in declared else rng.standard_normal(shape, "f")
    return onnx.shape_inference.infer_shapes(model), {"x": x}


def _static(form, activations, weights, **more):
    if form == QuantFormat.QOperator:
        more["extra_options"] = {"ForceQuantizeNoInputCheck": True}  # or Where stays float
    return {"quant_format": form, "activation_type": activations, "weight_type": weights, **more}


_QDQ, _OPERATORS = QuantFormat.QDQ, QuantFormat.QOperator
_S8, _U8 = QuantType.QInt8, QuantType.QUInt8
# Signed weights mostly have 7 bits here: without VNNI, ONNX Runtime's own sums saturate otherwise.
FORMS = {
    "dynamic_signed": {"weight_type": _S8, "reduce_range": True},
    "dynamic_unsigned": {"weight_type": _U8, "op_types_to_quantize": ["Conv", "MatMul", "Gather"]},
    "dynamic_per_channel": {"weight_type": _S8, "reduce_range": True, "per_channel": True},
    "dynamic_both_factors": {
        "weight_type": _U8,
        "reduce_range": True,
        "extra_options": {"MatMulConstBOnly": False},
    },
    "qdq_signed": _static(_QDQ, _S8, _S8, reduce_range=True),
    "qdq_per_channel": _static(_QDQ, _U8, _S8, reduce_range=True, per_channel=True),
    "qdq_unsigned": _static(_QDQ, _U8, _U8),
    "qdq_float_weights": _static(_QDQ, _U8, _U8, extra_options={"AddQDQPairToWeight": True}),
    "qdq_16_bits": _static(
        _QDQ, QuantType.QUInt16, QuantType.QInt16, extra_options={"UseQDQContribOps": True}
    ),
    "qdq_4_bit_weights": _static(_QDQ, _U8, QuantType.QInt4, per_channel=True),
    "operators_signed": _static(_OPERATORS, _S8, _S8, reduce_range=True),
    "operators_per_channel": _static(_OPERATORS, _U8, _S8, reduce_range=True, per_channel=True),
    "operators_unsigned": _static(_OPERATORS, _U8, _U8),
}


def quantized_by_onnxruntime(model, feeds, **options):
    class Samples(quantization.CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    logging.disable(logging.WARNING)  # It advises on every call.
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, made = Path(folder, "float.onnx"), Path(folder, "small.onnx")
            onnx.save(model, source)
            if "quant_format" in options:
                quantization.quantize_static(source, made, Samples(), **options)
            else:
                quantization.quantize_dynamic(source, made, **options)
            return onnx.load(made)
    finally:
        logging.disable(logging.NOTSET)


def optimized_by_onnxruntime(model, level):
    """What ONNX Runtime saves at the level "EXTENDED" or "ALL"."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(
        onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}"
    )
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath, options.log_severity_level = f"{folder}/fused.onnx", 4
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, disabled_optimizers=["NchwcTransformer"]
        )
        return onnx.load(options.optimized_model_filepath)


def integer_steps(model, feeds):
    """The types of the ops that run on the int8 kernels."""
    steps = recurra.Session(model, threads=1)._engine.profile(feeds)
    return {op for op, *_ in steps if op.startswith("Integer")}
