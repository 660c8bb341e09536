"""Cutting a data set into batches."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recurra import _core
from recurra._core import Error
from recurra._training.group import Group
from recurra._training.targets import TargetParts, as_array

Batch: TypeAlias = tuple[Any, TargetParts]
BatchAxis: TypeAlias = int | Mapping[str, int] | None
_Column: TypeAlias = tuple[NDArray[Any], int | None]

PART_NAMES = ("target", "mask", "input_lengths", "target_lengths")
_SAMPLED_ELEMENTS = 1 << 16


def given_axis(given: BatchAxis, name: str, shape: Sequence[int]) -> int | None:
    axis = given.get(name) if isinstance(given, Mapping) else given
    if axis is None:
        return None
    # One number serves all arrays, those of one axis or none, such as lengths, included.
    if not shape or (len(shape) == 1 and not isinstance(given, Mapping)):
        return None
    if not isinstance(axis, Integral) or not -len(shape) <= int(axis) < len(shape):
        raise Error(
            f"the batch axis of {name!r} is {axis!r}, but it has shape {list(shape)}. Give the "
            "number of one of its axes."
        )
    return int(axis) % len(shape)


class Batches:
    """A data set in steps. With a `window`, each batch is several steps along its time axis."""

    def __init__(
        self,
        feeds: Mapping[str, _Column],
        parts: Mapping[str, _Column],
        samples: int,
        *,
        batch_size: int | None,
        group: Group | None,
        window: int | None = None,
        fixed_batch: int | None = None,
        loss: str = "",
    ) -> None:
        """Each array comes with the axis of its samples, if it has one."""
        self._feeds, self._parts, self._loss = dict(feeds), dict(parts), loss
        self._group, self._window = group, window
        self._own, self._fixed_batch = samples, fixed_batch
        self.fingerprint = self._find_fingerprint()
        self.samples, self._first = self._own, None
        if group is not None:
            fingerprints = group.gather(self.fingerprint)
            self.fingerprint = sum(fingerprints)
            # Ranks that hold different data hold the parts of one data set.
            if len(set(fingerprints)) > 1:
                counts = group.gather(self._own)
                self.samples, self._first = sum(counts), sum(counts[: group.rank])
        if self.samples == 0:
            raise Error("the data set is empty. Give at least one sample.")
        self.batch_size = self._check_batch_size(batch_size)
        self.windows = 1 if window is None else math.ceil(self._count_time_steps() / window)
        self.steps = math.ceil(self.samples / self.batch_size) * self.windows

    def _columns(self) -> dict[str, _Column]:
        return {repr(name): column for name, column in self._feeds.items()} | self._parts

    def _find_fingerprint(self) -> int:
        code = 0
        for array, _ in self._columns().values():
            picks = np.linspace(0, array.size - 1, min(array.size, _SAMPLED_ELEMENTS), dtype=int)
            code = zlib.crc32(repr(array.shape).encode() + array.flat[picks].tobytes(), code)
        return code

    def _check_batch_size(self, given: int | None) -> int:
        if self._fixed_batch is None:
            return given or 32
        spread = self._group.size if self._group is not None and self._first is None else 1
        most = self._fixed_batch * spread
        if given is not None and min(given, self.samples) > most:
            raise Error(
                f"batch_size is {given}, but the model was exported for batches of "
                f"{self._fixed_batch}. Use {most}, or export it with an open batch axis."
            )
        return given or most

    def _count_time_steps(self) -> int:
        lengths = {
            name: array.shape[1 - axis] if array.ndim > 1 and axis < 2 else 0
            for name, (array, axis) in self._columns().items()
            if axis is not None
        }
        if len(set(lengths.values())) > 1 or 0 in lengths.values() or self._loss == "ctc":
            raise Error(
                "truncate needs every feed and target to have a value for each time step, with "
                f"time and batch as its first two axes, but their lengths are {lengths}."
            )
        return max(lengths.values())

    def _own_rows(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        if self._group is None:
            return rows
        if self._first is None:
            return rows[self._group.rank :: self._group.size]
        rows = rows - self._first
        return rows[(rows >= 0) & (rows < self._own)]

    def _cut(self, rows: NDArray[np.intp], window: int) -> Batch:
        real = len(rows)
        # A model that takes one batch size gets copies of rows, which the mask then leaves out.
        if self._fixed_batch is not None and 0 < real < self._fixed_batch:
            rows = np.resize(rows, self._fixed_batch)

        def take(array: NDArray[Any], axis: int | None) -> NDArray[Any]:
            if axis is None:
                return array
            if self._window is not None:
                span = slice(window * self._window, (window + 1) * self._window)
                array = array[span] if axis == 1 else array[:, span]
            return array[(slice(None),) * axis + (rows,)]

        parts = {name: take(*column) for name, column in self._parts.items()}
        if len(rows) > real:
            self._mask_padding(parts, real)
        values, mask, input_lengths, target_lengths = map(parts.get, PART_NAMES)
        feeds = {name: take(*column) for name, column in self._feeds.items()}
        return feeds, (values, mask, input_lengths, target_lengths)

    def _mask_padding(self, parts: dict[str, NDArray[Any]], real: int) -> None:
        if self._loss in ("ctc", "mean"):
            raise Error(
                f"a batch has {real} samples, but the model takes only {self._fixed_batch}, and "
                f"the loss {self._loss} has no mask. Export the model with an open batch axis."
            )
        axis = self._parts["mask" if "mask" in parts else "target"][1] or 0
        mask = parts.setdefault("mask", np.ones(parts["target"].shape[: axis + 1], bool))
        mask[(slice(None),) * axis + (slice(real, None),)] = 0

    def epoch(self, order: NDArray[np.intp], start: int = 0) -> Iterator[tuple[bool, Batch]]:
        """The steps from `start` on, each with whether it begins its sequences."""
        for step in range(start, self.steps):
            batch, window = divmod(step, self.windows)
            rows = order[batch * self.batch_size : (batch + 1) * self.batch_size]
            yield window == 0, self._cut(self._own_rows(rows), window)


def model_batches(
    engine: _core.Trainer,
    feeds: object,
    parts: TargetParts,
    *,
    batch_size: int | None,
    batch_axis: BatchAxis,
    window: int | None,
    group: Group | None,
) -> Batches:
    """A data set for an ONNX model, whose graph shows where the samples lie."""
    if not isinstance(feeds, Mapping):
        raise Error("the feeds are not a mapping. Give a dict from input names to arrays.")
    arrays = {name: as_array(f"the input {name!r}", value) for name, value in feeds.items()}
    by_name = batch_axis if isinstance(batch_axis, Mapping) else {}
    for unknown in sorted(by_name.keys() - {*arrays, "target"}):
        raise Error(f"batch_axis names {unknown!r}. Use the feeds' names, or 'target'.")
    described = [
        _core.DataArray(name, array.shape, given_axis(batch_axis, name, array.shape))
        for name, array in arrays.items()
    ]
    target = () if parts[0] is None else as_array("the target", parts[0]).shape
    layout = _core.DataLayout(engine, described, target, batch_axis is not None, window)
    loss = engine.options().loss.name
    columns: dict[str, _Column] = {}
    for name, part in zip(PART_NAMES, parts, strict=True):
        if part is not None:
            array = as_array(f"the {name}", part)
            shape = array.shape[:1] if loss == "ctc" else array.shape
            given = _core.DataArray(name, shape, given_axis(by_name, "target", shape))
            columns[name] = (array, layout.target_axis(given))
    return Batches(
        {name: (array, layout.axes.get(name)) for name, array in arrays.items()},
        columns,
        layout.samples,
        batch_size=batch_size,
        group=group,
        window=window,
        fixed_batch=layout.fixed_batch,
        loss=loss,
    )
