"""For each op, how to draw a node of it: a function of a GraphBuilder and the op's type."""

import dataclasses
import math

import numpy as np
import onnx.parser
from graph_builder import Unsuitable
from onnx import TensorProto, helper, numpy_helper

RECIPES = {}


def recipe(ops):
    def register(function):
        RECIPES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


# Elementwise ops.


@recipe(
    "Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish IsInf "
    "IsNaN LeakyRelu Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus "
    "Softsign Swish Tan Tanh ThresholdedRelu Dropout"
)
def unary(g, op):
    g.add(op, g.pick(), alpha=g.choose(None, 0.3, 1.5), approximate=g.choose("none", "tanh"))


@recipe("Acos Acosh Asin Atanh Log Log1p Sqrt")
def unary_with_a_domain(g, op):
    g.add(op, g.add("Cosh" if op == "Acosh" else "Sigmoid", g.pick()))


@recipe(
    "Add Sub Mul Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod BitwiseAnd "
    "BitwiseOr BitwiseXor"
)
def binary(g, op):
    x = g.pick(np.int64 if op.startswith("Bit") or g.between(0, 5) == 0 else np.float32)
    if op in ("Div", "Mod") and x.array.dtype == np.int64:
        g.add(op, x, g.leaf(g.choose(-3, 2)))
    else:
        g.add(op, *g.rng.permutation([x, g.partner(x)]), fmod=1)


@recipe("Sum Mean")
def variadic(g, op):
    x = g.pick()
    g.add(op, x, *(g.partner(x) for _ in range(g.between(0, 2))))


@recipe("PRelu Pow Clip")
def with_parameters(g, op):
    x = g.pick()
    low, high = np.float32(g.rng.uniform([-1, 0.1], [-0.1, 1]))
    g.add(op, x, slope=g.partner(x), Y=np.float32(g.choose(2, 3)), min=low, max=high)


@recipe("GeGLU SwiGLU")
def gated(g, op):
    x = g.pick(rank=(1, 5))
    g.add(op, x, g.fresh(x.shape))


@recipe("And Or Xor Not")
def logical(g, op):
    x = g.pick(np.bool_)
    g.add(op, x, B=g.partner(x))


@recipe("BitwiseNot BitShift")
def bits(g, op):
    x = g.pick(np.uint8)
    g.add(op, x, Y=g.fresh(x.shape, np.uint8), direction=g.choose("LEFT", "RIGHT"))


@recipe("Where")
def where(g, op):
    x = g.pick()
    g.add(op, g.add("Greater", x, g.weight()), x, g.partner(x))


@recipe("Cast CastLike")
def cast(g, op):
    to = g.choose(TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL)
    g.add(op, g.pick(None), to=to, target_type=np.float32(0))


# Ops along axes.


