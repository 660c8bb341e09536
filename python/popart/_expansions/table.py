"""The expansion of each op of the domain ai.graphcore."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from popart._writer import Writer

Expansion: TypeAlias = Callable[[Writer], None]

EXPANSIONS: dict[str, Expansion] = {}


def expands(*op_types: str) -> Callable[[Expansion], Expansion]:
    def register(expansion: Expansion) -> Expansion:
        EXPANSIONS.update(dict.fromkeys(op_types, expansion))
        return expansion

    return register
