"""The forms in which a target may be given."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recurra._core import Error

TargetParts: TypeAlias = tuple[Any, Any, Any, Any]
"""Values, mask, input lengths and target lengths, each perhaps None."""

_PADDING = -100


def as_array(name: str, value: object) -> NDArray[Any]:
    """The value as an array of real numbers, without a copy if it is one."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{name} is not an array ({error}). Pad its rows to one length.") from None
    if array.dtype.kind not in "biuf":
        raise Error(f"{name} has elements of type {array.dtype}. Give numbers.")
    return array


def _pad(rows: list[NDArray[Any]]) -> NDArray[np.int64]:
    labels = np.full((len(rows), max((row.size for row in rows), default=0)), _PADDING, np.int64)
    for padded, row in zip(labels, rows, strict=True):
        if row.ndim != 1 or (row.size and row.dtype.kind == "f"):
            raise Error("a row of ctc labels is not a list of integers. Give one for each row.")
        padded[: row.size] = row
    return labels


def _ctc_parts(target: Any, mask: Any) -> TargetParts:
    input_lengths = lengths = None
    if isinstance(target, tuple):
        if len(target) != 3:
            raise Error(
                f"the ctc target is a tuple of {len(target)}. Give (labels, input_lengths, "
                "target_lengths), with None for lengths that are full, or the labels alone."
            )
        target, input_lengths, lengths = target
    if isinstance(target, list) and all(np.ndim(row) > 0 for row in target):
        target = _pad([as_array("a row of the target", row) for row in target])
    elif lengths is not None and np.ndim(target) == 1:
        joined, counts = as_array("the target", target), as_array("target_lengths", lengths).ravel()
        if counts.dtype.kind == "f" or (counts < 0).any() or counts.sum() != joined.size:
            raise Error(
                f"target_lengths add up to {counts.sum()}, but there are {joined.size} labels. "
                "Give each row's count of labels, as an integer."
            )
        target = _pad(np.split(joined, np.cumsum(counts))[:-1])
    return target, mask, input_lengths, lengths


def target_parts(loss: str, target: Any, mask: Any) -> TargetParts:
    """The target as the engine takes it."""
    if isinstance(target, np.ndarray) and type(target) is not np.ndarray and np.ma.isMA(target):
        if mask is not None:
            raise Error("the target is a masked array, and a mask is given too. Give one of them.")
        target, mask = np.ma.getdata(target), ~np.ma.getmaskarray(target)
    return _ctc_parts(target, mask) if loss == "ctc" else (target, mask, None, None)