@recipe(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def reduce(g, op):
    x = g.pick(rank=(1, 5))
    g.add(
        op, g.add("Abs", x) if op == "ReduceLogSum" else x, axes=g.axes(x.rank), keepdims=g.flag()
    )


@recipe("ArgMax ArgMin Softmax LogSoftmax Hardmax CumSum CumProd LogCumSumExp LpNormalization")
def along_one_axis(g, op):
    x = g.pick(rank=(1, 5))
    options = {name: g.flag() for name in ("keepdims", "exclusive", "reverse")}
    if op == "LogCumSumExp":
        options["exclusive"] = 0  # Otherwise it starts at minus infinity.
    g.add(op, x, axis=g.axis(x.rank), p=g.choose(1, 2), **options)


@recipe("TopK")
def top_k(g, op):
    x = g.pick(rank=(1, 5))
    axis = g.axis(x.rank)
    k = g.between(1, x.shape[axis])
    g.add(op, x, outputs=2, axis=axis, k=k, K=[k], largest=g.flag())


@recipe("LayerNormalization RMSNormalization")
def normalize_trailing_axes(g, op):
    x = g.pick(rank=(1, 5))
    axis = g.axis(x.rank)
    g.add(op, x, g.weight(*x.shape[axis:]), B=g.weight(*x.shape[axis:]), axis=axis, epsilon=0.01)


@recipe("BatchNormalization GroupNormalization InstanceNormalization")
def normalize_channels(g, op):
    x = g.pick(rank=(3, 5))
    channels = x.shape[1]
    if op == "GroupNormalization" and g.opset < 21:
        raise Unsuitable  # ONNX has withdrawn the earlier form.
    inputs = [g.weight(channels), g.weight(channels)]
    if op == "BatchNormalization":
        inputs += [g.weight(channels), np.float32(g.rng.uniform(0.5, 2, channels))]
    g.add(op, x, *inputs, epsilon=0.01, num_groups=math.gcd(channels, 6))


@recipe("LRN")
def normalize_locally(g, op):
    g.add(op, g.pick(rank=4), size=g.choose(1, 3, 5), alpha=0.5)


@recipe("MeanVarianceNormalization")
def normalize_over_axes(g, op):
    x = g.pick(rank=(2, 5))
    g.add(op, x, axes=sorted(g.axes(x.rank)))


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(g, op):
    x = g.pick(rank=(2, 4))
    labels = g.rng.integers(x.shape[1], size=x.shape[:1] + x.shape[2:])
    g.add(op, x, labels, reduction=g.choose("none", "sum", "mean"))


# Products, windows and cells.


def with_bias(g, op, result):
    if g.flag():
        g.add("Add", result, g.weight(result.shape[-1]) if op == "MatMul" else g.partner(result))


@recipe("MatMul")
def matmul(g, op):
    x = g.pick(rank=(1, 4))
    batch = x.shape[:-2] if g.between(0, 3) == 0 else ()
    with_bias(g, op, g.add(op, x, g.weight(*batch, x.shape[-1], g.between(1, 35))))


@recipe("Gemm")
def gemm(g, op):
    x, turn_a, turn_b, columns = g.pick(rank=2), g.flag(), g.flag(), g.between(1, 35)
    b = g.weight(*(x.shape[1 - turn_a], columns)[:: -1 if turn_b else 1])
    g.add(
        op,
        x,
        b,
        g.weight(columns),
        transA=turn_a,
        transB=turn_b,
        alpha=g.choose(1.0, 0.5),
        beta=g.choose(1.0, 2.0),
    )


@recipe("Einsum")
def einsum(g, op):
    x = g.pick(rank=3)
    equation = g.choose("abc,bcd->abd", "abc,bcd->da", "abc,bcd->cbad")
    g.add(op, x, g.weight(*x.shape[1:], g.between(1, 9)), equation=equation)


def window(g, x):
    kernel = [g.between(1, min(size, 3)) for size in x.shape[2:]]
    return {
        "kernel_shape": kernel,
        "strides": [g.choose(1, 1, 2) for _ in kernel],
        "pads": [g.between(0, size - 1) for size in kernel * 2],
    }


@recipe("Conv ConvTranspose")
def convolution(g, op):
    x = g.pick(rank=(3, 4))
    channels, options = x.shape[1], window(g, x)
    groups, filters = g.choose(1, channels, math.gcd(channels, 2)), g.choose(1, 2, 5)
    sizes = (groups * filters, channels // groups) if op == "Conv" else (channels, filters)
    w = g.weight(*sizes, *options["kernel_shape"])
    bias = g.weight(groups * filters) if g.flag() else None
    dilations = [g.choose(1, 1, 2) for _ in x.shape[2:]]
    y = g.add(op, x, w, bias, group=groups, dilations=dilations, **options)
    if g.flag():
        normalize_channels(g, "BatchNormalization")
    else:
        with_bias(g, op, y)


@recipe("AveragePool MaxPool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool")
def pool(g, op):
    x = g.pick(rank=(3, 5))
    g.add(op, x, count_include_pad=g.flag(), **window(g, x))


@recipe("Resize Upsample")
def resize(g, op):
    x = g.pick(rank=4)
    scales = np.float32([1, 1, g.choose(1, 2), g.choose(2, 3)])
    g.add(op, x, roi=np.float32([]), scales=scales, mode=g.choose("nearest", "linear"))


@recipe("LSTM GRU RNN")
def cell(g, op):
    x, hidden = g.pick(rank=3), g.between(1, 19)
    direction = g.choose("forward", "reverse", "bidirectional")
    sides, width = 1 + (direction == "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * hidden
    steps, batch, features = x.shape
    g.add(
        op,
        x,
        g.weight(sides, width, features),
        g.weight(sides, width, hidden),
        g.choose(None, g.weight(sides, 2 * width)),
        g.choose(None, np.int32(g.rng.integers(1, steps + 1, batch))),
        g.choose(None, g.fresh((sides, batch, hidden))),
        outputs=g.between(1, 2),
        hidden_size=hidden,
        direction=direction,
        linear_before_reset=g.flag(),
    )


@recipe("LinearAttention")
def linear_attention(g, op):
    value, keys = g.pick(rank=3), g.choose(1, 3, 8)
    batch, steps, width = value.shape
    rule, heads = g.choose("linear", "gated", "delta", "gated_delta"), math.gcd(width, 4)
    query_heads = heads * g.between(1, 2)
    decays, rates = heads * g.choose(1, keys), g.choose(1, heads)
    g.add(
        op,
        g.weight(batch, steps, query_heads * keys),
        g.weight(batch, steps, heads * keys),
        value,
        g.choose(None, g.fresh((batch, heads, keys, width // heads))),
        g.add("Neg", g.add("Softplus", g.fresh((batch, steps, decays))))
        if "gated" in rule
        else None,
        g.add("Sigmoid", g.fresh((batch, steps, rates))) if "delta" in rule else None,
        outputs=g.between(2, 3),
        q_num_heads=query_heads,
        kv_num_heads=heads,
        update_rule=rule,
    )


@recipe("CausalConvWithState")
def causal_convolution(g, op):
    x, taps, dilation = g.pick(rank=3), g.between(2, 4), g.between(1, 2)
    batch, channels, _ = x.shape
    g.add(
        op,
        x,
        g.weight(channels, 1, taps),
        g.choose(None, g.weight(channels)),
        g.choose(None, g.fresh((batch, channels, (taps - 1) * dilation))),
        outputs=2,
        activation=g.choose("none", "silu"),
        dilation=dilation,
    )


# Ops that move elements.


@recipe("Identity Flatten Transpose Shape Size NonZero")
def rearrange(g, op):
    x = g.pick(None, (1, 5))
    g.add(op, x, axis=g.axis(x.rank), perm=g.rng.permutation(x.rank).tolist())


@recipe("Reshape")
def reshape(g, op):
    x = g.pick(None)
    left, shape = x.array.size, []
    for _ in range(g.between(0, 3)):
        shape.append(g.choose(*(size for size in range(1, 20) if left % size == 0)))
        left //= shape[-1]
    g.add(op, x, g.rng.permutation([*shape, -1]))


@recipe("Squeeze Unsqueeze")
def squeeze(g, op):
    x = g.pick(None, (0, 4))
    if op == "Unsqueeze" or 1 not in x.shape:
        x = g.add("Unsqueeze", x, axes=[g.axis(x.rank + 1)])
    if op == "Squeeze":
        g.add(op, x, axes=[x.shape.index(1)])


@recipe("Expand Tile")
def repeat(g, op):
    x = g.pick(None, (1, 4))
    shape = [g.choose(1, 2), *(g.choose(1, 3) if size == 1 else 1 for size in x.shape)]
    g.add(op, x, shape=shape, repeats=[g.choose(1, 1, 2) for _ in x.shape])


@recipe("Slice")
def slice_(g, op):
    x = g.pick(None, (1, 5))
    axes = g.axes(x.rank)
    steps = [g.choose(1, 1, 1, 2, -1, -2) if g.opset >= 10 else 1 for _ in axes]
    starts = [g.between(-x.shape[axis], x.shape[axis] - 1) for axis in axes]
    ends = [
        g.choose(99 * step, start + 3 * step) for start, step in zip(starts, steps, strict=True)
    ]
    g.add(op, x, starts=starts, ends=ends, axes=axes, steps=steps)


@recipe("Split")
def split(g, op):
    x = g.pick(None, (1, 5))
    axis = g.axis(x.rank)
    first = g.between(1, x.shape[axis]) // 2
    g.add(op, x, outputs=2, axis=axis, split=[first, x.shape[axis] - first])


@recipe("Concat")
def concat(g, op):
    x = g.pick(None, (1, 5))
    axis = g.axis(x.rank)
    others = np.delete(x.shape, axis).tolist()
    fitting = [
        v
        for v in g.values
        if (v.rank, v.array.dtype) == (x.rank, x.array.dtype)
        and np.delete(v.shape, axis).tolist() == others
    ]
    parts = [x, g.choose(*fitting), g.choose(g.fresh(x.shape, x.array.dtype), *fitting)]
    g.add(op, *g.rng.permutation(parts)[: g.between(2, 3)], axis=axis)


@recipe("Pad")
def pad(g, op):
    x = g.pick(rank=(1, 5))
    mode = g.choose("constant", "constant", "edge", "reflect")
    pads = [g.choose(0, min(size - 1, g.between(1, 3))) for size in x.shape * 2]
    g.add(op, x, pads=pads, mode=mode, constant_value=g.choose(None, np.float32(2)))


@recipe("DepthToSpace SpaceToDepth")
def blocks(g, op):
    repeats = [1, 4, 1, 1] if op == "DepthToSpace" else [1, 1, 2, 2]
    g.add(op, g.add("Tile", g.pick(rank=4), repeats), blocksize=2, mode="DCR")


@recipe("Gather Compress")
def gather(g, op):
    x = g.pick(None, (1, 4))
    axis = g.axis(x.rank)
    indices = g.indices(x.shape[axis], g.choose((), (), (2,), (5,), (2, 2)))
    g.add(op, x, axis=axis, indices=indices, condition=g.fresh(x.shape[axis], np.bool_))


@recipe("GatherElements Scatter ScatterElements")
def by_element(g, op):
    x = g.pick(rank=(1, 4))
    axis = g.axis(x.rank)
    indices = np.argsort(g.rng.random(x.shape), axis).take(range(g.between(1, x.shape[axis])), axis)
    reduction = g.choose("none", "add", "mul")
    g.add(op, x, g.leaf(indices), updates=g.fresh(indices.shape), axis=axis, reduction=reduction)


@recipe("GatherND ScatterND")
def by_tuple(g, op):
    x = g.pick(rank=(1, 4))
    width = g.between(1, x.rank)
    positions = [
        np.arange(g.between(0, size - 1), size, g.choose(1, 1, 2)) for size in x.shape[:width]
    ]
    if g.between(0, 3) == 0:
        positions[0] = g.rng.permutation(positions[0])
    indices = np.stack(np.meshgrid(*positions, indexing="ij"), axis=-1)
    shape = indices.shape[:-1] + x.shape[width:]
    twins = [v for v in g.values if v.shape == shape and v.array.dtype == np.float32]
    g.add(op, x, indices, updates=g.choose(g.fresh(shape), *twins))


@recipe("ReverseSequence")
def reverse_sequence(g, op):
    x, time = g.pick(rank=(2, 4)), g.flag()
    lengths = g.rng.integers(1, x.shape[time] + 1, x.shape[1 - time])
    g.add(op, x, g.leaf(lengths), time_axis=time, batch_axis=1 - time)


@recipe("Trilu EyeLike")
def diagonal(g, op):
    g.add(op, g.pick(rank=2 if op == "EyeLike" else (2, 4)), k=g.between(-2, 2), upper=g.flag())


@recipe("Constant ConstantOfShape")
def constant(g, op):
    value = numpy_helper.from_array(np.float32([0.25]))
    g.add(op, input=g.add("Shape", g.pick(None, (1, 5))), value=value)


@recipe("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial")
def random_with_one_outcome(g, op):
    """Other engines draw other numbers, so these leave nothing to chance."""
    x = g.pick(rank=(1, 5))
    if op == "Bernoulli":
        # ONNX Runtime gives 1 with the chance 1 - p, so only the distance from 0.5 is compared.
        drawn = g.add(op, g.leaf(np.float32(g.rng.integers(0, 2, x.shape))))
        centered = g.add("Sub", drawn, np.float32(0.5))
        g.add("Abs", centered)
        for listed in (g.values, g.results):
            listed[:] = [value for value in listed if value is not drawn and value is not centered]
    elif op == "Multinomial":
        g.add(op, g.leaf(np.float32(1000 * g.rng.permutation(np.eye(3)))), sample_size=2)
    else:
        settings = {"mean": 0.5, "scale": 1e-30, "low": 0.5, "high": 0.5, "shape": x.shape}
        g.add(op, *[x] * op.endswith("Like"), dtype=TensorProto.FLOAT, **settings)


@recipe("Range")
def range_(g, op):
    g.add(op, np.int64(-1), g.add("Size", g.pick(None)), np.int64(g.between(1, 3)))


@recipe("OneHot")
def one_hot(g, op):
    indices = g.indices(4, (3, 2))
    g.add(op, indices, np.int64(4), np.float32([-1, 2]), axis=g.between(-1, 2))


# Signals.


def signal(g, rank, parts):
    """Real numbers, or complex ones whose parts differ."""
    x = g.add("Unsqueeze", g.pick(rank=rank), axes=[-1])
    return x if parts == 1 else g.add("Concat", x, g.add("Cos", x), axis=-1)


@recipe("DFT")
def dft(g, op):
    inverse, onesided = g.flag(), g.flag()
    x = signal(g, (2, 3), 1 + inverse if onesided else g.between(1, 2))
    axis, length = g.between(1, x.rank - 2), g.choose(None, np.int64(g.between(2, 23)))
    if inverse and onesided and length is not None and length // 2 >= x.shape[axis]:
        raise Unsuitable  # ONNX Runtime does not fill a short spectrum up with zeros.
    axis = axis if g.opset < 20 else np.int64(axis)
    g.add(op, x, dft_length=length, axis=axis, inverse=inverse, onesided=onesided)


@recipe("STFT")
def stft(g, op):
    x = signal(g, 2, 1)
    length = g.between(1, x.shape[1])
    window = g.choose(None, g.fresh((length,)))
    g.add(op, x, np.int64(g.between(1, 4)), window, np.int64(length), onesided=g.flag())


@recipe("BlackmanWindow HammingWindow HannWindow")
def cosine_window(g, op):
    # From opset 29 on, Hamming's default coefficients are not those that ONNX Runtime knows.
    if op == "HammingWindow" and g.opset >= 29:
        raise Unsuitable
    y = g.add(op, np.int64(g.between(2, 17)), periodic=g.flag(), output_datatype=TensorProto.FLOAT)
    g.add("Mul", y, g.partner(y))


@recipe("MelWeightMatrix")
def mel_weight_matrix(g, op):
    sizes = np.int64([g.between(1, 9), g.between(8, 64), 16000])
    edges = [g.leaf(np.float32(hertz), fed=False) for hertz in (g.between(0, 300), 7600)]
    g.add(op, *sizes, *edges, output_datatype=TensorProto.FLOAT)


@recipe("Col2Im")
def col2im(g, op):
    x = g.pick(rank=3)
    step, dilation, pad = g.between(1, 3), g.between(1, 2), g.between(0, 1)
    size = (x.shape[2] - 1) * step + (x.shape[1] - 1) * dilation + 1
    shapes = np.int64([size]), np.int64([x.shape[1]])
    g.add(op, x, *shapes, strides=[step], dilations=[dilation], pads=[pad * (step > 1), 0])


@recipe("GridSample")
def grid_sample(g, op):
    x = g.pick(rank=4)
    grid = g.weight(x.shape[0], g.between(1, 3), g.between(1, 4), 2)
    g.add(op, x, grid, padding_mode=g.choose("zeros", "border"), align_corners=g.flag())


# Attention.


@recipe("Attention")
def attention(g, op):
    q = g.pick(rank=4)
    batch, heads, steps, size = q.shape
    shared, keys = g.choose(1, heads), g.between(1, 5)
    k, v = g.weight(batch, shared, keys, size), g.weight(batch, shared, keys, g.between(1, 4))
    g.add(op, q, k, v, g.choose(None, g.fresh((steps, keys))), is_causal=g.flag())


@recipe("RotaryEmbedding")
def rotary_embedding(g, op):
    half = g.pick(rank=4)
    x = g.add("Concat", half, g.add("Cos", half), axis=3)
    tables = [g.fresh((20, half.shape[3])) for _ in "cs"]
    positions = g.rng.integers(0, 20, (x.shape[0], x.shape[2]))
    g.add(op, x, *tables, positions, interleaved=g.flag())


@recipe("TensorScatter")
def tensor_scatter(g, op):
    cache = g.pick(rank=(3, 4))
    update = g.fresh((*cache.shape[:-2], g.between(1, cache.shape[-2]), cache.shape[-1]))
    g.add(op, cache, update, g.rng.integers(0, 9, cache.shape[0]), mode="circular")


@recipe("Optional OptionalGetElement OptionalHasElement")
def optional(g, op):
    """The oracle takes one node at a time, and tensors alone, which these take from opset 18."""
    if g.opset < 18:
        raise Unsuitable
    x = g.pick()
    if op == "Optional":
        g.nodes.append(helper.make_node(op, [x.name], [f"{x.name}_held_{len(g.nodes)}"]))
        x = dataclasses.replace(x, name=g.nodes[-1].output[0])
    g.add("OptionalGetElement" if op == "Optional" else op, x)


# Control flow. The bodies read x from the outer scope.


@recipe("If Loop Scan")
def control(g, op):
    x = g.pick(rank=(1, 4))

    def body(text):
        unique = f"in{len(g.nodes)}_"
        return onnx.parser.parse_graph(text.replace("$", unique).replace("X", x.name))

    if op == "If":
        g.add(
            op,
            g.fresh((), np.bool_),
            then_branch=body("a () => (float[] $p) { $p = Tanh(X) }"),
            else_branch=body("b () => (float[] $q) { $q = Concat<axis=0>(X, X) }"),
        )
    elif op == "Loop":
        loop = body("""b (int64 $i, bool $go, float[] $old) => (bool $on, float[] $new, float[] $y)
            { $on = Identity($go) $y = Mul($old, X) $new = Tanh($y) }""")
        g.add(op, np.int64(g.between(1, 3)), np.bool_(True), g.fresh(x.shape), outputs=2, body=loop)
    elif g.opset >= 9:
        scan = body("""b (float[] $old, float[] $row) => (float[] $new, float[] $y)
            { $y = Add($old, $row) $new = Sigmoid($y) }""")
        start = g.fresh(x.shape[1:])
        g.add(
            op, start, x, outputs=2, body=scan, num_scan_inputs=1, scan_input_directions=[g.flag()]
        )


# Quantised ops.


def bytes_like(g, dtype, *shape):
    return g.leaf(g.rng.integers(0, 4, shape).astype(dtype), fed=False)


def quantized(g, x, dtype):
    """The integers of x, and the scale and the zero point that they have."""
    axis = g.between(0, x.rank - 1) if x.rank and g.opset >= 13 and g.flag() else None
    shape = () if axis is None else (x.shape[axis],)
    grid = g.leaf(np.float32(g.rng.uniform(0.3, 0.9, shape)), False), bytes_like(g, dtype, *shape)
    return g.add("QuantizeLinear", x, *grid, axis=axis), grid, axis


@recipe("QuantizeLinear DequantizeLinear")
def rounding(g, op):
    integers, grid, axis = quantized(g, g.pick(), g.choose(np.uint8, np.int8))
    if op == "DequantizeLinear":
        g.add(op, integers, *grid, axis=axis)


@recipe("DynamicQuantizeLinear")
def dynamic_rounding(g, op):
    g.add(op, g.pick(), outputs=3)
    # The scale is float32 in a widened graph too, and has no gradient.
    del g.values[-2], g.results[-2]


@recipe("MatMulInteger ConvInteger")
def integer_product(g, op):
    x = g.pick(rank=(2, 4) if op == "MatMulInteger" else (3, 4))
    columns = g.choose(1, 3, 9)
    taps = (g.between(1, size) for size in x.shape[2:])
    shape = (x.shape[-1], columns) if op == "MatMulInteger" else (columns, x.shape[1], *taps)
    zeros = [bytes_like(g, np.uint8) for _ in range(2)]
    sums = g.add(op, quantized(g, x, np.uint8)[0], bytes_like(g, np.uint8, *shape), *zeros)
    if g.flag():
        g.add("Cast", sums, to=TensorProto.FLOAT)
