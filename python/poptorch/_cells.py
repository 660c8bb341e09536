"""PyTorch's recurrent functions, rewritten for the trace where ONNX's cells fall short."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def _projected_lstm(x: Tensor, h: Tensor, c: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """One layer in one direction, unrolled: ONNX's LSTM has no projection."""
    w, r, *biases, projection = weights
    outputs = []
    for inputs in F.linear(x, w, *biases[:1]).unbind(0):
        i, f, g, o = (inputs + F.linear(h, r, *biases[1:])).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = F.linear(o.sigmoid() * c.tanh(), projection)
        outputs.append(h)
    return [torch.stack(outputs), h, c]


def _projected_layer(x: Tensor, state: list[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
    directions = int(state[0].size(0))
    share = len(weights) // directions
    runs = [_projected_lstm(x, state[0][0], state[1][0], weights[:share])]
    if directions == 2:
        y, h, c = _projected_lstm(x.flip(0), state[0][1], state[1][1], weights[share:])
        runs.append([y.flip(0), h, c])
    y_parts, h_parts, c_parts = zip(*runs, strict=True)
    return [torch.cat(y_parts, 2), torch.stack(h_parts), torch.stack(c_parts)]


def _cells(cell: Callable[..., Any], *args: Any) -> Any:
    """A stack of layers one at a time, where dropout or a projection lies between them."""
    if not isinstance(args[2], list | tuple) or not isinstance(args[3], bool):
        return cell(*args)  # A PackedSequence.
    x, initial, weights, biased, layers, dropout, training, bidirectional, batch_first = args
    states = [initial] if isinstance(initial, Tensor) else list(initial)
    directions = 2 if bidirectional else 1
    share = len(weights) // layers
    projected = share // directions % 2 == 1
    if not projected and not (dropout and training):
        return cell(*args)
    x = x.transpose(0, 1) if batch_first else x
    finals = []
    for layer in range(layers):
        x = F.dropout(x, dropout, training) if layer > 0 else x
        state = [part[layer * directions : (layer + 1) * directions] for part in states]
        own = weights[layer * share : (layer + 1) * share]
        if projected:
            x, *final = _projected_layer(x, state, own)
        else:
            given = state if len(state) > 1 else state[0]
            x, *final = cell(x, given, own, biased, 1, 0.0, training, bidirectional, False)
        finals.append(final)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))


def _rnn_cell(
    activation: Callable[[Tensor], Tensor],
    x: Tensor,
    h: Tensor,
    w: Tensor,
    r: Tensor,
    w_bias: Tensor | None = None,
    r_bias: Tensor | None = None,
) -> Tensor:
    return activation(F.linear(x, w, w_bias) + F.linear(h, r, r_bias))


CELL_REWRITES: dict[object, Callable[..., Any]] = {
    torch.rnn_relu_cell: functools.partial(_rnn_cell, torch.relu),
    torch.rnn_tanh_cell: functools.partial(_rnn_cell, torch.tanh),
    **{
        cell: functools.partial(_cells, cell)
        for cell in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
    },
}
