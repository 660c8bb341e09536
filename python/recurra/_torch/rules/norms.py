"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from recurra._torch.graph import Integer, Value
from recurra._torch.rules.reductions import reduce
from recurra._torch.rules.table import Call, rule
from recurra._torch.rules.views import reshape
from recurra._torch.sizes import pinned, product, shape_of, size, sizes

_RUNNING_MEAN, _RUNNING_VARIANCE = 3, 4


def _standardized(x: Value, shape: Sequence[Integer], eps: float) -> Value:
    """Over the last axes, which have this shape."""
    ones = x.graph.full(shape, 1, x.dtype)
    return x.then("LayerNormalization", ones, axis=-len(shape), epsilon=float(eps))


def _by_channel(y: Value, rank: int, weight: Value | None, bias: Value | None) -> Value:
    shape = [-1, *[1] * (rank - 2)]
    y = y if weight is None else y * reshape(weight, shape)
    return y if bias is None else y + reshape(bias, shape)


@rule("layer_norm")
def _layer_norm(
    call: Call,
    x: Value,
    shape: Sequence[Integer],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    gains = call.graph.full(shape, 1, x.dtype) if weight is None else weight
    rest = [] if bias is None else [bias]
    return x.then("LayerNormalization", gains, *rest, axis=-len(shape), epsilon=float(eps))


@rule("rms_norm")
def _rms_norm(
    call: Call, x: Value, shape: Sequence[Integer], weight: Value | None = None, eps: Any = None
) -> Value:
    mean = reduce("ReduceMean", x * x, range(-len(shape), 0), keep=True)
    y = x / (mean + (torch.finfo(x.dtype).eps if eps is None else eps)).then("Sqrt")
    return y if weight is None else y * weight


@rule("group_norm")
def _group_norm(
    call: Call,
    x: Value,
    groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    each = product(sizes(x)[1:]) // groups
    y = _standardized(reshape(x, [size(x, 0), groups, each]), [each], eps)
    return _by_channel(reshape(y, shape_of(x)), x.rank, weight, bias)


def _update_statistics(
    call: Call, old: Sequence[Value | None], new: Sequence[Value], count: Integer, momentum: float
) -> None:
    """The running variance is the unbiased one."""
    mean, variance = (value.stopped() for value in new)
    variance = variance * count / (variance.like(count) - 1)
    pairs = zip((_RUNNING_MEAN, _RUNNING_VARIANCE), old, (mean, variance), strict=True)
    for position, running, own in pairs:
        if running is not None:
            call.writes[position] = running * (1 - momentum) + running.like(own) * momentum


@rule("batch_norm")
def _batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    zeros, ones = (call.graph.full([pinned(x, 1)], number, x.dtype) for number in (0, 1))
    given = [x, weight or ones, bias or zeros]
    if not training:
        return call.graph.op("BatchNormalization", *given, mean, variance, epsilon=float(eps))
    axes = [axis for axis in range(x.rank) if axis != 1]
    if call.graph.is_plain:
        # ONNX Runtime would write the statistics over the constants that stand in for them.
        gaps = x - reduce("ReduceMean", x, axes, keep=True)
        spread = (reduce("ReduceMean", gaps * gaps, axes, keep=True) + eps).then("Sqrt")
        y = _by_channel(gaps / spread, x.rank, weight, bias)
        own = [reduce("ReduceMean", value, axes) for value in (x, gaps * gaps)]
    else:
        # With a momentum of 0, the statistics that come out are the batch's own.
        options = {"epsilon": float(eps), "momentum": 0.0, "training_mode": 1}
        node = call.graph.node("BatchNormalization", [*given, zeros, ones], [x.dtype] * 3, options)
        y, *own = node.outputs
    count = product([size(x, axis) for axis in axes])
    if count > 1:  # As PyTorch has checked; this is the guard.
        _update_statistics(call, (mean, variance), own, count, momentum)
    return y


@rule("instance_norm")
def _instance_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Value:
    if not use_input_stats:
        return _batch_norm(call, x, weight, bias, mean, variance, False, momentum, eps, False)
    shape, axes = sizes(x)[2:], range(2, x.rank)
    gaps = x - reduce("ReduceMean", x, axes, keep=True)
    own = [reduce("ReduceMean", value, [0, *axes]) for value in (x, gaps * gaps)]
    _update_statistics(call, (mean, variance), own, product(shape), momentum)
    return _by_channel(_standardized(x, shape, eps), x.rank, weight, bias)


@rule("_weight_norm")
def _weight_norm(call: Call, direction: Value, gain: Value, dim: int = 0) -> Value:
    # As in PyTorch, -1 means one norm for the whole tensor.
    axes = [axis for axis in range(direction.rank) if dim == -1 or axis != dim % direction.rank]
    norm = reduce("ReduceL2", direction, axes, keep=True) if axes else direction.then("Abs")
    return direction * (gain / norm)
