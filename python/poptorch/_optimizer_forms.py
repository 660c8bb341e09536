"""Reads a PyTorch optimizer's settings and state for the engine, and writes the state back."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

from popart._engine import OptimizerState, UpdateSettings
from poptorch._errors import Error
from poptorch.optim import LAMB
from recurra import _core

# PyTorch's names for the state of each kind, in the engine's order. A subclass precedes its base.
_MOMENTS: dict[type[Optimizer], tuple[str, ...]] = {
    LAMB: ("exp_avg", "exp_avg_sq"),
    AdamW: ("exp_avg", "exp_avg_sq", "max_exp_avg_sq"),
    Adam: ("exp_avg", "exp_avg_sq", "max_exp_avg_sq"),
    RMSprop: ("momentum_buffer", "square_avg", "grad_avg"),
    SGD: ("momentum_buffer",),
}


def kind_of(optimizer: object) -> type[Optimizer]:
    """A subclass counts only while it steps as its base does."""
    for kind in _MOMENTS:
        if isinstance(optimizer, kind) and (
            inspect.unwrap(type(optimizer).step) is inspect.unwrap(kind.step)
        ):
            return kind
    raise Error(
        f"Unsupported optimizer type {type(optimizer).__name__}. Give SGD, Adam, AdamW or RMSprop "
        "from torch.optim or poptorch.optim, or poptorch.optim.LAMB."
    )


def _rule(kind: type[Optimizer], group: Mapping[str, Any]) -> _core.WeightRule:
    if group.get("maximize"):
        raise Error("The optimizer's maximize is not supported. Negate the loss instead.")
    rate, decay = float(group["lr"]), group["weight_decay"]
    if kind is SGD:
        dampening = group["dampening"] if group["momentum"] else 0
        rule = _core.WeightRule.sgd(rate, decay, group["momentum"], dampening, group["nesterov"])
        rule.dampen_first_step = False
        return rule
    beta1, beta2 = (group["momentum"], group["alpha"]) if kind is RMSprop else group["betas"]
    decoupled = kind in (AdamW, LAMB) or group.get("decoupled_weight_decay", False)
    rule = _core.WeightRule.adam(rate, decay, float(beta1), float(beta2), group["eps"], decoupled)
    if kind is LAMB:
        if group["amsgrad"]:
            raise Error("LAMB has no amsgrad. Leave it out.")
        rule.max_weight_norm = group["max_weight_norm"]
    rule.amsgrad = group.get("amsgrad", False)
    rule.bias_correction = group.get("bias_correction", True)
    rule.centered = group.get("centered", False)
    return rule


def update_settings(
    optimizer: Optimizer, weights: Mapping[str, Tensor]
) -> tuple[list[str], UpdateSettings]:
    """The names of the weights that the optimizer has, and its settings as they are now."""
    kind = kind_of(optimizer)
    names = {id(tensor): name for name, tensor in weights.items()}
    rules: dict[str, _core.WeightRule] = {}
    for group in optimizer.param_groups:
        own = [names[id(tensor)] for tensor in group["params"] if id(tensor) in names]
        rules |= dict.fromkeys(own, _rule(kind, group))
    if not rules:
        raise Error("The optimizer has none of the module's parameters. Make it from them.")
    extras = {LAMB: _core.ExtraUpdate.LAMB, RMSprop: _core.ExtraUpdate.RMSPROP}
    max_norm = getattr(optimizer, "max_grad_norm", None)
    return list(rules), UpdateSettings(
        rule=rules.__getitem__,
        extra=extras.get(kind, _core.ExtraUpdate.NONE),
        loss_scale=getattr(optimizer, "loss_scaling", 1.0),
        clipping=[] if max_norm is None else [(None, max_norm)],
    )


def read_state(optimizer: Optimizer, weights: Mapping[str, Tensor]) -> OptimizerState:
    keys = _MOMENTS[kind_of(optimizer)]
    state = {}
    for name, weight in weights.items():
        entry = optimizer.state.get(weight, {})
        held = [index for index, key in enumerate(keys) if entry.get(key) is not None]
        if held:
            moments = [entry.get(key, torch.zeros_like(weight)) for key in keys[: held[-1] + 1]]
            state[name] = int(entry.get("step", 1)), [moment.numpy() for moment in moments]
    return state


def write_state(optimizer: Optimizer, weights: Mapping[str, Tensor], state: OptimizerState) -> None:
    keys = _MOMENTS[kind_of(optimizer)]
    # `state_dict` fails on the state of a tensor that is not the optimizer's own.
    own = {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}
    for name, (steps, moments) in state.items():
        if moments and name in weights and id(weights[name]) in own:
            entry = dict(zip(keys, map(torch.from_numpy, moments), strict=False))
            optimizer.state[weights[name]] = entry | {"step": torch.tensor(float(steps))}
