"""The graphs that nodes call: those of `call`, and the replacements of custom ops."""

from __future__ import annotations

import copy
from collections.abc import Callable, Container

import onnx

from popart._errors import popart_exception
from popart._protos import RECOMPUTE, describe, subgraphs
from popart._scope import Scope

# By domain and type, what gives the graph that stands for a custom op's node.
CUSTOM_OPS: dict[tuple[str, str], Callable[[onnx.NodeProto, Scope], onnx.GraphProto]] = {}


def drop_outer_inputs(node: onnx.NodeProto, outer: Container[str]) -> None:
    """PopART lists a parent's tensors among a subgraph's inputs, even if the node passes none."""
    passed = 0 if node.op_type == "If" else len(node.input)
    for graph in subgraphs(node):
        if len(graph.input) > passed:
            own = [copy.deepcopy(value) for value in graph.input if value.name not in outer]
            del graph.input[:]
            graph.input.extend(own)


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            _rename(inner, names)
    for value in (*graph.input, *graph.output):
        value.name = names.get(value.name, value.name)


def inlined(call: onnx.NodeProto, bodies: list[onnx.GraphProto]) -> list[onnx.NodeProto]:
    """The nodes of the one body, for this call.

    They are lowered anew for each, as their expansions follow the shapes that it passes. Outlining
    finds the repeats again, after autodiff.

    An ONNX function, which the engine would inline, does not serve: lowering must see through the
    call to the softmax before a loss, and name the values in it that are printed, recomputed or
    carried into a weight.
    """
    sizes = [(len(body.input), len(body.output), len(body.initializer)) for body in bodies]
    if sizes != [(len(call.input), len(call.output), 0)] or not call.output:
        raise popart_exception(
            f"{describe(call)}: it has {len(call.input)} inputs and {len(call.output)} outputs. "
            "Give it a callee with as many, and no initializers."
        )
    body = copy.deepcopy(bodies[0])
    names = {name: f"{call.output[0]}/{name}" for node in body.node for name in node.output if name}
    names |= {formal.name: actual for formal, actual in zip(body.input, call.input, strict=True)}
    _rename(body, names)
    nodes = list(body.node)
    for result, output in zip(body.output, call.output, strict=True):
        nodes.append(onnx.helper.make_node("Identity", [result.name], [output]))
    for node in nodes:
        node.attribute.extend(mark for mark in call.attribute if mark.name == RECOMPUTE)
    return nodes
