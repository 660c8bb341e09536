"""PyTorch's optimizers with PopTorch's extra arguments. They hold settings; the engine steps.

`loss_scaling` scales the loss up and the gradients down again. `max_grad_norm` clips the norm of
all gradients together. The arguments that choose how an IPU stores the state have no effect.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from poptorch._errors import Error

if TYPE_CHECKING:
    from torch.optim.optimizer import ParamsT

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "VariableAttributes"]

_MOMENT_TYPES = "accum_type first_order_momentum_accum_type second_order_momentum_accum_type"
# The arguments that are attributes of the whole optimizer, with their defaults.
_ATTRIBUTES: dict[str, object] = {
    "loss_scaling": 1.0,
    "max_grad_norm": None,
    "use_combined_accum": False,
    "use_tf_variant": False,
    "velocity_scaling": 1.0,
    **dict.fromkeys([*_MOMENT_TYPES.split(), "velocity_accum_type"], torch.float32),
}


class VariableAttributes:
    """On an IPU, the settings that may change after compiling. Here all may."""

    def markAsConstant(self, attr: str) -> None:
        """No effect."""

    def markAsVariable(self, attr: str) -> None:
        """No effect."""

    def isConstant(self, attr: str) -> bool:
        return False


class Optimizer(torch.optim.Optimizer):
    """What PopTorch adds to each optimizer."""

    # PopTorch's order of the arguments after `params`.
    _ORDER: ClassVar[str] = ""
    # The settings of each group that PyTorch's optimizer lacks, with their defaults.
    _GROUP_SETTINGS: ClassVar[dict[str, object]] = {}

    variable_attrs = VariableAttributes()
    loss_scaling: float
    max_grad_norm: float | None
    # The state that an IPU has saved, by PopART's ids, until a module's names give it a meaning.
    _ipu_state: dict[str, torch.Tensor] | None = None

    def __init__(self, params: ParamsT, *args: Any, **settings: Any) -> None:
        order = self._ORDER.split()
        given = dict(zip(order, args, strict=False))
        if len(args) > len(order) or given.keys() & settings.keys():
            raise Error(f"{type(self).__name__} takes each of these once: {', '.join(order)}.")
        given = {name: value for name, value in (given | settings).items() if value is not None}
        attributes = {name: given.pop(name, default) for name, default in _ATTRIBUTES.items()}
        own = {name: given.pop(name, default) for name, default in self._GROUP_SETTINGS.items()}
        super().__init__(params, **given)
        vars(self).update(attributes)
        self.defaults.update(own)
        self._complete_groups()

    def _complete_groups(self) -> None:
        for group in self.param_groups:
            for name, default in self._GROUP_SETTINGS.items():
                # PopTorch's own pickles have `bias_correction` as an attribute.
                group.setdefault(name, self.defaults.get(name, getattr(self, name, default)))

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name, default) for name, default in _ATTRIBUTES.items()}
        return super().__getstate__() | own | {"_ipu_state": self._ipu_state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._ipu_state = vars(self).pop("_state_dict", {}).get("ipu_state", self._ipu_state)
        self._complete_groups()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state | {"ipu_state": self._ipu_state, "ipu_param": {}} if self._ipu_state else state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._ipu_state = state_dict.get("ipu_state")
        super().load_state_dict(state_dict)

    get_state_dict = state_dict
    set_state_dict = load_state_dict

    def has_state(self) -> bool:
        return bool(self._ipu_state or self.state_dict()["state"])


class SGD(Optimizer, torch.optim.SGD):
    """torch.optim.SGD."""

    _ORDER = (
        "lr momentum dampening weight_decay nesterov maximize foreach differentiable loss_scaling "
        "velocity_scaling use_combined_accum accum_type velocity_accum_type max_grad_norm"
    )


class Adam(Optimizer, torch.optim.Adam):
    """torch.optim.Adam."""

    _ORDER = (
        "lr betas eps weight_decay amsgrad foreach maximize capturable differentiable fused "
        f"loss_scaling {_MOMENT_TYPES} max_grad_norm"
    )


class AdamW(Optimizer, torch.optim.AdamW):
    """torch.optim.AdamW, whose bias correction can be turned off."""

    _ORDER = (
        "lr betas eps weight_decay amsgrad maximize foreach capturable differentiable fused "
        f"loss_scaling bias_correction {_MOMENT_TYPES} max_grad_norm"
    )
    _GROUP_SETTINGS: ClassVar[dict[str, object]] = {"bias_correction": True}


class RMSprop(Optimizer, torch.optim.RMSprop):
    """torch.optim.RMSprop, or with `use_tf_variant` TensorFlow's."""

    _ORDER = (
        "lr alpha eps weight_decay momentum centered foreach maximize differentiable loss_scaling "
        f"{_MOMENT_TYPES} use_tf_variant"
    )


class LAMB(AdamW):
    """AdamW with each tensor's step scaled by min(|w|, max_weight_norm) / |update|."""

    _ORDER = (
        f"lr betas eps weight_decay bias_correction loss_scaling max_weight_norm {_MOMENT_TYPES}"
    )
    _GROUP_SETTINGS: ClassVar[dict[str, object]] = {
        "bias_correction": True,
        "max_weight_norm": 65500.0,
    }

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """For a module that PyTorch itself trains."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                self._step_weight(weight, group)
        return loss

    def _step_weight(self, weight: Any, group: dict[str, Any]) -> None:
        state = self.state[weight]
        state["step"] = state.get("step", torch.tensor(0.0)) + 1
        moments = []
        for name, beta, power in zip(
            ("exp_avg", "exp_avg_sq"), group["betas"], (1, 2), strict=True
        ):
            moment = state.setdefault(name, torch.zeros_like(weight)).lerp_(
                weight.grad**power, 1 - beta
            )
            moments.append(moment / (1 - beta ** float(state["step"]) * group["bias_correction"]))
        update = moments[0] / (moments[1].sqrt() + group["eps"]) + group["weight_decay"] * weight
        size, change = min(float(weight.norm()), group["max_weight_norm"]), float(update.norm())
        weight -= update * (group["lr"] * (size / change if size and change else 1))
