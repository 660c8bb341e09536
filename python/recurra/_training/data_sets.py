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
        if is_loader(feeds) and not (isinstance(feeds, list) and targets is not None):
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
