"""What `fit` has done, and where it stands."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from recurra._core import Error

_RECORD = "fit"
_BEST = "best/"
# The first checkpoints have neither.
_OPTIONAL = ("sums", "plateau")


class History(dict[str, list[float]]):
    """A number for each finished epoch under "loss", "lr" and each metric's name.

    Those of the validation data have "val_" before their names.
    """

    stopped: Literal["finished", "early", "requested", "interrupted"] = "finished"
    first_epoch: int = 1
    _stops = False

    def stop(self) -> None:
        """Called from `on_epoch`, makes this epoch the last."""
        self._stops = True

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the losses to an image file. Needs matplotlib."""
        figure = new_figure()
        axes = figure.subplots()
        for key, label in (("loss", "training"), ("val_loss", "validation")):
            if losses := self.get(key):
                epochs = range(self.first_epoch, self.first_epoch + len(losses))
                axes.plot(epochs, losses, marker=".", label=label)
                axes.legend()
        axes.set(xlabel="epoch", ylabel="loss")
        axes.locator_params("x", integer=True)
        figure.savefig(path)


def new_figure() -> Any:
    """A matplotlib figure that needs no display."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise Error("a plot needs matplotlib. Install it: pip install matplotlib") from None
    return Figure(figsize=(6, 4), layout="constrained")


@dataclasses.dataclass
class Position:
    """All that a run of `fit` must remember to go on as if it had never stopped."""

    epoch: int = 0
    """The epochs finished."""
    schedule: str = ""
    """How the unfinished epoch was cut into steps."""
    done: int = 0
    """Its steps so far, which saw `terms` terms whose losses add up to `total`."""
    total: float = 0.0
    terms: float = 0.0
    sums: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """The same two numbers for each metric."""
    judge: str = ""
    """The validation set on which `best_loss` was reached, `stale` epochs ago."""
    best_loss: float = math.inf
    stale: int = 0
    best_weights: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    """Those of that epoch, with the statistics of its batch norms."""
    plateau: list[float] = dataclasses.field(default_factory=lambda: [1.0, math.inf, 0.0])
    """What `optim.Plateau` remembers: its factor, its best loss, and the epochs since."""

    def start_epoch(self, schedule: str) -> None:
        """Forgets any unfinished epoch."""
        self.schedule, self.done, self.total, self.terms = schedule, 0, 0.0, 0.0
        self.sums = {}

    def start_judging(self, judge: str) -> None:
        """Forgets the losses of another validation set."""
        self.judge, self.plateau = judge, Position().plateau
        self.forget_best()

    def forget_best(self) -> None:
        self.best_loss, self.stale, self.best_weights = math.inf, 0, {}

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """As a checkpoint's attachments."""
        record = {key: value for key, value in vars(self).items() if key != "best_weights"}
        arrays = {_BEST + name: weight for name, weight in self.best_weights.items()}
        return arrays | {_RECORD: np.frombuffer(json.dumps(record).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Position:
        """From a checkpoint's attachments, which a C++ program leaves out."""
        position = cls()
        if _RECORD not in arrays:
            return position
        try:
            record = json.loads(arrays[_RECORD].tobytes())
            for key, blank in vars(cls()).items():
                if key == "best_weights" or (key in _OPTIONAL and key not in record):
                    continue
                if type(record[key]) is not type(blank) or (type(blank) is int and record[key] < 0):
                    raise ValueError(key)
                setattr(position, key, record[key])
            for numbers, count in [
                (position.plateau, 3),
                *((s, 2) for s in position.sums.values()),
            ]:
                if list(map(type, numbers)) != [float] * count:
                    raise ValueError(numbers)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Error(
                "the checkpoint is damaged: its record of fit cannot be read. Resume from an "
                "earlier one, or give the file to a new Trainer, which takes only its weights."
            ) from None
        position.best_weights = {
            name.removeprefix(_BEST): array for name, array in arrays.items() if name != _RECORD
        }
        return position
