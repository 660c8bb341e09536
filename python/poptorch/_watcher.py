"""Follows `forward` while it is traced: finds the loss, and stops what a trace would get wrong."""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from poptorch._errors import Error
from poptorch._nodes import detached
from poptorch._rewrites import REWRITES

active_watcher: contextvars.ContextVar[Watcher | None] = contextvars.ContextVar(
    "active_watcher", default=None
)

_TO_PYTHON = frozenset(
    {"__array__", "__bool__", "__float__", "__index__", "__int__"}
    | {"allclose", "equal", "is_nonzero", "item", "numpy", "tolist"}
)
_OF_SHAPE_ONLY = frozenset(
    ["__len__", "size", "shape", "numel", "new_zeros", "new_ones", "zeros_like", "ones_like"]
)
_LOSSES = frozenset(
    ["cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div"]
)


def tensors_in(tree: object) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _name(function: Any) -> str:
    """A function's name, or that of the property whose getter it is."""
    name = getattr(function, "__name__", "")
    return str(getattr(function.__self__, "__name__", "") if name == "__get__" else name)


@dataclasses.dataclass
class _Record:
    tensor: Tensor
    """Held, so that its id is not used again."""
    version: int
    """Its count of writes when the trace last saw it made or written."""
    varies: bool = False
    """Whether its elements may differ from call to call."""
    losses: frozenset[int] = frozenset()
    """The losses that it is computed from."""
    written: bool = False


class Watcher(TorchFunctionMode):
    """Sees each PyTorch function that `forward` calls. `sources` are the inputs and weights."""

    def __init__(self, sources: Iterable[Tensor]) -> None:
        super().__init__()
        self._records = {id(t): _Record(t, t._version, varies=True) for t in sources}
        self._losses: list[Tensor] = []
        self._inner_losses: set[int] = set()
        # The padded length of each PackedSequence, by the id of its batch sizes.
        self._padded_lengths: dict[int, int] = {}

    def was_read(self, tensor: Tensor) -> bool:
        return id(tensor) in self._records

    def was_written(self, tensor: Tensor) -> bool:
        return self._record(tensor).written

    def _record(self, tensor: Tensor) -> _Record:
        return self._records.setdefault(id(tensor), _Record(tensor, tensor._version))

    def require_fresh(self, tensor: Tensor) -> None:
        if self._record(tensor).version != tensor._version:
            raise Error(
                "forward reads a tensor after changing it in place through a view or an alias, "
                "which a trace cannot follow. Assign to it by index, or make a new tensor."
            )

    def derive(self, results: Iterable[Tensor], operands: Iterable[Tensor]) -> None:
        """Notes that `results` were computed from `operands`."""
        records = [self._record(operand) for operand in operands]
        varies = any(record.varies for record in records)
        losses = frozenset().union(*(record.losses for record in records))
        for result in results:
            record = self._record(result)
            record.written |= record.version != result._version
            record.version = result._version
            record.varies |= varies
            record.losses |= losses

    def mark_loss(self, loss: Tensor) -> None:
        record = self._record(loss)
        self._inner_losses |= record.losses
        record.losses |= {len(self._losses)}
        self._losses.append(loss)

    def final_loss(self) -> Tensor:
        """The one loss that no other is computed from."""
        finals = [loss for n, loss in enumerate(self._losses) if n not in self._inner_losses]
        if not finals:
            raise Error(
                "Couldn't find a loss in graph. Compute one in forward, with a PyTorch loss or "
                "poptorch.identity_loss."
            )
        if len(finals) > 1:
            raise Error(
                "Multiple independent losses found in graph. Graph must have one final loss. "
                "Wrap final graph loss in poptorch.identity_loss."
            )
        return finals[0]

    def _note_packing(self, batch_sizes: Tensor, padded: Tensor, batch_first: bool) -> None:
        self._padded_lengths[id(batch_sizes)] = int(padded.size(1 if batch_first else 0))
        # The layers read the first of them, which is the size of the batch.
        self._record(batch_sizes).varies = False

    def _unpacking(
        self, data: Tensor, batch_sizes: Tensor, batch_first: bool, fill: float, length: object
    ) -> tuple[Any, ...]:
        """The trace never packs: it gives back the padded sequence, with zeros as padding."""
        padded = self._padded_lengths.get(id(batch_sizes))
        if padded is None or fill != 0 or (isinstance(length, int) and length != padded):
            raise Error(
                "pad_packed_sequence can only undo pack_padded_sequence. Leave out padding_value "
                "and total_length."
            )
        return data, batch_sizes, batch_first, fill, padded

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = _name(func), kwargs or {}
        if name in _OF_SHAPE_ONLY:
            return func(*args, **kwargs)
        if name == "__set__" and _name(getattr(func, "__self__", None)) == "data":
            raise Error("forward assigns to a tensor's data. Use copy_ on a buffer instead.")
        operands = tensors_in((args, kwargs))
        if name in _TO_PYTHON and any(self._record(operand).varies for operand in operands):
            raise Error(
                f"forward turns a tensor into a Python value ({name}), which a trace would fix at "
                "its first value. Keep it a tensor, and choose with torch.where."
            )
        if not torch.is_grad_enabled() and getattr(func, "__name__", "") != "__get__":
            with torch.enable_grad():
                args, kwargs = pytree.tree_map_only(Tensor, detached, (args, kwargs))
        if name == "_pad_packed_sequence":
            args = self._unpacking(*args)
        stale = [t for t in operands if self._record(t).version != t._version]
        result = (detached if name == "data" else REWRITES.get(func, func))(*args, **kwargs)
        # `x[i] += y` changes a view of x first, and then assigns it.
        results = [args[0]] if name == "__setitem__" else tensors_in(result)
        for operand in stale if results else ():
            if name != "__setitem__" or operand is not args[0]:
                self.require_fresh(operand)
        self.derive(results, operands)
        if name == "_pack_padded_sequence":
            self._note_packing(result[1], args[0], args[2])
        if name in _LOSSES or name.endswith("_loss"):
            self.mark_loss(result)
        return result
