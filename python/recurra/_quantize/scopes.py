"""The constants that a graph's nodes can read, and the removal of those that none does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from recurra._session import Session

# What these give is not fixed, or has been quantised already.
_UNFIXED = ("Random", "Bernoulli", "Multinomial", "DequantizeLinear")


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from all_graphs(body)


class Scope:
    """The names of one graph, inside those of the graphs around it."""

    def __init__(
        self, model: onnx.ModelProto, graph: onnx.GraphProto, outer: Scope | None = None
    ) -> None:
        self._model, self._outer = model, outer
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._names = {*self._initializers, *self._producers, *(each.name for each in graph.input)}

    def owner(self, name: str) -> Scope:
        return self if name in self._names or self._outer is None else self._outer.owner(name)

    def constant(self, name: str) -> NDArray[Any] | None:
        """The value, if it follows from constants alone: exporters leave weights in pieces."""
        nodes: dict[int, onnx.NodeProto] = {}
        tensors: dict[str, onnx.TensorProto] = {}
        waiting = [name]
        while waiting:
            owner = self.owner(read := waiting.pop())
            node = owner._producers.get(read)
            if read in owner._initializers:
                tensors[read] = owner._initializers[read]
            elif node is None or any(subgraphs(node)) or node.op_type.startswith(_UNFIXED):
                return None
            elif id(node) not in nodes:
                nodes[id(node)] = node
                waiting += filter(None, node.input)
        if not nodes:
            return numpy_helper.to_array(tensors[name])
        output = helper.make_empty_tensor_value_info(name)
        graph = helper.make_graph([*nodes.values()], "constant", [], [output], [*tensors.values()])
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        return Session(model, threads=1).run(None, {})[0]


def capture_fixed_states(loop: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Has a Loop's body read from outside what it only hands on, as Keras's does its weights.

    Gives the nodes that then make the Loop's outputs for those states.
    """
    (body,) = subgraphs(loop)
    copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    own = {name for node in body.node for name in node.output} | {each.name for each in body.input}
    own |= {tensor.name for tensor in body.initializer}
    outside = []
    # The trip count and the condition come first. The body gives the condition too.
    for index in reversed(range(2, len(loop.input))):
        outer, inner, result = (
            loop.input[index],
            body.input[index].name,
            body.output[index - 1].name,
        )
        if copies.get(result, result) != inner or outer in own or len(loop.output) == 1:
            continue
        body.node.insert(0, helper.make_node("Identity", [outer], [inner]))
        if last := loop.output[index - 2]:
            outside.append(helper.make_node("Identity", [outer], [last]))
        del loop.input[index], loop.output[index - 2], body.input[index], body.output[index - 1]
    return outside


def remove_unread(graph: onnx.GraphProto) -> set[str]:
    """Drops the nodes and initializers that no output needs, and gives the names still read."""
    producers = {name: node for node in graph.node for name in node.output if name}
    read: set[str] = set()
    waiting = [output.name for output in graph.output]
    while waiting:
        if (name := waiting.pop()) in read:
            continue
        read.add(name)
        if (node := producers.get(name)) is not None:
            read.update(filter(None, node.output))
            waiting += filter(None, node.input)
            waiting += [inner for body in subgraphs(node) for inner in remove_unread(body)]
    unread = {tensor.name for tensor in graph.initializer} - read
    _remove(graph.node, lambda node: read.isdisjoint(node.output))
    _remove(graph.initializer, lambda tensor: tensor.name in unread)
    _remove(graph.input, lambda value: value.name in unread)
    _remove(graph.value_info, lambda value: value.name not in read)
    return read


def _remove(entries: Any, is_dead: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(entries))):
        if is_dead(entries[index]):
            del entries[index]
