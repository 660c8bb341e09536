"""Reads a PyTorch optimizer's settings and state for the engine, and writes the state back."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

import popart
from popart._engine import OptimizerState, UpdateSettings, update_rule
from popart._tensors import Array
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


def _rule(optimizer: Optimizer, group: Mapping[str, Any]) -> _core.UpdateRule:
    kind = kind_of(optimizer)
    if group.get("maximize"):
        raise Error("The optimizer's maximize is not supported. Negate the loss instead.")
    kinds = _core.OptimizerKind

    def rule(own: _core.OptimizerKind, *copied: str, **others: float) -> _core.UpdateRule:
        return update_rule(own, **{k: group[k] for k in ("lr", "weight_decay", *copied)}, **others)

    if kind is SGD:
        # Without momentum PyTorch ignores dampening, but PopTorch scales each step by it.
        plain = not group["momentum"]
        return rule(kinds.SGD, "momentum", "nesterov", "dampening", dampen_first_step=plain)
    if kind is RMSprop:
        tensorflow = getattr(optimizer, "use_tf_variant", False)
        return rule(kinds.RMSprop, "momentum", "alpha", "eps", "centered", tensorflow=tensorflow)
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
    kind_of(optimizer)
    names = {id(tensor): name for name, tensor in weights.items()}
    rules: dict[str, _core.UpdateRule] = {}
    for group in optimizer.param_groups:
        own = [names[id(tensor)] for tensor in group["params"] if id(tensor) in names]
        rules |= dict.fromkeys(own, _rule(optimizer, group))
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


def _as_in_popart(optimizer: Optimizer, group: Mapping[str, Any]) -> popart.Optimizer:
    """An optimizer that keeps its state as PopTorch's does for this group."""
    kind = kind_of(optimizer)
    if kind is SGD:
        scale = group.get("velocity_scaling", getattr(optimizer, "velocity_scaling", 1))
        values = {
            "defaultMomentum": group["momentum"],
            "defaultDampening": group["dampening"],
            "defaultWeightDecay": group["weight_decay"],
            "defaultVelocityScaling": scale if getattr(optimizer, "use_combined_accum", 0) else 1,
        }
        return popart.SGD(values)
    if kind is RMSprop:
        modes = popart.AdaptiveMode
        return popart.Adaptive(mode=modes.CenteredRMSProp if group["centered"] else modes.RMSProp)
    return popart.Adam()


def adopt_ipu_state(optimizer: Optimizer, weights: Mapping[str, Tensor]) -> None:
    """Turns the state that an IPU has saved, if the optimizer has loaded one, into PyTorch's."""
    saved: dict[str, dict[str, Array]] = {}
    for key, tensor in (getattr(optimizer, "_ipu_state", None) or {}).items():
        prefix, _, name = key.partition("___")
        # Some releases put "model." before a weight's name.
        name = name if name in weights else name.removeprefix("model.")
        if prefix.startswith(("Accl", "Step")):
            saved.setdefault(name, {})[prefix] = tensor.numpy()
    groups = {id(weight): group for group in optimizer.param_groups for weight in group["params"]}
    state = {}
    for name, tensors in saved.items():
        found = None
        if name in weights and (group := groups.get(id(weights[name]))):
            weight = weights[name].detach().numpy()
            found = _as_in_popart(optimizer, group).resumed_state(name, tensors, weight)
        if found is None:
            raise Error(
                f"The loaded state has {sorted(tensors)} for {name!r}, which this optimizer does "
                "not keep. Load it into the kind of optimizer, and the module, that saved it."
            )
        dtype = np.promote_types(weight.dtype, np.float32)
        state[name] = max(found[0], 1), [moment.astype(dtype) for moment in found[1]]
    write_state(optimizer, weights, state)
    vars(optimizer).pop("_ipu_state", None)


def write_state(optimizer: Optimizer, weights: Mapping[str, Tensor], state: OptimizerState) -> None:
    keys = _MOMENTS[kind_of(optimizer)]
    # `state_dict` fails on the state of a tensor that is not the optimizer's own.
    own = {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}
    for name, (steps, moments) in state.items():
        if moments and name in weights and id(weights[name]) in own:
            entry = dict(zip(keys, map(torch.from_numpy, moments), strict=False))
            optimizer.state[weights[name]] = entry | {"step": torch.tensor(float(steps))}
