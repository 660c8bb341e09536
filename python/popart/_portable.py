"""Readies a model for other runtimes."""

from __future__ import annotations

import copy

import onnx

from popart._calls import drop_outer_inputs, own_function
from popart._lowering import Lowering, body_scope
from popart._protos import ONNX_DOMAINS, RECOMPUTE, attributes, is_onnx, subgraphs
from popart._refusals import CELLS
from popart._scope import Scope
from popart._writer import Conventions

# Plain ONNX would lose what these do.
_KEPT = ("Abort", "Call", "CheckpointOutput", "PrintTensor", "PackedDataBlock")


def spell_out(model: onnx.ModelProto, conventions: Conventions) -> None:
    """Replaces the nodes that the model's own opset can express with nothing lost.

    Gives each cell its `hidden_size` too, which PopART does without.
    """
    scope = Scope(model)
    scope.declare(model.graph.input, model.graph.initializer)
    _spell_out_graph(model.graph, scope, conventions)


def _spell_out_graph(graph: onnx.GraphProto, scope: Scope, conventions: Conventions) -> None:
    lowering = Lowering(scope, conventions=conventions)
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        if node.domain in ONNX_DOMAINS:
            drop_outer_inputs(node, scope)
            for body in subgraphs(node):
                _spell_out_graph(body, body_scope(node, body, scope), conventions)
        if is_onnx(node, *CELLS) and "hidden_size" not in attributes(node):
            # A loop may carry an R of unknown shape, which is no reason to lose the weights.
            info = scope.find(node.input[2])
            if info and (hidden := info.shape()[-1]) > 0:
                node.attribute.append(onnx.helper.make_attribute("hidden_size", hidden))
        first, collectives = len(scope.nodes), len(lowering.collectives)
        lowering.add(node)
        new = scope.nodes[first:]
        lossless = (
            node.op_type not in (*_KEPT, "BatchNormalization")
            and not subgraphs(node)
            and own_function(node, scope.model) is None
            and collectives == len(lowering.collectives)
            and RECOMPUTE not in attributes(node)
            and all(part.domain in ONNX_DOMAINS for part in new)
        )
        nodes += new if lossless else [copy.deepcopy(node)]
    del graph.node[:]
    graph.node.extend(nodes)
