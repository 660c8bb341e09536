"""A data set that comes in batches already, as from a DataLoader."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from recurra._core import Error
from recurra._training.batches import Piece
from recurra._training.columns import Rows
from recurra._training.group import Group
from recurra._training.reader import Reader
from recurra._training.targets import LossNames, target_parts


def is_loader(data: object) -> bool:
    """Whether it gives batches, as against being arrays or the arguments that hold them."""
    if isinstance(data, Mapping | tuple | str) or hasattr(data, "shape"):
        return False
    if isinstance(data, list):
        return not data or isinstance(data[0], Mapping | tuple | list)
    return isinstance(data, Iterable) or callable(data)


class Loader:
    """Gives what `Batches` gives. With `carries_state`, an epoch is one run of sequences."""

    samples, batch_size, windows = 0, 0, 1

    def __init__(
        self, source: Any, reader: Reader, loss: LossNames, carries_state: bool, group: Group | None
    ) -> None:
        """`source` is an iterable, or a function that gives one for each epoch."""
        self._source, self._reader, self._loss = source, reader, loss
        self._carries_state, self._group = carries_state, group
        try:
            self.steps = len(source) if isinstance(source, Sized) else 0
        except TypeError:  # A DataLoader over a stream.
            self.steps = 0
        if group is not None:
            counts = group.gather(self.steps)
            self.steps = max(counts) if all(counts) else 0
        self.fingerprint = self.steps

    def require_passes(self, count: int) -> None:
        if count > 1 and isinstance(self._source, Iterator):
            raise Error(
                f"the data is a {type(self._source).__name__}, which one epoch uses up. Give "
                "something that starts again: a list, a DataLoader, or a function that makes it."
            )

    def by_length(self) -> Rows:
        return np.arange(0)

    def shuffled(self, random: np.random.Generator) -> Rows:
        return np.arange(0)

    def epoch(self, order: Rows, start: int = 0) -> Iterator[tuple[bool, list[Piece]]]:
        """In the loader's own order. A rank whose batches end early goes on with none."""
        source = self._source if isinstance(self._source, Iterable) else self._source()
        if not isinstance(source, Iterable):
            raise Error(f"the data's function gave a {type(source).__name__}. Give batches.")
        batches, ended = itertools.islice(source, start, None), object()
        for step in itertools.count(start):
            batch = next(batches, ended)
            has_batch = batch is not ended
            if not (self._group.any(has_batch, "batch") if self._group else has_batch):
                break
            pieces = []
            if has_batch:
                feeds, target, mask = self._take_apart(step, batch)
                pieces = self._reader.pieces(feeds, target_parts(self._loss, target, mask))
            yield step == 0 or not self._carries_state, pieces
        if step == 0:
            raise Error("the data set is empty. Give at least one batch.")

    def _take_apart(self, step: int, batch: Any) -> tuple[Any, Any, Any]:
        """Feeds, target and mask."""
        items = batch if isinstance(batch, tuple | list) else [batch]
        if len(items) == 1 and self._loss == "mean":
            return items[0], None, None
        if len(items) == 2 and (self._reader.takes_target or items[1] is None):
            return items[0], items[1], None
        if not self._reader.takes_target:
            return tuple(items), None, None
        if len(items) > 2:
            is_nested = isinstance(items[0], Mapping | tuple | list)
            ends_in_mask = len(items) == 3 and (is_nested or 1 in self._reader.inputs)
            begins_with_inputs = not is_nested and len(items) - 1 in self._reader.inputs
            if ends_in_mask and not begins_with_inputs:
                return items[0], items[1], items[2]
            if begins_with_inputs and not ends_in_mask:
                return tuple(items[:-1]), items[-1], None
        raise Error(
            f"batch {step} is no pair. Give each as (feeds, target) or (feeds, target, mask), with "
            "the feeds in a tuple or a dict if there may be several."
        )
