"""PyTorch's optimizers with PopTorch's extra arguments. They hold settings; the engine steps.

`loss_scaling` scales the loss up and the gradients down again. `max_grad_norm` clips the norm of
all gradients together. The arguments that choose how an IPU stores the state have no effect.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from poptorch._errors import Error

if TYPE_CHECKING:
    from torch.optim.optimizer import ParamsT

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "VariableAttributes"]

_WITHOUT_EFFECT = (
    "accum_type",
    "first_order_momentum_accum_type",
    "second_order_momentum_accum_type",
    "use_combined_accum",
    "velocity_accum_type",
    "velocity_scaling",
)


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

    variable_attrs = VariableAttributes()

    def __init__(
        self,
        params: ParamsT,
        *args: Any,
        loss_scaling: float | None = None,
        max_grad_norm: float | None = None,
        **settings: Any,
    ) -> None:
        kept = {k: v for k, v in settings.items() if v is not None and k not in _WITHOUT_EFFECT}
        super().__init__(params, *args, **kept)
        self.loss_scaling = 1.0 if loss_scaling is None else loss_scaling
        self.max_grad_norm = max_grad_norm

    def _set_default(self, name: str, value: object) -> None:
        self.defaults[name] = value
        for group in self.param_groups:
            group.setdefault(name, value)

    def __getstate__(self) -> dict[str, Any]:
        own = {"loss_scaling": self.loss_scaling, "max_grad_norm": self.max_grad_norm}
        return super().__getstate__() | own


class SGD(Optimizer, torch.optim.SGD):
    """torch.optim.SGD."""


class Adam(Optimizer, torch.optim.Adam):
    """torch.optim.Adam."""


class AdamW(Optimizer, torch.optim.AdamW):
    """torch.optim.AdamW, whose bias correction can be turned off."""

    def __init__(
        self, params: ParamsT, *args: Any, bias_correction: bool | None = None, **settings: Any
    ) -> None:
        super().__init__(params, *args, **settings)
        self._set_default("bias_correction", bias_correction is not False)


class RMSprop(Optimizer, torch.optim.RMSprop):
    """torch.optim.RMSprop."""

    def __init__(
        self, params: ParamsT, *args: Any, use_tf_variant: bool | None = None, **settings: Any
    ) -> None:
        if use_tf_variant:
            raise Error("RMSprop's use_tf_variant is not supported. Leave it out.")
        super().__init__(params, *args, **settings)


class LAMB(AdamW):
    """AdamW with each tensor's step scaled by min(|w|, max_weight_norm) / |update|."""

    def __init__(
        self, params: ParamsT, *args: Any, max_weight_norm: float | None = None, **settings: Any
    ) -> None:
        super().__init__(params, *args, **settings)
        self._set_default(
            "max_weight_norm", 65500.0 if max_weight_norm is None else max_weight_norm
        )

    def step(self, closure: object = None) -> Any:
        raise Error("LAMB steps in the engine only. Give it to poptorch.trainingModel.")
