"""PopTorch's ops that PyTorch's own can express. All work in eager calls too."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from poptorch._errors import Error
from poptorch._markers import isRunningOnIpu

_CUSTOM_OPS: dict[tuple[str, str], Callable[..., Tensor | Sequence[Tensor]]] = {}


def _places(tensor: Tensor, dim: int, start: Tensor, size: int, step: int) -> Tensor:
    """They wrap around the end of the axis."""
    if not isinstance(tensor, Tensor) or not isinstance(start, Tensor) or start.numel() != 1:
        raise Error("Give a tensor to slice, and a tensor of one integer as the start.")
    if not 0 <= size <= tensor.shape[dim] or step < 1:
        raise Error(
            f"The size is {size} and the step {step}. Give a size of at most {tensor.shape[dim]}, "
            "and a step of at least 1."
        )
    return (start.reshape(1).long() + torch.arange(0, size, step)) % tensor.shape[dim]


def dynamic_slice(tensor: Tensor, dim: int, start: Tensor, size: int, step: int) -> Tensor:
    """The slice `start : start + size : step` of an axis, where `start` is data."""
    return tensor.index_select(dim, _places(tensor, dim, start, size, step))


def dynamic_update(input: Tensor, src: Tensor, dim: int, start: Tensor, size: int) -> Tensor:
    """A copy of `input` with `src` as its slice `start : start + size` of an axis."""
    places = _places(input, dim, start, size, 1)
    due = list(input.shape)
    due[dim] = size
    if list(src.shape) != due or src.dtype != input.dtype:
        raise Error(
            f"src is {src.dtype} of shape {list(src.shape)}. Give {input.dtype} of shape {due}."
        )
    trailing = input.dim() - 1 - dim % input.dim()
    return input.scatter(dim, places.reshape([-1] + [1] * trailing).expand(due), src)


def serializedMatMul(
    lhs: Tensor, rhs: Tensor, mode: object, factor: int = 0, keep_precision: bool = False
) -> Tensor:
    """The plain product. The other arguments save memory on an IPU."""
    return torch.matmul(lhs, rhs)


def ipu_print_tensor(tensor: Tensor, title: str = "", *style: object, **named: object) -> Tensor:
    """Prints in eager calls only."""
    if isRunningOnIpu():
        warnings.warn("The engine prints nothing. Return the tensor from forward.", stacklevel=2)
    else:
        sys.stderr.write(f"{title}: {tensor}\n" if title else f"{tensor}\n")
    return tensor


def registerCustomOp(
    name: str, domain: str, replacement: Callable[..., Tensor | Sequence[Tensor]]
) -> None:
    """Recurra's own: `custom_op` then calls `replacement(*inputs, **attributes)`."""
    _CUSTOM_OPS[domain, name] = replacement


def custom_op(
    inputs: Sequence[Tensor],
    name: str,
    domain: str,
    domain_version: int,
    example_outputs: Sequence[Tensor],
    attributes: Mapping[str, Any] | None = None,
) -> list[Tensor]:
    """Runs the replacement that `registerCustomOp` was given."""
    if (domain, name) not in _CUSTOM_OPS:
        raise Error(
            f"The op {name} of the domain {domain!r} is Poplar code, which only an IPU runs. Write "
            f"it in PyTorch, and give that to poptorch.registerCustomOp({name!r}, {domain!r}, ...)."
        )
    result = _CUSTOM_OPS[domain, name](*inputs, **(attributes or {}))
    outputs = [result] if isinstance(result, Tensor) else list(result)
    if len(outputs) != len(example_outputs):
        raise Error(
            f"{name}'s replacement gives {len(outputs)} tensors. Give {len(example_outputs)}."
        )
    return outputs


class CPU:
    """A layer through which no gradient passes. It is traced like the rest of `forward`."""

    def __init__(self, layer_to_call: Callable[..., Any], ID: str) -> None:
        self._layer = layer_to_call
        if isinstance(layer_to_call, torch.nn.Module):
            layer_to_call.requires_grad_(False)

    def __call__(self, *inputs: Tensor) -> Any:
        return pytree.tree_map_only(Tensor, Tensor.detach, self._layer(*inputs))
