"""Recurra: train and run recurrent networks on a CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from recurra._core import Error, __version__
from recurra._options import Limits
from recurra._session import Session, TensorInfo

if TYPE_CHECKING:
    from recurra import backend as backend
    from recurra import nn as nn
    from recurra import optim
    from recurra import ort as ort
    from recurra._stream import Stream, StreamPool
    from recurra._trainer import Trainer

__all__ = [
    "Error",
    "Limits",
    "Session",
    "Stream",
    "StreamPool",
    "TensorInfo",
    "Trainer",
    "__version__",
    "optim",
]

_LAZY_CLASSES = {"Stream": "_stream", "StreamPool": "_stream", "Trainer": "_trainer"}
_LAZY_MODULES = ("backend", "nn", "optim", "ort")


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that running a model imports NumPy alone.
    if name in _LAZY_CLASSES:
        return getattr(importlib.import_module(f"recurra.{_LAZY_CLASSES[name]}"), name)
    if name in _LAZY_MODULES:
        return importlib.import_module(f"recurra.{name}")
    raise AttributeError(f"module 'recurra' has no attribute {name!r}")
