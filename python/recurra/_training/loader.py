"""A data set that comes in batches already, as from a DataLoader."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra._core import Error
from recurra._training.batches import Batch
from recurra._training.targets import target_parts


def is_loader(data: object) -> bool:
    """Whether it gives batches, as against being arrays or the arguments that hold them."""
    is_arrays = isinstance(data, Mapping | tuple | str) or hasattr(data, "shape")
    return isinstance(data, Iterable) and not is_arrays


class Loader:
    """Gives what `Batches` gives. With `carries_state`, an epoch is one run of sequences."""

    samples, batch_size, windows = 0, 0, 1

    def __init__(self, batches: Iterable[Any], loss: str, epochs: int, carries_state: bool) -> None:
        if epochs > 1 and isinstance(batches, Iterator):
            raise Error(
                f"the data is a {type(batches).__name__}, which one epoch uses up. Give a list, or "
                "anything else that starts again, such as a DataLoader."
            )
        self._batches, self._loss, self._carries_state = batches, loss, carries_state
        try:
            self.steps = len(batches) if isinstance(batches, Sized) else 0
        except TypeError:  # A DataLoader over a stream.
            self.steps = 0
        self.fingerprint = self.steps

    def epoch(self, order: NDArray[np.intp], start: int = 0) -> Iterator[tuple[bool, Batch]]:
        """In the loader's own order."""
        step = start - 1
        for step, batch in enumerate(itertools.islice(self._batches, start, None), start):
            if not isinstance(batch, tuple | list) or len(batch) != 2:
                raise Error(
                    f"batch {step} is no pair. Give each as (feeds, target), with several "
                    "arguments of forward in a tuple or a dict."
                )
            feeds, target = batch
            yield (
                step == 0 or not self._carries_state,
                (feeds, target_parts(self._loss, target, None)),
            )
        if step < 0:
            raise Error("the data set is empty. Give at least one batch.")
