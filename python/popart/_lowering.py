"""Turns a PopART model into one that the engine reads."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Container

import onnx

from popart._errors import popart_exception
from popart._expansions import EXPANSIONS, Expansion, training_batch_normalization
from popart._options import RecomputeType
from popart._protos import GRAPHCORE, ONNX_DOMAINS, RECOMPUTE, attributes, describe, subgraphs
from popart._refusals import CELLS
from popart._scope import Scope
from popart._writer import Writer


def _is_onnx(node: onnx.NodeProto, op_type: str) -> bool:
    return node.op_type == op_type and node.domain in ONNX_DOMAINS


def _is_graphcore(node: onnx.NodeProto, op_type: str) -> bool:
    return node.op_type == op_type and node.domain == GRAPHCORE


def _expansion(node: onnx.NodeProto) -> Expansion | None:
    if _is_onnx(node, "BatchNormalization") and len(node.output) > 1:
        return training_batch_normalization
    return EXPANSIONS.get(node.op_type) if node.domain == GRAPHCORE else None


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            _rename(inner, names)
    for output in graph.output:
        output.name = names.get(output.name, output.name)


def _inlined(call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The nodes of a call's body. Outlining finds the repeats again, after autodiff."""
    bodies = subgraphs(call)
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


class Lowering:
    """Adds nodes to a scope in the engine's terms, and notes what ONNX cannot say about them.

    `check` sees each ONNX node first, and may raise.
    """

    def __init__(
        self, scope: Scope, check: Callable[[onnx.NodeProto, Scope], None] | None = None
    ) -> None:
        self.scope = scope
        self._check = check
        self.detached: list[str] = []
        self.recomputed: list[str] = []
        self.checkpoints: list[str] = []
        # Batch normalization's running statistics, each with its newest value.
        self.statistics: dict[str, str] = {}

    def add_graph(self, graph: onnx.GraphProto) -> None:
        self.scope.declare(graph.input, graph.initializer)
        for node in graph.node:
            self.add(node)

    def add(self, node: onnx.NodeProto) -> None:
        if _is_graphcore(node, "Call"):
            for inner in _inlined(node):
                self.add(inner)
            return
        node = copy.deepcopy(node)
        if self._check is not None and node.domain in ONNX_DOMAINS:
            self._check(node, self.scope)
        mark = attributes(node).get(RECOMPUTE)
        own = [attribute for attribute in node.attribute if not attribute.name.startswith("__")]
        del node.attribute[:]
        node.attribute.extend(own)
        for graph in subgraphs(node):
            self._lower_subgraph(node, graph)
        if _is_onnx(node, "BatchNormalization"):
            self._follow_statistics(node)

        nodes = [node]
        if expansion := _expansion(node):
            writer = Writer(node, self.scope)
            expansion(writer)
            nodes = writer.nodes
        for new in nodes:
            self.scope.add(new)
            if mark == RecomputeType.Recompute.value:
                self.recomputed += filter(None, new.output)
        if mark == RecomputeType.Checkpoint.value:
            self.checkpoints += filter(None, node.output)
        if _is_graphcore(node, "CheckpointOutput"):
            self.checkpoints += [*node.input, *node.output]
        if _is_graphcore(node, "Detach"):
            self.detached += node.output

    def values(self) -> list[str]:
        """All that the nodes make."""
        return [name for node in self.scope.nodes for name in node.output if name]

    def carried(self, weights: Container[str]) -> list[tuple[str, str]]:
        """The running statistics that a run changes, each with its new value."""
        return [(old, new) for old, new in self.statistics.items() if old != new and old in weights]

    def _lower_subgraph(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> None:
        inner = Lowering(self.scope.nested(), self._check)
        inner.add_graph(graph)
        if inner.detached or any(old != new for old, new in inner.statistics.items()):
            raise popart_exception(
                f"{describe(node)}: detach and batch statistics are not supported in its subgraph. "
                "Move them out."
            )
        del graph.node[:]
        graph.node.extend(inner.scope.nodes)

    def _follow_statistics(self, node: onnx.NodeProto) -> None:
        for slot, name in enumerate(node.input[3:5]):
            node.input[3 + slot] = self.statistics.setdefault(name, name)
            if any(node.output[1 + slot : 2 + slot]):
                self.statistics[name] = node.output[1 + slot]


def spell_out(model: onnx.ModelProto) -> None:
    """Readies a model for other runtimes.

    Replaces the Graphcore nodes that plain ONNX can express with nothing lost, and gives each cell
    its `hidden_size`, which PopART does without.
    """
    _spell_out_graph(model.graph, Scope(model))


def _spell_out_graph(graph: onnx.GraphProto, scope: Scope) -> None:
    lowering = Lowering(scope)
    scope.declare(graph.input, graph.initializer)
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        is_call = _is_graphcore(node, "Call")
        for body in [] if is_call else subgraphs(node):
            _spell_out_graph(body, scope.nested())
        before = len(scope.nodes), len(lowering.detached), len(lowering.checkpoints)
        lowering.add(node)
        new = scope.nodes[before[0] :]
        lossless = (
            node.domain == GRAPHCORE
            and not is_call
            and before[1:] == (len(lowering.detached), len(lowering.checkpoints))
            and RECOMPUTE not in attributes(node)
            and all(part.domain in ONNX_DOMAINS for part in new)
        )
        if any(_is_onnx(node, cell) for cell in CELLS) and "hidden_size" not in attributes(node):
            # A loop may carry an R of unknown shape, which is no reason to lose the weights.
            with contextlib.suppress(popart_exception):
                if (hidden := scope.info(node.input[2]).shape()[-1]) > 0:
                    node.attribute.append(onnx.helper.make_attribute("hidden_size", hidden))
        nodes += new if lossless else [copy.deepcopy(node)]
    del graph.node[:]
    graph.node.extend(nodes)
