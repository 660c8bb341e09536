"""The table of rules.

A rule takes a `Call`, then the op's arguments with a Value for each tensor. It gives a Value for
each result, or NotImplemented to leave these arguments to PyTorch's decomposition. It must hold for
all shapes: a size comes from `sizes.size`, or from `sizes.pinned` where it must be a plain number.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch

from recurra._torch.graph import Graph, Value

Rule: TypeAlias = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

UNDECLARED_WRITES = {"batch_norm": [3, 4], "instance_norm": [3, 4]}
"""The positions of arguments that an op changes, though its schema does not say so."""

BLIND_TO_SIZES = frozenset(
    {"adjoint", "atleast_1d", "atleast_2d", "atleast_3d", "column_stack", "dstack", "hstack"}
    | {"cosine_embedding_loss", "hinge_embedding_loss", "isclose", "isfinite", "isreal", "kl_div"}
    | {"mH", "mT", "margin_ranking_loss", "matrix_H", "moveaxis", "movedim", "numpy_T"}
    | {"pairwise_distance", "poisson_nll_loss", "ravel", "real", "resolve_conj", "resolve_neg"}
    | {"swapaxes", "swapdims", "triplet_margin_loss", "vstack", "argsort", "msort", "conj"}
    | {"special_expit", "special_log_softmax", "special_logsumexp", "special_softmax"}
)
"""Ops whose decomposition reads no size, so that it holds for all shapes."""


class Padded(NamedTuple):
    """The data of a PackedSequence, as [time, batch, ...]."""

    value: Value
    has_zeros_as_padding: bool


@dataclasses.dataclass
class Notes:
    """What rules tell later ones of the same capture."""

    padded: dict[tuple[Value, Value], Padded] = dataclasses.field(default_factory=dict)
    """By the data and the batch sizes."""
    lengths: dict[Value, Value] = dataclasses.field(default_factory=dict)
    """Each row's, by the batch sizes."""


@dataclasses.dataclass(slots=True)
class Call:
    graph: Graph
    notes: Notes
    args: Sequence[Any]
    """As PyTorch was given them."""
    result: Any
    """What PyTorch gave."""
    widens: bool
    """Whether float32 stands for float16, which is then rounded once, as in PyTorch."""
    writes: dict[int, Value] = dataclasses.field(default_factory=dict)
    """For `UNDECLARED_WRITES`, the new values by position."""

    @property
    def dtype(self) -> torch.dtype:
        """That of the first result."""
        first = self.result if isinstance(self.result, torch.Tensor) else self.result[0]
        dtype: torch.dtype = first.dtype
        return torch.float32 if self.widens and dtype == torch.float16 else dtype


RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    """A name is an op's, for all its overloads, or `op.overload`."""

    def add(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return add


def find(name: str, overload: str) -> Rule | None:
    return RULES.get(f"{name}.{overload or 'default'}") or RULES.get(name)


def computes(rule: Rule) -> bool:
    """Whether it does arithmetic, as against moving elements."""
    return not getattr(rule, "__module__", "").endswith(("views", "gathering", "packing"))


def fits_attribute(x: Value, number: float) -> bool:
    """Whether an op on `x` loses nothing by taking the number as an attribute, which is float32."""
    return x.dtype != torch.float64 or float(np.float32(number)) == number
