"""Convolutions, pools and resampling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from recurra._torch.aliases import positions_in
from recurra._torch.graph import Integer, Value
from recurra._torch.rules.reductions import reduce
from recurra._torch.rules.table import RULES, Call, rule
from recurra._torch.rules.views import move_axis
from recurra._torch.sizes import is_fixed, product, size, sizes


def _each_axis(numbers: int | Sequence[int], axes: int) -> list[int]:
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return [int(number) for number in (listed * axes if len(listed) == 1 else listed)]


def _batched(x: Value, axes: int, layer: Callable[[Value], Value]) -> Value:
    if x.rank == axes + 2:
        return layer(x)
    return layer(x.then("Unsqueeze", [0])).then("Squeeze", [0])


@rule("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    axes = weight.rank - 2
    dilations = _each_axis(dilation, axes)
    if padding == "same":
        spans = [d * (size(weight, 2 + axis) - 1) for axis, d in enumerate(dilations)]
        pads = [int(span) // 2 for span in spans] + [(int(span) + 1) // 2 for span in spans]
    else:
        pads = _each_axis(0 if padding == "valid" else padding, axes) * 2
    attributes = {"strides": _each_axis(stride, axes), "pads": pads, "dilations": dilations}
    if transposed:
        attributes["output_padding"] = _each_axis(output_padding, axes)
    op_type, rest = "ConvTranspose" if transposed else "Conv", [] if bias is None else [bias]
    return _batched(
        x, axes, lambda x: x.then(op_type, weight, *rest, group=int(groups), **attributes)
    )


@rule("conv1d", "conv2d", "conv3d")
def _conv(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    return _convolution(call, x, weight, bias, stride, padding, dilation, False, 0, groups)


@rule("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _conv_transpose(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Value:
    extra = output_padding
    return _convolution(call, x, weight, bias, stride, padding, dilation, True, extra, groups)


def _pool(
    op_type: str, axes: int, x: Value, kernel: Any, stride: Any, padding: Any, **attributes: Any
) -> Value:
    attributes["kernel_shape"] = _each_axis(kernel, axes)
    attributes["strides"] = _each_axis(stride or kernel, axes)
    attributes["pads"] = _each_axis(padding, axes) * 2
    return _batched(x, axes, lambda x: x.then(op_type, **attributes))


def _max_pool(
    axes: int,
    call: Call,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Value:
    options = {"dilations": _each_axis(dilation, axes), "ceil_mode": int(ceil_mode)}
    return _pool("MaxPool", axes, x, kernel, stride, padding, **options)


def _max_pool_with_indices(axes: int, call: Call, x: Value, *args: Any, **kwargs: Any) -> Any:
    y = _max_pool(axes, call, x, *args, **kwargs)
    pool = y.node if x.rank == axes + 2 else y.node and y.node.reads()[0].node
    assert pool is not None
    node = call.graph.node("MaxPool", pool.inputs, [x.dtype, torch.int64], pool.attributes)
    # ONNX counts through all rows and channels.
    found = node.outputs[1].then("Mod", node.outputs[1].like(product(sizes(x)[-axes:])))
    return y, found if x.rank == axes + 2 else found.then("Squeeze", [0])


def _average_pool(
    axes: int,
    call: Call,
    x: Value,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is not None:
        if ceil_mode:
            return NotImplemented
        mean = _average_pool(axes, call, x, kernel, stride, padding)
        return mean * (math.prod(_each_axis(kernel, axes)) / divisor_override)
    options = {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
    return _pool("AveragePool", axes, x, kernel, stride, padding, **options)


def _spans(x: Value, axis: int, count: Integer) -> Value:
    """For each result of an adaptive pool, whether it takes in each position along the axis."""
    graph = x.graph
    length: Integer = size(x, axis)
    results, positions = graph.count_to(count).then("Unsqueeze", [1]), graph.count_to(length)
    return ((positions + 1) * count > results * length) & (
        positions * count < (results + 1) * length
    )


def _adaptive_average(axes: int, call: Call, x: Value, output_size: Sequence[Any]) -> Value:
    result = x
    counts = list(output_size) * (axes // len(output_size))
    for axis, count in enumerate(counts, x.rank - axes):
        if is_fixed(count, 1):
            result = reduce("ReduceMean", result, [axis], keep=True)
            continue
        shares = _spans(x, axis, count).to(x.dtype)
        shares = move_axis(shares / reduce("ReduceSum", shares, [1], keep=True), 2, 0, 1)
        result = move_axis(result, x.rank, axis, -1).then("MatMul", shares)
        result = move_axis(result, x.rank, -1, axis)
    return result


def _adaptive_max(axes: int, call: Call, x: Value, output_size: Sequence[Any]) -> Any:
    """An axis at a time, from the last, so that a tie goes to the first element."""
    positions = positions_in(x)
    results = [x, positions.then("Mod", positions.like(product(sizes(x)[-axes:])))]
    counts = list(output_size) * (axes // len(output_size))
    for axis, count in reversed(list(enumerate(counts, x.rank - axes))):
        results = [move_axis(result, x.rank, axis, -1) for result in results]
        scores = _spans(x, axis, count).where(results[0].then("Unsqueeze", [-2]), -torch.inf)
        found = scores.then("ArgMax", dtype=torch.int64, axis=-1, keepdims=0)
        results = [result.then("GatherElements", found, axis=-1) for result in results]
        results = [move_axis(result, x.rank, -1, axis) for result in results]
    return results


for _axes in (1, 2, 3):
    RULES[f"max_pool{_axes}d"] = functools.partial(_max_pool, _axes)
    RULES[f"max_pool{_axes}d_with_indices"] = functools.partial(_max_pool_with_indices, _axes)
    RULES[f"adaptive_max_pool{_axes}d"] = functools.partial(_adaptive_max, _axes)
    RULES[f"avg_pool{_axes}d"] = functools.partial(_average_pool, _axes)
    RULES[f"adaptive_avg_pool{_axes}d"] = functools.partial(_adaptive_average, _axes)


def _resampled(x: Value, lengths: Any, scales: Any, align_corners: bool | None) -> Value:
    """Linear, unless `align_corners` is None."""
    result, graph = x, x.graph
    for axis in range(2, x.rank):
        length = graph.typed(size(x, axis), torch.float64)
        if lengths is None:
            count, step = (
                (length * scales[axis - 2]).then("Floor"),
                length.like(1 / scales[axis - 2]),
            )
        else:
            count = length.like(lengths[axis - 2])
            step = length / count
        at = graph.count_to(count).to(torch.float64)
        if align_corners is None:
            # PyTorch finds the nearest in float32.
            at = (at.to(torch.float32) * step).then("Floor").to(torch.float64)
        elif align_corners:
            at = at * (length - 1) / (count - 1).then("Max", count.like(1))
        else:
            at = ((at + 0.5) * step - 0.5).then("Relu")
        below, above = (
            result.then("Gather", (at + n).then("Min", length - 1).to(torch.int64), axis=axis)
            for n in (0, 1)
        )
        share = (at - at.then("Floor")).then("Reshape", [-1, *[1] * (x.rank - axis - 1)])
        result = below if align_corners is None else below + (above - below) * share
    return result


@rule(*(f"upsample_nearest{axes}d.vec" for axes in (1, 2, 3)))
def _nearest(call: Call, x: Value, lengths: Any, scales: Any) -> Value:
    return _resampled(x, lengths, scales, None)


@rule("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")
def _linear(call: Call, x: Value, lengths: Any, align_corners: bool, scales: Any) -> Value:
    return _resampled(x, lengths, scales, align_corners)
