"""Whole-sequence models for streaming, in ONNX's text format.

Each takes x of shape [B, 4, T], and some a second input. A weight named like `w4x4x3` is made up
with that shape.
"""

import re

import numpy as np
from onnx import numpy_helper

from support.models import parse_model

CHANNELS = 4
END = 2**63 - 1


def sequence_model(body, outputs="y", *, opset=21, inputs="float[B,4,T] x", seed=0):
    """In `body`, {1,2} is an int64 vector, {{3}} an int64 scalar and {{.5}} a float."""
    constants = {}

    def constant(match):
        text = match[1] or match[2]
        values = [float(v) if "." in v else int(v) for v in text.split(",")]
        array = np.array(values, np.float32 if "." in text else np.int64)
        name = f"k{len(constants)}"
        constants[name] = array[0] if match[1] else array
        return name

    body = re.sub(r"\{\{([-\d.]+)\}\}|\{([-\d., ]+)\}", constant, body)
    rng = np.random.default_rng(seed)
    for name, dims in dict(re.findall(r"\b([wuv](\d+(?:x\d+)*))\b", body)).items():
        constants[name] = rng.uniform(-0.7, 0.7, [int(d) for d in dims.split("x")]).astype("f")
    declared = ", ".join(name if " " in name else f"float[] {name}" for name in outputs.split(";"))
    model = parse_model(f"g ({inputs}) => ({declared}) {{ {body} }}", opset)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), n) for n, a in constants.items()
    )
    return model


def cell(op, gates, extra="", attributes=""):
    """From x to y through a cell of 3 units, which leaves its final state in h."""
    return f"""
        t = Transpose<perm=[2,0,1]>(x)
        s, h = {op}<hidden_size=3{attributes}>(
            t, w1x{3 * gates}x4, u1x{3 * gates}x3, v1x{6 * gates}{extra})
        q = Squeeze(s, {{1}})
        y = Transpose<perm=[1,2,0]>(q)"""


_SIZES = "n = Shape(x) b = Gather(n, {0}) len = Gather(n, {2})"


def loop(index="at"):
    """A recurrence as tf2onnx writes it: with its own counter, and stopped by its condition."""
    return f"""{_SIZES} t = Transpose<perm=[2,0,1]>(x) size = Concat<axis=0>(b, {{4}})
        h0 = Expand(w4, size) count = Squeeze(len) go = Less({{{{0}}}}, count)
        [culprit] end, h, all = Loop<body = trip (int64 i, bool on, int64 at, float[] old)
                => (bool more, int64 later, float[] new, float[] out) {{
            later = Add(at, {{{{1}}}}) more = Less(later, count) back = Sub(count, later)
            [culprit] frame = Gather(t, {index})
            r = MatMul(old, w4x4) sum = Add(frame, r) new = Tanh(sum)
            out = Identity(new) }}>({{{{{END}}}}}, go, {{{{0}}}}, h0)
        y = Transpose<perm=[1,2,0]>(all)"""


