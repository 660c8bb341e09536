"""What the opsets need of the Builder whose methods they are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

import onnx


class GraphMaker(Protocol):
    """Adds nodes to a graph."""

    def add_node(
        self,
        op_type: str,
        domain: str,
        inputs: Sequence[str],
        outputs: int,
        attributes: Iterable[onnx.AttributeProto],
        name: object,
        opsets: tuple[int, frozenset[int]] | None = None,
    ) -> list[str]: ...

    def graph_proto(self) -> onnx.GraphProto: ...
