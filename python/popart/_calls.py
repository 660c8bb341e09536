"""The graphs that nodes call: those of `call`, functions, and the replacements of custom ops."""

from __future__ import annotations

import copy
from collections.abc import Callable, Container

import onnx

from popart._errors import engine_errors, popart_exception
from popart._protos import ENGINE, RECOMPUTE, describe, is_graphcore, onnx_opset, reads, subgraphs
from popart._scope import Scope
from popart._tensors import TensorInfo, value_info
from recurra import _core

_ANY = TensorInfo("FLOAT", [])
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


def own_function(node: onnx.NodeProto, model: onnx.ModelProto) -> onnx.FunctionProto | None:
    """The function of the model that the node calls."""
    called = node.domain, node.op_type, node.overload
    return next((f for f in model.functions if (f.domain, f.name, f.overload) == called), None)


def inlined(call: onnx.NodeProto, scope: Scope) -> list[onnx.NodeProto] | None:
    """The nodes that a call stands for, from the engine's inliner. None for any other node.

    Each call's are lowered anew, as their expansions follow the shapes that it passes, and a loss
    must see the softmax before it. Outlining finds the repeats again, after autodiff. A function
    with an opset of its own stays whole until the engine reads the model.
    """
    custom = CUSTOM_OPS.get((call.domain, call.op_type))
    if custom or is_graphcore(call, "Call"):
        node, *functions = _as_function(
            call, [custom(call, scope)] if custom else subgraphs(call), scope
        )
    elif (own := own_function(call, scope.model)) and onnx_opset(own) in (None, scope.opset):
        node, functions = call, []
    else:
        return None
    model = onnx.ModelProto(
        opset_import=scope.model.opset_import, functions=[*scope.model.functions, *functions]
    )
    model.graph.node.append(node)
    # The inliner reads no types.
    model.graph.input.extend(value_info(name, _ANY) for name in {*node.input} - {""})
    with engine_errors():
        nodes = list(onnx.GraphProto.FromString(_core.inline_call(model.SerializeToString())).node)
    for node in nodes:
        node.attribute.extend(mark for mark in call.attribute if mark.name == RECOMPUTE)
    return nodes


def _as_function(
    call: onnx.NodeProto, bodies: list[onnx.GraphProto], scope: Scope
) -> tuple[onnx.NodeProto, onnx.FunctionProto]:
    """The same call of a function, which is passed what the body reads from around it."""
    sizes = [(len(body.input), len(body.output), len(body.initializer)) for body in bodies]
    if sizes != [(len(call.input), len(call.output), 0)] or not call.output:
        raise popart_exception(
            f"{describe(call)}: it has {len(call.input)} inputs and {len(call.output)} outputs. "
            "Give it a callee with as many, and no initializers."
        )
    (body,) = bodies
    inputs, outputs = ([value.name for value in values] for values in (body.input, body.output))
    read = {*outputs, *(name for node in body.node for name in reads(node))}
    own = {*inputs, *(name for node in body.node for name in node.output)}
    outer = sorted(name for name in read - own if name in scope)
    return (
        onnx.helper.make_node(
            "Callee", [*call.input, *outer], call.output, call.name, domain=ENGINE
        ),
        onnx.helper.make_function(ENGINE, "Callee", [*inputs, *outer], outputs, body.node, []),
    )
