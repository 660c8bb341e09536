"""Losses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from recurra._torch.graph import Value
from recurra._torch.lines import refusal
from recurra._torch.rules.elementwise import log_sigmoid
from recurra._torch.rules.reductions import reduce
from recurra._torch.rules.table import Call, fits_attribute, rule
from recurra._torch.rules.views import move_axis, reshape
from recurra._torch.sizes import size

_NONE, _MEAN, _SUM = range(3)
_REDUCTIONS = ("none", "mean", "sum")


def _reduced(terms: Value, reduction: int) -> Value:
    if reduction == _NONE:
        return terms
    return reduce("ReduceMean" if reduction == _MEAN else "ReduceSum", terms)


def _engine_loss(op_type: str, *inputs: Value | None, reduction: int, **attributes: Any) -> Value:
    """Its second output is the number of its terms."""
    assert inputs[0] is not None
    attributes["reduction"] = _REDUCTIONS[reduction]
    dtypes = [inputs[0].dtype, torch.float64]
    return inputs[0].graph.node(f"recurra.{op_type}", inputs, dtypes, attributes).outputs[0]


@rule("mse_loss")
def _mse(call: Call, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    gap = x.to(call.dtype) - target
    return _reduced(gap.then("Pow", gap.like(2)), reduction)


@rule("l1_loss")
def _l1(call: Call, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    return _reduced((x.to(call.dtype) - target).then("Abs"), reduction)


@rule("huber_loss")
def _huber(call: Call, x: Value, target: Value, reduction: int = _MEAN, delta: float = 1) -> Value:
    gap = (x.to(call.dtype) - target).then("Abs")
    return _reduced((gap < delta).where(gap * gap * 0.5, (gap - delta / 2) * delta), reduction)


@rule("smooth_l1_loss")
def _smooth_l1(call: Call, x: Value, target: Value, reduction: int = _MEAN, beta: float = 1) -> Any:
    if beta == 0:
        return _l1(call, x, target, reduction)
    return _reduced(_huber(call, x, target, _NONE, beta) / beta, reduction)


@rule("soft_margin_loss")
def _soft_margin(call: Call, x: Value, target: Value, reduction: int = _MEAN) -> Value:
    return _reduced((-x * target).then("Softplus"), reduction)


@rule("binary_cross_entropy")
def _bce(
    call: Call, x: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN
) -> Value:
    if call.graph.is_plain:
        yes, no = (p.then("Log").then("Max", x.like(-100)) for p in (x, 1 - x))
        terms = -(target * yes + (1 - target) * no)
    else:
        terms = _engine_loss("BceLoss", x, target, reduction=_NONE)
    if target.stopped() is not target:
        odds = x.stopped()
        terms = terms - (target - target.stopped()) * (odds / (1 - odds)).then("Log")
    return _reduced(terms if weight is None else terms * weight, reduction)


@rule("binary_cross_entropy_with_logits")
def _bce_with_logits(
    call: Call,
    x: Value,
    target: Value,
    weight: Value | None = None,
    pos_weight: Value | None = None,
    reduction: int = _MEAN,
) -> Value:
    target = x.like(target)
    positive = target if pos_weight is None else target * pos_weight
    terms = -(positive * log_sigmoid(x) + (1 - target) * log_sigmoid(-x))
    return _reduced(terms if weight is None else terms * weight, reduction)


def _classes_last(x: Value) -> Value:
    return move_axis(x, x.rank, 1, -1) if x.rank > 1 else x.then("Unsqueeze", [0])


def _likelihood(
    x: Value, target: Value, weight: Value | None, reduction: int, ignore: int, smoothing: float
) -> Value:
    """Of log-probabilities with their classes last, in ONNX's ops."""
    counts = ~target.equals(ignore)
    classes = counts.where(target, 0)
    weighted = x if weight is None else x * weight
    terms = weighted.then("GatherElements", classes.then("Unsqueeze", [-1]), axis=-1)
    terms = terms.then("Squeeze", [-1])
    if smoothing:
        terms = terms * (1 - smoothing) + reduce("ReduceMean", weighted, [-1]) * smoothing
    terms = counts.where(-terms, 0)
    if reduction != _MEAN:
        return _reduced(terms, reduction)
    shares = counts.where(x.like(1) if weight is None else weight.then("Gather", classes), 0)
    return _reduced(terms, _SUM) / _reduced(shares, _SUM)


def _class_loss(
    op_type: str,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignore: int,
    smoothing: float = 0.0,
) -> Value:
    scores, labels = _classes_last(x), target.to(torch.int64)
    labels = labels if x.rank > 1 else reshape(labels, [1])
    if x.graph.is_plain or not fits_attribute(x, smoothing):
        logs = scores.then("LogSoftmax", axis=-1) if op_type == "CrossEntropyLoss" else scores
        loss = _likelihood(logs, labels, weight, reduction, int(ignore), smoothing)
    else:
        options: dict[str, Any] = {"label_smoothing": float(smoothing)} if smoothing else {}
        options["ignore_index"] = int(ignore)
        loss = _engine_loss(op_type, scores, labels, weight, reduction=reduction, **options)
    return reshape(loss, []) if x.rank == 1 else loss


@rule("nll_loss_nd", "nll_loss")
def _nll(
    call: Call,
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
) -> Value:
    return _class_loss("NllLoss", x, target, weight, reduction, ignore_index)


@rule("cross_entropy_loss")
def _cross_entropy(
    call: Call,
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    smoothing: float = 0.0,
) -> Value:
    if not target.dtype.is_floating_point:
        return _class_loss(
            "CrossEntropyLoss", x, target, weight, reduction, ignore_index, smoothing
        )
    shares = _classes_last(target).to(call.dtype)
    if smoothing:
        shares = shares * (1 - smoothing) + shares.like(smoothing) / size(x, min(x.rank - 1, 1))
    shares = shares if weight is None else shares * weight
    terms = -reduce("ReduceSum", shares * _classes_last(x).then("LogSoftmax", axis=-1), [-1])
    return _reduced(terms if x.rank > 1 else reshape(terms, []), reduction)


@rule("ctc_loss")
def _ctc(
    call: Call,
    scores: Value,
    targets: Value,
    input_lengths: Value | Sequence[int],
    target_lengths: Value | Sequence[int],
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Value:
    graph = call.graph
    if graph.is_plain:
        raise refusal("ONNX has no CTC loss. Move it from forward to the Trainer's loss.")
    steps, counts = (
        reshape(lengths.to(torch.int64), [-1])
        if isinstance(lengths, Value)
        else graph.integers(lengths)
        for lengths in (input_lengths, target_lengths)
    )
    labels = targets.to(torch.int64)
    if targets.rank == 1:
        # The rows' labels lie end to end.
        starts = counts.then("CumSum", counts.like(0), exclusive=1).then("Unsqueeze", [1])
        longest = counts.then("ReduceMax", keepdims=0)
        positions = (starts + graph.count_to(longest)).then("Min", labels.then("Size"))
        labels = labels.then("Pad", [0, 1]).then("Gather", positions)
    batched = scores if scores.rank == 3 else scores.then("Unsqueeze", [1])
    options = {"reduction": reduction, "blank": blank, "zero_infinity": int(zero_infinity)}
    loss = _engine_loss("CtcLoss", batched, labels, steps, counts, **options)
    return loss if scores.rank == 3 else reshape(loss, [])
