"""Ops that treat each element on its own."""

from __future__ import annotations

import math

from popart._expansions.table import expands
from popart._tensors import DataType
from popart._writer import Writer


@expands("CheckpointOutput", "Nop")
def _identity(w: Writer) -> None:
    w.finish(w.op("Identity", *w.inputs(1)))


@expands("TensorRemap")
def _remap(w: Writer) -> None:
    w.take("remap_type", 0)
    _identity(w)


@expands("Detach")
def _detach(w: Writer) -> None:
    w.finish(w.engine_op("StopGradient", *w.inputs(1)))


@expands("Scale")
def _scale(w: Writer) -> None:
    (x,) = w.inputs(1)
    w.finish(_times(w, x, w.take("scale")))


def _times(w: Writer, x: str, factor: float) -> str:
    dtype = w.dtype(x)
    if dtype in (DataType.FLOAT, DataType.DOUBLE):
        return w.op("Mul", x, w.constant(factor, dtype))
    # The factor may not fit the type, though the product does.
    wide = DataType.FLOAT if dtype is DataType.FLOAT16 else DataType.DOUBLE
    return w.cast(w.op("Mul", w.cast(x, wide), w.constant(factor, wide)), dtype)


@expands("ScaledAdd")
def _scaled_add(w: Writer) -> None:
    a, b, *scales = w.inputs(2, 4)
    terms = []
    for x, scale, factor in zip(
        (a, b), scales, (w.take("scale0", 1), w.take("scale1", 1)), strict=True
    ):
        terms.append(w.op("Mul", x, w.cast(scale, w.dtype(x))) if scale else _times(w, x, factor))
    w.finish(w.op("Add", terms[0], w.cast(terms[1], w.dtype(a))))


@expands("Swish")
def _swish(w: Writer) -> None:
    (x,) = w.inputs(1)
    w.finish(w.op("Swish", x) if w.may_use("Swish") else w.op("Mul", x, w.op("Sigmoid", x)))


@expands("Gelu")
def _gelu(w: Writer) -> None:
    (x,) = w.inputs(1)
    if w.may_use("Gelu"):
        w.finish(w.op("Gelu", x, approximate="tanh"))
        return
    # x * sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3).
    slope = 2 * math.sqrt(2 / math.pi)
    linear, cubic = (w.like(c, x) for c in (slope, slope * 0.044715))
    factor = w.op("Add", w.op("Mul", w.op("Mul", x, x), cubic), linear)
    w.finish(w.op("Mul", x, w.op("Sigmoid", w.op("Mul", x, factor))))


_SAME_AS = {"GeluErf": "Gelu", "NearbyInt": "Round"}


@expands("Expm1", "Log1p", "BitwiseNot", *_SAME_AS)
def _unary(w: Writer) -> None:
    w.finish(w.op(_SAME_AS.get(w.node.op_type, w.node.op_type), *w.inputs(1)))


@expands("Round")
def _round(w: Writer) -> None:
    """Halves go away from zero, as in C."""
    (x,) = w.inputs(1)
    size = w.op("Abs", x)
    whole = w.op("Floor", size)
    up = w.op("GreaterOrEqual", w.op("Sub", size, whole), w.like(0.5, x))
    w.finish(w.op("Mul", w.op("Sign", x), w.op("Add", whole, w.cast(up, w.dtype(x)))))


@expands("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def _bitwise(w: Writer) -> None:
    w.finish(w.op(w.node.op_type, *w.inputs(2)))


@expands("BitwiseXnor")
def _xnor(w: Writer) -> None:
    w.finish(w.op("BitwiseNot", w.op("BitwiseXor", *w.inputs(2))))


@expands("Fmod")
def _fmod(w: Writer) -> None:
    w.finish(w.op("Mod", *w.inputs(2), fmod=1))


@expands("Remainder")
def _remainder(w: Writer) -> None:
    x, divisor = w.inputs(2)
    rest = w.op("Mod", x, divisor, fmod=1)
    signs = w.op("Mul", w.op("Sign", rest), w.op("Sign", divisor))
    w.finish(w.op("Where", w.op("Less", signs, w.like(0, x)), w.op("Add", rest, divisor), rest))


@expands("IncrementMod")
def _increment_mod(w: Writer) -> None:
    (x,) = w.inputs(1)
    raised = w.op("Add", x, w.like(w.take("increment"), x))
    w.finish(w.op("Mod", raised, w.like(w.take("modulus"), x), fmod=1))


@expands("Atan2")
def _atan2(w: Writer) -> None:
    """Divides by the larger of the two, so that the gradient is finite on the axes too."""
    y, x = w.inputs(2)
    dtype = w.dtype(y)
    y, x = (w.cast(value, DataType.DOUBLE) for value in (y, x))
    zero, one, quarter = (w.constant(c, DataType.DOUBLE) for c in (0, 1, math.pi / 2))

    def is_negative(value: str) -> str:
        """True of -0 too."""
        return w.op("Less", w.op("Add", value, w.op("Div", one, value)), zero)

    steep = w.op("Greater", w.op("Abs", y), w.op("Abs", x))
    above, below = w.op("Where", steep, w.op("Neg", x), y), w.op("Where", steep, y, x)
    at_origin = w.op("Equal", below, zero)
    above, below = w.op("Where", at_origin, zero, above), w.op("Where", at_origin, one, below)
    angle = w.op("Atan", w.op("Div", above, below))
    turn = w.op("Where", is_negative(y), w.op("Neg", quarter), quarter)
    flat = w.op("Where", is_negative(x), w.op("Add", turn, turn), zero)
    w.finish(w.cast(w.op("Add", angle, w.op("Where", steep, turn, flat)), dtype))


@expands("NormalizeImage")
def _normalize_image(w: Writer) -> None:
    image, offsets, scales = w.inputs(3)
    shape = w.info(image).shape()
    if shape[-1:] != [3]:
        raise w.fail(f"the image has shape {shape}. Give three channels, on the last axis.")
    dtype = DataType.FLOAT16 if w.dtype(image) is DataType.UINT8 else w.dtype(image)
    image, offsets, scales = (w.cast(x, DataType.FLOAT) for x in (image, offsets, scales))
    image = w.op("Mul", image, w.constant(w.take("scale"), DataType.FLOAT))
    image = w.op("Mul", w.op("Sub", image, offsets), scales)
    w.finish(w.cast(w.op("Pad", image, pads=[0] * (2 * len(shape) - 1) + [1]), dtype))


@expands("ShapedDropout")
def _shaped_dropout(w: Writer) -> None:
    (x,) = w.inputs(1)
    ones = w.filled(1, w.dtype(x), w.take("shape"))
    ratio = w.take("ratio", 0.5)
    if w.opset < 12:
        mask = w.op("Dropout", ones, ratio=ratio)
    else:
        mask = w.op("Dropout", ones, w.constant(ratio, DataType.FLOAT))
    w.finish(w.reshape(w.op("Mul", x, mask), w.info(x).shape()))
