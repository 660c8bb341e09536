"""Data for an ONNX model, whose graph shows where the samples lie."""

from __future__ import annotations

import itertools
import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra import _core
from recurra._core import Error
from recurra._training.batches import Batches, Cutting, Piece
from recurra._training.columns import (
    BatchAxis,
    Column,
    Listed,
    Stacked,
    given_axis,
    is_list,
    is_ragged,
    is_stored,
    read_column,
)
from recurra._training.settings import first_judge, loss_names
from recurra._training.targets import TargetParts, by_output, named_parts

_MOST_LAYOUTS = 256


class ModelReader:
    """A `Reader`."""

    def __init__(self, engine: _core.Trainer) -> None:
        self._engine, options = engine, engine.options()
        self._declared = {info.name: info.shape for info in engine.inputs}
        self._names = [name for name in self._declared if name not in options.state.values()]
        self._loss = loss_names(options)
        self.inputs = range(len(self._names), len(self._names) + 1)
        self.takes_target = set(by_output(self._loss).values()) != {"mean"}
        self.judge = first_judge(options)

    def arrange(self, feeds: Any) -> Any:
        if hasattr(feeds, "keys"):
            return feeds
        if self._is_in_order(feeds):
            return dict(zip(self._names, feeds, strict=True))
        if len(self._names) != 1:
            raise Error(
                f"the feeds are a {type(feeds).__name__}, but the model's inputs are "
                f"{self._names}. Give a dict by those names, or a tuple in that order."
            )
        return {self._names[0]: feeds}

    def _is_in_order(self, feeds: Any) -> bool:
        """A DataLoader makes a list of a tuple. A list of one sample has an axis less."""
        if not isinstance(feeds, tuple | list) or len(feeds) != len(self._names):
            return False
        if isinstance(feeds, tuple) or len(feeds) != 1:
            return True
        shape = self._declared[self._names[0]]
        return shape is not None and getattr(feeds[0], "ndim", None) == len(shape)

    def _is_bare_list(self, feeds: Any) -> bool:
        return (is_list(feeds) or isinstance(feeds, tuple)) and not self._is_in_order(feeds)

    def needs_cutting(self, feeds: Any) -> bool:
        def contradicts(name: str, value: object) -> bool:
            sizes = zip(self._declared.get(name) or (), getattr(value, "shape", ()), strict=False)
            return any(isinstance(wanted, int) and size != wanted for wanted, size in sizes)

        return self._is_bare_list(feeds) or any(
            is_ragged(value) or is_stored(value) or contradicts(name, value)
            for name, value in dict(self.arrange(feeds)).items()
        )

    def pieces(self, feeds: Any, parts: TargetParts) -> list[Piece]:
        named = self.arrange(feeds)
        has_lists = any(map(_holds_arrays, dict(named).values()))
        if not has_lists and not self.needs_cutting(feeds):
            return [(named, parts)]
        whole = self.cut(feeds, parts, Cutting(sys.maxsize, lists_are_samples=has_lists))
        return next(whole.epoch(np.arange(whole.samples)))[1]

    def present(self, array: NDArray[Any]) -> Any:
        return array

    def cut(self, feeds: Any, parts: TargetParts | None, cutting: Cutting) -> Batches:
        named = dict(self.arrange(feeds))
        given = named_parts(parts)
        as_samples = cutting.lists_are_samples or self._is_bare_list(feeds)
        as_samples = as_samples or any(map(is_ragged, [*named.values(), *given.values()]))
        inputs = {n: read_column(f"the input {n!r}", v, as_samples) for n, v in named.items()}
        wanted = {n: read_column(f"the {n}", v, as_samples) for n, v in given.items()}
        by_name = cutting.batch_axis if isinstance(cutting.batch_axis, Mapping) else {}
        for unknown in sorted(by_name.keys() - {*inputs, "target"}):
            raise Error(f"batch_axis names {unknown!r}. Use the feeds' names, or 'target'.")
        lists = [data for data in (*inputs.values(), *wanted.values()) if isinstance(data, list)]
        if len(counts := set(map(len, lists))) > 1:
            raise Error(f"the lists hold {sorted(counts)} samples. Give each the same number.")
        # The largest sample stands for all.
        sizes = [sum(item.size for item in sample) for sample in zip(*lists, strict=True)]
        example = int(np.argmax(sizes)) if sizes else 0

        target = next((data for name, data in wanted.items() if name.startswith("target")), None)
        layout = self._find_layout(inputs, target, example, cutting)
        for name, value in named.items():
            if not as_samples and _holds_arrays(value) and cutting.batch_axis is None:
                _warn_unless_of_samples(name, layout.axes.get(name))
        return Batches(
            {name: _column(data, layout.axes.get(name)) for name, data in inputs.items()},
            {
                name: _column(data, self._target_axis(layout, name, data, example, by_name))
                for name, data in wanted.items()
            },
            cutting,
            fixed_batch=layout.fixed_batch,
            loss=None if parts is None else self._loss,
        )

    def _find_layout(
        self, inputs: Mapping[str, Any], target: Any, example: int, cutting: Cutting
    ) -> _core.DataLayout:
        """Tries each place for the batch axis of each list."""
        ways = [_ways(name, data, example, cutting.batch_axis) for name, data in inputs.items()]
        if math.prod(map(len, ways)) > _MOST_LAYOUTS:
            raise Error("so many lists could be stacked in many ways. Say how with batch_axis.")
        shape = () if target is None else _shape(target, example, 0)
        found, faults = [], []
        for feeds in itertools.product(*ways):
            try:
                is_directed = cutting.batch_axis is not None
                found.append(
                    _core.DataLayout(self._engine, list(feeds), shape, is_directed, cutting.window)
                )
            except Error as error:
                faults.append(str(error))
        if not found:
            listed = [name for name, data in inputs.items() if isinstance(data, list)]
            cause = f"the lists {listed} cannot be stacked. Give samples without a batch axis.\n"
            raise Error(cause * bool(listed) + "\n".join(list(dict.fromkeys(faults))[:3]))
        most = max(layout.evidence for layout in found)
        best = [layout for layout in found if layout.evidence == most]
        if len(best) > 1:
            rivals = " or ".join(str(layout.axes) for layout in best[:4])
            raise Error(f"the samples could be stacked along {rivals}. Say which with batch_axis.")
        return best[0]

    def _target_axis(
        self, layout: _core.DataLayout, name: str, data: Any, example: int, given: BatchAxis
    ) -> int:
        part, _, output = name.partition(".")
        if output not in (losses := by_output(self._loss)):
            raise Error("the target is given by output, but there is one loss. Give one array.")
        shape = _shape(data, example, 0)[: 1 if losses[output] == "ctc" else None]
        axis = given_axis(given, "target", shape)
        if isinstance(data, list):
            return layout.stacking_axis(shape[1:], output) if axis is None else axis
        return layout.target_axis(_core.DataArray(part, shape, axis), output)


def _holds_arrays(value: Any) -> bool:
    return is_list(value) and len(value) > 0 and bool(getattr(value[0], "shape", None))


def _shape(data: Any, example: int, axis: int) -> Sequence[int]:
    """A list has that of its example, stacked along `axis`."""
    if not isinstance(data, list):
        return tuple(data.shape)
    return (*data[example].shape[:axis], len(data), *data[example].shape[axis:])


def _ways(name: str, data: Any, example: int, given: BatchAxis) -> list[_core.DataArray]:
    shape = _shape(data, example, 0)
    axis = given_axis(given, name, shape)
    axes = range(len(shape)) if axis is None and isinstance(data, list) else [axis]
    return [_core.DataArray(name, _shape(data, example, at or 0), at) for at in axes]


def _column(data: Any, axis: int | None) -> Column:
    return Listed(data, axis or 0) if isinstance(data, list) else Stacked(data, axis)


def _warn_unless_of_samples(name: str, axis: int | None) -> None:
    if axis:
        warnings.warn(
            f"the input {name!r} is a list of arrays of one shape, which is taken as one array "
            f"with its samples along axis {axis}. If each item is a sample, give "
            f"numpy.stack(items, {axis}); if not, give numpy.stack(items).",
            stacklevel=5,
        )
