"""Puts a node of the engine's choosing into a trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from popart._protos import ENGINE, GRAPHCORE


class _Node(torch.autograd.Function):
    """Never differentiated by PyTorch: the trace only needs its shape and its symbolic form."""

    @staticmethod
    def forward(
        ctx: Any,
        name: str,
        settings: dict[str, Any],
        value: Callable[[Tensor], Tensor],
        *inputs: Tensor,
    ) -> Tensor:
        return value(inputs[0])

    @staticmethod
    def symbolic(
        graph: Any, name: str, settings: dict[str, Any], value: object, *inputs: Any
    ) -> Any:
        node = graph.op(name, *inputs, **settings)
        return node.setType(inputs[0].type()) if name.startswith(GRAPHCORE) else node


_apply: Callable[..., Tensor] = _Node.apply


def marked(op_type: str, tensor: Tensor) -> Tensor:
    """The tensor, passed through one of Graphcore's ops that leave values as they are."""
    return _apply(f"{GRAPHCORE}::{op_type}", {}, Tensor.detach, tensor)


def detached(tensor: Tensor) -> Tensor:
    """The exporter drops PyTorch's own `detach`, which would let gradients through."""
    return marked("Detach", tensor).detach() if tensor.requires_grad else tensor


def traced_value(tensor: Tensor) -> Any:
    """What stands for the tensor in the graph so far."""
    return torch._C._get_value_trace(tensor)  # type: ignore[attr-defined]


def detach_in_place(tensor: Tensor) -> Tensor:
    """The same for `detach_`."""
    with torch.enable_grad():
        cut = detached(tensor)
    torch._C._set_value_trace(tensor.detach_(), traced_value(cut))  # type: ignore[attr-defined]
    return tensor


def engine_op(
    op_type: str, value: Callable[[Tensor], Tensor], *inputs: Tensor, **settings: Any
) -> Tensor:
    """One of the engine's own ops. `value` makes, of the first input, a tensor like its result.

    Each setting's name ends in the exporter's letter for its type: `_i`, `_f` or `_s`.
    """
    return _apply(f"{ENGINE}::{op_type}", settings, value, *inputs)
