"""Graphcore's ops, spelled with the engine's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from popart._tensors import DataType, data_type
from popart._writer import Writer

Expansion: TypeAlias = Callable[[Writer], None]

_END = 2**63 - 1
# Where ONNX's gates (i, o, f, c) are among PopART's (f, i, c, o).
_ONNX_GATES = [1, 3, 0, 2]
# Keeps the logarithm of a probability, and its slope, finite.
_LEAST_PROBABILITY = 1e-30


def _lstm(w: Writer) -> None:
    x, weights, biases, state, lengths = w.inputs(2, 5)
    x_shape, shape = w.info(x).shape(), w.info(weights).shape()
    if len(x_shape) != 3 or len(shape) != 3 or shape[:2] != [4, x_shape[2] + shape[2]]:
        raise w.fail(
            f"the input has shape {x_shape} and the weights {shape}. Give [steps, batch, inputs] "
            "and [4, inputs + hidden, hidden]."
        )
    features, hidden = x_shape[2], shape[2]
    for name, due in ((biases, [4, hidden]), (state, [2, x_shape[1], hidden])):
        if name and w.info(name).shape() != due:
            raise w.fail(f"{name!r} has shape {w.info(name).shape()}. Give {due}.")

    gates = w.constant(_ONNX_GATES, DataType.INT64)

    def matrix(start: int, end: int) -> str:
        rows = w.op("Gather", w.cut(weights, 1, start, end), gates)
        return w.reshape(w.op("Transpose", rows, perm=[0, 2, 1]), [1, 4 * hidden, end - start])

    if biases:
        zeros = w.constant(np.zeros((4, hidden)), w.info(biases).dataType())
        halves = w.op("Concat", w.op("Gather", biases, gates), zeros, axis=0)
        biases = w.reshape(halves, [1, 8 * hidden])
    if lengths:
        lengths = w.cast(lengths, DataType.INT32)
    states = [w.cut(state, 0, 0, 1), w.cut(state, 0, 1, 2)] if state else []
    matrices = matrix(0, features), matrix(features, features + hidden)
    y, last_h, last_c = w.multiple(
        "LSTM", [x, *matrices, biases, lengths, *states], 3, hidden_size=hidden
    )
    output, axis = (y, 1) if w.take("outputFullSequence", 1) else (last_h, 0)
    w.finish(w.op("Squeeze", output, axes=[axis]), w.op("Squeeze", last_c, axes=[0]))


def _reduction(w: Writer) -> str:
    reduction = w.take("reduction", "Mean")
    if reduction not in ("Mean", "Sum", "None"):
        raise w.fail(f"the reduction is {reduction!r}. Give Mean, Sum or None.")
    return str(reduction)


def _reduced(w: Writer, terms: str) -> str:
    reduction = _reduction(w)
    if reduction == "None":
        return w.op("Identity", terms)
    return w.op(f"Reduce{reduction}", terms, keepdims=0)


def _identity_loss(w: Writer) -> None:
    w.finish(_reduced(w, *w.inputs(1)))


def _l1(w: Writer) -> None:
    (x,) = w.inputs(1)
    factor = w.constant(w.take("lambda"), w.info(x).dataType())
    w.finish(_reduced(w, w.op("Mul", w.op("Abs", x), factor)))


def _nll(w: Writer) -> None:
    scores, labels = w.inputs(2)
    dtype = w.info(scores).dataType()
    if not w.take("inputIsLogProbability", 0):
        wide = DataType.FLOAT if dtype is DataType.FLOAT16 else dtype
        floor = w.constant(_LEAST_PROBABILITY, wide)
        scores = w.op("Log", w.op("Max", w.cast(scores, wide), floor))
    ignored = {"ignore_index": w.take("ignoreIndex")} if "ignoreIndex" in w.attributes else {}
    loss = w.engine_op("NllLoss", scores, labels, reduction=_reduction(w).lower(), **ignored)
    w.finish(w.cast(loss, dtype))


def _ctc(w: Writer) -> None:
    scores, *others = w.inputs(4)
    dtype = data_type(w.take("outDataType", "UNDEFINED"))
    loss = w.engine_op(
        "CtcLoss",
        scores if dtype is DataType.UNDEFINED else w.cast(scores, dtype),
        *others,
        reduction=_reduction(w).lower(),
        blank=w.take("blank", 0),
        zero_infinity=w.take("zeroInfinity", 0),
    )
    w.finish(loss)


def _identity(w: Writer) -> None:
    w.finish(w.op("Identity", *w.inputs(1)))


def _scale(w: Writer) -> None:
    (x,) = w.inputs(1)
    w.finish(w.op("Mul", x, w.constant(w.take("scale"), w.info(x).dataType())))


def _swish(w: Writer) -> None:
    (x,) = w.inputs(1)
    w.finish(w.op("Mul", x, w.op("Sigmoid", x)))


def _gelu(w: Writer) -> None:
    """The tanh form, as x * sigmoid(2u) with u = sqrt(2 / pi) * (x + 0.044715 x^3)."""
    (x,) = w.inputs(1)
    slope = 2 * math.sqrt(2 / math.pi)
    linear, cubic = (w.constant(c, w.info(x).dataType()) for c in (slope, slope * 0.044715))
    factor = w.op("Add", w.op("Mul", w.op("Mul", x, x), cubic), linear)
    w.finish(w.op("Mul", x, w.op("Sigmoid", w.op("Mul", x, factor))))


def _reshape(w: Writer) -> None:
    (x,) = w.inputs(1)
    w.finish(w.reshape(x, w.take("shape")))


def _slice(w: Writer) -> None:
    starts = w.take("starts")
    axes = w.take("axes", list(range(len(starts))))
    w.finish(w.op("Slice", *w.inputs(1), starts=starts, ends=w.take("ends"), axes=axes))


def _stepped(w: Writer, axes: list[int], steps: list[int]) -> None:
    starts = [0 if step > 0 else -1 for step in steps]
    ends = [_END if step > 0 else -_END for step in steps]
    w.finish(w.op("Slice", *w.inputs(1), starts=starts, ends=ends, axes=axes, steps=steps))


def _subsample(w: Writer) -> None:
    strides = w.take("strides")
    _stepped(w, list(range(len(strides))), strides)


def _reverse(w: Writer) -> None:
    axes = w.take("dimensions")
    _stepped(w, axes, [-1] * len(axes))


def _normalized(w: Writer, x: str, axes: list[int], dtype: DataType) -> tuple[str, str, str, str]:
    """x at mean 0 and variance 1 over `axes`; its mean, variance and inverse deviation."""
    mean = w.op("ReduceMean", x, axes=axes)
    centered = w.op("Sub", x, mean)
    variance = w.op("ReduceMean", w.op("Mul", centered, centered), axes=axes)
    epsilon = w.constant(w.take("epsilon", 1e-5), dtype)
    inverse = w.op("Reciprocal", w.op("Sqrt", w.op("Add", variance, epsilon)))
    return w.op("Mul", centered, inverse), mean, variance, inverse


def _per_channel(w: Writer, x: str, scale: str, bias: str, rank: int) -> str:
    shape = [-1] + [1] * (rank - 2)
    return w.op("Add", w.op("Mul", x, w.reshape(scale, shape)), w.reshape(bias, shape))


def _group_normalization(w: Writer) -> None:
    x, scale, bias = w.inputs(3)
    shape, groups = w.info(x).shape(), w.take("num_groups")
    if len(shape) < 2 or groups < 1 or shape[1] % groups != 0:
        raise w.fail(f"the input has shape {shape}. Give channels that {groups} groups divide.")
    grouped = w.reshape(x, [shape[0] * groups, -1])
    y, mean, _, inverse = _normalized(w, grouped, [1], w.info(x).dataType())
    y = _per_channel(w, w.reshape(y, shape), scale, bias, len(shape))
    w.finish(y, w.reshape(mean, [-1]), w.reshape(inverse, [-1]))


def training_batch_normalization(w: Writer) -> None:
    """As in PopART and PyTorch, and unlike ONNX, the running variance is the unbiased one."""
    x, scale, bias, old_mean, old_variance = w.inputs(5)
    shape, dtype = w.info(x).shape(), w.info(x).dataType()
    count = math.prod(shape[:1] + shape[2:])
    if len(shape) < 2 or count < 2 or not w.take("spatial", 1):
        raise w.fail(f"the input has shape {shape}. Give spatial=1, and two values per channel.")
    w.take("training_mode", 1)
    momentum = w.take("momentum", 0.9)
    y, mean, variance, _ = _normalized(w, x, [0, *range(2, len(shape))], dtype)
    mean, variance = w.reshape(mean, [-1]), w.reshape(variance, [-1])

    def blended(old: str, new: str, factor: float) -> str:
        kept = w.op("Mul", old, w.constant(momentum, dtype))
        return w.op("Add", kept, w.op("Mul", new, w.constant((1 - momentum) * factor, dtype)))

    w.finish(
        _per_channel(w, y, scale, bias, len(shape)),
        blended(old_mean, mean, 1),
        blended(old_variance, variance, count / (count - 1)),
        mean,
        variance,
    )


EXPANSIONS: dict[str, Expansion] = {
    "CheckpointOutput": _identity,
    "Ctc": _ctc,
    "Detach": _identity,
    "Gelu": _gelu,
    "GroupNormalization": _group_normalization,
    "IdentityLoss": _identity_loss,
    "L1": _l1,
    "LSTM": _lstm,
    "Nll": _nll,
    "Nop": _identity,
    "Reshape": _reshape,
    "Reverse": _reverse,
    "Scale": _scale,
    "Slice": _slice,
    "Subsample": _subsample,
    "Swish": _swish,
}
