"""Normalizations."""

from __future__ import annotations

import math

from popart._expansions.table import expands
from popart._tensors import DataType
from popart._writer import Writer


def _wide(w: Writer, x: str) -> DataType:
    return DataType.DOUBLE if w.dtype(x) is DataType.DOUBLE else DataType.FLOAT


@expands("GroupNormalization")
def _group_normalization(w: Writer) -> None:
    x, scale, bias = w.inputs(3)
    shape, groups, epsilon = w.info(x).shape(), w.take("num_groups"), w.take("epsilon", 1e-5)
    if len(shape) < 2 or groups < 1 or shape[1] % groups != 0:
        raise w.fail(f"the input has shape {shape}. Give channels that {groups} groups divide.")
    dtype, wide = w.dtype(x), _wide(w, x)
    x, scale, bias = (w.cast(value, wide) for value in (x, scale, bias))

    def regrouped(value: str, first: int) -> str:
        if not w.conventions.strided_groups:
            return value
        split = w.reshape(value, [shape[0], first, shape[1] // first, -1])
        return w.op("Transpose", split, perm=[0, 2, 1, 3])

    grouped = w.reshape(regrouped(x, shape[1] // groups), [shape[0], groups, -1])
    ones, zeros = (w.constant([value] * groups, wide) for value in (1, 0))
    y = regrouped(w.op("InstanceNormalization", grouped, ones, zeros, epsilon=epsilon), groups)
    scale, bias = (w.reshape(value, [-1] + [1] * (len(shape) - 2)) for value in (scale, bias))
    y = w.op("Add", w.op("Mul", w.reshape(y, shape), scale), bias)

    mean = w.op("ReduceMean", grouped, axes=[2])
    centered = w.op("Sub", grouped, mean)
    variance = w.op("ReduceMean", w.op("Mul", centered, centered), axes=[2])
    inverse = w.op("Reciprocal", w.op("Sqrt", w.op("Add", variance, w.constant(epsilon, wide))))
    w.finish(w.cast(y, dtype), *(w.cast(w.reshape(s, [-1]), dtype) for s in (mean, inverse)))


@expands("BatchNormalization")
def batch_normalization(w: Writer) -> None:
    """Serves ONNX's op too. More outputs are the running statistics, then the batch's."""
    x, scale, bias, *old = w.inputs(5)
    is_unbiased = w.has("unbiased_variance")
    w.take("unbiased_variance", 0)
    w.take("training_mode", 1)
    epsilon, momentum, shape = w.take("epsilon", 1e-5), w.take("momentum", 0.9), w.info(x).shape()
    if len(w.node.output) == 1:
        w.finish(w.op("BatchNormalization", x, scale, bias, *old, epsilon=epsilon))
        return
    # Statistics for each position are those of a channel for each.
    channels = math.prod(shape[1:2] if w.take("spatial", 1) else shape[1:])
    count, wide = math.prod(shape) // max(channels, 1), _wide(w, x)
    if len(shape) < 2 or count < 1 + is_unbiased:
        raise w.fail(f"the input has shape {shape}. Give two values per channel.")
    flat = w.reshape(w.cast(x, wide), [shape[0], channels, -1])
    parameters = [w.reshape(w.cast(value, wide), [-1]) for value in (scale, bias, *old)]
    y, *batch = w.newest(
        "BatchNormalization", [flat, *parameters], 3, epsilon=epsilon, momentum=0.0, training_mode=1
    )
    if is_unbiased:
        batch[1] = w.op("Mul", batch[1], w.constant(count / (count - 1), wide))
    kept, taken = w.constant(momentum, wide), w.constant(1 - momentum, wide)
    running = [
        w.op("Add", w.op("Mul", past, kept), w.op("Mul", present, taken))
        for past, present in zip(parameters[2:], batch, strict=True)
    ]
    statistics = [
        w.engine_op("StopGradient", w.reshape(w.cast(value, w.dtype(like)), w.info(like).shape()))
        for value, like in zip(running + batch, old * 2, strict=True)
    ]
    w.finish(w.reshape(w.cast(y, w.dtype(x)), shape), *statistics)
