"""Writes the ONNX nodes that stand for one node, in whichever opset the model has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from popart._errors import popart_exception
from popart._opsets import find_schema
from popart._protos import ENGINE, GRAPHCORE, NEWEST, ONNX_DOMAINS, attributes, describe
from popart._scope import Scope
from popart._tensors import DataType, TensorInfo, onnx_type
from recurra import _core


@dataclasses.dataclass(frozen=True)
class Conventions:
    """What decides an expansion, beside its node."""

    portable: bool = False
    """The result is for other runtimes, and should keep to the model's opset."""
    strided_groups: bool = False
    """Group normalization takes every n-th channel into a group, rather than neighbours."""
    watched_gradients: Container[str] = ()
    """The values whose gradients are anchors, so that no shortcut may pass them by."""


class Writer:
    """Gives `emit` the nodes that replace `node`.

    Its methods take and give the names of values.
    """

    def __init__(
        self,
        node: onnx.NodeProto,
        scope: Scope,
        conventions: Conventions,
        emit: Callable[[onnx.NodeProto], None],
    ) -> None:
        self.node = node
        self.attributes = attributes(node)
        self.conventions = conventions
        self.opset = scope.opset
        self._scope = scope
        self._emit = emit
        self._count = 0
        # These wait, so that `finish` can give their outputs the node's names.
        self._pending: list[onnx.NodeProto] = []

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

    def has(self, name: str) -> bool:
        return name in self.attributes

    def info(self, value: str) -> TensorInfo:
        if value not in self._scope:
            self._flush()
        return self._scope.info(value)

    def dtype(self, value: str) -> DataType:
        return self.info(value).dataType()

    def axis(self, axis: int, value: str) -> int:
        """Counts an axis of the value from the front."""
        rank = self.info(value).rank()
        if not -rank <= axis < rank:
            raise self.fail(
                f"the axis {axis} is outside the range [{-rank}, {rank - 1}]. Change it."
            )
        return axis % rank

    def bypassable_producer(self, value: str) -> onnx.NodeProto | None:
        """The ONNX node that makes the value, unless its gradient must pass through the value."""
        node = self._scope.producer(value)
        if node is None or value in self.conventions.watched_gradients:
            return None
        return node if node.domain in ONNX_DOMAINS else None

    def may_use(self, op_type: str) -> bool:
        return not self.conventions.portable or find_schema(op_type, self.opset) is not None

    def op(self, op_type: str, *inputs: str, **settings: Any) -> str:
        return self.multiple(op_type, inputs, 1, **settings)[0]

    def multiple(
        self, op_type: str, inputs: Sequence[str], outputs: int, **settings: Any
    ) -> list[str]:
        """Adds a node in the model's opset, or in the newest if that lacks the op or a setting."""
        schema = find_schema(op_type, self.opset)
        if schema is None or settings.keys() - {
            *schema.attributes,
            *(i.name for i in schema.inputs),
        }:
            return self.newest(op_type, inputs, outputs, **settings)
        return self._add(
            op_type, self._with_settings(schema, inputs, settings), outputs, "", settings
        )

    def newest(
        self, op_type: str, inputs: Sequence[str], outputs: int, **settings: Any
    ) -> list[str]:
        if schema := find_schema(op_type, _core.NEWEST_OPSET):
            inputs = self._with_settings(schema, inputs, settings)
        return self._add(op_type, inputs, outputs, NEWEST, settings)

    def _with_settings(
        self, schema: onnx.defs.OpSchema, inputs: Sequence[str], settings: dict[str, Any]
    ) -> list[str]:
        """The inputs, with the settings that are inputs in this schema moved there."""
        formal, names = [parameter.name for parameter in schema.inputs], list(inputs)
        for name in [name for name in settings if name not in schema.attributes]:
            names += [""] * (formal.index(name) + 1 - len(names))
            names[formal.index(name)] = self.ints(settings.pop(name))
        return names

    def engine_op(self, op_type: str, *inputs: str, **settings: Any) -> str:
        """Adds one of the engine's own ops."""
        return self.engine_ops(op_type, inputs, 1, **settings)[0]

    def engine_ops(
        self, op_type: str, inputs: Sequence[str], outputs: int, **settings: Any
    ) -> list[str]:
        return self._add(op_type, inputs, outputs, ENGINE, settings)

    def call(self, body: onnx.GraphProto, inputs: Sequence[str]) -> str:
        return self._add("Call", inputs, 1, GRAPHCORE, {"callee": body})[0]

    def constant(self, value: ArrayLike, dtype: DataType) -> str:
        tensor = onnx.numpy_helper.from_array(np.asarray(value, dtype.value))
        return self._add("Constant", [], 1, "", {"value": tensor})[0]

    def ints(self, value: ArrayLike) -> str:
        return self.constant(value, DataType.INT64)

    def like(self, value: ArrayLike, other: str) -> str:
        return self.constant(value, self.dtype(other))

    def filled(self, value: float, dtype: DataType, shape: Sequence[int]) -> str:
        return self.op("Expand", self.constant(value, dtype), self.ints(shape))

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self.op("Reshape", value, shape=shape)

    def cut(self, value: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", value, starts=[start], ends=[end], axes=[axis])

    def cast(self, value: str, dtype: DataType) -> str:
        return self.op("Cast", value, to=onnx_type(dtype))

    def finish(self, *results: str) -> None:
        """Makes `results` the node's outputs."""
        if len(self.node.output) > len(results):
            raise self.fail(f"it has {len(self.node.output)} outputs. Give it {len(results)}.")
        if unread := [name for name in self.attributes if not name.startswith("__")]:
            raise self.fail(f"it has the unknown attribute {unread[0]}. Remove it.")
        own = [
            self.op("Identity", result) if result in self._scope else result for result in results
        ]
        names = {old: new for old, new in zip(own, self.node.output, strict=False) if new}
        for node in self._pending:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        self._flush()

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        for node in pending:
            self._emit(node)

    def _add(
        self, op_type: str, inputs: Sequence[str], count: int, domain: str, settings: dict[str, Any]
    ) -> list[str]:
        stem = f"{next(filter(None, self.node.output), '')}/{op_type}_{self._count}"
        outputs = [f"{stem}:{index}" for index in range(count)]
        name = f"{self.node.name}/{op_type}_{self._count}" if self.node.name else None
        self._count += 1
        self._pending.append(
            onnx.helper.make_node(op_type, inputs, outputs, name, domain=domain, **settings)
        )
        return outputs
