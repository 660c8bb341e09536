"""Finding the axis along which each of a data set's arrays holds its samples."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TypeAlias

from recurra import _core
from recurra._core import Error

Shape: TypeAlias = Sequence[int]
BatchAxis: TypeAlias = "int | Mapping[str, int] | None"

TARGET = "target"
_MOST_GUESSES = 256
_BATCH_NAME = re.compile("batch|^[bn]$", re.IGNORECASE)


@dataclasses.dataclass
class Layout:
    """Where the samples lie."""

    axes: dict[str, int]
    samples: int
    fixed_batch: int | None
    """The batch size, if the model takes only one."""
    tried_batch: int
    tried_window: int | None
    output: Shape | None
    """The judged tensor's shape at `tried_batch`, if planning can tell."""
    fits_cell: bool
    """Whether the first cell, if there is one, keeps the samples apart."""
    evidence: int

    def tried_shape(self, shape: Shape, axis: int) -> list[int]:
        """What an array with its samples along `axis` would be in the batch that was tried."""
        return _batch_shape(shape, axis, self.tried_batch, self.tried_window)


def _given_axis(given: BatchAxis, name: str, shape: Shape) -> int | None:
    axis = given.get(name) if isinstance(given, Mapping) else given
    if axis is None:
        return None
    # One number serves all arrays, those of one axis, such as lengths, included.
    if len(shape) == 1 and not isinstance(given, Mapping):
        return 0
    if not isinstance(axis, Integral) or not -len(shape) <= int(axis) < len(shape):
        raise Error(
            f"the batch axis of {name!r} is {axis!r}, but it has shape {list(shape)}. Give the "
            "number of one of its axes."
        )
    return int(axis) % len(shape)


def _batch_shape(shape: Shape, axis: int, batch: int, window: int | None) -> list[int]:
    sizes = list(shape)
    sizes[axis] = batch
    if window is not None and len(sizes) > 1 and axis < 2:
        sizes[1 - axis] = min(window, sizes[1 - axis])
    return sizes


def _try_axes(
    engine: _core.Trainer, shapes: Mapping[str, Shape], axes: dict[str, int], window: int | None
) -> Layout:
    """Plans a batch that is cut along these axes, and weighs the evidence for them."""
    counts = {name: shapes[name][axis] for name, axis in axes.items()}
    if len(set(counts.values())) > 1:
        raise Error(f"the feeds hold different numbers of samples: {counts}. Make them equal.")
    dims = [
        info.shape[axes[info.name]]
        for info in engine.inputs
        if info.name in axes and axes[info.name] < len(info.shape)
    ]
    fixed = next((dim for dim in dims if isinstance(dim, int)), None)
    # A prime that no other axis is likely to be a multiple of.
    taken = [size for shape in shapes.values() for size in shape if size > 0]
    batch = fixed or next((n for n in (11, 13, 17, 19, 23) if all(s % n for s in taken)), 29)
    output, cell_batch = engine.probe(
        {
            name: _batch_shape(shape, axes[name], batch, window) if name in axes else list(shape)
            for name, shape in shapes.items()
        }
    )
    is_named = any(_BATCH_NAME.search(str(dim)) for dim in dims)
    evidence = 3 * (cell_batch == batch) + is_named + (fixed is None)
    fits_cell = cell_batch <= 0 or cell_batch % batch == 0
    return Layout(axes, max(counts.values()), fixed, batch, window, output, fits_cell, evidence)


def find_layout(
    engine: _core.Trainer,
    shapes: Mapping[str, Shape],
    target: Shape,
    given: BatchAxis,
    window: int | None,
) -> Layout:
    """The feeds' batch axes: those given, or those that the model's first cell takes for its own.

    A feed that is a scalar, or whose one element the model asks for, goes whole into every batch.
    """
    if isinstance(given, Mapping):
        for unknown in sorted(given.keys() - {*shapes, TARGET}):
            raise Error(f"batch_axis names {unknown!r}. Use the feeds' names, or {TARGET!r}.")
    single = {info.name for info in engine.inputs if info.shape == [1]}
    choices: dict[str, Sequence[int]] = {}
    for name, shape in shapes.items():
        if len(shape) > 0 and not (name in single and list(shape) == [1]):
            axis = _given_axis(given, name, shape)
            choices[name] = range(len(shape)) if axis is None else [axis]
    if not choices:
        raise Error("no feed has an axis of samples. Give arrays that hold the whole data set.")

    first = shapes[next(iter(choices))]
    guesses = [
        dict(zip(choices, axes, strict=True))
        for count in ([0] if 0 in first else dict.fromkeys(first))
        for axes in itertools.islice(
            itertools.product(
                *([a for a in c if shapes[n][a] == count] for n, c in choices.items())
            ),
            _MOST_GUESSES,
        )
    ] or [{name: axes[0] for name, axes in choices.items()}]
    layouts, errors = [], []
    for axes in guesses:
        try:
            layout = _try_axes(engine, shapes, axes, window)
            if given is None and not layout.fits_cell:
                raise Error("that is not the cells' batch axis. To use it, give batch_axis.")
            layouts.append(layout)
        except Error as error:
            errors.append(f"\nAlong {axes}: {error}")
    if not layouts:
        sizes = {name: list(shape) for name, shape in shapes.items()}
        raise Error(
            f"the feeds {sizes} cannot be cut into batches that the model takes. Export it with "
            f"an open batch axis, and check the shapes.{''.join(errors[:3])}"
        )
    layouts = [layout for layout in layouts if layout.samples in target] or layouts
    most = max(layout.evidence for layout in layouts)
    best = [layout for layout in layouts if layout.evidence == most]
    if len(best) > 1:
        raise Error(
            f"the samples could lie along {' or '.join(str(layout.axes) for layout in best[:4])}. "
            "Say which with batch_axis."
        )
    return best[0]


def _begins(shape: Shape, start: Shape) -> bool:
    """Whether `shape` begins with `start`, axes of size 1 aside."""
    whole, part = ([size for size in sizes if size != 1] for sizes in (shape, start))
    return whole[: len(part)] == part


def find_target_axis(layout: Layout, what: str, shape: Shape, given: BatchAxis) -> int:
    """The batch axis of a target or mask, whose axes are the first ones of the judged tensor."""
    fitting = [axis for axis, size in enumerate(shape) if size == layout.samples]
    axis = _given_axis(given, TARGET, shape) if isinstance(given, Mapping) else None
    if axis is not None:
        fitting = [axis] if axis in fitting else []
    if not fitting:
        raise Error(
            f"the {what} has shape {list(shape)}, but the feeds hold {layout.samples} samples "
            f"(along {layout.axes}). Give one for each, or say where they lie with batch_axis."
        )
    output = list(layout.output or [])
    in_place = [a for a in fitting if a < len(output) and output[a] == layout.tried_batch]
    alike = [a for a in fitting if _begins(output, layout.tried_shape(shape, a))]
    likely = [a for a in alike if a in in_place] or alike or in_place
    if what == "mask" and axis is None and not likely and layout.tried_batch in output:
        raise Error(
            f"the mask has shape {list(shape)}, but the output holds its samples along axis "
            f"{output.index(layout.tried_batch)}. Give the mask the output's axes up to that one."
        )
    candidates = likely or fitting
    return next((a for a in candidates if a in layout.axes.values()), candidates[0])
