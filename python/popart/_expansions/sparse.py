"""Gathering and scattering by indices."""

from __future__ import annotations

import numpy as np

from popart._expansions.table import expands
from popart._tensors import DataType
from popart._writer import Writer

_REDUCTIONS = {"sum": "add", "mul": "mul", "max": "max", "min": "min", "none": "none"}


@expands("ScatterReduce")
def _scatter_reduce(w: Writer) -> None:
    """Without initial values, a place that nothing reaches is 0, or 1 in a product."""
    source, indices, start = w.inputs(2, 3)
    shape, given, dtype = w.info(source).shape(), w.info(indices).shape(), w.dtype(source)
    axis, size = w.axis(w.take("axis", -1), source), w.take("axis_size", 0)
    grouped = int(w.take("group_size", 1) > 1)
    reduction = _REDUCTIONS.get(str(w.take("reduction", "sum")).lower())
    if reduction is None:
        raise w.fail(f"the reduction is unknown. Give one of {list(_REDUCTIONS)}.")
    if len(given) == 1 + grouped:
        given = given[:grouped] + [1] * (axis - grouped) + given[grouped:]
    given += [1] * (len(shape) - len(given))
    indices = w.reshape(w.cast(indices, DataType.INT64), given)
    if w.take("enable_index_broadcast", 1):
        indices = w.op("Expand", indices, w.ints(shape))
    else:
        shape = given
        source = w.op("Slice", source, starts=[0] * len(shape), ends=shape)
    due = [*shape[:axis], size, *shape[axis + 1 :]]

    def scattered(base: str, values: str, how: str) -> str:
        return w.newest("ScatterElements", [base, indices, values], 1, axis=axis, reduction=how)[0]

    if start or reduction not in ("max", "min"):
        w.finish(scattered(start or w.filled(reduction == "mul", dtype, due), source, reduction))
        return
    kind = np.dtype(dtype.value)
    ends = (-np.inf, np.inf) if kind.kind == "f" else (np.iinfo(kind).min, np.iinfo(kind).max)
    best = scattered(w.filled(ends[reduction == "min"], dtype, due), source, reduction)
    reached = scattered(w.filled(0, DataType.BOOL, due), w.filled(1, DataType.BOOL, shape), "none")
    w.finish(w.op("Where", reached, best, w.constant(0, dtype)))


@expands("GroupedGather")
def _grouped_gather(w: Writer) -> None:
    """With several groups, the first axis of both inputs counts them."""
    data, indices = w.inputs(2)
    axis, groups = w.axis(w.take("axis", 0), data), w.take("group_size", 1)
    if groups == 1:
        w.finish(w.op("Gather", data, indices, axis=axis))
        return
    if axis == 0 or not w.info(data).shape()[:1] == w.info(indices).shape()[:1] == [groups]:
        raise w.fail(f"it has {groups} groups. Put them on both first axes, and gather on another.")
    parts = []
    for group in range(groups):
        own = w.op("Gather", indices, w.ints(group))
        parts.append(w.op("Gather", w.cut(data, 0, group, group + 1), own, axis=axis))
    w.finish(w.op("Concat", *parts, axis=0))
