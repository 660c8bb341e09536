"""The forms in which a module's arguments may be given."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from recurra._core import Error
from recurra._torch.trees import flatten, leaf_names


def split_feeds(feeds: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple or list is the positional arguments, a mapping the keywords, and all else one."""
    if isinstance(feeds, Mapping):
        return (), dict(feeds)
    return (tuple(feeds) if type(feeds) in (tuple, list) else (feeds,)), {}


def as_tensor(leaf: Any, floats: torch.dtype) -> Any:
    """An array of floats takes the module's element type."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    if leaf.dtype.kind not in "biuf" or np.ma.isMA(leaf):
        raise Error(f"an argument is a {type(leaf).__name__} of {leaf.dtype}. Give plain numbers.")
    tensor = torch.from_numpy(np.require(leaf, leaf.dtype.newbyteorder("="), ["C", "A", "W"]))
    return tensor.to(floats) if tensor.is_floating_point() else tensor


def argument_names(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    """For each leaf of `(args, kwargs)`, the name that `forward` has for it."""
    labels: list[str] = []
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            labels += [f"{parameter.name}.{n}" for n in range(len(args))]
        labels.append(parameter.name)
    labels += [f"input.{n}" for n in range(len(labels), len(args))]
    named = [*zip(labels, args, strict=False), *kwargs.items()]
    return [name for label, given in named for name in leaf_names(flatten(given)[1], label)]
