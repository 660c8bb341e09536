"""The forms in which a target may be given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recurra._core import Error

TargetParts: TypeAlias = tuple[Any, Any, Any, Any]
"""Values, mask, input lengths and target lengths, each perhaps None. With several losses, each is
a dict by output."""
LossNames: TypeAlias = str | Mapping[str, str]

PART_NAMES = ("target", "mask", "input_lengths", "target_lengths")
_PADDING = -100


def as_array(name: str, value: object) -> NDArray[Any]:
    """The value as an array of real numbers, without a copy if it is one."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        mend = "Pad its rows to one length" if isinstance(error, ValueError) else "Give numbers"
        raise Error(f"{name} is not an array ({error}). {mend}.") from None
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


def _parts_by_output(losses: Mapping[str, str], targets: Any, masks: Any) -> TargetParts:
    """One mask serves each loss that takes one."""
    if not isinstance(targets, Mapping | None):
        raise Error(
            f"there are several losses. Give the target as a dict by output: {list(losses)}."
        )
    if not isinstance(masks, Mapping):
        masks = {output: masks for output, loss in losses.items() if loss not in ("ctc", "mean")}
    targets, masks = ({str(key): value for key, value in d.items()} for d in (targets or {}, masks))
    for unknown in sorted((targets.keys() | masks.keys()) - losses.keys()):
        raise Error(
            f"no loss judges {unknown!r}. Give targets and masks by output: {list(losses)}."
        )
    own = {o: target_parts(loss, targets.get(o), masks.get(o)) for o, loss in losses.items()}
    values, mask, input_lengths, target_lengths = (
        {output: parts[n] for output, parts in own.items() if parts[n] is not None} or None
        for n in range(4)
    )
    return values, mask, input_lengths, target_lengths


def named_parts(parts: TargetParts | None) -> dict[str, Any]:
    """Those that are given, as "target", "mask" and so on; with several losses, "mask.OUTPUT"."""
    named: dict[str, Any] = {}
    for name, part in zip(PART_NAMES, parts or (), strict=False):
        if isinstance(part, dict):
            named |= {f"{name}.{output}": own for output, own in part.items()}
        elif part is not None:
            named[name] = part
    return named


def joined_parts(named: Mapping[str, Any]) -> TargetParts:
    """The reverse of `named_parts`."""
    parts: dict[str, Any] = {}
    for key, part in named.items():
        name, dot, output = key.partition(".")
        parts[name] = parts.get(name, {}) | {output: part} if dot else part
    values, mask, input_lengths, target_lengths = map(parts.get, PART_NAMES)
    return values, mask, input_lengths, target_lengths


def by_output(loss: LossNames) -> Mapping[str, str]:
    """The output of a single loss is called ""."""
    return {"": loss} if isinstance(loss, str) else loss


def target_parts(loss: LossNames, target: Any, mask: Any) -> TargetParts:
    """The target as the engine takes it."""
    if not isinstance(loss, str):
        return _parts_by_output(loss, target, mask)
    if isinstance(target, np.ndarray) and type(target) is not np.ndarray and np.ma.isMA(target):
        if mask is not None:
            raise Error("the target is a masked array, and a mask is given too. Give one of them.")
        target, mask = np.ma.getdata(target), ~np.ma.getmaskarray(target)
    return _ctc_parts(target, mask) if loss == "ctc" else (target, mask, None, None)