# Each gives y with rows on its first axis and time on its last.
CAUSAL = {
    "lstm": cell("LSTM", 4),
    "gru": cell("GRU", 3, attributes=", linear_before_reset=1"),
    "rnn": cell("RNN", 1),
    "learned_initial_state": f"""{_SIZES} size = Concat<axis=0>({{1}}, b, {{3}})
        h0 = Expand(w1x1x3, size) c0 = Expand(u1x1x3, size) {cell("LSTM", 4, ', "", h0, c0')}""",
    "full_sequence_lens": f"""{_SIZES} all = Expand(len, b) lens = Cast<to=6>(all)
        {cell("GRU", 3, ", lens")}""",
    "conv_with_own_pads": "y = Conv<pads=[4,0], dilations=[2]>(x, w5x4x3, v5)",
    "pad_then_two_convs": """p = Pad(x, {0,0,3,0,0,0}) c = Conv(p, w4x4x2) r = Tanh(c)
        y = Conv(r, w4x4x3)""",
    "pad_with_a_value": "p = Pad(x, {0,1,2,0,0,0}, {{1.5}}) y = Conv(p, w4x5x3)",
    "pad_with_the_edge": 'c = Tanh(x) p = Pad<mode="edge">(c, {2,0}, "", {-1}) y = Conv(p, w4x4x3)',
    "pad_twice": "p = Pad(x, {0,0,1,0,0,0}, {{.5}}) q = Pad(p, {0,0,2,0,0,0}) y = Conv(q, w4x4x4)",
    "same_lower": 'y = Conv<auto_pad="SAME_LOWER">(x, w4x4x2)',
    "chomped": """c = Conv<pads=[4,4], dilations=[2]>(x, w4x4x3) r = Relu(c)
        s = Slice(r, {0}, {-4}, {2}) y = Add(s, x)""",
    "cut_to_the_input_length": f"""{_SIZES} c = Conv<pads=[2,2]>(x, w4x4x3)
        y = Slice(c, {{0}}, len, {{2}})""",
    "difference": f"""p = Pad(x, {{0,0,1,0,0,0}}) a = Slice(p, {{0}}, {{-1}}, {{2}})
        c = Slice(p, {{1}}, {{{END}}}, {{2}}) y = Sub(c, a)""",
    "delay_by_negative_pad": "y = Pad(x, {0,0,3,0,0,-3})",
    "concat_as_padding": f"""{_SIZES} size = Concat<axis=0>(b, {{4,2}}) start = Expand(w1x4x2, size)
        p = Concat<axis=2>(start, x) y = Conv(p, w4x4x3)""",
    "max_pool": "y = MaxPool<kernel_shape=[3], pads=[2,0]>(x)",
    "average_pool": "y = AveragePool<kernel_shape=[3], pads=[2,0]>(x)",
    "average_pool_with_pads": """y = AveragePool<kernel_shape=[3], pads=[2,0],
        count_include_pad=1>(x)""",
    "upsampling": """c = ConvTranspose<strides=[2]>(x, w4x3x5, v3) y = Slice(c, {0}, {-3}, {2})""",
    "padded_transposed_conv": "p = Pad(x, {0,0,2,0,0,0}) y = ConvTranspose<pads=[2,2]>(p, w4x3x3)",
    "running_sum": "y = CumSum(x, {{2}})",
    "exclusive_running_sum": "y = CumSum<exclusive=1>(x, {{-1}})",
    "scan": f"""{_SIZES} size = Concat<axis=0>(b, {{4}}) first = Expand(w4, size)
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[2], scan_output_axes=[2],
            body = step (float[] m, float[] e) => (float[] next, float[] out) {{
                sum = Add(m, e) next = Tanh(sum) out = Neg(next) }}>(first, x)""",
    "loop": loop(),
    "loop_by_trip_number": loop(index="i"),
    "loop_until_it_meets_the_end": loop()
    .replace("more = Less(later, count)", "met = Equal(later, count) more = Not(met)")
    .replace("go = Less({{0}}, count)", "go = Less({{0}}, {{1}})"),
    "first_frame": "e = Gather<axis=2>(x, {0}) y = Sub(x, e)",
    "time_merged_with_rows": f"""{_SIZES} t = Transpose<perm=[0,2,1]>(x) f = Reshape(t, {{-1,4}})
        g = Gemm<transB=1>(f, w5x4, v5) m = Softmax(g) size = Concat<axis=0>(b, len, {{5}})
        r = Reshape(m, size) c = Transpose<perm=[0,2,1]>(r) y = Conv<pads=[1,0]>(c, w2x5x2)""",
    "dual_path": f"""{_SIZES} t = Transpose<perm=[1,0,2]>(x) f = Reshape(t, {{4,-1,1}})
        bt = Mul(b, len) size = Concat<axis=0>({{2}}, bt, {{3}}) h0 = ConstantOfShape(size)
        across = GRU<hidden_size=3, direction="bidirectional">(f, w2x9x1, u2x9x3, "", "", h0)
        split = Concat<axis=0>({{4,2}}, b, len, {{3}}) a = Reshape(across, split)
        o = Transpose<perm=[3,2,0,1,4]>(a) i = Reshape(o, {{0,-1,6}})
        along = GRU<hidden_size=3>(i, w1x9x6, u1x9x3) out = Concat<axis=0>(len, b, {{12}})
        r = Reshape(along, out) y = Transpose<perm=[1,2,0]>(r)""",
    "frame_wise_norms": """c = Conv<pads=[1,0]>(x, w4x4x2) t = Transpose<perm=[0,2,1]>(c)
        n = LayerNormalization(t, w4, v4) m = ReduceMax(n, {2}) d = Sub(n, m)
        y = Einsum<equation="btc,cd->bdt">(d, w4x3)""",
    "branch_on_a_fixed_size": """n = Shape(x) c = Gather(n, {{1}}) four = Equal(c, {{4}})
        y = If<then_branch = a () => (float[] p) { p = Conv<pads=[1,0]>(x, w4x4x2) },
               else_branch = b () => (float[] q) { q = Neg(x) }>(four)""",
}

