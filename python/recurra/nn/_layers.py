"""The modules. Each is PyTorch's own with another `forward`, so all else is inherited."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from recurra._core import Error
from recurra.nn._function import Stack, is_traced, run_stack
from recurra.nn._stand_in import StandIn


class OnRecurra(StandIn):
    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """As in PyTorch."""
        if is_traced():
            recorded: tuple[Any, Any] = super().forward(input, hx)
            return recorded
        run = torch.compiler.disable(_forward) if torch.compiler.is_compiling() else _forward
        return run(self, input, hx)

    def __prepare_scriptable__(self) -> NoReturn:
        raise Error(
            "TorchScript cannot hold a layer of recurra.nn. Use torch.export or torch.jit.trace, "
            "or script the layer from torch.nn, which takes the same state_dict."
        )


class LSTM(OnRecurra, torch.nn.LSTM):
    """`torch.nn.LSTM`, with the same arguments, parameters and results."""

    _original = torch.nn.LSTM


class GRU(OnRecurra, torch.nn.GRU):
    """`torch.nn.GRU`, with the same arguments, parameters and results."""

    _original = torch.nn.GRU


class RNN(OnRecurra, torch.nn.RNN):
    """`torch.nn.RNN`, with the same arguments, parameters and results."""

    _original = torch.nn.RNN


def _forward(module: torch.nn.RNNBase, input: Any, hx: Any) -> tuple[Any, Any]:
    module._update_flat_weights()  # A weight may be replaced or computed between calls.
    output: Tensor | PackedSequence
    states = [] if hx is None else _as_states(module, hx)
    if isinstance(input, PackedSequence):
        _check(module, input.data, states, input.batch_sizes)
        states = _reordered(states, input.sorted_indices)
        y, states = _run_layers(module, input.data, states, input.batch_sizes)
        output, states = input._replace(data=y), _reordered(states, input.unsorted_indices)
    elif not isinstance(input, Tensor):
        raise Error(f"The input is a {type(input).__name__}. Give a Tensor or a PackedSequence.")
    elif input.dim() == 3:
        _check(module, input, states, None)
        output, states = _run_layers(module, input, states, None)
    elif input.dim() == 2:
        if any(state.dim() != 2 for state in states):
            raise RuntimeError(f"For unbatched 2-D input, hx should also be 2-D: {_shapes(states)}")
        batch_axis = 0 if module.batch_first else 1
        x, states = input.unsqueeze(batch_axis), [state.unsqueeze(1) for state in states]
        _check(module, x, states, None)
        y, states = _run_layers(module, x, states, None)
        output, states = y.squeeze(batch_axis), [state.squeeze(1) for state in states]
    else:
        raise ValueError(
            f"{module.mode}: Expected input to be 2D or 3D, got {input.dim()}D instead"
        )
    return output, tuple(states) if module.mode == "LSTM" else states[0]


def _shapes(states: list[Tensor]) -> str:
    return f"got {' and '.join(str(list(state.shape)) for state in states)}"


def _as_states(module: torch.nn.RNNBase, hx: Any) -> list[Tensor]:
    is_lstm = module.mode == "LSTM"
    states = list(hx) if is_lstm else [hx]
    if len(states) != 1 + is_lstm or not all(isinstance(state, Tensor) for state in states):
        wanted = "a pair of tensors, (h_0, c_0)" if is_lstm else "one tensor, h_0"
        raise Error(f"hx of this {module.mode} is a {type(hx).__name__}. Give {wanted}.")
    return states


def _reordered(states: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return states if order is None else [state.index_select(1, order) for state in states]


def _check(
    module: torch.nn.RNNBase, x: Tensor, states: list[Tensor], batch_sizes: Tensor | None
) -> None:
    """Mistakes that PyTorch refuses raise what they raise there."""
    if states:
        hidden: Any = states if module.mode == "LSTM" else states[0]
        module.check_forward_args(x, hidden, batch_sizes)
    else:
        module.check_input(x, batch_sizes)
    if batch_sizes is None and x.shape[1 if module.batch_first else 0] == 0:
        raise RuntimeError("Expected sequence length to be larger than 0 in RNN")


def _run_layers(
    module: torch.nn.RNNBase, x: Tensor, states: list[Tensor], batch_sizes: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    layers, directions = module.num_layers, 1 + module.bidirectional
    batch_first = module.batch_first and batch_sizes is None
    stack = Stack(module.mode, layers, directions, module.bias, module.proj_size > 0, batch_first)
    if not states:
        shape = module.get_expected_hidden_size(x, batch_sizes)
        states = [x.new_zeros(shape)]
        if module.mode == "LSTM":
            states.append(x.new_zeros((*shape[:2], module.hidden_size)))
    weights = module._flat_weights
    if not (module.training and module.dropout > 0):
        return run_stack(stack, x, batch_sizes, states, weights)

    count, final = len(weights) // layers, []
    for layer, initial in enumerate(zip(*(s.split(directions) for s in states), strict=True)):
        if layer > 0:
            x = _dropout(x, module.dropout, batch_first)
        own_weights = weights[layer * count : (layer + 1) * count]
        x, last = run_stack(stack._replace(layers=1), x, batch_sizes, initial, own_weights)
        final.append(last)
    return x, [torch.cat(parts) for parts in zip(*final, strict=True)]


def _dropout(x: Tensor, probability: float, batch_first: bool) -> Tensor:
    """Draws the mask time first, as PyTorch does, so that one seed gives one result in both."""
    if not batch_first:
        return torch.dropout(x, probability, True)
    return torch.dropout(x.transpose(0, 1).contiguous(), probability, True).transpose(0, 1)
