"""Ops that only arrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from recurra._torch.graph import Integer, Value
from recurra._torch.rules.table import Call, rule
from recurra._torch.sizes import is_fixed, pinned, product, shape_of, size, sizes

END = 2**63 - 1


def reshape(x: Value, shape: Sequence[Integer] | Value) -> Value:
    if isinstance(shape, Value) or not all(type(n) is int and n != 0 for n in shape):
        return x.then("Reshape", shape, allowzero=1)
    return x.then("Reshape", shape)


def permute(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else x.then("Transpose", perm=list(order))


def move_axis(x: Value, rank: int, source: int, target: int) -> Value:
    order = [axis for axis in range(rank) if axis != source % rank]
    order.insert(target % rank, source % rank)
    return permute(x, order)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else parts[0].then("Concat", *parts[1:], axis=axis)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concat([part.then("Unsqueeze", [axis]) for part in parts], axis)


def split(x: Value, lengths: Sequence[Integer], axis: int) -> list[Value]:
    if len(lengths) == 1 and not x.is_open:
        return [x]
    return x.graph.node("Split", [x, lengths], [x.dtype] * len(lengths), {"axis": axis}).outputs


def cut(x: Value, axis: int, start: Integer, end: Integer = END) -> Value:
    return x.then("Slice", [start], [end], [axis])


@rule("view.default", "reshape", "_unsafe_view")
def _view(call: Call, x: Value, shape: Sequence[Integer]) -> Value:
    return reshape(x, shape)


@rule("view_as", "reshape_as")
def _view_as(call: Call, x: Value, other: Value) -> Value:
    return reshape(x, shape_of(other))


@rule("flatten.using_ints")
def _flatten(call: Call, x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    if x.rank == 0:
        return reshape(x, [1])
    start, end, shape = start_dim % x.rank, end_dim % x.rank + 1, sizes(x)
    return reshape(x, [*shape[:start], product(shape[start:end]), *shape[end:]])


@rule("unflatten.int")
def _unflatten(call: Call, x: Value, dim: int, parts: Sequence[Integer]) -> Value:
    axis, shape = dim % x.rank, sizes(x)
    return reshape(x, [*shape[:axis], *parts, *shape[axis + 1 :]])


@rule("unsqueeze")
def _unsqueeze(call: Call, x: Value, dim: int) -> Value:
    return x.then("Unsqueeze", [dim % (x.rank + 1)])


@rule("squeeze")
def _squeeze(call: Call, x: Value, dim: int | Sequence[int] | None = None) -> Value:
    asked = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = [axis % x.rank for axis in asked if x.rank and size(x, axis) == 1]
    return x.then("Squeeze", axes) if axes else x


@rule("permute")
def _permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return permute(x, [axis % x.rank for axis in dims])


@rule("transpose.int")
def _transpose(call: Call, x: Value, first: int, second: int) -> Value:
    order = list(range(max(x.rank, 1)))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


@rule("t")
def _t(call: Call, x: Value) -> Value:
    return _transpose(call, x, 0, -1)


@rule("expand", "broadcast_to")
def _expand(call: Call, x: Value, shape: Sequence[Integer], implicit: bool = False) -> Value:
    return x.then("Expand", [1 if is_fixed(length, -1) else length for length in shape])


@rule("expand_as")
def _expand_as(call: Call, x: Value, other: Value) -> Value:
    return x.then("Expand", shape_of(other))


@rule("broadcast_tensors")
def _broadcast_tensors(call: Call, tensors: Sequence[Value]) -> list[Value]:
    whole = tensors[0]
    for x in tensors[1:]:
        whole = whole.then("Expand", shape_of(x))
    whole.shape = tuple(call.result[0].shape)
    # PyTorch gives back, as it is, one that has the whole shape already.
    return [
        x if x.shape == whole.shape and sizes(x) == sizes(whole) else _expand_as(call, x, whole)
        for x in tensors
    ]


@rule("slice.Tensor")
def _slice(
    call: Call,
    x: Value,
    dim: int = 0,
    start: Integer | None = None,
    end: Integer | None = None,
    step: Integer = 1,
) -> Value:
    bounds = [0 if start is None else start], [END if end is None else end], [dim % x.rank]
    return x.then("Slice", *bounds, *([] if is_fixed(step, 1) else [[step]]))


@rule("narrow.default")
def _narrow(call: Call, x: Value, dim: int, start: Any, length: Integer) -> Value:
    start = start + size(x, dim) if start < 0 else start
    return cut(x, dim % x.rank, start, start + length)


@rule("select.int")
def _select(call: Call, x: Value, dim: int, index: Integer) -> Value:
    return x.then("Gather", x.graph.typed(index, torch.int64), axis=dim % x.rank)


@rule("unbind.int")
def _unbind(call: Call, x: Value, dim: int = 0) -> list[Value]:
    return [_select(call, x, dim, index) for index in range(pinned(x, dim))]


@rule("split_with_sizes", "split.sizes", "unsafe_split_with_sizes")
def _split_with_sizes(call: Call, x: Value, lengths: Sequence[Integer], dim: int = 0) -> Any:
    return split(x, lengths, dim % x.rank)


@rule("split.Tensor", "unsafe_split")
def _split(call: Call, x: Value, length: Any, dim: int = 0) -> list[Value]:
    count = len(call.result)
    last = size(x, dim) - length * (count - 1)
    if not 0 < last <= length:  # Which also guards the number of parts.
        pinned(x, dim)
    return split(x, [length] * (count - 1) + [last], dim % x.rank)


@rule("chunk", "unsafe_chunk")
def _chunk(call: Call, x: Value, chunks: int, dim: int = 0) -> list[Value]:
    return _split(call, x, (size(x, dim) + chunks - 1) // chunks, dim)


@rule("cat", "concat", "concatenate")
def _cat(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    rank = call.result.dim()
    # An empty vector joins tensors of any rank.
    parts = [x.to(call.dtype) for x in tensors if x.rank == rank or pinned(x, 0)]
    return concat(parts, dim % rank)


@rule("stack")
def _stack(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    return stack([x.to(call.dtype) for x in tensors], dim % call.result.dim())


@rule("repeat", "tile")
def _repeat(call: Call, x: Value, repeats: Sequence[Integer]) -> Value:
    if len(repeats) > x.rank:
        x = x.then("Unsqueeze", range(len(repeats) - x.rank))
    return x.then("Tile", [*[1] * (call.result.dim() - len(repeats)), *repeats])


@rule("repeat_interleave.self_int")
def _repeat_interleave(
    call: Call, x: Value, repeats: Integer, dim: int | None = None, output_size: Any = None
) -> Value:
    shape, axis = ([product(sizes(x))], 0) if dim is None else (sizes(x), dim % x.rank)
    wide = reshape(x, shape).then("Unsqueeze", [axis + 1])
    wide = wide.then("Expand", [repeats, *[1] * (len(shape) - axis - 1)])
    return reshape(wide, [*shape[:axis], shape[axis] * repeats, *shape[axis + 1 :]])


@rule("flip")
def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    count = len(dims) if x.rank else 0
    return x.then("Slice", [-1] * count, [-END] * count, dims, [-1] * count) if count else x


@rule("roll")
def _roll(call: Call, x: Value, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Value:
    if 0 in x.shape:
        return NotImplemented  # type: ignore[no-any-return]
    result, shape = (x, sizes(x)) if dims else (reshape(x, [-1]), [product(sizes(x))])
    for shift, axis in zip(shifts, dims or [0], strict=True):
        start = -shift % shape[axis]
        result = concat([cut(result, axis, start), cut(result, axis, 0, start)], axis)
    return result if dims else reshape(result, shape_of(x))


@rule("diff")
def _diff(
    call: Call, x: Value, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Value:
    parts = [prepend, x, append] if n else [x]
    x = concat([part.to(call.dtype) for part in parts if part is not None], dim)
    for _ in range(n):
        later, earlier = cut(x, dim, 1), cut(x, dim, 0, -1)
        x = later.then("Xor" if x.dtype == torch.bool else "Sub", earlier)
    return x


@rule("tril")
def _tril(call: Call, x: Value, diagonal: Integer = 0, upper: int = 0) -> Value:
    return x.then("Trilu", call.graph.typed(diagonal, torch.int64), upper=upper)


@rule("triu")
def _triu(call: Call, x: Value, diagonal: Integer = 0) -> Value:
    return _tril(call, x, diagonal, upper=1)


@rule("constant_pad_nd")
def _constant_pad(call: Call, x: Value, pad: Sequence[Integer], value: Any = 0) -> Value:
    return _pad(call, x, pad, "constant", value)


@rule("pad")
def _pad(
    call: Call, x: Value, pad: Sequence[Integer], mode: str = "constant", value: Any = None
) -> Value:
    none = [0] * (x.rank - len(pad) // 2)
    pads = [*none, *pad[-2::-2], *none, *pad[::-2]]
    if mode == "constant":
        return x.then("Pad", pads, x.like(0 if value is None else value))
    return x.then("Pad", pads, mode={"replicate": "edge", "circular": "wrap"}.get(mode, mode))
