"""LSTM, GRU and RNN: single steps, and stacks of layers over padded or packed sequences."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from recurra._torch.graph import Value
from recurra._torch.rules import packing
from recurra._torch.rules.creation import dropout
from recurra._torch.rules.products import affine
from recurra._torch.rules.table import RULES, Call, Padded
from recurra._torch.rules.views import concat, cut, permute, split, stack
from recurra._torch.sizes import pinned

# Where PyTorch keeps each of ONNX's gates.
_GATE_ORDERS = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2], "RNN_TANH": [0], "RNN_RELU": [0]}
_ACTIVATIONS = {"RNN_TANH": "Tanh", "RNN_RELU": "Relu"}


class _Weights(NamedTuple):
    """Those of one direction of one layer."""

    w: Value
    r: Value
    w_bias: Value | None = None
    r_bias: Value | None = None
    projection: Value | None = None

    def gates(self, mode: str, joined: Value, axis: int) -> list[Value]:
        count = len(_GATE_ORDERS[mode])
        return split(joined, [pinned(self.r, 0) // count] * count, axis)


def _step(mode: str, x: Value, state: Sequence[Value], weights: _Weights) -> list[Value]:
    of_x = affine(x, weights.w, weights.w_bias)
    of_h = affine(state[0], weights.r, weights.r_bias)
    if mode == "LSTM":
        i, f, g, o = weights.gates(mode, of_x + of_h, 1)
        c = f.then("Sigmoid") * state[1] + i.then("Sigmoid") * g.then("Tanh")
        h = o.then("Sigmoid") * c.then("Tanh")
        return [affine(h, weights.projection, None) if weights.projection else h, c]
    if mode == "GRU":
        (xr, xz, xn), (hr, hz, hn) = weights.gates(mode, of_x, 1), weights.gates(mode, of_h, 1)
        fresh = (xn + (xr + hr).then("Sigmoid") * hn).then("Tanh")
        return [fresh + (xz + hz).then("Sigmoid") * (state[0] - fresh)]
    return [(of_x + of_h).then(_ACTIVATIONS[mode])]


def _cell(mode: str, call: Call, x: Value, state: Any, *weights: Any) -> Any:
    new = _step(mode, x, state if mode == "LSTM" else [state], _Weights(*weights))
    return new if mode == "LSTM" else new[0]


def _row(x: Value, index: int, axis: int = 0) -> Value:
    return x.then("Gather", x.graph.constant(index, torch.int64), axis=axis)


def _engine_layer(
    mode: str, x: Value, state: Sequence[Value], weights: Sequence[_Weights]
) -> list[Value]:
    inputs = [x, None, *[*state, None][:2], *(value for own in weights for value in own)]
    attributes = {"mode": mode, "directions": len(weights)}
    dtypes = [x.dtype] * (1 + len(state))
    return x.graph.node("recurra.TorchCell", inputs, dtypes, attributes).outputs


def _onnx_layer(
    mode: str, x: Value, state: Sequence[Value], weights: Sequence[_Weights], lengths: Value | None
) -> list[Value]:
    def joined(*names: str) -> Value | None:
        if getattr(weights[0], names[0]) is None:
            return None
        by_direction = [[own.gates(mode, getattr(own, n), 0) for n in names] for own in weights]
        order = _GATE_ORDERS[mode]
        return stack([concat([p[g] for p in parts for g in order], 0) for parts in by_direction])

    attributes: dict[str, Any] = {"hidden_size": pinned(weights[0].r, 1)}
    if len(weights) == 2:
        attributes["direction"] = "bidirectional"
    if mode == "GRU":
        attributes["linear_before_reset"] = 1
    if mode in _ACTIVATIONS:
        attributes["activations"] = [_ACTIVATIONS[mode]] * len(weights)
    inputs = [x, joined("w"), joined("r"), joined("w_bias", "r_bias")]
    inputs += [lengths and lengths.to(torch.int32), *state]
    dtypes = [x.dtype] * (1 + len(state))
    y, *final = x.graph.node(mode.split("_")[0], inputs, dtypes, attributes).outputs
    if len(weights) == 1:
        return [y.then("Squeeze", [1]), *final]
    return [permute(y, [0, 2, 1, 3]).then("Reshape", [0, 0, -1]), *final]


def _scanned_direction(
    mode: str, x: Value, state: list[Value], weights: _Weights, lengths: Value | None, reverse: bool
) -> list[Value]:
    graph, sequences = x.graph, [x]
    if lengths is not None:
        sequences.append(packing.in_rows(lengths, _row(x.then("Shape"), 0)).then("Unsqueeze", [2]))
    first_node = len(graph.nodes)
    old = [value.then("Identity") for value in state]
    frames = [_row(sequence, 0).then("Identity") for sequence in sequences]
    new = _step(mode, frames[0], old, weights)
    y = new[0]
    if lengths is not None:
        new, y = (
            [frames[1].where(*pair) for pair in zip(new, old, strict=True)],
            frames[1].where(y, 0),
        )
    final, ys = graph.scan(first_node, (old, frames), (state, sequences), (new, [y]), reverse)
    return [*ys, *final]


def _layer(
    mode: str,
    x: Value,
    state: Sequence[Value],
    weights: Sequence[_Weights],
    lengths: Value | None,
    is_one_step: bool,
) -> list[Value]:
    """Gives the output, time first, and the final states."""
    if not is_one_step and not x.graph.is_plain and lengths is None:
        return _engine_layer(mode, x, state, weights)
    if not is_one_step and weights[0].projection is None:
        return _onnx_layer(mode, x, state, weights, lengths)
    runs = []
    for direction, own in enumerate(weights):
        first = [_row(value, direction) for value in state]
        if is_one_step:
            new = _step(mode, _row(x, 0), first, own)
            runs.append([new[0].then("Unsqueeze", [0]), *new])
        else:
            runs.append(_scanned_direction(mode, x, first, own, lengths, direction == 1))
    ys, *finals = zip(*runs, strict=True)
    return [concat(ys, 2), *map(stack, finals)]


def _stack(
    mode: str,
    x: Value,
    lengths: Value | None,
    is_one_step: bool,
    hx: Any,
    params: Sequence[Value],
    has_biases: bool,
    layers: int,
    p: float,
    train: bool,
    bidirectional: bool,
) -> list[Value]:
    states, directions = hx if mode == "LSTM" else [hx], 1 + bidirectional
    share = len(params) // (layers * directions)
    weights = [
        _Weights(*own[:2], *([] if has_biases else [None, None]), *own[2:])
        for own in (params[start : start + share] for start in range(0, len(params), share))
    ]
    finals = []
    for start in range(0, len(weights), directions):
        x, end = dropout(x, p, train and start > 0), start + directions
        first = [cut(state, 0, start, end) if layers > 1 else state for state in states]
        x, *final = _layer(mode, x, first, weights[start:end], lengths, is_one_step)
        finals.append(final)
    return [x, *(concat(parts, 0) for parts in zip(*finals, strict=True))]


def _padded(mode: str, call: Call, x: Value, *args: Any) -> list[Value]:
    *settings, batch_first = args
    order = [1, 0, 2] if batch_first else [0, 1, 2]
    # A layer that a Python loop calls step by step is spelled out, for the loop to be rolled up.
    is_one_step = x.shape[order[0]] == 1 and (not x.is_open or x.graph.is_in_a_trip)
    if is_one_step:
        pinned(x, order[0])
    y, *final = _stack(mode, permute(x, order), None, is_one_step, *settings)
    return [permute(y, order), *final]


def _packed(mode: str, call: Call, data: Value, batch_sizes: Value, *args: Any) -> list[Value]:
    x, lengths = packing.unpack(call, data, batch_sizes), packing.lengths_of(call, batch_sizes)
    y, *final = _stack(mode, x.value, lengths, False, *args)
    return [packing.pack(call, Padded(y, has_zeros_as_padding=True), batch_sizes), *final]


for _mode in _GATE_ORDERS:
    RULES[f"{_mode.lower()}_cell"] = functools.partial(_cell, _mode)
    RULES[f"{_mode.lower()}.input"] = functools.partial(_padded, _mode)
    RULES[f"{_mode.lower()}.data"] = functools.partial(_packed, _mode)
