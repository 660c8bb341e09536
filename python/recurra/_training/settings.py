"""Checking a Trainer's arguments, and giving them the engine's form."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, cast

from recurra import _core, optim
from recurra._core import Error
from recurra._training.reader import Judge
from recurra._training.targets import LossNames


def _numbers(given: Any) -> list[float]:
    """One number or several, as a list, an array or a tensor."""
    listed = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(listed, str):
        raise TypeError
    return [float(each) for each in listed] if isinstance(listed, Iterable) else [float(listed)]


_LOSS_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "probabilities": bool,
    "ignore_index": operator.index,
    "label_smoothing": float,
    "weight": lambda weights: [float(weight) for weight in weights],
    "blank": operator.index,
    "zero_infinity": bool,
    "batch_first": bool,
    "delta": float,
    "quantiles": _numbers,
    "pos_weight": _numbers,
    "variance": str,
    "log_variance": bool,
    "eps": float,
    "full": bool,
}


def name_list(option: str, names: object) -> list[str]:
    """One name, or any iterable of them, as a list."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise Error(f"{option} is {names!r}. Give a list of tensor names.")
    return [str(name) for name in listed]


def output_list(outputs: object) -> list[str]:
    """The tensors that a saved model is to give. An empty list means the model's own outputs."""
    if outputs is None:
        return []
    if not (names := name_list("outputs", outputs)):
        raise Error("outputs is empty. Name at least one tensor, or leave it out.")
    return names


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


def _loss_options(name: object, given: object) -> _core.LossOptions:
    """The engine refuses an option that this loss does not take."""
    if not isinstance(name, str):
        raise Error(f"loss is {name!r}. Give its name, such as 'mse' or 'cross_entropy'.")
    if not isinstance(given, Mapping | None):
        raise Error(f"loss_options is {given!r}. Give a dict.")
    options = _core.LossOptions()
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
    return options


def set_loss(options: _core.TrainerOptions, loss: object, given: object, weights: object) -> None:
    """Fills in one loss, or one for each of several outputs."""
    if not isinstance(loss, Mapping):
        if weights is not None:
            raise Error("loss_weights weighs several losses. Give loss as a dict by output.")
        options.loss = _loss_options(loss, given)
        return
    if not loss:
        raise Error("loss is empty. Give a loss for each output that is to be judged.")
    for option, value in (("loss_options", given), ("loss_weights", weights)):
        if value is not None and not (isinstance(value, Mapping) and value.keys() <= loss.keys()):
            raise Error(f"{option} is {value!r}. Give a dict by output, of some of {list(loss)}.")
    own, factors = (value if isinstance(value, Mapping) else {} for value in (given, weights))
    if not all(isinstance(factor, Real) for factor in factors.values()):
        raise Error(f"loss_weights is {weights!r}. Give a number for each output.")
    options.losses = [
        _core.OutputLoss(
            str(output), _loss_options(name, own.get(output)), float(factors.get(output, 1))
        )
        for output, name in loss.items()
    ]


def loss_names(options: _core.TrainerOptions) -> LossNames:
    """The name of the one loss, or those of several by their outputs."""
    return {each.output: each.loss.name for each in options.losses} or options.loss.name


def first_judge(options: _core.TrainerOptions) -> Judge:
    """Metrics are of the output that the first loss judges."""
    first = next(iter(options.losses), None)
    loss = options.loss if first is None else first.loss
    return Judge(loss.name, loss.ignore_index, None if first is None else first.output)


def tie_groups(tied: object) -> list[list[str]] | None:
    """The groups of names that each train as one."""
    if tied is None:
        return None
    groups = list(tied) if isinstance(tied, Iterable) and not isinstance(tied, Mapping) else [""]
    if any(isinstance(group, str) for group in groups):
        raise Error(f"tied is {tied!r}. Give a list of lists of names, such as [['a', 'b']].")
    return [name_list("tied", group) for group in groups]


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
