"""Slices whose places are data."""

from __future__ import annotations

import math
from typing import TypeAlias

from popart._expansions.table import expands
from popart._tensors import DataType
from popart._writer import Writer

# An axis, and the positions on it.
Cut: TypeAlias = tuple[int, str]


def _count_to(w: Writer, end: int) -> str:
    return w.op("Range", w.ints(0), w.ints(end), w.ints(1))


def _cuts(w: Writer, x: str, offsets: str, part: str) -> tuple[list[Cut], list[int]]:
    """The slice's positions, which wrap around the end of an axis, and its shape."""
    shape, axes = w.info(x).shape(), [w.axis(axis, x) for axis in w.take("axes")]
    sizes = w.take("sizes", [])
    w.take("noOverlap", 0)
    if not sizes and part:
        given = w.info(part).shape()
        sizes = [given[axis] if len(given) == len(shape) else 1 for axis in axes]
    if not len(axes) == len(sizes) == w.info(offsets).nelms() or not all(
        0 <= size <= shape[axis] for axis, size in zip(axes, sizes, strict=True)
    ):
        raise w.fail(
            f"it has the axes {axes}, the sizes {sizes} and {w.info(offsets).nelms()} offsets. "
            f"Give each axis an offset, and a size within the shape {shape}."
        )
    starts, cuts = w.reshape(w.cast(offsets, DataType.INT64), [-1]), []
    for index, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        places = w.op("Add", w.cut(starts, 0, index, index + 1), _count_to(w, size))
        cuts.append((axis, w.op("Mod", places, w.ints(shape[axis]))))
        shape[axis] = size
    if part and w.info(part).nelms() != math.prod(shape):
        raise w.fail(f"the slice has shape {w.info(part).shape()}. Give {shape}.")
    return cuts, shape


def _read(w: Writer, x: str, cuts: list[Cut]) -> str:
    for axis, places in cuts:
        x = w.op("Gather", x, places, axis=axis)
    return x


def _write(w: Writer, x: str, cuts: list[Cut], part: str, rank: int) -> str:
    if not cuts:
        return w.op("Identity", part)
    axis, places = cuts[0]
    slab = _write(w, _read(w, x, cuts[:1]), cuts[1:], part, rank) if cuts[1:] else part
    places = w.reshape(places, [-1] + [1] * (rank - 1 - axis))
    return w.op("ScatterElements", x, w.op("Expand", places, w.op("Shape", slab)), slab, axis=axis)


@expands("DynamicSlice")
def _dynamic_slice(w: Writer) -> None:
    x, offsets, like = w.inputs(2, 3)
    cuts, shape = _cuts(w, x, offsets, like)
    w.finish(w.reshape(_read(w, x, cuts), w.info(like).shape() if like else shape))


@expands("DynamicUpdate", "DynamicAdd")
def _dynamic_update(w: Writer) -> None:
    x, offsets, part = w.inputs(3)
    cuts, shape = _cuts(w, x, offsets, part)
    part = w.reshape(part, shape)
    if w.node.op_type == "DynamicAdd":
        part = w.op("Add", _read(w, x, cuts), part)
    w.finish(_write(w, x, cuts, part, len(shape)))


@expands("DynamicZero")
def _dynamic_zero(w: Writer) -> None:
    x, offsets = w.inputs(2)
    cuts, shape = _cuts(w, x, offsets, "")
    w.finish(_write(w, x, cuts, w.filled(0, w.dtype(x), shape), len(shape)))


def _copy_rows(w: Writer, source: str, rest: str, rows: int, runs: list[str]) -> str:
    """A matrix of `rest` but for runs of the source's rows: their lengths, starts and places."""
    lengths, starts, places = (w.reshape(w.cast(run, DataType.INT64), [-1]) for run in runs)
    within = w.op("Sub", w.reshape(_count_to(w, rows), [-1, 1]), places)
    covers = w.op("And", w.op("Greater", within, w.ints(-1)), w.op("Less", within, lengths))
    origins = w.op("Where", covers, w.op("Add", within, starts), w.ints(-1))
    origin = w.op("ReduceMax", origins, axes=[1])
    copied = w.op("Gather", w.op("Flatten", source), w.reshape(origin, [-1]))
    return w.op("Where", w.op("Less", origin, w.ints(0)), rest, copied)


@expands("SequenceSlice")
def _sequence_slice(w: Writer) -> None:
    source, target, *runs = w.inputs(5)
    shape = w.info(target).shape()
    if not shape or math.prod(shape[1:]) != math.prod(w.info(source).shape()[1:]):
        raise w.fail(f"it copies from {w.info(source).shape()} to {shape}. Give rows of one size.")
    rest = w.like(0, target) if w.take("zeroUnused", 0) else w.op("Flatten", target)
    w.finish(w.reshape(_copy_rows(w, source, rest, shape[0], runs), shape))


@expands("PackedDataBlock")
def _packed_data_block(w: Writer) -> None:
    """Pads each sequence, calls the callback on batches of them, and packs what it gives."""
    longest, batch = w.take("maxSequenceLengths"), w.take("callbackBatchSize")
    body, size = w.take("callback"), w.take("resultSize")
    *packed, places, lengths = w.inputs(3 * len(longest) + 2)
    count = w.info(lengths).nelms()
    if batch < 1 or count < 1 or count % batch != 0:
        raise w.fail(f"callbackBatchSize is {batch}. Give a factor of the {count} sequences.")

    def every(steps: int) -> str:
        return w.ints([steps * index for index in range(count)])

    padded = []
    for index, steps in enumerate(longest):
        data, starts, own = packed[3 * index : 3 * index + 3]
        rows = _copy_rows(w, data, w.like(0, data), count * steps, [own, starts, every(steps)])
        padded.append(w.reshape(rows, [count, steps, *w.info(data).shape()[1:]]))
    results = [
        w.call(body, [w.cut(data, 0, first, first + batch) for data in padded])
        for first in range(0, count, batch)
    ]
    shape = w.info(results[0]).shape()
    if len(shape) < 2 or shape[0] != batch:
        raise w.fail(f"the callback gives shape {shape}. Make it [{batch}, steps, ...].")
    joined = w.reshape(w.op("Concat", *results, axis=0), [count * shape[1], -1])
    rows = _copy_rows(w, joined, w.like(0, results[0]), size, [lengths, every(shape[1]), places])
    w.finish(w.reshape(rows, [size, *shape[2:]]))
