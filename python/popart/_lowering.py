"""Turns a PopART model into one that the engine reads."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Container

import onnx

from popart._calls import drop_outer_inputs, inlined, own_function
from popart._enums import RecomputeType
from popart._errors import popart_exception
from popart._expansions.dialect import find_difference
from popart._expansions.table import EXPANSIONS, Expansion
from popart._protos import (
    ENGINE,
    GRAPHCORE,
    ONNX_DOMAINS,
    RECOMPUTE,
    attributes,
    describe,
    is_graphcore,
    is_onnx,
    subgraphs,
)
from popart._scope import Scope
from popart._tensors import DataType, declared_info, value_info
from popart._writer import Conventions, Writer

_COLLECTIVES = ("ReplicatedAllReduce", "ReplicatedReduceScatter", "ReplicatedAllGather")


def missing_op(domain: str, op_type: str) -> str:
    return (
        f"The op {op_type} of the domain {domain!r} is Poplar code, which only an IPU runs. Build "
        f"it from other ops, for popart.registerCustomOp({op_type!r}, {domain!r}, ...)."
    )


class Lowering:
    """Adds nodes to a scope in the engine's terms, and notes what ONNX cannot say about them.

    `check` sees each ONNX node first, and may raise.
    """

    def __init__(
        self,
        scope: Scope,
        check: Callable[[onnx.NodeProto, Scope], None] | None = None,
        conventions: Conventions | None = None,
    ) -> None:
        self.scope = scope
        self._check = check
        self._conventions = conventions or Conventions()
        self.recomputed: list[str] = []
        self.checkpoints: list[str] = []
        # The weights that no optimizer updates, each with its newest value: batch normalization's
        # running statistics, and those that are `copied` to.
        self.statistics: dict[str, str] = {}
        self.copied: set[str] = set()
        # The nodes that print or abort, and those that join replicas.
        self.watches: list[onnx.NodeProto] = []
        self.collectives: list[onnx.NodeProto] = []
        self._own_expansions: dict[str, Expansion] = {
            "Abort": self._abort,
            "CopyVarUpdate": self._copy,
            "PrintTensor": self._print,
        } | dict.fromkeys(_COLLECTIVES, self._collective)

    def add_graph(self, graph: onnx.GraphProto) -> None:
        self.scope.declare(graph.input, graph.initializer)
        for node in graph.node:
            self.add(node)

    def add(self, node: onnx.NodeProto) -> None:
        node = copy.deepcopy(node)
        drop_outer_inputs(node, self.scope)
        if (nodes := inlined(node, self.scope)) is not None:
            self._add_inlined(node, nodes)
            return
        if self._check is not None and node.domain in ONNX_DOMAINS:
            self._check(node, self.scope)
        mark = attributes(node).get(RECOMPUTE)
        own = [attribute for attribute in node.attribute if not attribute.name.startswith("__")]
        del node.attribute[:]
        node.attribute.extend(own)
        if node.op_type == "BatchNormalization":
            self._follow_statistics(node)

        first = len(self.scope.nodes)
        if expansion := self._expansion(node):
            expansion(Writer(node, self.scope, self._conventions, self._emit))
        else:
            self._add_plain(node)
        if mark == RecomputeType.Recompute.value:
            self.recomputed += [
                name for new in self.scope.nodes[first:] for name in new.output if name
            ]
        if mark == RecomputeType.Checkpoint.value:
            self.checkpoints += filter(None, node.output)
        if is_graphcore(node, "CheckpointOutput"):
            self.checkpoints += [*node.input, *node.output]

    def _add_inlined(self, call: onnx.NodeProto, nodes: list[onnx.NodeProto]) -> None:
        # PopART has no functions, so its limits do not bind one.
        check = self._check
        self._check = None if own_function(call, self.scope.model) else check
        for node in nodes:
            self.add(node)
        self._check = check

    def values(self) -> list[str]:
        """All that the nodes make."""
        return [name for node in self.scope.nodes for name in node.output if name]

    def carried(self, weights: Container[str]) -> list[tuple[str, str]]:
        """The weights that a run changes, each with its new value."""
        return [(old, new) for old, new in self.statistics.items() if old != new and old in weights]

    def _expansion(self, node: onnx.NodeProto) -> Expansion | None:
        if node.domain in ONNX_DOMAINS:
            return find_difference(node, self.scope)
        if node.domain == GRAPHCORE and (
            found := self._own_expansions.get(node.op_type) or EXPANSIONS.get(node.op_type)
        ):
            return found
        is_known = node.domain.startswith((ENGINE, "ai.onnx"))
        if not is_known and own_function(node, self.scope.model) is None:
            raise popart_exception(missing_op(node.domain, node.op_type))
        return None

    def _emit(self, node: onnx.NodeProto) -> None:
        (self.add if node.domain == GRAPHCORE else self._add_plain)(node)

    def _add_plain(self, node: onnx.NodeProto) -> None:
        bodies = [(graph, self._lower_subgraph(node, graph)) for graph in subgraphs(node)]
        self.scope.sources |= _sources(node, bodies, self.scope)
        if is_onnx(node, "If") and node.input and node.output:
            # PopART takes a condition of any type.
            given, node.input[0] = node.input[0], f"{node.output[0]}/condition"
            to = onnx.TensorProto.BOOL
            self.scope.add(onnx.helper.make_node("Cast", [given], node.input[:1], to=to))
        self.scope.add(node)

    def _lower_subgraph(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> Scope:
        inner = Lowering(body_scope(node, graph, self.scope), self._check, self._conventions)
        for part in graph.node:
            inner.add(part)
        changes_weights = any(old != new for old, new in inner.statistics.items())
        if changes_weights or any(watch.op_type == "Abort" for watch in inner.watches):
            raise popart_exception(
                f"{describe(node)}: abort, copyvarupdate and batch statistics are not supported in "
                "its subgraph. Move them out."
            )
        if inner.watches:
            warnings.warn(f"{describe(node)}: nothing is printed from its subgraph.", stacklevel=2)
        self.collectives += inner.collectives
        del graph.node[:]
        graph.node.extend(inner.scope.nodes)
        return inner.scope

    def _follow_statistics(self, node: onnx.NodeProto) -> None:
        for slot, name in enumerate(node.input[3:5]):
            detached = self.scope.producer(name)
            weight = detached.input[0] if detached and detached.op_type == "StopGradient" else name
            node.input[3 + slot] = self.statistics.setdefault(weight, weight)
            if any(node.output[1 + slot : 2 + slot]):
                self.statistics[weight] = node.output[1 + slot]

    # The ops that reach outside the graph.

    def _copy(self, w: Writer) -> None:
        weight, value = w.inputs(2)
        self.statistics[weight] = w.node.output[0]
        self.copied.add(weight)
        w.finish(w.engine_op("StopGradient", w.reshape(value, w.info(weight).shape())))

    def _print(self, w: Writer) -> None:
        self.watches.append(w.node)
        w.attributes.clear()
        w.finish(w.op("Identity", *w.inputs(1)))

    def _abort(self, w: Writer) -> None:
        self.watches.append(w.node)
        w.node.output[:] = [f"Abort/{len(self.scope.nodes)}"]
        w.finish(w.cast(w.node.input[0] if w.node.input else w.ints(1), DataType.BOOL))

    def _collective(self, w: Writer) -> None:
        """Right for one replica. A session refuses it with more."""
        self.collectives.append(w.node)
        (x,) = w.inputs(1)
        is_whole = w.node.op_type == "ReplicatedAllReduce"
        w.finish(w.op("Identity", x) if is_whole else w.reshape(x, [-1]))


def _sources(
    node: onnx.NodeProto, bodies: list[tuple[onnx.GraphProto, Scope]], outer: Scope
) -> dict[str, list[tuple[Scope, str]]]:
    """For the results of an If, and what a Loop carries: the values that each may become."""
    ends = [[(scope, value.name) for value in graph.output] for graph, scope in bodies]
    if is_onnx(node, "Loop") and ends:
        ends = [ends[0][1:], [(outer, name) for name in node.input[2:]]]
    elif not is_onnx(node, "If"):
        return {}
    return {name: values for name, *values in zip(node.output, *ends, strict=False) if name}


def body_scope(node: onnx.NodeProto, graph: onnx.GraphProto, outer: Scope) -> Scope:
    """A subgraph's scope. What a Loop carries has the type that it starts with, as in PopART."""
    scope = outer.nested()
    scope.declare(graph.input, graph.initializer)
    if is_onnx(node, "Loop"):
        for formal, actual in zip(graph.input, node.input, strict=False):
            may_grow = formal.HasField("type") and declared_info(formal) is None
            if not may_grow and (info := outer.find(actual)):
                scope.declare([value_info(formal.name, info)], [])
    return scope
