"""Reads a PyTorch optimizer's settings and state for the engine, and writes the state back."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

from popart._engine import OptimizerState, UpdateSettings, update_rule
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


def _rule(kind: type[Optimizer], group: Mapping[str, Any]) -> _core.UpdateRule:
    if group.get("maximize"):
        raise Error("The optimizer's maximize is not supported. Negate the loss instead.")
    kinds = _core.OptimizerKind

    def rule(own: _core.OptimizerKind, *copied: str, **others: float) -> _core.UpdateRule:
        return update_rule(own, **{k: group[k] for k in ("lr", "weight_decay", *copied)}, **others)

    if kind is SGD:
        dampening = group["dampening"] if group["momentum"] else 0
        return rule(kinds.SGD, "momentum", "nesterov", dampening=dampening)
    if kind is RMSprop:
        return rule(kinds.RMSprop, "momentum", "alpha", "eps", "centered")
    adam = dict(zip(("beta1", "beta2"), group["betas"], strict=True))
    adam["bias_correction"] = group.get("bias_correction", True)
    if kind is LAMB:
        if group["amsgrad"]:
            raise Error("LAMB has no amsgrad. Leave it out.")
        return rule(kinds.LAMB, "eps", "max_weight_norm", **adam)
    decoupled = kind is AdamW or group.get("decoupled_weight_decay", False)
    return rule(kinds.AdamW if decoupled else kinds.Adam, "eps", "amsgrad", **adam)


def update_settings(
    optimizer: Optimizer, weights: Mapping[str, Tensor]
) -> tuple[list[str], UpdateSettings]:
    """The names of the weights that the optimizer has, and its settings as they are now."""
    kind = kind_of(optimizer)
    names = {id(tensor): name for name, tensor in weights.items()}
    rules: dict[str, _core.UpdateRule] = {}
    for group in optimizer.param_groups:
        own = [names[id(tensor)] for tensor in group["params"] if id(tensor) in names]
        rules |= dict.fromkeys(own, _rule(kind, group))
    if not rules:
        raise Error("The optimizer has none of the module's parameters. Make it from them.")
    max_norm = getattr(optimizer, "max_grad_norm", None)
    return list(rules), UpdateSettings(
        rule=rules.__getitem__,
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
