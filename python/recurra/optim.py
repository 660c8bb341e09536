"""Optimizers, with the arguments, defaults and meanings of those in `torch.optim`.

They hold settings only, and a Trainer holds the state. A changed attribute applies from the next
step. The schedules are for `Trainer.fit`.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, TypeAlias

from recurra import _core
from recurra._core import Error

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Cosine", "Optimizer", "Plateau", "RMSprop", "StepDecay"]

_Settings = _core.OptimizerOptions | _core.WeightGroup
_DEFAULTS = _core.OptimizerOptions()


@dataclasses.dataclass
class Optimizer:
    """The base of the optimizers.

    `groups` gives some weights settings of their own, as PyTorch's parameter groups do: each is a
    dict of "params", which are names or patterns with `*`, and of any settings. What a group leaves
    out follows the optimizer.
    """

    lr: float = 1e-3
    groups: list[dict[str, Any]] = dataclasses.field(default_factory=list, kw_only=True)

    def __post_init__(self) -> None:
        self.groups = _plain_groups(self.groups)
        self._to_engine()

    @classmethod
    def _setting_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.name != "groups"]

    def _to_engine(self, rate_factor: float = 1) -> _core.OptimizerOptions:
        kinds = [kind for kind, base in _KINDS.items() if isinstance(self, base)]
        if not kinds:
            raise Error(
                f"{type(self).__name__} has no rule for its steps. Use SGD, Adam or AdamW, or else "
                "RMSprop or LAMB."
            )
        options = _core.OptimizerOptions()
        options.kind = kinds[0]
        own = {name: getattr(self, name) for name in (*self._setting_names(), *vars(self))}
        own.pop("groups", None)
        self._write(own, options)
        options.lr *= rate_factor
        groups = []
        for given in _plain_groups(self.groups):
            groups.append(group := _core.WeightGroup())
            group.weights = given.pop("params")
            self._write(given, group)
            if group.lr is not None:
                group.lr *= rate_factor
        options.groups = groups
        options.check()
        return options

    def _write(self, values: dict[str, Any], settings: _Settings) -> None:
        known = self._setting_names()
        for unknown in values.keys() - set(known):
            raise Error(f"{type(self).__name__} has no {unknown}. Set one of: {', '.join(known)}.")
        if "betas" in values:
            try:
                values["beta1"], values["beta2"] = values.pop("betas")
            except (TypeError, ValueError):
                raise Error(
                    "betas is not a pair. Give two numbers, such as (0.9, 0.999)."
                ) from None
        for name, value in values.items():
            if not isinstance(value, Real):
                raise Error(f"the optimizer's {name} is {value!r}. Give a number.")
            setattr(settings, name, type(getattr(_DEFAULTS, name))(value))

    @staticmethod
    def _from_engine(options: _core.OptimizerOptions) -> Optimizer:
        kind = _KINDS[options.kind]

        def read(settings: _Settings, name: str) -> Any:
            if name != "betas":
                return getattr(settings, name)
            if settings.beta1 is None and settings.beta2 is None:
                return None
            # A group from C++ may have only one of the two.
            return tuple(
                getattr(options if getattr(settings, beta) is None else settings, beta)
                for beta in ("beta1", "beta2")
            )

        def read_all(settings: _Settings) -> dict[str, Any]:
            values = {name: read(settings, name) for name in kind._setting_names()}
            return {name: value for name, value in values.items() if value is not None}

        groups = [{"params": group.weights} | read_all(group) for group in options.groups]
        return kind(**read_all(options), groups=groups)


def _plain_groups(groups: object) -> list[dict[str, Any]]:
    """Copies, each with a list of names."""
    example = 'such as [{"params": ["*bias"], "weight_decay": 0}]'
    if not isinstance(groups, Iterable) or isinstance(groups, str | Mapping):
        raise Error(f"groups is {groups!r}. Give a list of dicts, {example}.")
    copies = []
    for group in groups:
        if not isinstance(group, Mapping) or "params" not in group:
            raise Error(f'a group is {group!r}. Give dicts that have "params", {example}.')
        names = group["params"]
        names = (
            list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        )
        for name in names:
            if not isinstance(name, str):
                raise Error(
                    f'a group\'s "params" hold a {type(name).__name__}. Give names from '
                    "trainer.trainable, or patterns with *."
                )
        copies.append({**group, "params": names})
    return copies


@dataclasses.dataclass
class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False


@dataclasses.dataclass
class Adam(Optimizer):
    """Adam. Weight decay is added to the gradient."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False


@dataclasses.dataclass
class AdamW(Adam):
    """Adam with weight decay that shrinks the weights directly."""

    weight_decay: float = 1e-2


@dataclasses.dataclass
class RMSprop(Optimizer):
    """Divides each gradient by the root of its running mean square."""

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False


@dataclasses.dataclass
class LAMB(Optimizer):
    """AdamW with each tensor's step scaled by min(|weight|, max_weight_norm) / |step|.

    A tensor for which either norm is 0 takes AdamW's step.
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2
    bias_correction: bool = True
    max_weight_norm: float = math.inf


def _require_range(schedule: object, name: str, least: float, most: float = math.inf) -> None:
    value = getattr(schedule, name)
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise Error(f"the schedule's {name} is {value!r}. Give a number from {least} to {most}.")


@dataclasses.dataclass(frozen=True)
class Cosine:
    """Lowers the rate along half a cosine, to `floor` times itself at the end of the call of `fit`.

    Before that it rises in a line from a tenth, over the first `warmup` epochs.
    """

    warmup: float = 0.0
    floor: float = 0.0

    def __post_init__(self) -> None:
        _require_range(self, "warmup", 0)
        _require_range(self, "floor", 0, 1)

    def _factor(self, epochs: float, last: int) -> float:
        if epochs < self.warmup:
            return 0.1 + 0.9 * epochs / self.warmup
        done = (epochs - self.warmup) / (last - self.warmup) if last > self.warmup else 0
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * done)) / 2


@dataclasses.dataclass(frozen=True)
class StepDecay:
    """Multiplies the rate by `factor` after every so many epochs, as StepLR does."""

    every: int
    factor: float = 0.1

    def __post_init__(self) -> None:
        _require_range(self, "every", 1)
        _require_range(self, "factor", 0, 1)

    def __call__(self, epochs: float) -> float:
        return float(self.factor ** (epochs // self.every))


@dataclasses.dataclass(frozen=True)
class Plateau:
    """Multiplies the rate by `factor` after more than `patience` epochs without a gain.

    As in ReduceLROnPlateau, a gain is a share of more than `threshold`. It watches the validation
    loss, or without one the training loss.
    """

    factor: float = 0.1
    patience: int = 10
    threshold: float = 1e-4

    def __post_init__(self) -> None:
        _require_range(self, "factor", 0, 1)
        _require_range(self, "patience", 0)
        _require_range(self, "threshold", 0, 1)

    def _after(self, loss: float, factor: float, best: float, stale: float) -> list[float]:
        if loss + self.threshold * abs(loss) < best:
            return [factor, loss, 0.0]
        if stale >= self.patience:
            return [float(factor * self.factor), best, 0.0]
        return [factor, best, stale + 1]


Schedule: TypeAlias = Cosine | Plateau | Callable[[float], float]

# A subclass comes before its base.
_KINDS: dict[_core.OptimizerKind, type[Optimizer]] = {
    _core.OptimizerKind.AdamW: AdamW,
    _core.OptimizerKind.Adam: Adam,
    _core.OptimizerKind.SGD: SGD,
    _core.OptimizerKind.RMSprop: RMSprop,
    _core.OptimizerKind.LAMB: LAMB,
}
