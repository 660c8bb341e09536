"""Ops that put elements in order."""

from __future__ import annotations

import math

from popart._expansions.table import expands
from popart._tensors import DataType
from popart._writer import Writer


@expands("Sort")
def _sort(w: Writer) -> None:
    (x,) = w.inputs(1)
    axis = w.axis(w.take("axis", -1), x)
    w.take("stable", 0)  # TopK always is.
    count = w.ints([w.info(x).shape()[axis]])
    values, places = w.newest("TopK", [x, count], 2, axis=axis, largest=w.take("descending", 0))
    w.finish(values, w.cast(places, DataType.INT32))


@expands("ReduceMedian")
def _median(w: Writer) -> None:
    """The lower of the two middle elements, and its flat position among those reduced."""
    (x,) = w.inputs(1)
    shape = w.info(x).shape()
    axes = sorted({w.axis(axis, x) for axis in w.take("axes", list(range(len(shape))))})
    others = [axis for axis in range(len(shape)) if axis not in axes]
    count = math.prod(shape[axis] for axis in axes)
    rows = w.reshape(w.op("Transpose", x, perm=others + axes) if shape else x, [-1, count])
    lower_half = w.newest("TopK", [rows, w.ints([(count + 1) // 2])], 2, largest=0)
    kept = range(len(shape)) if w.take("keepdims", 1) else others
    due = [1 if axis in axes else shape[axis] for axis in kept]
    values, places = (w.reshape(w.cut(part, 1, -1, count), due) for part in lower_half)
    w.finish(values, w.cast(places, DataType.INT32))


@expands("Bucketize")
def _bucketize(w: Writer) -> None:
    """A binary search for all elements at once."""
    x, boundaries = w.inputs(2)
    if w.info(boundaries).rank() != 1:
        raise w.fail(f"the boundaries have shape {w.info(boundaries).shape()}. Give one axis.")
    count = w.info(boundaries).nelms()
    beyond = "Greater" if w.take("right", 0) else "GreaterOrEqual"
    passed = w.filled(0, DataType.INT64, w.info(x).shape())
    if w.dtype(x) is not w.dtype(boundaries):
        x, boundaries = (w.cast(value, DataType.DOUBLE) for value in (x, boundaries))
    for power in reversed(range(count.bit_length())):
        further = w.newest("Min", [w.op("Add", passed, w.ints(2**power)), w.ints(count)], 1)[0]
        boundary = w.op("Gather", boundaries, w.op("Sub", further, w.ints(1)))
        passed = w.op("Where", w.op(beyond, boundary, x), passed, further)
    w.finish(w.cast(passed, DataType.INT32))
