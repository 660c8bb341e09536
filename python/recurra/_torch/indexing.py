"""`x[...]`, as ATen calls. PyTorch's own would skip a slice that covers the whole axis now."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra._torch.sizes import is_fixed

aten = torch.ops.aten
_MASKS = (torch.bool, torch.uint8)


def is_number(item: object) -> bool:
    """Whether it is a tensor that stands for an integer."""
    return (
        isinstance(item, Tensor)
        and item.dim() == 0
        and item.dtype not in _MASKS
        and not item.is_floating_point()
    )


def is_regular(index: object) -> bool:
    """Whether the functions below cover it."""
    if isinstance(index, list):
        return all(type(item) in (int, bool) for item in index)
    return not any(
        isinstance(item, bool | np.bool_)
        or (isinstance(item, Tensor) and item.dim() == 0 and item.dtype in _MASKS)
        for item in (index if isinstance(index, tuple) else [index])
    )


def _axes_taken(item: object) -> int:
    if isinstance(item, Tensor) and item.dtype in _MASKS:
        return item.dim()
    return item is not None and item is not Ellipsis


def _view(x: Tensor, index: Any, number: Callable[[Tensor], Any]) -> tuple[Tensor, list[Any]]:
    """What the numbers and slices leave of `x`, and the tensors that index that."""

    def plain(item: Any) -> Any:
        if isinstance(item, list | tuple | range | np.ndarray):
            return torch.tensor(item, dtype=None if np.size(item) else torch.int64)
        return number(item) if is_number(item) else item

    items = [plain(item) for item in (index if isinstance(index, tuple) else [index])]
    spare = x.dim() - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {x.dim()}")
    axis = 0
    indices: list[Tensor | None] = []
    for item in items:
        if item is None:
            x = aten.unsqueeze.default(x, axis)
        elif isinstance(item, slice):
            bounds = [item.start, item.stop, 1 if item.step is None else item.step]
            start, stop, step = (number(n) if isinstance(n, Tensor) else n for n in bounds)
            if start is not None or stop is not None or not is_fixed(step, 1):
                x = aten.slice.Tensor(x, axis, start, stop, step)
        elif not isinstance(item, Tensor) and item is not Ellipsis:
            x = x.select(axis, item)
            continue
        if isinstance(item, Tensor):
            indices.append(item)
            axis += _axes_taken(item)
        else:
            count = spare if item is Ellipsis else 1
            indices += [None] * count
            axis += count
    while indices and indices[-1] is None:
        indices.pop()
    return x, indices


def get_item(x: Tensor, index: Any, number: Callable[[Tensor], Any]) -> Any:
    """`number` gives the integer that a tensor holds."""
    view, indices = _view(x, index, number)
    if indices:
        return aten.index.Tensor(view, indices)
    return aten.alias.default(x) if view is x else view


def set_item(x: Tensor, index: Any, source: Any, number: Callable[[Tensor], Any]) -> None:
    view, indices = _view(x, index, number)
    if not isinstance(source, Tensor):
        source = torch.full((), source, dtype=x.dtype)
    if indices:
        aten.index_put_.default(view, indices, source)
        return
    while source.dim() > view.dim() and source.shape[0] == 1:
        source = source.squeeze(0)
    view.copy_(source)
