"""Writes the ONNX nodes that stand for one node, in whichever opset the model has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from popart._errors import popart_exception
from popart._protos import ENGINE, attributes, describe, onnx_opset
from popart._scope import Scope
from popart._tensors import DataType, TensorInfo, onnx_type


class Writer:
    """Collects the replacement of `node` in `nodes`.

    Its methods take and give the names of values.
    """

    def __init__(self, node: onnx.NodeProto, scope: Scope) -> None:
        self.node = node
        self.nodes: list[onnx.NodeProto] = []
        self.attributes = attributes(node)
        self._scope = scope
        self._opset = onnx_opset(scope.model) or 0

    def fail(self, problem: str) -> popart_exception:
        return popart_exception(f"{describe(self.node)}: {problem}")

    def inputs(self, least: int, most: int | None = None) -> list[str]:
        """The node's inputs, padded to `most` with the empty name."""
        given, most = list(self.node.input), most or least
        if not least <= len(given) <= most or not all(given[:least]):
            count = least if least == most else f"{least} to {most}"
            raise self.fail(f"it has the inputs {given}. Give it {count}.")
        return given + [""] * (most - len(given))

    def take(self, name: str, default: Any = None) -> Any:
        """An attribute, which is required if there is no default."""
        value = self.attributes.pop(name, default)
        if value is None:
            raise self.fail(f"the attribute {name} is missing. Add it.")
        return value

    def info(self, value: str) -> TensorInfo:
        return self._scope.info(value)

    def op(self, op_type: str, *inputs: str, **settings: Any) -> str:
        return self.multiple(op_type, inputs, 1, **settings)[0]

    def multiple(
        self, op_type: str, inputs: Sequence[str], outputs: int, **settings: Any
    ) -> list[str]:
        """Adds a node. Settings that later opsets turned into inputs become constants there."""
        schema = onnx.defs.get_schema(op_type, self._opset)
        formal = [parameter.name for parameter in schema.inputs]
        names = list(inputs)
        for name in [name for name in settings if name not in schema.attributes]:
            if name not in formal:
                raise self.fail(f"it needs a newer opset than {self._opset}. Raise the opset.")
            names += [""] * (formal.index(name) + 1 - len(names))
            names[formal.index(name)] = self.constant(settings.pop(name), DataType.INT64)
        return self._add(op_type, names, outputs, "", settings)

    def engine_op(self, op_type: str, *inputs: str, **settings: Any) -> str:
        """Adds one of the engine's own ops."""
        return self._add(op_type, inputs, 1, ENGINE, settings)[0]

    def constant(self, value: ArrayLike, dtype: DataType) -> str:
        tensor = onnx.numpy_helper.from_array(np.asarray(value, dtype.value))
        return self._add("Constant", [], 1, "", {"value": tensor})[0]

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self.op("Reshape", value, shape=shape)

    def cut(self, value: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", value, starts=[start], ends=[end], axes=[axis])

    def cast(self, value: str, dtype: DataType) -> str:
        return self.op("Cast", value, to=onnx_type(dtype))

    def finish(self, *results: str) -> None:
        """Makes `results`, which this writer made, the node's outputs."""
        if len(self.node.output) > len(results):
            raise self.fail(f"it has {len(self.node.output)} outputs. Give it {len(results)}.")
        if unread := [name for name in self.attributes if not name.startswith("__")]:
            raise self.fail(f"it has the unknown attribute {unread[0]}. Remove it.")
        names = {old: new for old, new in zip(results, self.node.output, strict=False) if new}
        for node in self.nodes:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]

    def _add(
        self, op_type: str, inputs: Sequence[str], count: int, domain: str, settings: dict[str, Any]
    ) -> list[str]:
        stem = f"{next(filter(None, self.node.output), '')}/{op_type}_{len(self.nodes)}"
        outputs = [f"{stem}:{index}" for index in range(count)]
        name = f"{self.node.name}/{op_type}_{len(self.nodes)}" if self.node.name else None
        self.nodes.append(
            onnx.helper.make_node(op_type, inputs, outputs, name, domain=domain, **settings)
        )
        return outputs
