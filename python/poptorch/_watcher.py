"""Follows `forward` while it is traced: finds the loss, and stops what a trace would get wrong."""

from __future__ import annotations

import contextvars
import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from poptorch._cells import CELL_REWRITES
from poptorch._errors import Error
from poptorch._nodes import detached, traced_value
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
# These take only the element type of their second tensor.
_OF_TYPE_ONLY = frozenset(["to", "type_as"])
# These copy a tensor's elements without its gradient.
_CONSTRUCTORS = frozenset(["tensor", "new_tensor"])
_MASK_TYPES = (torch.bool, torch.uint8)
_SIZED_BY_ELEMENTS = frozenset(
    {"argwhere", "bincount", "masked_select", "nonzero", "one_hot", "repeat_interleave"}
    | {"unique", "unique_consecutive"}
)
_LOSSES = frozenset(
    ["cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div"]
)


def tensors_in(tree: object) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _operands(tree: object) -> list[Tensor]:
    """The same, with those that stand for numbers in slices and shapes."""
    found = []
    for leaf in pytree.tree_leaves(tree):
        if isinstance(leaf, slice):
            found += tensors_in([leaf.start, leaf.stop, leaf.step])
        else:
            found += tensors_in(list(leaf) if isinstance(leaf, torch.Size) else leaf)
    return found


def _count_changes(fixed: Tensor) -> Tensor:
    """Traces the number of elements that differ from what they are now."""
    now = fixed.tolist()
    if isinstance(now, float) and math.isnan(now):
        return (fixed == fixed).sum()
    return (fixed != torch.tensor(now, dtype=fixed.dtype)).sum()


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
    sized_by_data: bool = False
    """Whether its shape may, or it is computed from such a shape."""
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
        self.fixed_changes: list[Tensor] = []
        """For each size or number that may vary and that the trace fixes, 0 while it stays."""

    def was_read(self, tensor: Tensor) -> bool:
        return id(tensor) in self._records

    def was_written(self, tensor: Tensor) -> bool:
        return self._record(tensor).written

    def varies(self, tensor: Tensor) -> bool:
        return self.was_read(tensor) and self._record(tensor).varies

    def saw_gradient_hooks(self) -> bool:
        return any(record.tensor._backward_hooks for record in self._records.values())

    def _is_sized_by_data(self, tensor: Tensor) -> bool:
        return self.was_read(tensor) and self._record(tensor).sized_by_data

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
        sized_by_data = any(record.sized_by_data for record in records)
        losses = frozenset().union(*(record.losses for record in records))
        for result in results:
            record = self._record(result)
            record.written |= record.version != result._version
            record.version = result._version
            record.varies |= varies
            record.sized_by_data |= sized_by_data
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

    def _note_python_value(self, name: str, operand: Tensor) -> None:
        """The function `name` gives Python the operand's present elements."""
        if self.varies(operand):
            raise Error(
                f"forward turns a tensor into a Python value ({name}), which a trace would fix at "
                "its first value. Keep it a tensor, and choose with torch.where."
            )
        if self._is_sized_by_data(operand):
            self.fixed_changes.append(_count_changes(operand))

    def _note_sizes(self, name: str, operands: list[Tensor], results: list[Tensor]) -> None:
        """Marks results whose shape data may decide. Marking too many costs only a check."""
        varying = list(filter(self.varies, operands))
        if (
            any(map(self._is_sized_by_data, operands))
            or (varying and (name in _SIZED_BY_ELEMENTS or (name, len(operands)) == ("where", 1)))
            or (name == "__getitem__" and any(t.dtype in _MASK_TYPES for t in varying))
            or any(t.dim() == 0 and not t.is_floating_point() for t in varying)
        ):
            for result in results:
                self._record(result).sized_by_data = True

    def _note_packing(
        self, data: Tensor, batch_sizes: Tensor, padded: Tensor, batch_first: bool
    ) -> None:
        self._padded_lengths[id(batch_sizes)] = int(padded.size(1 if batch_first else 0))
        # The layers read the first of them, which is the size of the batch.
        self._record(batch_sizes).varies = False
        # The exporter can undo the packing only if nothing but the layers reads the result.
        self._record(data).sized_by_data = self._record(batch_sizes).sized_by_data = False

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

    def _call(
        self,
        func: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        operands: list[Tensor],
    ) -> Any:
        """Traces one function, and notes the operands that it takes for plain numbers."""
        name, passed = _name(func), operands
        is_getter = getattr(func, "__name__", "") == "__get__"
        if name in _CONSTRUCTORS or not (torch.is_grad_enabled() or is_getter or name == "detach_"):
            with torch.enable_grad():
                args, kwargs = pytree.tree_map_only(Tensor, detached, (args, kwargs))
            passed = _operands((args, kwargs))
        # A tensor that is given for a number may go into the trace as a constant, without a word.
        # Then no new node reads it.
        watched = [
            (operand, value := traced_value(given), len(value.uses()))
            for operand, given in zip(operands, passed, strict=True)
            if (self.varies(operand) or self._is_sized_by_data(operand))
            and not (args and given is args[0])
        ]
        if name == "_pad_packed_sequence":
            args = self._unpacking(*args)
        result = (detached if name == "data" else REWRITES.get(func, func))(*args, **kwargs)
        results = tensors_in(result)
        for operand, value, uses in watched if results and name not in _OF_TYPE_ONLY else ():
            is_unread = len(value.uses()) == uses and all(operand is not t for t in results)
            if is_unread and operand.numel() == 1:
                self.fixed_changes.append(_count_changes(operand.reshape(())))
        if name == "__contains__" and any(map(self.varies, operands)):
            self.fixed_changes.append(_count_changes((args[0] == args[1]).any()))
        return result

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = _name(func), kwargs or {}
        operands = _operands((args, kwargs))
        if name in _OF_SHAPE_ONLY:
            if name == "__len__" and self._is_sized_by_data(args[0]):
                self.fixed_changes.append(_count_changes(args[0].size(0)))
            result = func(*args, **kwargs)
            self._note_sizes(name, operands, _operands(result))
            return result
        if name == "__set__" and _name(getattr(func, "__self__", None)) == "data":
            raise Error("forward assigns to a tensor's data. Use copy_ on a buffer instead.")
        for operand in operands if name in _TO_PYTHON else ():
            self._note_python_value(name, operand)
        stale = [t for t in operands if self._record(t).version != t._version]
        result = self._call(func, args, kwargs, operands)
        self._note_sizes(name, operands, tensors_in(result))
        # `x[i] += y` changes a view of x first, and then assigns it.
        results = [args[0]] if name == "__setitem__" else tensors_in(result)
        for operand in stale if results else ():
            if name != "__setitem__" or operand is not args[0]:
                self.require_fresh(operand)
        self.derive(results, operands)
        if name == "_pack_padded_sequence":
            self._note_packing(result[0], result[1], args[0], args[2])
        elif func in CELL_REWRITES and any(id(t) in self._padded_lengths for t in operands):
            self._record(results[0]).sized_by_data = False  # As for the packed input.
        if name in _LOSSES or name.endswith("_loss"):
            self.mark_loss(result)
        return result
