"""PyTorch functions that its exporter refuses, or exports with another gradient or less accuracy.

Each is written again in terms that the trace keeps whole. The arguments are PyTorch's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from poptorch._errors import Error
from poptorch._nodes import detached, engine_op


def _reduced(terms: Tensor, reduction: str) -> Tensor:
    return terms if reduction == "none" else terms.sum() if reduction == "sum" else terms.mean()


def _reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Follows the two arguments that `reduction` replaced."""
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    reduction = _reduction(size_average, reduce, reduction)
    soft = target.is_floating_point()
    if soft and target.requires_grad:
        raise Error("cross_entropy's target needs a gradient, which is not supported. Detach it.")

    def classes_last(tensor: Tensor) -> Tensor:
        return tensor.permute(0, *range(2, tensor.dim()), 1) if tensor.dim() > 2 else tensor

    return engine_op(
        "CrossEntropyLoss",
        lambda scores: scores.sum(-1) if reduction == "none" else scores.sum(),
        classes_last(input),
        classes_last(target) if soft else target,
        *([] if weight is None else [weight]),
        reduction_s=reduction,
        ignore_index_i=ignore_index,
        label_smoothing_f=float(label_smoothing),
    )


def _binary_terms(op_type: str, input: Tensor, target: Tensor) -> Tensor:
    if target.requires_grad:
        raise Error("A binary cross-entropy's target needs a gradient. Detach it.")
    if input.shape != target.shape:
        raise Error("A binary cross-entropy's input and target differ in shape. Make them equal.")
    return engine_op(op_type, torch.zeros_like, input, target, reduction_s="none")


def _binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    terms = _binary_terms("BceLoss", input, target)
    terms = terms if weight is None else terms * weight
    return _reduced(terms, _reduction(size_average, reduce, reduction))


def _binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    terms = _binary_terms("BceWithLogitsLoss", input, target)
    if pos_weight is not None:
        positive = _binary_terms("BceWithLogitsLoss", input, torch.ones_like(target))
        terms = terms + (pos_weight - 1) * target * positive
    terms = terms if weight is None else terms * weight
    return _reduced(terms, _reduction(size_average, reduce, reduction))


def _huber_terms(input: Tensor, target: Tensor, delta: float) -> Tensor:
    gap = (input - target).abs()
    return torch.where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))


def _huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    terms = _huber_terms(input, target, delta)
    return _reduced(terms if weight is None else terms * weight, reduction)


def _l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    terms, reduction = (input - target).abs(), _reduction(size_average, reduce, reduction)
    if weight is not None and reduction == "mean":
        return (terms * weight).sum() / weight.sum()
    return _reduced(terms if weight is None else terms * weight, reduction)


def _smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    terms = _huber_terms(input, target, beta) / beta if beta else (input - target).abs()
    return _reduced(terms, _reduction(size_average, reduce, reduction))


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    if log_probs.dim() != 3 or targets.dim() != 2:
        raise Error("ctc_loss needs log_probs of [T, N, C] and padded targets of [N, S].")
    lengths = [
        given if isinstance(given, Tensor) else torch.tensor(given)
        for given in (input_lengths, target_lengths)
    ]
    return engine_op(
        "CtcLoss",
        lambda scores: scores.sum((0, 2)) if reduction == "none" else scores.sum(),
        log_probs,
        targets,
        *lengths,
        blank_i=blank,
        reduction_s=reduction,
        zero_infinity_i=int(zero_infinity),
    )


def _embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None or scale_grad_by_freq:
        raise Error("An embedding's max_norm and scale_grad_by_freq are not supported. Drop them.")
    rows = F.embedding(input, weight)
    if padding_idx is None or not weight.requires_grad:
        return rows
    is_padding = input == padding_idx % int(weight.size(0))
    return torch.where(is_padding.unsqueeze(-1), detached(rows), rows)


def _channel_dropout(
    axes: int, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Drops whole channels, each of which has the last `axes` axes."""
    # PyTorch reads three axes as a batch of one-dimensional channels, even in dropout2d.
    axes = 1 if input.dim() == 3 else axes
    mask = F.dropout(input.new_ones((*input.shape[:-axes], *[1] * axes)), p, training)
    return input.mul_(mask) if inplace else input * mask


def _rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    mean = input.square().mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    result = input * (mean + (torch.finfo(input.dtype).eps if eps is None else eps)).rsqrt()
    return result if weight is None else result * weight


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


REWRITES: dict[object, Callable[..., Any]] = {
    F.binary_cross_entropy: _binary_cross_entropy,
    F.binary_cross_entropy_with_logits: _binary_cross_entropy_with_logits,
    F.cross_entropy: _cross_entropy,
    F.ctc_loss: _ctc_loss,
    F.dropout1d: functools.partial(_channel_dropout, 1),
    F.dropout2d: functools.partial(_channel_dropout, 2),
    F.embedding: _embedding,
    F.huber_loss: _huber_loss,
    F.l1_loss: _l1_loss,
    F.rms_norm: _rms_norm,
    F.smooth_l1_loss: _smooth_l1_loss,
    Tensor.detach: detached,
    torch.detach: detached,
    torch.rnn_relu_cell: functools.partial(_rnn_cell, torch.relu),
    torch.rnn_tanh_cell: functools.partial(_rnn_cell, torch.tanh),
    **{
        cell: functools.partial(_cells, cell)
        for cell in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
    },
}
