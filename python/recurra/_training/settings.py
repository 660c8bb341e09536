"""Checking a Trainer's arguments, and giving them the engine's form."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, cast

from recurra import _core, optim
from recurra._core import Error

_LOSS_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "probabilities": bool,
    "ignore_index": operator.index,
    "label_smoothing": float,
    "weight": lambda weights: [float(weight) for weight in weights],
    "blank": operator.index,
    "zero_infinity": bool,
    "batch_first": bool,
}


def name_list(option: str, names: object) -> list[str]:
    """One name, or any iterable of them, as a list."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise Error(f"{option} is {names!r}. Give a list of tensor names.")
    return [str(name) for name in listed]


def optimizer_options(optimizer: object, rate_factor: float = 1) -> _core.OptimizerOptions:
    """The optimizer's current settings, checked."""
    if not isinstance(optimizer, optim.Optimizer):
        raise Error(
            f"the optimizer is {optimizer!r}. Give one of recurra.optim, such as "
            "recurra.optim.Adam(lr=1e-3)."
        )
    return optimizer._to_engine(rate_factor)


def checked_schedule(schedule: Any) -> optim.Schedule | None:
    """One that `fit` can follow, if any."""
    is_function = callable(schedule) and not isinstance(schedule, type)
    if not is_function and not isinstance(schedule, optim.Cosine | optim.Plateau | None):
        raise Error(
            f"schedule is {schedule!r}. Give one of recurra.optim, such as recurra.optim.Cosine(), "
            "or a function of the epochs done."
        )
    return cast("optim.Schedule | None", schedule)


def set_loss(options: _core.LossOptions, name: object, given: Mapping[str, object] | None) -> None:
    """Fills in the loss. The engine refuses an option that this loss does not take."""
    if not isinstance(name, str):
        raise Error(f"loss is {name!r}. Give its name, such as 'mse' or 'cross_entropy'.")
    if not isinstance(given, Mapping | None):
        raise Error(f"loss_options is {given!r}. Give a dict.")
    options.name = name
    for key, value in (given or {}).items():
        if key == "reduction":
            if value not in ("mean", "sum"):
                raise Error(f"the reduction is {value!r}. Give 'mean' or 'sum'.")
            options.sum = value == "sum"
        elif key in _LOSS_OPTIONS:
            try:
                setattr(options, key, _LOSS_OPTIONS[key](value))
            except (TypeError, ValueError):
                raise Error(
                    f"the loss option {key} is {value!r}. Give it PyTorch's type."
                ) from None
        else:
            raise Error(
                f"{key!r} is no loss option. Give any of: reduction, {', '.join(_LOSS_OPTIONS)}."
            )


def set_state(options: _core.TrainerOptions, state: object) -> None:
    """Fills in what is carried from step to step."""
    if isinstance(state, Mapping):
        outputs, inputs = name_list("state", state.keys()), name_list("state", state.values())
        options.state = dict(zip(outputs, inputs, strict=True))
    elif isinstance(state, bool | None):
        options.carry_cell_state = bool(state)
    else:
        raise Error(f"state is {state!r}. Give a dict from outputs to inputs, or True.")


def clip_threshold(clip_norm: object) -> float | None:
    """The norm to clip to, if any."""
    if clip_norm is not None and not isinstance(clip_norm, Real):
        raise Error(f"clip_norm is {clip_norm!r}. Give a positive number, or None.")
    return None if clip_norm is None else float(clip_norm)
