"""Optimizers, with the arguments, defaults and meanings of those in `torch.optim`.

They hold settings only, and a Trainer holds the state. A changed attribute applies from the next
step.
"""

from __future__ import annotations

import dataclasses
from numbers import Real
from typing import Any

from recurra import _core
from recurra._core import Error

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]


@dataclasses.dataclass
class Optimizer:
    """The base of SGD, Adam and AdamW."""

    lr: float = 1e-3

    def __post_init__(self) -> None:
        self._to_engine()

    def _to_engine(self) -> _core.OptimizerOptions:
        kinds = [kind for kind, base in _KINDS.items() if isinstance(self, base)]
        if not kinds:
            raise Error(f"{type(self).__name__} has no rule for its steps. Use SGD, Adam or AdamW.")
        options = _core.OptimizerOptions()
        options.kind = kinds[0]
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for unknown in vars(self).keys() - values.keys():
            raise Error(f"{type(self).__name__} has no {unknown}. Set one of: {', '.join(values)}.")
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
            setattr(options, name, type(getattr(options, name))(value))
        options.check()
        return options

    @staticmethod
    def _from_engine(options: _core.OptimizerOptions) -> Optimizer:
        kind = _KINDS[options.kind]
        betas = (options.beta1, options.beta2)
        values: dict[str, Any] = {
            field.name: betas if field.name == "betas" else getattr(options, field.name)
            for field in dataclasses.fields(kind)
        }
        return kind(**values)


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


# A subclass comes before its base.
_KINDS: dict[_core.OptimizerKind, type[Optimizer]] = {
    _core.OptimizerKind.AdamW: AdamW,
    _core.OptimizerKind.Adam: Adam,
    _core.OptimizerKind.SGD: SGD,
}
