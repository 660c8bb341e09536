"""Models for streams with a delay, written as those of sequence_models.py are."""

from support.sequence_models import END, cell

_SIZES = "n = Shape(x) b = Gather(n, {0}) len = Gather(n, {2})"
_STFT = """m = ReduceMean<keepdims=0>(x, {{1}}) {pad} s = STFT(p, {{{{4}}}}, w10)
    a = ReduceL2<keepdims=0>(s, {{3}}) y = Transpose<perm=[0,2,1]>(a)"""
STACK = "t = Transpose<perm=[0,2,1]>(p) r = Reshape(t, {0,-1,12}) y = Transpose<perm=[0,2,1]>(r)"


def after(body, source):
    """A body that takes `source` in place of x."""
    return body.replace("(x)", f"({source})")


# Each gives y with time on its last axis, and has the delay that is stated.
AHEAD = {
    "unpadded": ("y = Conv(x, w4x4x5)", 4),
    "centred_with_a_skip": ("c = Conv<pads=[2,2]>(x, w4x4x5) y = Add(c, x)", 2),
    "dilated_stack": (
        """c = Conv<pads=[4,4], dilations=[4]>(x, w4x4x3) r = Tanh(c) s = Add(r, x)
        d = Conv<pads=[1,1]>(s, u4x4x3) y = Concat<axis=1>(d, s, x)""",
        5,
    ),
    "strided": ("y = Conv<pads=[1,1], strides=[2]>(x, w4x4x5)", 3),
    "stride_past_the_kernel": ("y = Conv<strides=[5]>(x, w4x4x2)", 1),
    "padding_in_the_output": ("y = Conv<pads=[4,4]>(x, w4x4x3)", 0),
    "same": ('y = Conv<auto_pad="SAME_UPPER">(x, w4x4x4)', 2),
    "max_pool": ("y = MaxPool<kernel_shape=[3], pads=[1,1], strides=[2], ceil_mode=1>(x)", 1),
    "average_pool": ("y = AveragePool<kernel_shape=[5], pads=[2,2]>(x)", 2),
    "reflection": ('p = Pad<mode="reflect">(x, {0,0,3,0,0,3}) y = Conv(p, w4x4x7)', 3),
    "edges": ('p = Pad<mode="edge">(x, {0,0,1,0,0,2}) y = Conv(p, w4x4x4)', 2),
    "advance": ("y = Pad(x, {0,0,-2,0,0,2}, {{1.5}})", 2),
    "cells_between": (
        f"""c = Conv<pads=[1,1], strides=[2]>(x, w4x4x3)
        {after(cell("LSTM", 4), "c").replace("y =", "z =")} y = Conv<pads=[1,1]>(z, w2x3x3)""",
        3,
    ),
    "stft": (_STFT.format(pad="p = Unsqueeze(m, {2})"), 9),
    "centred_stft": (
        _STFT.format(pad='q = Pad<mode="reflect">(m, {0,5,0,5}) p = Unsqueeze(q, {2})'),
        4,
    ),
    "transposed": ("y = ConvTranspose<strides=[3], pads=[2,1], output_padding=[1]>(x, w4x3x7)", 1),
    "down_and_up_around_a_skip": (
        f"""{_SIZES} d = Conv<pads=[1,1], strides=[2]>(x, w4x4x3)
        e = ConvTranspose<strides=[2], pads=[1,1]>(d, u4x4x4) c = Slice(e, {{0}}, len, {{2}})
        y = Add(c, x)""",
        2,
    ),
    "cut_to_the_input_length": (
        f"""{_SIZES} d = Conv<pads=[2,0], strides=[3]>(x, w4x4x3)
        e = ConvTranspose<strides=[3]>(d, u4x4x3) y = Slice(e, {{0}}, len, {{2}})""",
        0,
    ),
    "repeated": ('c = Conv(x, w4x4x2) y = Resize(c, "", {1.,1.,3.})', 1),
    "interpolated": ('y = Resize<mode="linear">(x, "", {1.,1.,2.})', 1),
    "cubic": (
        """e = Unsqueeze(x, {2}) r = Resize<mode="cubic">(e, "", {1.,1.,1.,2.})
        y = Squeeze(r, {2})""",
        2,
    ),
    "stacked_by_slices": (
        f"""a = Slice(x, {{0}}, {{-2}}, {{2}}) c = Slice(x, {{1}}, {{-1}}, {{2}})
        d = Slice(x, {{2}}, {{{END}}}, {{2}}) y = Concat<axis=1>(a, c, d)""",
        2,
    ),
    "every_third": (f"y = Slice(x, {{1}}, {{{END}}}, {{2}}, {{3}})", 1),
    "stacked_after_a_cut": (
        f"{_SIZES} k = Div(len, {{3}}) e = Mul(k, {{3}}) p = Slice(x, {{0}}, e, {{2}}) {STACK}",
        2,
    ),
    "stacked_after_padding": (
        f"""{_SIZES} m = Neg(len) k = Mod(m, {{3}}) all = Concat<axis=0>({{0,0,0,0,0}}, k)
        p = Pad(x, all) {STACK}""",
        2,
    ),
    "unstacked": (
        """t = Transpose<perm=[0,2,1]>(x) r = Reshape(t, {0,-1,2})
        c = Transpose<perm=[0,2,1]>(r) y = Conv<pads=[1,1]>(c, w3x2x3)""",
        1,
    ),
    "unfolded": (
        """n = Shape(x) len = Gather(n, {{2}}) e = Sub(len, {{4}}) r = Range({{0}}, e, {{2}})
        taps = Reshape({0,1,2,3,4}, {5,1}) i = Add(r, taps) g = Gather<axis=2>(x, i)
        y = Reshape(g, {0,20,-1})""",
        4,
    ),
    "ends_repeated_by_concat": (
        f"""a = Slice(x, {{0}}, {{1}}, {{2}}) z = Slice(x, {{-1}}, {{{END}}}, {{2}})
        p = Concat<axis=2>(a, x, z) y = Conv(p, w4x4x3)""",
        1,
    ),
    "first_of_later_frames": ("c = Conv(x, w4x4x3) e = Gather<axis=2>(c, {0}) y = Sub(x, e)", 0),
    "sizes_from_before_the_delay": (
        f"""{_SIZES} c = Conv<pads=[1,1]>(x, w4x4x3) t = Transpose<perm=[0,2,1]>(c)
        f = Reshape(t, {{-1,4}}) g = Gemm(f, w4x5) size = Concat<axis=0>(b, len, {{5}})
        r = Reshape(g, size) all = Concat<axis=0>(b, len, {{2}}) e = Expand(w2, all)
        j = Concat<axis=2>(r, e) y = Transpose<perm=[0,2,1]>(j)""",
        1,
    ),
}