# Each has a node named "culprit", which the refusal must name.
NOT_CAUSAL = {
    "bidirectional": """t = Transpose<perm=[2,0,1]>(x)
        [culprit] y = GRU<hidden_size=3, direction="bidirectional">(t, w2x9x4, u2x9x3)""",
    "reverse": """t = Transpose<perm=[2,0,1]>(x)
        [culprit] y = RNN<hidden_size=3, direction="reverse">(t, w1x3x4, u1x3x3)""",
    "loop_backwards": loop(index="back"),
    "loop_with_a_cap": loop().replace(f"{{{{{END}}}}}", "{{100}}"),
    "loop_that_skips_short_sequences": loop().replace("Less({{0}}", "Less({{2}}"),
    "centred_conv": "[culprit] c = Conv<pads=[1,1]>(x, w4x4x3) y = Relu(c)",
    "same_upper": '[culprit] y = Conv<auto_pad="SAME_UPPER">(x, w4x4x2)',
    "unpadded_conv": "[culprit] y = Conv(x, w4x4x3)",
    "long_unpadded_conv": "[culprit] y = Conv(x, w1x4x40)",
    "too_little_padding": "p = Pad(x, {0,0,1,0,0,1}) [culprit] y = Conv(p, w4x4x3)",
    "padding_in_the_output": "[culprit] y = Conv<pads=[2,2]>(x, w4x4x3)",
    "centred_pool": "[culprit] y = MaxPool<kernel_shape=[3], pads=[1,1]>(x)",
    "reflection": '[culprit] p = Pad<mode="reflect">(x, {0,0,2,0,0,0}) y = Conv(p, w4x4x3)',
    "advance": "[culprit] y = Pad(x, {0,0,-1,0,0,1})",
    "mean": "[culprit] m = ReduceMean(x, {2}) y = Sub(x, m)",
    "mean_of_all": "[culprit] y = ReduceMean(x)",
    "global_pool": "[culprit] y = GlobalAveragePool(x)",
    "instance_norm": "[culprit] y = InstanceNormalization(x, w4, v4)",
    "layer_norm": "[culprit] y = LayerNormalization<axis=1>(x, w4x1)",
    "softmax": "[culprit] y = Softmax(x)",
    "attention": "t = Transpose<perm=[0,2,1]>(x) [culprit] s = MatMul(t, x) y = MatMul(x, s)",
    "covariance": '[culprit] y = Einsum<equation="bct,bdt->bcd">(x, x)',
    "reshape_as_transpose": "[culprit] r = Reshape(x, {0,-1,4}) y = MatMul(r, w4x4)",
    "stacked_frames": "[culprit] y = Reshape(x, {0,4,-1,2})",
    "flip": f"[culprit] y = Slice(x, {{-1}}, {{-{END}}}, {{2}}, {{-1}})",
    "first_frames": "[culprit] y = Slice(x, {0}, {50}, {2})",
    "last_frames": f"[culprit] y = Slice(x, {{-50}}, {{{END}}}, {{2}})",
    "second_frame": "[culprit] y = Gather<axis=2>(x, {{1}})",
    "capped": f"{_SIZES} end = Min(len, {{100}}) [culprit] y = Slice(x, {{0}}, end, {{2}})",
    "first_frame_overwritten": """i = Reshape({2}, {1,1,1})
        [culprit] y = ScatterElements<axis=1>(x, i, w1x1x1)""",
    "last_frame_fed_back": "e = Gather<axis=2>(x, {-1}) [culprit] y = Sub(x, e)",
    "divided_by_length": f"{_SIZES} f = Cast<to=1>(len) [culprit] y = Div(x, f)",
    "length_past_a_threshold": f"""{_SIZES} long = Greater(len, {{100000}}) f = Cast<to=1>(long)
        [culprit] y = Add(x, f)""",
    "positions": """n = Shape(x) len = Gather(n, {{2}}) r = Range({{0}}, len, {{1}})
        f = Cast<to=1>(r) [culprit] y = Add(x, f)""",
    "joined_in_time": "[culprit] y = Concat<axis=2>(x, x)",
    "repeated_in_time": "[culprit] y = Tile(x, {1,1,2})",
    "backward_sum": "[culprit] y = CumSum<reverse=1>(x, {{2}})",
    "encoder_and_decoder": """t = Transpose<perm=[2,0,1]>(x)
        s, h = RNN<hidden_size=3>(t, w1x3x4, u1x3x3)
        [culprit] y = RNN<hidden_size=3>(t, w1x3x4, u1x3x3, "", "", h)""",
}


def signal(rng, rows, frames):
    return rng.standard_normal((rows, CHANNELS, frames)).astype(np.float32)


def chunk_bounds(rng, frames, multiple=1):
    """Random consecutive slices of time, short ones the most likely."""
    start = 0
    while start < frames:
        end = min(frames, start + multiple * int(rng.choice([1, 1, 2, 3, 7])))
        yield slice(start, end)
        start = end


def stream_through(stream, x, bounds):
    """The output y for the chunks of x, put together."""
    return np.concatenate([stream.step({"x": x[..., chunk]})["y"] for chunk in bounds], axis=-1)
