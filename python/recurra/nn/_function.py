"""A stack of recurrent layers as one autograd function over the engine."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from recurra import _core
from recurra._core import Error
from recurra._options import Limits, engine_options

_core.find_openmp(torch._C.__file__)

_HALF_TYPES = (torch.float16, torch.bfloat16)
# The sizes are the caller's own, not a file's, so only memory bounds them.
_LIMITS = Limits(max_tensor_bytes=1 << 48, max_loop_trips=1 << 48)


def is_exporting() -> bool:
    # Before PyTorch 2.7 an export is told only by the dispatch modes that it runs under.
    return bool(getattr(torch.compiler, "is_exporting", bool)())


def is_traced() -> bool:
    """Whether a tracer or a dispatch mode is to see the call, as standard operators."""
    if torch.compiler.is_compiling():
        return is_exporting()
    return torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack() > 0


def layer_options(threads: int) -> _core.Options:
    return engine_options(threads, limits=_LIMITS)


class Stack(NamedTuple):
    """The arguments of `_core.Stack`."""

    mode: str
    layers: int
    directions: int
    bias: bool
    projects: bool
    batch_first: bool


def run_stack(
    stack: Stack,
    x: Tensor,
    batch_sizes: Tensor | None,
    states: Sequence[Tensor],
    weights: Sequence[Any],
) -> tuple[Tensor, list[Tensor]]:
    """Gives the last layer's output, and the final states of all layers."""
    for tensor in (x, *states, *weights):
        if not tensor.is_cpu:
            raise Error(
                f"recurra.nn runs on the CPU, but a tensor is on the device {tensor.device}. Move "
                "the module and its input with .cpu(), or use torch.nn there."
            )
    dtype = weights[0].dtype
    if dtype in _HALF_TYPES:
        wide_states, wide_weights = [t.float() for t in states], [t.float() for t in weights]
        y, final = run_stack(stack, x.float(), batch_sizes, wide_states, wide_weights)
        return y.to(dtype), [state.to(dtype) for state in final]
    if torch.is_autocast_enabled("cpu"):
        x, states = x.to(dtype), [state.to(dtype) for state in states]
    inputs = (x, batch_sizes, *states, *weights)
    y, *final = _Layers.apply(stack, torch.is_grad_enabled(), *inputs)  # type: ignore[no-untyped-call]
    return y, final


# All modules share the passes, and with them the plans and scratch memory. They hold no weights.
@functools.lru_cache(maxsize=16)
def _forward_pass(stack: Stack, threads: int, saves: bool) -> _core.StackPass:
    return _core.Stack(*stack).forward(saves, layer_options(threads))


@functools.lru_cache(maxsize=16)
def _backward_pass(stack: Stack, threads: int, wanted: tuple[bool, ...]) -> _core.StackPass:
    return _core.Stack(*stack).backward(wanted, layer_options(threads))


def _lend(tensors: Sequence[Tensor | None]) -> list[object]:
    return [
        None if tensor is None else to_dlpack(tensor.resolve_neg().contiguous())
        for tensor in tensors
    ]


def _dense_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Stack, recording: bool, *inputs: Any) -> tuple[Tensor, ...]:
        x, states = inputs[0], inputs[2 : 4 if stack.mode == "LSTM" else 3]
        y = x.new_empty((*x.shape[:-1], stack.directions * states[0].shape[-1]))
        outputs = (y, *map(_dense_like, states))
        threads, saves = torch.get_num_threads(), recording and any(ctx.needs_input_grad)
        saved = _forward_pass(stack, threads, saves).run(_lend(inputs), _lend(outputs))
        if saves:
            ctx.stack, ctx.threads = stack, threads
            ctx.save_for_backward(*inputs, *map(torch.from_numpy, saved))
            ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, of_y: Tensor | None, *of_states: Any) -> tuple[Tensor | None, ...]:
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        read = [*saved, of_y]
        for state, gradient in zip(saved[2:], of_states, strict=False):
            read.append(torch.zeros_like(state) if gradient is None else gradient)
        results = [_dense_like(tensor) for tensor in itertools.compress(saved, wanted)]
        _backward_pass(ctx.stack, ctx.threads, wanted).run(_lend(read), _lend(results))
        each = iter(first_derivatives(results, read))
        return None, None, *[next(each) if wants else None for wants in wanted]


def first_derivatives(
    gradients: list[Tensor], sources: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    if not torch.is_grad_enabled():
        return gradients
    return _FirstDerivatives.apply(gradients, *sources)  # type: ignore[no-untyped-call, no-any-return]


class _FirstDerivatives(torch.autograd.Function):
    """Ties gradients to all that they depend on, so that differentiating them cannot pass as 0."""

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *sources: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(gradients)

    @staticmethod
    def backward(ctx: Any, *of_gradients: Tensor) -> NoReturn:
        raise Error(
            "recurra.nn has first derivatives only, and this is a double backward. For a gradient "
            "penalty or a Hessian, use the layer from torch.nn, which takes the same state_dict, "
            "or a Python loop in place of scan."
        )
