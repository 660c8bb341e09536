"""What a builder shares with the builders of its subgraphs."""

from __future__ import annotations

import onnx

from popart._errors import popart_exception
from popart._opsets import OPSETS
from popart._protos import ONNX_DOMAINS, onnx_opset

PRODUCER = "recurra.popart"


class Draft:
    """A model in the making: its names, its open scopes and its opset."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.name_scopes: list[str] = []
        # Attributes that every new node gets.
        self.marks: dict[str, int] = {}
        # Attributes that place work on an IPU, which the model is spared: those that every new
        # node gets, and those of each node by its first output.
        self.placing: dict[str, object] = {}
        self.placements: dict[str, dict[str, object]] = {}
        self._names: set[str] = set()
        self._suffixes: dict[str, int] = {}
        self._take_names(model.graph)
        self._opsets = frozenset([self.opset] if model.graph.node else OPSETS)

    def _take_names(self, graph: onnx.GraphProto) -> None:
        self._names.update(value.name for value in (*graph.input, *graph.initializer))
        for node in graph.node:
            self._names.update(node.output)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._take_names(attribute.g)

    def scoped(self, name: str) -> str:
        return "/".join([*self.name_scopes, name])

    def new_id(self, name: str) -> str:
        """The name within the open scopes, with "/1", "/2"... added if it is taken."""
        stem = id = self.scoped(name)
        while id in self._names:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            id = f"{stem}/{self._suffixes[stem]}"
        self._names.add(id)
        return id

    @property
    def opset(self) -> int:
        return onnx_opset(self.model) or 0

    def import_domain(self, domain: str) -> None:
        if all(entry.domain != domain for entry in self.model.opset_import):
            self.model.opset_import.add(domain=domain, version=1)

    def require_opset(self, op_type: str, asked: int, compatible: frozenset[int]) -> None:
        """Moves the model to an opset that suits all its nodes and a new one of opset `asked`."""
        remaining = self._opsets & compatible
        if not remaining:
            raise popart_exception(
                f"Invalid opset {asked} used to add {op_type}: the model's other nodes need opset "
                f"{self.opset}, where it differs. Use aiOnnxOpset{self.opset}, or start the "
                f'builder with opsets={{"ai.onnx": {asked}}}.'
            )
        self._opsets = remaining
        target = max(asked, self.opset) if self.model.graph.node else asked
        version = min(remaining, key=lambda candidate: abs(candidate - target))
        if version != self.opset:
            for entry in self.model.opset_import:
                if entry.domain in ONNX_DOMAINS:
                    entry.version = version
            self.model.ir_version = max(self.model.ir_version, least_ir_version(version))


def least_ir_version(opset: int) -> int:
    """The oldest ONNX file format with this opset in which an initializer need not be an input."""
    imports = [onnx.helper.make_opsetid("", opset)]
    return max(4, onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True))
