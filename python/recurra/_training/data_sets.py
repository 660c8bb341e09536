"""The training and validation data that the arguments of `fit` stand for."""

from __future__ import annotations

import dataclasses
from numbers import Real
from typing import Any, TypeAlias

from recurra._core import Error
from recurra._training.batches import Batches, Cutting
from recurra._training.loader import Loader, is_loader
from recurra._training.reader import Reader
from recurra._training.targets import LossNames, target_parts

DataSet: TypeAlias = Batches | Loader


def _is_whole(validation: object) -> bool:
    """Whether it is feeds and targets. A list of pairs is one of batches."""
    return (
        isinstance(validation, tuple | list)
        and len(validation) in (2, 3)
        and (isinstance(validation, tuple) or not isinstance(validation[0], tuple | list))
    )


def _refuse_indexed(feeds: Any) -> None:
    known = ("shape", "keys", "__iter__", "__array__")
    if hasattr(feeds, "__getitem__") and not any(hasattr(feeds, name) for name in known):
        raise Error(
            f"the data is a {type(feeds).__name__}, which may hold samples or batches. Put a "
            "Dataset of samples in a DataLoader, or give a function that yields the batches."
        )


@dataclasses.dataclass
class DataSets:
    reader: Reader
    loss: LossNames
    carries_state: bool
    epochs: int
    cutting: Cutting

    def read(
        self, feeds: Any, targets: Any, mask: Any, validation: Any
    ) -> tuple[DataSet, DataSet | None]:
        training: DataSet
        _refuse_indexed(feeds)
        if (
            isinstance(feeds, tuple)
            and targets is None
            and self.loss != "mean"
            and self.reader.takes_target
        ):
            raise Error(
                "the feeds are a tuple, and there are no targets. Give fit(feeds, targets), or "
                "batches in a list."
            )
        # A list of lists with targets holds samples. A number there was meant for the epochs.
        holds_samples = isinstance(feeds, list) and not isinstance(targets, Real | None)
        if is_loader(feeds) and not holds_samples:
            self._refuse_cutting(targets, mask)
            training = self._loader(feeds)
        else:
            training = self._cut(feeds, targets, mask)
            self.cutting = dataclasses.replace(self.cutting, lists_are_samples=training.is_listed)
        if validation is None:
            return training, None
        if isinstance(validation, Real) and 0 < float(validation) < 1:
            if isinstance(training, Loader):
                raise Error(
                    f"validation is {validation}, but batches that come ready cannot be split. "
                    "Give the held-out ones as validation."
                )
            return training.split(float(validation))
        if _is_whole(validation):
            return training, self._cut(*validation)
        if is_loader(validation):
            return training, self._loader(validation)
        raise Error(
            "validation is not (feeds, targets), (feeds, targets, mask), an iterable of batches or "
            "a share of the samples between 0 and 1. Give one of those."
        )

    def _refuse_cutting(self, targets: Any, mask: Any) -> None:
        given = {
            "targets": targets,
            "mask": mask,
            "batch_size": self.cutting.batch_size,
            "batch_axis": self.cutting.batch_axis,
            "truncate": self.cutting.window,
        }
        for name in (name for name, value in given.items() if value is not None):
            raise Error(f"the data comes in batches already. Leave out {name}.")

    def _cut(self, feeds: Any, targets: Any, mask: Any = None) -> Batches:
        return self.reader.cut(feeds, target_parts(self.loss, targets, mask), self.cutting)

    def _loader(self, source: Any) -> Loader:
        loader = Loader(source, self.reader, self.loss, self.carries_state, self.cutting.group)
        loader.require_passes(self.epochs)
        return loader
