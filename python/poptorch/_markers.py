"""What a module's `forward` calls to tell PopTorch something. All work in eager calls too."""

from __future__ import annotations

import contextlib
from typing import Any

from torch import Tensor, nn

from poptorch._losses import reduced
from poptorch._nodes import marked
from poptorch._watcher import active_watcher

_REDUCTIONS: dict[str | int, str] = {0: "sum", 1: "mean", 2: "none"}


def identity_loss(x: Tensor, reduction: str | int) -> Tensor:
    """Marks `x` as a loss, after its "sum" or its "mean"; with "none" training uses its sum."""
    loss = reduced(x, _REDUCTIONS.get(reduction, str(reduction)))
    if watcher := active_watcher.get():
        watcher.mark_loss(loss)
    return loss


def recomputationCheckpoint(*tensors: Tensor | list[Tensor] | tuple[Tensor, ...]) -> Any:
    """Keeps these tensors for the backward pass, which computes the other activations again."""

    def kept(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return type(item)(map(kept, item))
        if (watcher := active_watcher.get()) is None:
            return item
        result = marked("CheckpointOutput", item)
        watcher.derive([result], [item])
        return result

    return kept(tensors[0] if len(tensors) == 1 else tensors)


def isRunningOnIpu() -> bool:
    """Whether `forward` is being traced for the engine."""
    return active_watcher.get() is not None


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
