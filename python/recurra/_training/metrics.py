"""The figures that `fit` reports besides the loss."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recurra import _core
from recurra._core import Error
from recurra._torch.trees import flatten, map_leaves
from recurra._training.batches import Piece
from recurra._training.reader import Reader

Metric: TypeAlias = str | Callable[[Any, Any], Any]

_NAMES = ("accuracy", "mae")
_THRESHOLDS = {"bce": 0.5, "bce_with_logits": 0.0}


class Metrics:
    def __init__(self, given: object, reader: Reader) -> None:
        self._reader = reader
        self._metrics: dict[str, Metric] = {}
        given = () if given is None else given
        if isinstance(given, Mapping):
            named = list(given.items())
        else:
            listed = (
                given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            )
            named = [(_name_of(metric), metric) for metric in listed]
        for name, metric in named:
            if not callable(metric) and metric not in _NAMES:
                raise Error(
                    f"a metric is {metric!r}. Give 'accuracy', 'mae', or a function of the output "
                    "and the target."
                )
            if not callable(metric) and (reader.judge.loss == "ctc" or not reader.takes_target):
                raise Error(
                    f"the loss {reader.judge.loss} has no target to hold the output against for "
                    f"{metric}. Give the metric as a function."
                )
            if name in ("loss", "lr", *self._metrics) or str(name).startswith("val_"):
                raise Error(f"the history has {name!r} already. Name the metrics with a dict.")
            self._metrics[str(name)] = metric
        self.names = list(self._metrics)

    def measure(self, pieces: Sequence[Piece], outputs: Sequence[Any]) -> NDArray[np.float64]:
        """For each metric, a total and what to divide it by."""
        sums = np.zeros((len(self.names), 2))
        for (_, (target, mask, *_)), output in zip(pieces, outputs, strict=False):
            if (judged := self._reader.judge.output) is not None:
                target, mask = ((part or {}).get(judged) for part in (target, mask))
            for row, (name, metric) in zip(sums, self._metrics.items(), strict=True):
                if callable(metric):
                    row += self._call(name, metric, output, target, mask)
                else:
                    row += self._compute(metric, _first(output), _first(target), mask)
        return sums

    def _compute(self, name: str, output: Any, target: Any, mask: Any) -> tuple[float, float]:
        loss, ignored, _ = self._reader.judge
        if target is None:
            raise Error(f"{name} needs a target. Give one, or give the metric as a function.")
        if name == "mae":
            return _core.absolute_error([output, target, mask])
        if loss in _THRESHOLDS:
            return _core.binary_accuracy([output, target, mask], _THRESHOLDS[loss])
        if not loss and np.shape(target) == np.shape(output):
            raise Error(
                "the loss does not show whether the output's last axis holds classes or separate "
                "yes-or-no answers. Give accuracy as a function."
            )
        return _core.class_accuracy([output, target, mask], ignored)

    def _call(
        self, name: str, function: Callable[[Any, Any], Any], output: Any, target: Any, mask: Any
    ) -> tuple[float, float]:
        if mask is not None:
            kept = np.asarray(mask) != 0
            output, target = _kept_terms(output, kept), _kept_terms(target, kept)
        weight = math.prod(np.shape(_first(output)))
        if weight == 0:
            return 0, 0

        def present(leaf: Any) -> Any:
            return self._reader.present(np.asarray(leaf)) if hasattr(leaf, "shape") else leaf

        figure = function(*map_leaves(present, (output, target)))
        try:
            return float(figure) * weight, weight
        except (TypeError, ValueError, RuntimeError):
            raise Error(f"the metric {name} gave {figure!r}. Make it give one number.") from None


def _name_of(metric: object) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def _first(tree: Any) -> Any:
    """Its first array; or a list of numbers, whole."""
    return next((leaf for leaf in flatten(tree)[0] if getattr(leaf, "shape", None)), tree)


def _kept_terms(given: Any, kept: NDArray[np.bool_]) -> NDArray[Any]:
    """The mask's axes become one. They are the array's first, but for those of size 1."""
    array = np.asarray(given)
    axes = [n for n in range(array.ndim + 1) if math.prod(array.shape[:n]) == kept.size]
    if not axes:
        raise Error(
            f"the mask of shape {list(kept.shape)} picks no terms from shape {list(array.shape)} "
            "for a metric. Give the mask fewer axes."
        )
    rest = array.shape[kept.ndim if kept.ndim in axes else axes[0] :]
    return array.reshape(kept.size, *rest)[kept.ravel()]
