"""A module's whole data set, in tensors or arrays, cut into batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from recurra._core import Error
from recurra._torch.arguments import argument_names, split_feeds
from recurra._torch.programs import as_array
from recurra._torch.trees import flatten, leaf_names, unflatten
from recurra._training.batches import PART_NAMES, Batch, BatchAxis, Batches, given_axis
from recurra._training.group import Group
from recurra._training.targets import TargetParts


class Samples(Batches):
    """Samples lie along the first axis, as in a TensorDataset, unless `batch_axis` says not."""

    def __init__(
        self,
        module: nn.Module,
        feeds: Any,
        parts: TargetParts,
        batch_size: int | None,
        batch_axis: BatchAxis,
        group: Group | None,
    ) -> None:
        layers = [part for part in module.modules() if isinstance(part, nn.RNNBase)]
        if batch_axis is None and not all(layer.batch_first for layer in layers):
            raise Error(
                "the module has a layer without batch_first, so the samples may not lie along the "
                "first axis. Say where they do with batch_axis, or give a DataLoader."
            )
        args, kwargs = split_feeds(feeds)
        self._leaves, self._form = flatten((args, kwargs, parts))
        self._names = argument_names(module, args, kwargs)
        for part, name in zip(parts, PART_NAMES, strict=True):
            self._names += leaf_names(flatten(part)[1], name)
        arrays = {
            name: as_array(leaf) if isinstance(leaf, Tensor) else leaf
            for name, leaf in zip(self._names, self._leaves, strict=True)
            if isinstance(leaf, Tensor | np.ndarray) and leaf.ndim
        }
        axes = {
            name: _axis(name, array.shape, batch_axis, arrays) for name, array in arrays.items()
        }
        counts = {name: arrays[name].shape[axis] for name, axis in axes.items()}
        if len(set(counts.values())) != 1:
            raise Error(
                f"the numbers of samples are {counts}. Make them equal, or say where they lie with "
                "batch_axis."
            )
        columns = {name: (array, axes[name]) for name, array in arrays.items()}
        super().__init__(columns, {}, max(counts.values()), batch_size=batch_size, group=group)

    def _cut(self, rows: NDArray[np.intp], window: int) -> Batch:
        cut, _ = super()._cut(rows, window)
        leaves = map(cut.get, self._names, self._leaves)
        args, kwargs, parts = unflatten(leaves, self._form)
        return kwargs or args, parts


def _axis(name: str, shape: Sequence[int], given: BatchAxis, names: Mapping[str, Any]) -> int:
    if isinstance(given, Mapping):
        for unknown in sorted(given.keys() - {*names, "target"}):
            raise Error(f"batch_axis names {unknown!r}. Use some of {list(names)}.")
        if name not in given and name.split(".")[0] in ("target", "mask") and "target" in given:
            return given_axis(given["target"], name, shape) or 0
    return given_axis(given, name, shape) or 0
