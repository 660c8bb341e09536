"""PyTorch's losses, rewritten for the trace. The arguments are PyTorch's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from poptorch._errors import Error
from poptorch._nodes import engine_op


def reduced(terms: Tensor, reduction: str) -> Tensor:
    if reduction not in ("sum", "mean", "none"):
        raise Error(f"Unsupported reduction type {reduction!r}. Give sum, mean or none.")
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
    return reduced(terms, _reduction(size_average, reduce, reduction))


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
    return reduced(terms, _reduction(size_average, reduce, reduction))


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
    return reduced(terms if weight is None else terms * weight, reduction)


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
    return reduced(terms if weight is None else terms * weight, reduction)


def _smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    terms = _huber_terms(input, target, beta) / beta if beta else (input - target).abs()
    return reduced(terms, _reduction(size_average, reduce, reduction))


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


LOSS_REWRITES: dict[object, Callable[..., Any]] = {
    F.binary_cross_entropy: _binary_cross_entropy,
    F.binary_cross_entropy_with_logits: _binary_cross_entropy_with_logits,
    F.cross_entropy: _cross_entropy,
    F.ctc_loss: _ctc_loss,
    F.huber_loss: _huber_loss,
    F.l1_loss: _l1_loss,
    F.smooth_l1_loss: _smooth_l1_loss,
}
