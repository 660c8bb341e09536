"""Swapping a module's recurrent layers for Recurra's, and back."""

import functools
import types
import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch.nn.utils import parametrize

from recurra._core import Error
from recurra.nn._layers import GRU, LSTM, RNN, OnRecurra
from recurra.nn._stand_in import original_of

_Module = TypeVar("_Module", bound=torch.nn.Module)


def _new_class(name: str, bases: tuple[type, ...], members: Mapping[str, object]) -> type:
    return types.new_class(name, bases, {}, lambda own: own.update(members))


@functools.cache
def _replacement(kind: Any) -> type | None:
    """None for a class with a `forward` of its own."""
    for ours in (LSTM, GRU, RNN):
        original: Any = original_of(ours)
        if kind is original:
            return ours
        if issubclass(kind, original) and kind.forward is original.forward:
            members = {"__module__": kind.__module__, "_original": kind}
            return _new_class(kind.__name__, (kind, ours), members)
    return None


def _set_class(module: torch.nn.Module, kind: type) -> None:
    if parametrize.is_parametrized(module):
        # PyTorch has given it a class of its own, and will go back to that one's base.
        kind = _new_class(type(module).__name__, (kind,), vars(type(module)))
    module.__class__ = kind


def _own_class(module: torch.nn.Module) -> type:
    return parametrize.type_before_parametrizations(module)


def _require_module(function: str, net: object) -> None:
    if not isinstance(net, torch.nn.Module):
        raise Error(f"{function} was given a {type(net).__name__}. Give a torch.nn.Module.")


def convert(net: _Module) -> _Module:
    """Swaps the recurrent layers of `net` for Recurra's, in place, and gives `net`.

    The layers keep their parameters and hooks, so optimizers and tied weights stay valid. A
    subclass with a `forward` of its own is left as it is, with a warning.
    """
    _require_module("convert", net)
    layers = [(n, m) for n, m in net.named_modules() if isinstance(m, torch.nn.RNNBase)]
    for name, layer in layers:
        if isinstance(layer, OnRecurra):
            continue
        if replacement := _replacement(_own_class(layer)):
            _set_class(layer, replacement)
            vars(layer)["_is_converted"] = True
        else:
            warnings.warn(
                f"{name or 'The module'} is a {type(layer).__name__}, a subclass of PyTorch's "
                "layer with a forward of its own, and stays on PyTorch. Derive it from the class "
                "in recurra.nn, or give the whole module to recurra.Trainer.",
                stacklevel=2,
            )
    if not layers:
        warnings.warn(
            "convert found no LSTM, GRU or RNN layer, and changed nothing. For cells in a Python "
            "loop, use recurra.nn.scan, or give the whole module to recurra.Trainer.",
            stacklevel=2,
        )
    return net


def revert(net: _Module) -> _Module:
    """Undoes `convert`, in place, and gives `net`. A subclass of Recurra's layers stays."""
    _require_module("revert", net)
    for module in net.modules():
        if original := original_of(_own_class(module)):
            _set_class(module, original)
            vars(module).pop("_is_converted", None)
    return net
