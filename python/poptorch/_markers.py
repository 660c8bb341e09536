"""What a module's `forward` calls to tell PopTorch something. All work in eager calls too."""

from __future__ import annotations

import contextlib
from typing import Any

from torch import Tensor, nn

from poptorch._errors import Error
from poptorch._watcher import active_watcher
from recurra._torch.functions import unrecorded

_REDUCTIONS: dict[str | int, str] = {0: "sum", 1: "mean", 2: "none"}


def identity_loss(x: Tensor, reduction: str | int) -> Tensor:
    """Marks `x` as a loss, after its "sum" or its "mean"; with "none" training uses its sum."""
    if (kind := _REDUCTIONS.get(reduction, str(reduction))) not in _REDUCTIONS.values():
        raise Error(f"Unsupported reduction type {kind!r}. Give sum, mean or none.")
    loss = x if kind == "none" else x.sum() if kind == "sum" else x.mean()
    if watcher := active_watcher():
        watcher.mark_loss(loss)
    return loss


def recomputationCheckpoint(*tensors: Tensor | list[Tensor] | tuple[Tensor, ...]) -> Any:
    """Keeps these tensors for the backward pass, which computes the other activations again."""

    def kept(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return type(item)(map(kept, item))
        if watcher := active_watcher():
            with unrecorded():
                watcher.checkpoints.append(watcher.recorder.value(item))
        return item

    return kept(tensors[0] if len(tensors) == 1 else tensors)


def isRunningOnIpu() -> bool:
    """Whether `forward` is being traced for the engine."""
    return active_watcher() is not None


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    return False


def nop(tensor: Tensor) -> Tensor:
    return tensor


def set_available_memory(tensor: Tensor, available_memory_proportion: float) -> Tensor:
    """Places work on an IPU, so it has no effect."""
    return tensor


def BeginBlock(
    layer_to_call: nn.Module, user_id: str | None = None, ipu_id: int | None = None
) -> nn.Module:
    """Places work on an IPU, so it has no effect."""
    return layer_to_call


class Block(contextlib.nullcontext[None]):
    """Places work on an IPU, so it has no effect."""

    def __init__(self, user_id: str | None = None, ipu_id: int | None = None) -> None:
        super().__init__()

    @staticmethod
    def useAutoId() -> None:
        """No effect."""

    @staticmethod
    def start(user_id: str | None = None, ipu_id: int | None = None) -> None:
        """No effect."""
