"""Writes a captured graph as a serialized ModelProto.

It spells out the few messages itself, since importing `onnx` takes longer than a whole capture.
"""

from __future__ import annotations

import struct
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recurra import _core
from recurra._torch.graph import ELEMENT_TYPES, Graph, Node, Value, needed

_OPSET = 20
_LATER_OPS = {"CumProd": 26, "Expm1": 29, "Log1p": 29, "LogCumSumExp": 29}
_NUMBERS = {np.dtype(name): number for number, name in ELEMENT_TYPES.values()}


class Port(NamedTuple):
    """An input or output. A size that is left open has a name, or is None."""

    name: str
    value: Value
    shape: Sequence[int | str | None] | None = None


def name_of(value: Value) -> str:
    """That of a node's output."""
    return f"{value.node.op_type.rpartition('.')[2] if value.node else ''}:{value.id}"


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _field(number: int, content: int | float | str | bytes) -> bytes:
    if isinstance(content, int):
        return _varint(number << 3) + _varint(content)
    if isinstance(content, float):
        return _varint(number << 3 | 5) + struct.pack("<f", content)
    data = content.encode() if isinstance(content, str) else content
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _fields(number: int, contents: Iterable[int | float | str | bytes]) -> bytes:
    return b"".join([_field(number, content) for content in contents])


def _tensor(name: str, array: NDArray[Any]) -> bytes:
    head = _fields(1, array.shape) + _field(2, _NUMBERS[array.dtype]) + _field(8, name)
    return head + _field(9, array.tobytes())


def _value_info(port: Port) -> bytes:
    tensor = _field(1, ELEMENT_TYPES[port.value.dtype][0])
    if port.shape is not None:
        dims = [b"" if n is None else _field(2 if isinstance(n, str) else 1, n) for n in port.shape]
        tensor += _field(2, _fields(1, dims))
    return _field(1, port.name) + _field(2, _field(1, tensor))


def _attribute(name: str, content: Any) -> bytes:
    if isinstance(content, list):
        field, kind = (9, 8) if content and isinstance(content[0], str) else (8, 7)
        return _field(1, name) + _fields(field, content) + _field(20, kind)
    field, kind = {float: (2, 1), str: (4, 3), bytes: (6, 5)}.get(type(content), (3, 2))
    return _field(1, name) + _field(field, content) + _field(20, kind)


class _Writer:
    def __init__(self, names_lines: bool) -> None:
        self._names_lines = names_lines
        self.opsets = {"": _OPSET}
        self.initializers: list[bytes] = []
        self._constants: dict[Value, str] = {}

    def _name(self, value: Value | None, names: Mapping[Value, str]) -> str:
        if value is None:
            return ""
        if value.array is None:
            return names[value]
        if value not in self._constants:
            self._constants[value] = f"constant:{value.id}"
            self.initializers.append(_tensor(self._constants[value], value.array))
        return self._constants[value]

    def _node(self, node: Node, names: MutableMapping[Value, str], scope: str) -> bytes:
        domain, _, op_type = node.op_type.rpartition(".")
        self.opsets[domain] = max(self.opsets.get(domain, 1), _LATER_OPS.get(op_type, 1))
        inputs = [self._name(value, names) for value in node.inputs]
        attributes = node.attributes
        if body := node.body:
            inner = f"{scope}scan{node.outputs[0].id}/"
            ports = [
                [Port(f"{inner}{side}:{n}", value) for n, value in enumerate(values)]
                for side, values in (("in", body.inputs), ("out", body.outputs))
            ]
            if op_type == "Loop":  # ONNX Runtime must be told that these are scalars.
                ports[0][:2] = [port._replace(shape=()) for port in ports[0][:2]]
            graph = self.graph(body.nodes, ports[0], ports[1], ChainMap({}, names), inner)
            attributes = attributes | {"body": graph}
        for value in node.outputs:
            names[value] = scope + name_of(value)
        message = _fields(1, inputs) + _fields(2, [names[value] for value in node.outputs])
        if self._names_lines and node.line is not None:
            message += _field(3, f"{Path(node.line.file).name}:{node.line.number}")
        message += _field(4, op_type) + _fields(5, [_attribute(*a) for a in attributes.items()])
        return message + _field(7, domain) if domain else message

    def graph(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        names: MutableMapping[Value, str],
        scope: str = "",
    ) -> bytes:
        names.update({port.value: port.name for port in inputs})
        messages = [self._node(node, names, scope) for node in nodes]
        messages += [
            _field(1, self._name(port.value, names)) + _field(2, port.name) + _field(4, "Identity")
            for port in outputs
        ]
        ports = _fields(11, map(_value_info, inputs)) + _fields(12, map(_value_info, outputs))
        return _fields(1, messages) + _field(2, scope or "main") + ports


def serialize(
    graph: Graph,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    weights: Sequence[tuple[Port, NDArray[Any]]] = (),
    parameters: Sequence[str] = (),
) -> bytes:
    """The model of the nodes that the outputs need. `weights` become its initializers, and a
    Trainer takes those that `parameters` names for the ones to train."""
    writer = _Writer(names_lines=not graph.is_plain)
    nodes = needed(graph.nodes, [port.value for port in outputs])
    main = writer.graph(nodes, inputs, outputs, {port.value: port.name for port, _ in weights})
    stored = [_tensor(port.name, array) for port, array in weights]
    main += _fields(5, stored + writer.initializers)
    opsets = [_field(1, domain) + _field(2, number) for domain, number in writer.opsets.items()]
    head = _field(1, 9) + _field(2, "recurra") + _field(3, _core.__version__)
    notes = (
        [_field(1, "recurra.parameters") + _field(2, "\n".join(parameters))] if parameters else []
    )
    return head + _field(7, main) + _fields(8, opsets) + _fields(14, notes)
