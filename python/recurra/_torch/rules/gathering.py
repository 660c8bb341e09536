"""Ops that read or write at the positions that a tensor holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from recurra._torch.aliases import positions_in, put
from recurra._torch.graph import Integer, Operand, Value
from recurra._torch.lines import refusal
from recurra._torch.rules.searching import count_below, decided_by_data
from recurra._torch.rules.table import RULES, Call, Notes, rule
from recurra._torch.rules.views import END, move_axis, permute, reshape, stack
from recurra._torch.sizes import Size, every, is_fixed, require, shape_of, size

_MASKS = (torch.bool, torch.uint8)
_MEAN_OF_BAG, _MAX_OF_BAG = 1, 2
_SCATTERINGS = {
    "sum": ("add", 0.0),
    "mean": ("add", 0.0),
    "prod": ("mul", 1.0),
    "amax": ("max", -math.inf),
    "amin": ("min", math.inf),
}


def select_row(notes: Notes, x: Value, axis: int, index: Integer) -> Value:
    if x in notes.lengths and is_fixed(index, 0):
        # The first of a PackedSequence's batch sizes is no matter of the data.
        return notes.lengths[x].then("Size")
    return x.then("Gather", x.graph.typed(index, torch.int64), axis=axis)


def _not_negative(indices: Value) -> Value:
    """Puts a negative one out of range: PyTorch raises, where ONNX would count from the end."""
    indices = indices.to(torch.int64)
    return (
        (indices < 0).where(END, indices)
        if indices.varies and not indices.graph.is_plain
        else indices
    )


def _coordinates(mask: Value) -> list[Value]:
    found = mask.then("NonZero", dtype=torch.int64)
    return [found.then("Gather", found.like(axis)) for axis in range(mask.rank)]


@rule("nonzero")
def _nonzero(call: Call, x: Value) -> Any:
    return permute(x.then("NonZero", dtype=torch.int64), [1, 0]) if x.rank else NotImplemented


@rule("nonzero_numpy", "where.default")
def _nonzero_numpy(call: Call, x: Value) -> Any:
    return _coordinates(x) if x.rank else NotImplemented


@rule("masked_select")
def _masked_select(call: Call, x: Value, mask: Value) -> Value:
    x, mask = x.then("Expand", shape_of(mask)), mask.then("Expand", shape_of(x))
    found = reshape(mask, [-1]).then("NonZero", dtype=torch.int64)
    return reshape(x, [-1]).then("Gather", reshape(found, [-1]))


@rule("index.Tensor", "_unsafe_index")
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    by_axis: dict[int, Value] = {}
    axis = depth = 0
    for index in indices:
        if index is not None:
            parts = _coordinates(index) if index.dtype in _MASKS else [index.to(torch.int64)]
            depth = max(depth, 1 if index.dtype in _MASKS else index.rank)
            by_axis.update(enumerate(parts, axis))
            for offset in range(index.rank if index.dtype in _MASKS else 0):
                _require_equal(size(index, offset), size(x, axis + offset))
        axis += 1 if index is None else len(parts)
    axes, (whole, *others) = list(by_axis), by_axis.values()
    if not others:
        return x.then("Gather", whole, axis=axes[0])
    for other in others:
        whole = whole + other
    points = stack([index.then("Expand", whole.then("Shape")) for index in by_axis.values()], -1)
    rest = [axis for axis in range(x.rank) if axis not in by_axis]
    result = permute(x, axes + rest).then("GatherND", points)
    if axes[-1] - axes[0] >= len(axes):
        return result
    # Indices that stand together leave their axes where they stood.
    before, rank = depth + axes[0], depth + len(rest)
    return permute(result, [*range(depth, before), *range(depth), *range(before, rank)])


def _require_equal(a: Any, b: Any) -> None:
    if isinstance(a, Size) or isinstance(b, Size):
        require((a - b).node.value.equals(0), is_check=True)


@rule("index_put")
def _index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    *skipped, mask = indices
    if mask is not None and mask.dtype in _MASKS and not any(skipped) and values.rank == 0:
        spare = x.rank - len(skipped) - mask.rank
        chosen = mask.to(torch.bool)
        chosen = chosen.then("Unsqueeze", range(mask.rank, mask.rank + spare)) if spare else chosen
        return chosen.where(x + values if accumulate else x.like(values), x)
    positions = _index(call, positions_in(x), indices)
    return put(x, positions, x.like(values), "add" if accumulate else "none")


@rule("index_select")
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Any:
    if x.rank == 0:
        return x
    positions = _not_negative(index)
    return x.then("Gather", positions if index.rank else reshape(positions, [1]), axis=dim % x.rank)


@rule("index_add")
def _index_add(
    call: Call, x: Value, dim: int, index: Value, source: Value, alpha: Operand = 1
) -> Value:
    return put(x, _index_select(call, positions_in(x), dim, index), source * alpha, "add")


@rule("index_fill")
def _index_fill(call: Call, x: Value, dim: int, index: Value, source: Operand) -> Value:
    flags = call.graph.full(shape_of(x), 0, torch.int64)
    flags.shape = x.shape
    return (_index_copy(call, flags, dim, index, 1) > 0).where(x.like(source), x)


@rule("index_copy")
def _index_copy(call: Call, x: Value, dim: int, index: Value, source: Operand) -> Value:
    positions = positions_in(x)
    if x.rank:
        positions = positions.then("Gather", reshape(index, [-1]), axis=dim)
    return put(x, positions, x.like(source))


@rule("gather")
def _gather(call: Call, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Any:
    if x.rank == 0 or index.rank == 0:
        return reshape(x, [-1]).then("Gather", _not_negative(index))
    return x.then("GatherElements", _not_negative(index), axis=dim % x.rank)


def _scattered(x: Value, dim: int, index: Value, source: Operand, reduction: str) -> Value:
    if x.rank == 0:
        return put(x, index, x.like(source), reduction)
    if isinstance(source, Value) and (source.shape != index.shape or source.is_open):
        updates = source.then("Slice", [0] * index.rank, shape_of(index))
    else:
        updates = x.like(source).then("Expand", shape_of(index))
    positions = _not_negative(index)
    return x.then("ScatterElements", positions, updates, axis=dim % x.rank, reduction=reduction)


@rule("scatter.src", "scatter.value")
def _scatter(call: Call, x: Value, dim: int, index: Value, source: Operand) -> Value:
    return _scattered(x, dim, index, source, "none")


@rule("scatter.reduce", "scatter.value_reduce")
def _scatter_with(
    call: Call, x: Value, dim: int, index: Value, source: Operand, reduce: str
) -> Value:
    return _scattered(x, dim, index, source, "add" if reduce == "add" else "mul")


@rule("scatter_add")
def _scatter_add(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scattered(x, dim, index, source, "add")


@rule("scatter_reduce.two")
def _scatter_reduce(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    kind: str,
    include_self: bool = True,
) -> Value:
    reduction, neutral = _SCATTERINGS[kind]
    if not (x.dtype.is_floating_point or math.isfinite(neutral)):
        neutral = torch.iinfo(x.dtype).max if neutral > 0 else torch.iinfo(x.dtype).min
    start = x if include_self else _scattered(x, dim, index, neutral, "none")
    start.shape = x.shape
    result = _scattered(start, dim, index, source, reduction)
    if kind != "mean":
        return result
    counts = call.graph.full(shape_of(x), int(include_self), x.dtype)
    counts.shape = x.shape
    counts = _scattered(counts, dim, index, 1, "add").then("Max", x.like(1))
    return (
        result / counts
        if x.dtype.is_floating_point
        else (result - result.then("Mod", counts)) / counts
    )


@rule("masked_scatter")
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    chosen = mask.then("Expand", shape_of(x))
    flags = reshape(chosen, [-1]).to(torch.int64)
    ranks = reshape(flags.then("CumSum", flags.like(0), exclusive=1) * flags, chosen.then("Shape"))
    return chosen.where(reshape(source, [-1]).then("Gather", ranks), x)


@rule("slice_scatter")
def _slice_scatter(call: Call, x: Value, source: Value, *bounds: Any) -> Value:
    return put(x, RULES["slice.Tensor"](call, positions_in(x), *bounds), source)


@rule("as_strided")
def _as_strided(
    call: Call, x: Value, shape: Sequence[Integer], strides: Sequence[Integer], offset: Any = None
) -> Any:
    tensor = call.args[0]
    if not tensor.is_contiguous() or tensor.untyped_storage().nbytes() != tensor.nbytes:
        return NotImplemented  # It could reach memory that is not this tensor's.
    positions = call.graph.typed(offset or 0, torch.int64)
    for length, stride in zip(shape, strides, strict=True):
        positions = positions.then("Unsqueeze", [-1]) + call.graph.count_to(length) * stride
    return reshape(x, [-1]).then("Gather", positions)


@rule("embedding_bag")
def _embedding_bag(
    call: Call,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    if scale_grad_by_freq:
        return NotImplemented
    graph, rows = call.graph, weight.then("Gather", _not_negative(indices))
    bags = count_below(offsets.to(torch.int64), graph.count_to(size(indices, 0)), True) - 1
    members = graph.count_to(size(offsets, 0) - include_last_offset).then("Unsqueeze", [1])
    shares = members.equals(bags)
    if padding_idx is not None:
        shares &= ~indices.equals(padding_idx % size(weight, 0))
    # The other results only serve PyTorch's own gradient.
    rest = [graph.full(other.shape, 0, other.dtype) for other in call.result[1:]]
    if mode == _MAX_OF_BAG:
        scores = shares.then("Unsqueeze", [2]).where(rows, -math.inf)
        best = rows.then(
            "GatherElements", scores.then("ArgMax", dtype=torch.int64, axis=1, keepdims=0)
        )
        is_empty = shares.to(torch.int64).then("ReduceSum", [1]).equals(0)
        return [is_empty.where(0, best), *rest]
    shares = shares.to(weight.dtype)
    if mode == _MEAN_OF_BAG:
        shares /= shares.then("ReduceSum", [1]).then("Max", shares.like(1))
    shares = shares if per_sample_weights is None else shares * per_sample_weights
    return [shares.then("MatMul", rows), *rest]


@rule("embedding")
def _embedding(
    call: Call,
    weight: Value,
    indices: Value,
    padding_idx: Integer = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    if scale_grad_by_freq:
        raise refusal("an embedding's scale_grad_by_freq is not supported. Leave it out.")
    rows = weight.then("Gather", _not_negative(indices))
    if is_fixed(padding_idx, -1) or rows.stopped() is rows:
        return rows
    return indices.equals(padding_idx).then("Unsqueeze", [-1]).where(rows.stopped(), rows)


@rule("one_hot")
def _one_hot(call: Call, x: Value, num_classes: Operand = -1) -> Value:
    if is_fixed(num_classes, -1):
        num_classes = decided_by_data(x.then("ReduceMax", keepdims=0) + 1)
    require(every((x >= 0) & (x < num_classes)), is_check=True)
    return x.then("Unsqueeze", [-1]).equals(call.graph.count_to(num_classes))


@rule("unfold")
def _unfold(call: Call, x: Value, dim: int, length: int, step: int) -> Any:
    if x.rank == 0:
        return NotImplemented
    starts = call.graph.count_to((size(x, dim) - length) // step + 1) * step
    windows = starts.then("Unsqueeze", [1]) + call.graph.count_to(length)
    return move_axis(x.then("Gather", windows, axis=dim % x.rank), x.rank + 1, dim % x.rank + 1, -1)


@rule("diagonal")
def _diagonal(call: Call, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    axes = [dim1 % x.rank, dim2 % x.rank]
    square = permute(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    rows, columns = (size(x, axis) for axis in axes)
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    lead = [size(x, axis) for axis in range(x.rank) if axis not in axes]
    first = offset if offset >= 0 else -offset * columns
    flat = reshape(square, [*lead, rows * columns])
    return flat.then("Slice", [first], [END], [-1], [columns + 1]).then("Slice", [0], [count], [-1])
