"""Compares results."""

from __future__ import annotations

from typing import Any

import torch


def allclose(ref: Any, other: Any) -> bool:
    """torch.allclose, through tuples and lists."""
    if isinstance(ref, torch.Tensor):
        return torch.allclose(other, ref)
    return (
        isinstance(other, type(ref)) and len(ref) == len(other) and all(map(allclose, ref, other))
    )
