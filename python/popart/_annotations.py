"""The part of Builder that reads and changes the nodes that exist."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import onnx

from popart._draft import Draft
from popart._errors import popart_exception
from popart._opsets import find_schema, make_attribute
from popart._options import RecomputeType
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
        del node.attribute[list(attributes(node)).index(attributeName)]
        self._node_changed()

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> bool:
        return attributeName in attributes(self._node(nodeOutputNames))

    def getAllNodeAttributeNames(self, nodeOutputNames: Outputs) -> list[str]:
        return list(attributes(self._node(nodeOutputNames)))

    def getNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> Any:
        node = self._node(nodeOutputNames)
        if attributeName not in attributes(node):
            raise popart_exception(
                f"Node does not have an attribute {attributeName}: {describe(node)} has "
                f"{list(attributes(node))}."
            )
        return attributes(node)[attributeName]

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

    @contextlib.contextmanager
    def recomputeOutput(self, value: RecomputeType = RecomputeType.Recompute) -> Iterator[None]:
        """Marks the nodes that are made inside."""
        outer = dict(self._draft.marks)
        self._draft.marks[RECOMPUTE] = value.value
        try:
            yield
        finally:
            self._draft.marks = outer

    def _place(self, *place: object, **named: object) -> contextlib.AbstractContextManager[None]:
        """Places work on an IPU, so it has no effect. May be used as a context manager."""
        return contextlib.nullcontext()

    virtualGraph = pipelineStage = executionPhase = schedulePriority = outlineAttributes = _place
    setAvailableMemoryProportion = setPartialsType = setSerializeMatMul = _place
    setEnableConvDithering = setInplacePreferences = excludePatterns = _place
