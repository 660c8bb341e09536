"""Packed sequences. Between packing, cells and unpacking they stay padded, with their lengths."""

from __future__ import annotations

from typing import Any

import torch

from recurra._torch.graph import Integer, Operand, Value
from recurra._torch.rules.reductions import reduce
from recurra._torch.rules.searching import decided_by_data
from recurra._torch.rules.table import Call, Padded, rule
from recurra._torch.rules.views import cut, move_axis, reshape
from recurra._torch.sizes import every, is_fixed, require, size


def _steps_of(padded: Value) -> Value:
    return padded.then("Shape").then("Gather", padded.graph.constant(0, torch.int64))


def in_rows(lengths: Value, steps: Operand) -> Value:
    """[time, batch]: whether the row has that step."""
    return lengths.graph.count_to(steps).then("Unsqueeze", [1]) < lengths


def lengths_of(call: Call, batch_sizes: Value) -> Value:
    if batch_sizes in call.notes.lengths:
        return call.notes.lengths[batch_sizes]
    rows = batch_sizes.then("Gather", batch_sizes.like(0))
    return reduce("ReduceSum", in_rows(batch_sizes, rows).to(torch.int64), [1])


def pack(call: Call, padded: Padded, batch_sizes: Value) -> Value:
    """The nodes run only if something reads the packed form."""
    has_step = in_rows(lengths_of(call, batch_sizes), _steps_of(padded.value))
    points = move_axis(has_step.then("NonZero", dtype=torch.int64), 2, 0, 1)
    data = padded.value.then("GatherND", points)
    call.notes.padded[data, batch_sizes] = padded
    return data


def unpack(call: Call, data: Value, batch_sizes: Value) -> Padded:
    if (data, batch_sizes) in call.notes.padded:
        return call.notes.padded[data, batch_sizes]
    starts = batch_sizes.then("CumSum", batch_sizes.like(0), exclusive=1).then("Unsqueeze", [1])
    rows = call.graph.count_to(lengths_of(call, batch_sizes).then("Size"))
    positions = (rows < batch_sizes.then("Unsqueeze", [1])).where(starts + rows, 0)
    return Padded(data.then("Gather", positions), has_zeros_as_padding=False)


@rule("_pack_padded_sequence")
def _pack_padded(call: Call, x: Value, lengths: Value, batch_first: bool) -> Any:
    is_valid = every((lengths > 0) & (lengths <= size(x, int(batch_first))))
    require(is_valid & every(cut(lengths, 0, 1) <= cut(lengths, 0, 0, -1)), is_check=True)
    longest = decided_by_data(reduce("ReduceMax", lengths))
    batch_sizes = reduce("ReduceSum", in_rows(lengths, longest).to(torch.int64), [1])
    call.notes.lengths[batch_sizes] = lengths
    padded = move_axis(x, x.rank, 1, 0) if batch_first else x
    return pack(call, Padded(padded, has_zeros_as_padding=False), batch_sizes), batch_sizes


@rule("_pad_packed_sequence")
def _pad_packed(
    call: Call,
    data: Value,
    batch_sizes: Value,
    batch_first: bool,
    padding_value: float,
    total_length: Integer,
) -> Any:
    padded, lengths = unpack(call, data, batch_sizes), lengths_of(call, batch_sizes)
    steps = size(batch_sizes, 0) if is_fixed(total_length, 0, -1) else total_length
    y = cut(padded.value, 0, 0, steps)
    if not isinstance(steps, torch.SymInt) or steps.node.value is not _length(batch_sizes):
        missing = lengths.like(steps) - _steps_of(y)
        y = y.then("Pad", [0] * (data.rank + 1) + [missing] + [0] * data.rank)
    if padding_value != 0 or not padded.has_zeros_as_padding:
        has_step = reshape(in_rows(lengths, steps), [steps, -1, *[1] * (data.rank - 1)])
        y = has_step.where(y, padding_value)
    return move_axis(y, data.rank + 1, 0, 1) if batch_first else y, lengths


def _length(vector: Value) -> Value:
    return vector.graph.typed(size(vector, 0), torch.int64)
