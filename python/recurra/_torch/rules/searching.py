"""Ops that find positions by comparing elements, or count them."""

from __future__ import annotations

from typing import Any

import torch

from recurra._torch.graph import Integer, Operand, Value
from recurra._torch.rules.reductions import reduce
from recurra._torch.rules.table import RULES, Call, Rule, rule
from recurra._torch.rules.views import move_axis, reshape
from recurra._torch.sizes import size


def count_below(bounds: Value, values: Value, right: bool) -> Value:
    """For each value, how many of the bounds along their last axis lie before it."""
    each = values.then("Unsqueeze", [-1])
    return reduce("ReduceSum", (bounds <= each if right else bounds < each).to(torch.int64), [-1])


def decided_by_data(count: Value) -> Value:
    """The number, for use as a size."""
    own = count.then("Identity")
    own.is_open = count.is_open or count.varies
    return own


@rule("searchsorted")
def _searchsorted(
    call: Call, bounds: Value, values: Operand, right: bool = False, side: Any = None, **rest: Any
) -> Value:
    dtype = torch.result_type(*call.args[:2])
    rows = bounds.then("Unsqueeze", [-2]) if bounds.rank > 1 else bounds
    return count_below(rows.to(dtype), call.graph.typed(values, dtype), right or side == "right")


@rule("bucketize")
def _bucketize(call: Call, values: Operand, bounds: Value, right: bool = False, **_: Any) -> Value:
    return _searchsorted(call, bounds, values, right)


@rule("isin.Tensor_Tensor")
def _isin(call: Call, x: Value, among: Value, invert: bool = False, **_: Any) -> Value:
    dtype = torch.result_type(*call.args[:2])
    matches = x.to(dtype).then("Unsqueeze", [-1]).equals(reshape(among, [-1]))
    misses = reduce("ReduceSum", matches.to(torch.int64), [-1]).equals(0)
    return misses if invert else ~misses


@rule("bincount")
def _bincount(call: Call, x: Value, weights: Value | None = None, minlength: Integer = 0) -> Value:
    bins = x.to(torch.int64)
    count = (reduce("ReduceMax", bins) + 1).then("Max", bins.like(minlength))
    zeros = call.graph.full(call.graph.integers([decided_by_data(count)]), 0, call.dtype)
    addends = zeros.like(1 if weights is None else weights).then("Expand", bins.then("Shape"))
    return zeros.then("ScatterElements", bins, addends, reduction="add")


@rule("repeat_interleave.Tensor")
def _repeated_positions(call: Call, repeats: Value, output_size: Any = None) -> Value:
    counts = repeats.to(torch.int64)
    total = decided_by_data(reduce("ReduceSum", counts)) if output_size is None else output_size
    return count_below(counts.then("CumSum", counts.like(0)), call.graph.count_to(total), True)


def _running_extreme(op_type: str, worst: float) -> Rule:
    """Of elements that tie, the last counts."""

    def lower(call: Call, x: Value, dim: int) -> Any:
        if x.rank == 0:
            return x, call.graph.constant(0, torch.int64)
        rows, steps = move_axis(x, x.rank, dim, -1), call.graph.count_to(size(x, dim))
        so_far = steps <= steps.then("Unsqueeze", [1])
        seen = so_far.where(rows.to(torch.float64).then("Unsqueeze", [-2]), worst)
        found = seen.then(op_type, dtype=torch.int64, axis=-1, keepdims=0, select_last_index=1)
        found = found.then("Min", steps)
        results = rows.then("GatherElements", found, axis=-1), found
        return [move_axis(result, x.rank, -1, dim) for result in results]

    return lower


RULES["cummax"] = _running_extreme("ArgMax", -torch.inf)
RULES["cummin"] = _running_extreme("ArgMin", torch.inf)
