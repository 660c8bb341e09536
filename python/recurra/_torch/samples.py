"""Data for a module: whole tensors or arrays, or lists of sequences, cut into batches."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from recurra._core import Error
from recurra._torch.arguments import argument_names, as_tensor, split_feeds
from recurra._torch.programs import as_array
from recurra._torch.trees import flatten, leaf_names, unflatten
from recurra._training.batches import Batches, Cutting, Piece
from recurra._training.columns import (
    BatchAxis,
    Column,
    Listed,
    Rows,
    Stacked,
    given_axis,
    is_list,
    is_ragged,
    is_stored,
    read_column,
)
from recurra._training.reader import Judge
from recurra._training.targets import PART_NAMES, TargetParts

_LOSS_NAMES = {
    "BCELoss": "bce",
    "binary_cross_entropy": "bce",
    "BCEWithLogitsLoss": "bce_with_logits",
    "binary_cross_entropy_with_logits": "bce_with_logits",
    "CrossEntropyLoss": "cross_entropy",
    "cross_entropy": "cross_entropy",
}


class ModuleReader:
    """A `Reader`. `judge` is that of the loss by name, which counts if there is no `function`."""

    takes_target = True

    def __init__(self, module: nn.Module, function: object, judge: Judge) -> None:
        self._module, self.judge = module, judge
        if function is not None:
            name = getattr(function, "__name__", type(function).__name__)
            self.judge = Judge(_LOSS_NAMES.get(name, ""), getattr(function, "ignore_index", -100))

    @property
    def inputs(self) -> range:
        given = inspect.signature(self._module.forward).parameters.values()
        placed = [p for p in given if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        most = sys.maxsize - 1 if any(p.kind is p.VAR_POSITIONAL for p in given) else len(placed)
        return range(sum(p.default is p.empty for p in placed), most + 1)

    def arrange(self, feeds: Any) -> Any:
        return feeds

    def needs_cutting(self, feeds: Any) -> bool:
        """A tuple or list is the arguments, if `forward` takes so many."""
        if type(feeds) in (tuple, list):
            return len(feeds) not in self.inputs and len(feeds) > 0
        return is_list(feeds) or is_stored(feeds)

    def pieces(self, feeds: Any, parts: TargetParts) -> list[Piece]:
        return [(feeds, parts)]

    def present(self, array: NDArray[Any]) -> Any:
        return as_tensor(array, getattr(torch, array.dtype.name))

    def cut(self, feeds: Any, parts: TargetParts | None, cutting: Cutting) -> Batches:
        layers = [part for part in self._module.modules() if isinstance(part, nn.RNNBase)]
        if cutting.batch_axis is None and not all(layer.batch_first for layer in layers):
            raise Error(
                "the module has a layer without batch_first, so the samples may not lie along the "
                "first axis. Say where they do with batch_axis, or give a DataLoader."
            )
        if type(feeds) is tuple and self.needs_cutting(feeds):  # As zip(*pairs) gives them.
            feeds = list(feeds)
            if parts is not None and type(parts[0]) is tuple:
                parts = (list(parts[0]), *parts[1:])
        # Two samples are no two arguments.
        pairs_up = parts is not None and is_list(parts[0]) and is_list(feeds)
        is_bare_list = is_list(feeds) and (
            cutting.lists_are_samples or pairs_up or self.needs_cutting(feeds)
        )
        args, kwargs = ((feeds,), {}) if is_bare_list else split_feeds(feeds)
        lists = [value for value in (*args, *kwargs.values()) if is_list(value)]
        as_samples = is_bare_list or cutting.lists_are_samples or any(map(_are_sequences, lists))

        def wrapped(value: Any, is_part: bool = False) -> Any:
            """Keeps a list of samples from being taken apart."""
            if is_list(value) and (as_samples or (is_part and _are_numbers(value))):
                return _SampleList(value)
            if as_samples and type(value) in (tuple, dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                inner = {key: wrapped(item) for key, item in items}
                return inner if isinstance(value, dict) else tuple(inner.values())
            return value

        targets = tuple(wrapped(part, True) for part in parts or (None,) * len(PART_NAMES))
        return _Samples(self._module, wrapped(args), wrapped(kwargs), targets, cutting)


class _SampleList:
    def __init__(self, items: Any) -> None:
        self.items = [as_array(item) if isinstance(item, Tensor) else item for item in items]


def _are_sequences(value: Any) -> bool:
    """As against the states of several layers, which differ in width alone."""
    return is_ragged(value) and len(set(map(len, value))) > 1


def _are_numbers(value: Any) -> bool:
    return all(map(np.isscalar, value))


class _Samples(Batches):
    """Samples lie along the first axis, as in a TensorDataset, unless `batch_axis` says not."""

    def __init__(
        self,
        module: nn.Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        parts: tuple[Any, ...],
        cutting: Cutting,
    ) -> None:
        self._leaves, self._form = flatten((args, kwargs, parts))
        self._names = argument_names(module, args, kwargs)
        fed = set(self._names)
        for part, name in zip(parts, PART_NAMES, strict=True):
            self._names += leaf_names(flatten(part)[1], name)
        data = {}
        for name, leaf in zip(self._names, self._leaves, strict=True):
            if isinstance(leaf, _SampleList):
                data[name] = read_column(repr(name), leaf.items, True)
            elif is_stored(leaf) or (isinstance(leaf, Tensor | np.ndarray) and leaf.ndim):
                data[name] = as_array(leaf) if isinstance(leaf, Tensor) else leaf
        given = cutting.batch_axis
        if isinstance(given, Mapping):
            for unknown in sorted(given.keys() - {*data, "target"}):
                raise Error(f"batch_axis names {unknown!r}. Use some of {list(data)}.")
        lengths = {n: list(map(len, own)) for n, own in data.items() if isinstance(own, list)}
        fed_lengths = [own for name, own in lengths.items() if name in fed]
        columns: dict[str, Column] = {}
        for name, own in data.items():
            # One number says where the sequences are stacked, and not what has no time axis.
            is_timeless = bool(fed_lengths) and lengths.get(name) not in fed_lengths
            own_axis = 0 if is_timeless and not isinstance(given, Mapping) else given
            if isinstance(own, list):
                columns[name] = Listed(own, _axis(name, (len(own), *own[0].shape), own_axis))
            else:
                columns[name] = Stacked(own, _axis(name, own.shape, own_axis))
        super().__init__(columns, {}, cutting)

    def cut(self, rows: Rows, window: int = 0) -> Piece:
        cut, _ = super().cut(rows, window)
        leaves = map(cut.get, self._names, self._leaves)
        args, kwargs, parts = unflatten(leaves, self._form)
        return kwargs or args, parts


def _axis(name: str, shape: tuple[int, ...], given: BatchAxis) -> int:
    is_target = name.split(".")[0] in ("target", "mask")
    if isinstance(given, Mapping) and name not in given and is_target:
        given = given.get("target")
    return given_axis(given, name, shape) or 0
