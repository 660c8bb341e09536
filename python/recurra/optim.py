"""Optimizers, with the arguments, defaults and meanings of those in `torch.optim`.

They hold settings only, and a Trainer holds the state. A changed attribute applies from the next
step.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from recurra import _core
from recurra._core import Error

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]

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

    def _to_engine(self) -> _core.OptimizerOptions:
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
        groups = []
        for given in _plain_groups(self.groups):
            groups.append(group := _core.WeightGroup())
            group.weights = given.pop("params")
            self._write(given, group)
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


# A subclass comes before its base.
_KINDS: dict[_core.OptimizerKind, type[Optimizer]] = {
    _core.OptimizerKind.AdamW: AdamW,
    _core.OptimizerKind.Adam: Adam,
    _core.OptimizerKind.SGD: SGD,
    _core.OptimizerKind.RMSprop: RMSprop,
    _core.OptimizerKind.LAMB: LAMB,
}
