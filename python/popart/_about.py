"""What `popart` can tell of itself, and the names that PopART puts in its debugging output."""

from __future__ import annotations

import dataclasses

import onnx

from popart._expansions.table import EXPANSIONS
from popart._opsets import find_schema
from popart._protos import ENGINE, GRAPHCORE
from recurra import __version__, _core

defaultAiOnnxMlOpset = defaultAiGraphcoreOpset = 1


def versionNumber() -> tuple[int, int, int]:
    """That of the PopART whose interface this is."""
    return 3, 4, 0


def versionString() -> str:
    return f"3.4.0 ({packageHash()})"


def packageHash() -> str:
    return f"recurra-{__version__}"


@dataclasses.dataclass(frozen=True)
class OperatorIdentifier:
    domain: str
    type: str
    version: int


def getSupportedOperations(includeInternal: bool = False) -> list[OperatorIdentifier]:
    """ONNX's ops in each of their versions, Graphcore's, and perhaps the engine's own."""
    internal = [op.type for op in _core.op_table() if op.internal and includeInternal]
    own = {op.type for op in _core.op_table() if not op.internal} | {"Constant"}
    return (
        [
            OperatorIdentifier("ai.onnx", schema.name, schema.since_version)
            for schema in onnx.defs.get_all_schemas_with_history()
            if schema.name in own and not schema.domain
        ]
        + [OperatorIdentifier(GRAPHCORE, name, 1) for name in EXPANSIONS]
        + [OperatorIdentifier(ENGINE, name, 1) for name in internal]
    )


def getUnsupportedOperations(opsetVersion: int) -> list[OperatorIdentifier]:
    own = {op.type for op in getSupportedOperations()}
    names = sorted(
        {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} - own
    )
    schemas = filter(None, (find_schema(name, opsetVersion) for name in names))
    return [OperatorIdentifier("ai.onnx", s.name, s.since_version) for s in schemas]


@dataclasses.dataclass
class SourceLocation:
    functionName: str = ""
    fileName: str = ""
    lineNumber: int = 0


class DebugContext:
    """Stands for its name, wherever a `debugContext` is taken."""

    def __init__(self, *parts: object, **named: object) -> None:
        self._name = next((p for p in (*parts, *named.values()) if isinstance(p, str)), "")

    def __str__(self) -> str:
        return self._name


class DebugInfo:
    """No effect."""

    def __init__(self, *parts: object, **named: object) -> None:
        pass

    def setValue(self, name: str, value: object) -> bool:
        return False


def initializePoplarDebugInfo(filename: str, format: str = "json") -> None:
    """No effect."""


def closePoplarDebugInfo() -> None:
    """No effect."""
