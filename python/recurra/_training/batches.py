"""Cutting a data set into batches.

A batch comes in pieces, each of which the model takes in one run: its sequences have one length,
and it has no more rows than the model was exported for. So no sequence is ever padded.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recurra._core import Error
from recurra._training.columns import BatchAxis, Column, Listed, Rows, Stacked
from recurra._training.group import Group
from recurra._training.targets import LossNames, TargetParts, by_output, joined_parts

Piece: TypeAlias = tuple[Any, TargetParts]


@dataclasses.dataclass(frozen=True)
class Cutting:
    """How the caller wants a data set cut."""

    batch_size: int | None = None
    batch_axis: BatchAxis = None
    window: int | None = None
    """Makes each batch several steps along its time axis."""
    group: Group | None = None
    lists_are_samples: bool = False
    """Though the samples happen to have one shape."""


class Batches:
    """A data set in steps."""

    def __init__(
        self,
        feeds: Mapping[str, Column],
        parts: Mapping[str, Column],
        cutting: Cutting,
        *,
        fixed_batch: int | None = None,
        loss: LossNames | None = None,
    ) -> None:
        self._feeds, self._parts = dict(feeds), dict(parts)
        self._losses = {} if loss is None else by_output(loss)
        self._cutting, self._group, self.fixed_batch = cutting, cutting.group, fixed_batch
        columns = {repr(name): column for name, column in feeds.items()} | self._parts
        counts = {name: c.samples for name, c in columns.items() if c.samples is not None}
        if len(set(counts.values())) != 1:
            raise Error(
                f"the numbers of samples are {counts}. Make them equal, or say where they lie with "
                "batch_axis."
            )
        self._lists = [column.items for column in columns.values() if isinstance(column, Listed)]
        self.is_listed = bool(self._lists)
        self.windows = 1
        if cutting.window is not None:
            self.windows = math.ceil(self._count_time_steps(columns) / cutting.window)
        self.fingerprint = 0
        for column in columns.values():
            self.fingerprint = column.digest(self.fingerprint)
        self._is_shared = True
        if self._group is not None:
            fingerprints = self._group.gather(self.fingerprint)
            # Ranks that hold different data hold the parts of one data set.
            self.fingerprint, self._is_shared = sum(fingerprints), len(set(fingerprints)) == 1
        self._select(range(max(counts.values())), "the data set")

    def _select(self, own: range, what: str) -> None:
        """Makes these rows of the columns this rank's samples."""
        self._own, self.samples, self._first = own, len(own), 0
        if self._group is not None and not self._is_shared:
            counts = self._group.gather(len(own))
            self.samples, self._first = sum(counts), sum(counts[: self._group.rank])
        if self.samples == 0:
            raise Error(f"{what} is empty. Give more samples.")
        self.batch_size = self._choose_batch_size()
        self.steps = math.ceil(self.samples / self.batch_size) * self.windows
        self._sizes = np.zeros(self.samples if self.is_listed else 0, np.int64)
        for items in self._lists:
            self._sizes[self._first : self._first + len(own)] += np.array(
                [items[row].size for row in own], np.int64
            )
        if self._group is not None and not self._is_shared and self.is_listed:
            self._group.sum([self._sizes])

    def split(self, share: float) -> tuple[Self, Self]:
        """The first samples, and that share of the last. Nothing is copied."""
        first, last = copy.copy(self), copy.copy(self)
        at = len(self._own) - round(share * len(self._own))
        of_all = f"with validation={share} of {self.samples} samples,"
        first._select(self._own[:at], f"{of_all} the training set")
        last._select(self._own[at:], f"{of_all} the validation set")
        first.fingerprint += first.samples
        last.fingerprint -= last.samples
        return first, last

    def _choose_batch_size(self) -> int:
        given = self._cutting.batch_size
        if self.fixed_batch is None:
            return given or 32
        most = self.fixed_batch * (self._group.size if self._group and self._is_shared else 1)
        if self._cutting.window is not None and min(given or 0, self.samples) > most:
            raise Error(
                f"batch_size is {given}, but the model was exported for batches of "
                f"{self.fixed_batch}, and truncate carries the state of no more. Use {most}, or "
                "export it with an open batch axis."
            )
        return given or most

    def _count_time_steps(self, columns: Mapping[str, Column]) -> int:
        lengths = {}
        for name, column in columns.items():
            if not isinstance(column, Stacked):
                raise Error(
                    f"truncate cuts all rows of a batch at the same steps, but {name} is a list of "
                    "sequences. Pad them into one array, and give a mask."
                )
            if column.axis is not None:
                shape = column.array.shape
                lengths[name] = shape[1 - column.axis] if len(shape) > 1 and column.axis < 2 else 0
        if (
            len(set(lengths.values())) > 1
            or 0 in lengths.values()
            or "ctc" in self._losses.values()
        ):
            raise Error(
                "truncate needs every feed and target to have a value for each time step, with "
                f"time and batch as its first two axes, but their lengths are {lengths}."
            )
        return int(max(lengths.values()))

    def by_length(self) -> Rows:
        """An order that makes few pieces."""
        return np.argsort(self._sizes, stable=True) if self.is_listed else np.arange(self.samples)

    def shuffled(self, random: np.random.Generator) -> Rows:
        """Sequences share a batch with those of a like length, so that it has few pieces."""
        order = np.arange(self.samples)
        random.shuffle(order)
        if self.is_listed:
            # The samples of the short batch at the end are any, not always the longest.
            whole = order[: self.samples - self.samples % self.batch_size]
            batches = whole[np.argsort(self._sizes[whole], stable=True)]
            whole[:] = random.permutation(batches.reshape(-1, self.batch_size)).ravel()
        return order

    def rows_of_pieces(self, order: Rows, batch: int) -> list[Rows]:
        """Of this rank's share of a batch, as positions in the columns."""
        rows = order[batch * self.batch_size : (batch + 1) * self.batch_size] - self._first
        if self._group is not None and self._is_shared:
            rows = rows[self._group.rank :: self._group.size]
        elif self._group is not None:
            rows = rows[(rows >= 0) & (rows < len(self._own))]
        rows += self._own.start
        kinds = [rows]
        if self.is_listed:
            by_shape: dict[object, list[int]] = {}
            for row in rows.tolist():
                by_shape.setdefault(tuple(i[row].shape for i in self._lists), []).append(row)
            kinds = list(map(np.array, by_shape.values()))
        most = self.fixed_batch or self.batch_size
        return [kind[at : at + most] for kind in kinds for at in range(0, len(kind), most)]

    def cut(self, rows: Rows, window: int = 0) -> Piece:
        real, steps = len(rows), self._cutting.window
        # A model that takes one batch size gets copies of rows, which the mask then leaves out.
        if self.fixed_batch is not None and real < self.fixed_batch:
            rows = np.resize(rows, self.fixed_batch)
        span = None if steps is None else slice(window * steps, (window + 1) * steps)
        parts = {name: column.take(rows, span) for name, column in self._parts.items()}
        for output, loss in self._losses.items() if len(rows) > real else ():
            self._mask_padding(parts, real, loss, output and f".{output}")
        feeds = {name: column.take(rows, span) for name, column in self._feeds.items()}
        return feeds, joined_parts(parts)

    def _mask_padding(
        self, parts: dict[str, NDArray[Any]], real: int, loss: str, suffix: str
    ) -> None:
        if loss in ("ctc", "mean"):
            raise Error(
                f"a batch has {real} samples, but the model takes only {self.fixed_batch}, and "
                f"the loss {loss} has no mask. Export the model with an open batch axis."
            )
        target, name = f"target{suffix}", f"mask{suffix}"
        if target not in parts:
            return  # The engine asks for one.
        axis = self._parts[name if name in parts else target].axis or 0
        mask = parts.setdefault(name, np.ones(parts[target].shape[: axis + 1], bool))
        mask[(slice(None),) * axis + (slice(real, None),)] = 0

    def epoch(self, order: Rows, start: int = 0) -> Iterator[tuple[bool, list[Piece]]]:
        """The steps from `start` on, each with whether it begins its sequences."""
        for step in range(start, self.steps):
            batch, window = divmod(step, self.windows)
            yield window == 0, [self.cut(r, window) for r in self.rows_of_pieces(order, batch)]
