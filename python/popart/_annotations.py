"""The part of Builder that reads and changes the nodes that exist."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import onnx

from popart._draft import Draft
from popart._enums import RecomputeType
from popart._errors import popart_exception
from popart._opsets import find_schema, make_attribute
from popart._protos import ONNX_DOMAINS, RECOMPUTE, attributes, describe

Outputs: TypeAlias = str | Iterable[str]


class NodeAnnotations(abc.ABC):
    """A node is named by the set of its outputs, or by any of them."""

    _draft: Draft
    _producers: dict[str, onnx.NodeProto]

    @abc.abstractmethod
    def _node_changed(self) -> None:
        """Called after an attribute was added or removed."""

    def _node(self, outputs: Outputs) -> onnx.NodeProto:
        ids = {outputs} if isinstance(outputs, str) else set(outputs)
        node = self._producers.get(next(iter(ids), None) or "?")
        if node is None or not ids <= set(node.output):
            raise popart_exception(
                f"Could not find a node with the outputs {sorted(ids)}. Give those of one node."
            )
        return node

    def _attributes(self, outputs: Outputs) -> dict[str, Any]:
        node = self._node(outputs)
        return attributes(node) | self._draft.placements.get(node.output[0], {})

    def addNodeAttribute(
        self, attributeName: str, attributeValue: Any, nodeOutputNames: Outputs
    ) -> None:
        """The value is an int, a float, a string, or a list of one of those."""
        node = self._node(nodeOutputNames)
        if attributeName in attributes(node):
            raise popart_exception(
                f"Node already has attribute {attributeName}: {describe(node)}. Remove it first."
            )
        schema = (
            find_schema(node.op_type, self._draft.opset) if node.domain in ONNX_DOMAINS else None
        )
        node.attribute.append(make_attribute(attributeName, attributeValue, schema))
        self._node_changed()

    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> None:
        node = self._node(nodeOutputNames)
        self.getNodeAttribute(attributeName, node.output)
        if attributeName not in attributes(node):
            del self._draft.placements[node.output[0]][attributeName]
            return
        del node.attribute[list(attributes(node)).index(attributeName)]
        self._node_changed()

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> bool:
        return attributeName in self._attributes(nodeOutputNames)

    def getAllNodeAttributeNames(self, nodeOutputNames: Outputs) -> list[str]:
        return list(self._attributes(nodeOutputNames))

    def getNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> Any:
        node = self._node(nodeOutputNames)
        if attributeName not in self._attributes(node.output):
            raise popart_exception(
                f"Node does not have an attribute {attributeName}: {describe(node)} has "
                f"{list(attributes(node))}."
            )
        return self._attributes(node.output)[attributeName]

    getInt64NodeAttribute = getInt64VectorNodeAttribute = getNodeAttribute
    getFloatNodeAttribute = getFloatVectorNodeAttribute = getNodeAttribute
    getStringNodeAttribute = getStringVectorNodeAttribute = getNodeAttribute

    def recomputeOutputInBackwardPass(
        self, nodeOutputNames: Outputs, value: RecomputeType = RecomputeType.Recompute
    ) -> None:
        """Drops the node's outputs after the forward pass, and computes them again later."""
        outputs = list(self._node(nodeOutputNames).output)
        if self.nodeHasAttribute(RECOMPUTE, outputs):
            self.removeNodeAttribute(RECOMPUTE, outputs)
        self.addNodeAttribute(RECOMPUTE, value.value, outputs)

    def getRecomputeOutputInBackwardPass(self, nodeOutputNames: Outputs) -> bool:
        mark = attributes(self._node(nodeOutputNames)).get(RECOMPUTE)
        return bool(mark == RecomputeType.Recompute.value)

    def recomputeOutput(self, *args: Any, **named: Any) -> contextlib.AbstractContextManager[None]:
        """Marks a node; or, as a context manager, the nodes that are made inside."""
        outputs, value = _outputs_and_value(args, named, RecomputeType.Recompute)
        if outputs is None:
            return _with_entry(self._draft.marks, RECOMPUTE, value.value)
        self.recomputeOutputInBackwardPass(outputs, value)
        return contextlib.nullcontext()

    # These place work on an IPU. They are remembered, and have no effect.

    def _place(self, key: str, *args: Any, **named: Any) -> contextlib.AbstractContextManager[None]:
        outputs, value = _outputs_and_value(args, named, 0)
        if outputs is None:
            return _with_entry(self._draft.placing, key, value)
        for id in [outputs] if isinstance(outputs, str) else outputs:
            if id in self._producers:
                self._draft.placements.setdefault(self._producers[id].output[0], {})[key] = value
        return contextlib.nullcontext()

    def _placed(self, key: str, nodeOutputNames: Outputs | None = None) -> Any:
        if nodeOutputNames is not None:
            return self.getNodeAttribute(key, nodeOutputNames)
        if key not in self._draft.placing:
            raise popart_exception(f"{key} is not set in the current scope. Ask inside one.")
        return self._draft.placing[key]

    def _is_placed(self, key: str, nodeOutputNames: Outputs | None = None) -> bool:
        if nodeOutputNames is not None:
            return self.nodeHasAttribute(key, nodeOutputNames)
        return key in self._draft.placing

    virtualGraph = functools.partialmethod(_place, "__ipu_number")
    getVirtualGraph = functools.partialmethod(_placed, "__ipu_number")
    hasVirtualGraph = functools.partialmethod(_is_placed, "__ipu_number")
    pipelineStage = functools.partialmethod(_place, "__pipeline_stage")
    getPipelineStage = functools.partialmethod(_placed, "__pipeline_stage")
    hasPipelineStage = functools.partialmethod(_is_placed, "__pipeline_stage")
    executionPhase = functools.partialmethod(_place, "__execution_phase")
    getExecutionPhase = functools.partialmethod(_placed, "__execution_phase")
    hasExecutionPhase = functools.partialmethod(_is_placed, "__execution_phase")
    setPartialsType = functools.partialmethod(_place, "__partials_type")

    def getPartialsType(self, nodeOutputName: str) -> str:
        return str(self._attributes(nodeOutputName).get("__partials_type", "FLOAT"))

    def _ignore(self, *place: object, **named: object) -> contextlib.AbstractContextManager[None]:
        """No effect. May be used as a context manager."""
        return contextlib.nullcontext()

    schedulePriority = outlineAttributes = outputTensorLocation = commGroup = _ignore
    setAvailableMemoryProportion = setSerializeMatMul = setEnableConvDithering = _ignore
    setInplacePreferences = excludePatterns = _ignore
    embedReplicationFactor = saveInitializersExternally = _ignore


def _outputs_and_value(
    args: tuple[Any, ...], named: dict[str, Any], default: Any
) -> tuple[Any, Any]:
    """Reads the arguments (nodeOutputNames, value), of which either may be left out."""
    given = list(args)
    outputs = next((value for name, value in named.items() if name.startswith("nodeOutput")), None)
    if given and isinstance(given[0], str | set | frozenset | list | tuple) and outputs is None:
        outputs = given.pop(0)
    values = [
        *given,
        *(value for name, value in named.items() if not name.startswith("nodeOutput")),
    ]
    return outputs, values[0] if values else default


@contextlib.contextmanager
def _with_entry(entries: dict[str, Any], key: str, value: object) -> Iterator[None]:
    outer = dict(entries)
    entries[key] = value
    try:
        yield
    finally:
        entries.clear()
        entries.update(outer)
