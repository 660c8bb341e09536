"""One layer as an autograd function over the engine's TorchCell op."""

import functools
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
_LIMITS = Limits(max_tensor_bytes=1 << 48)


class Cell(NamedTuple):
    """What all layers of a module have in common."""

    mode: str
    directions: int
    hidden_size: int
    proj_size: int
    bias: bool
    batch_first: bool


def run_layer(
    cell: Cell,
    x: Tensor,
    batch_sizes: Tensor | None,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
) -> tuple[Tensor, list[Tensor]]:
    """Gives the output and the final states. No `states` means zeros."""
    for tensor in (x, *states, *weights):
        if not tensor.is_cpu:
            raise Error(
                f"recurra.nn runs on the CPU, but a tensor is on the device {tensor.device}. Move "
                "the module and its input with .cpu(), or use torch.nn there."
            )
    dtype = weights[0].dtype
    if dtype in _HALF_TYPES:
        wide_states, wide_weights = [t.float() for t in states], [t.float() for t in weights]
        y, final = run_layer(cell, x.float(), batch_sizes, wide_states, wide_weights)
        return y.to(dtype), [state.to(dtype) for state in final]
    if torch.is_autocast_enabled("cpu"):
        x, states = x.to(dtype), [state.to(dtype) for state in states]
    if batch_sizes is not None and not states:  # The op takes a packed batch's size from h_0.
        rows = int(batch_sizes[0])
        states = [x.new_zeros(cell.directions, rows, cell.proj_size or cell.hidden_size)]

    # The op's inputs, with None for those that this layer lacks.
    inputs = [x, batch_sizes, *(*states, None, None)[:2]]
    remaining = iter(weights)
    for runs in (True, cell.directions == 2):
        for has in (True, True, cell.bias, cell.bias, cell.proj_size > 0):
            inputs.append(next(remaining) if runs and has else None)
    y, *final = _Layer.apply(cell, torch.is_grad_enabled(), *inputs)  # type: ignore[no-untyped-call]
    return y, final


@functools.lru_cache(maxsize=32)
def _cell_pass(
    cell: Cell, threads: int, backward: bool, wanted: tuple[bool, ...]
) -> _core.CellPass:
    """Shared by all modules, and with it its plans and scratch memory. It holds no weights."""
    options = engine_options(threads, limits=_LIMITS)
    return _core.CellPass(cell.mode, cell.directions, cell.batch_first, backward, wanted, options)


def _lend(tensors: Sequence[Tensor | None]) -> list[object]:
    return [None if tensor is None else to_dlpack(tensor.contiguous()) for tensor in tensors]


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: Cell, recording: bool, *inputs: Any) -> tuple[Tensor, ...]:
        x, batch_sizes, initial_h = inputs[:3]
        if batch_sizes is None:
            batch = x.shape[0 if cell.batch_first else 1]
        else:
            batch = initial_h.shape[1]
        width, is_lstm = cell.proj_size or cell.hidden_size, cell.mode == "LSTM"
        outputs = [
            x.new_empty((*x.shape[:-1], cell.directions * width)),
            x.new_empty((cell.directions, batch, width)),
        ]
        if is_lstm:
            outputs.append(x.new_empty((cell.directions, batch, cell.hidden_size)))

        ctx.cell, ctx.threads = cell, torch.get_num_threads()
        saves = recording and any(ctx.needs_input_grad)
        forward = _cell_pass(cell, ctx.threads, False, (True, True, is_lstm, saves))
        saved = forward.run(_lend(inputs), _lend(outputs))
        if saves:
            ctx.save_for_backward(*inputs, torch.from_numpy(saved))
            ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        *inputs, saved = ctx.saved_tensors
        wanted = ctx.needs_input_grad[2:]
        if all(gradient is None for gradient in of_outputs):
            return (None,) * len(ctx.needs_input_grad)
        results = [x.new_empty(x.shape) for x, wants in zip(inputs, wanted, strict=True) if wants]
        # Of the forward outputs, the op reads only what was saved for it.
        read = [*inputs, None, None, None, saved, *(*of_outputs, None, None)[:4]]
        _cell_pass(ctx.cell, ctx.threads, True, wanted).run(_lend(read), _lend(results))
        if torch.is_grad_enabled():
            results = _FirstDerivatives.apply(results, *read)  # type: ignore[no-untyped-call]
        each = iter(results)
        return None, None, *(next(each) if wants else None for wants in wanted)


class _FirstDerivatives(torch.autograd.Function):
    """Ties gradients to all that they depend on, so that differentiating them cannot pass as 0."""

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *sources: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(gradients)

    @staticmethod
    def backward(ctx: Any, *of_gradients: Tensor) -> NoReturn:
        raise Error(
            "recurra.nn has first derivatives only, and this is a double backward. For a gradient "
            "penalty or a Hessian, use the layer from torch.nn, which takes the same state_dict."
        )
