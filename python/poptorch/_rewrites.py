"""PyTorch functions that its exporter refuses, or exports with another gradient or less accuracy.

Each is written again in terms that the trace keeps whole. The arguments are PyTorch's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from poptorch._cells import CELL_REWRITES
from poptorch._errors import Error
from poptorch._losses import LOSS_REWRITES
from poptorch._nodes import detach_in_place, detached


def _embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None or scale_grad_by_freq:
        raise Error("An embedding's max_norm and scale_grad_by_freq are not supported. Drop them.")
    rows = F.embedding(input, weight)
    if padding_idx is None or not weight.requires_grad:
        return rows
    is_padding = input == padding_idx % int(weight.size(0))
    return torch.where(is_padding.unsqueeze(-1), detached(rows), rows)


def _channel_dropout(
    axes: int, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Drops whole channels. As in PyTorch, only dropout1d's input may lack the batch axis."""
    outer = 1 if (axes, input.dim()) == (1, 2) else 2
    ones = input.new_ones((*input.shape[:outer], *[1] * (input.dim() - outer)))
    mask = F.dropout(ones, p, training)
    return input.mul_(mask) if inplace else input * mask


def _rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    mean = input.square().mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    result = input * (mean + (torch.finfo(input.dtype).eps if eps is None else eps)).rsqrt()
    return result if weight is None else result * weight


REWRITES: dict[object, Callable[..., Any]] = {
    F.dropout1d: functools.partial(_channel_dropout, 1),
    F.dropout2d: functools.partial(_channel_dropout, 2),
    F.embedding: _embedding,
    F.rms_norm: _rms_norm,
    Tensor.detach: detached,
    Tensor.detach_: detach_in_place,
    Tensor.__deepcopy__: lambda tensor, memo: detached(tensor).clone(),
    torch.detach: detached,
    torch.detach_: detach_in_place,
    **CELL_REWRITES,
    **LOSS_REWRITES,
}
