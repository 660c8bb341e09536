"""The graph that a capture builds: ONNX's ops and the engine's own, over typed values."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from recurra._torch.lines import Line, refusal

ELEMENT_TYPES: dict[torch.dtype, tuple[int, str]] = {
    torch.float32: (1, "float32"),
    torch.uint8: (2, "uint8"),
    torch.int8: (3, "int8"),
    torch.int16: (5, "int16"),
    torch.int32: (6, "int32"),
    torch.int64: (7, "int64"),
    torch.bool: (9, "bool"),
    torch.float16: (10, "float16"),
    torch.float64: (11, "float64"),
}
"""ONNX's number for each, and NumPy's name."""

_NOISE = frozenset(["RandomNormalLike", "RandomUniformLike"])
_RANDOM = _NOISE | {"Dropout"}
OF_SHAPE_ONLY = frozenset(["Shape", "Size"])
_TO_BOOL = frozenset(
    ["Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"]
)

Operand: TypeAlias = "Value | torch.SymInt | float"
Integer: TypeAlias = "int | torch.SymInt"


class Value:
    """A tensor of the graph. Arithmetic on it adds nodes."""

    __slots__ = ("array", "dtype", "graph", "id", "is_open", "node", "shape", "tracked", "varies")

    def __init__(self, graph: Graph, dtype: torch.dtype) -> None:
        self.graph, self.dtype, self.id = graph, dtype, next(graph.ids)
        self.node: Node | None = None
        self.array: NDArray[Any] | None = None
        """The elements of a constant."""
        self.shape: tuple[int, ...] = ()
        """In the call that is captured. Known only of values that stand for PyTorch's tensors."""
        self.is_open = False
        """Whether other calls may give it another shape, or it is computed from such a shape."""
        self.varies = False
        """Whether it is computed from the elements of inputs, or drawn at random."""
        self.tracked = False
        """Whether a gradient passes through it."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def then(self, op_type: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.op(op_type, self, *others, **attributes)

    def like(self, other: Operand) -> Value:
        """The other in this one's element type."""
        return self.graph.typed(other, self.dtype)

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        cast = self.then("Cast", dtype=dtype, to=element_type(dtype))
        cast.shape = self.shape or cast.shape
        return cast

    def where(self, if_true: Operand, if_false: Operand) -> Value:
        """One of the two must be a Value."""
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        if model.dtype == torch.bool:  # ONNX Runtime has no Where for these.
            return self.where(model.like(if_true).to(torch.uint8), if_false).to(torch.bool)
        return self.then("Where", model.like(if_true), model.like(if_false), dtype=model.dtype)

    def stopped(self) -> Value:
        """The same elements, without a gradient."""
        if not self.tracked or self.graph.is_plain:
            return self
        value = self.then("recurra.StopGradient")
        value.tracked, value.shape = False, self.shape or value.shape
        return value

    def as_state(self) -> Value:
        """A copy for a loop's trip to read: whatever it starts as, later trips compute it."""
        state = self.then("Identity")
        state.varies = True
        state.tracked |= self.dtype.is_floating_point and torch.is_grad_enabled()
        return state

    def equals(self, other: Operand) -> Value:
        return self.then("Equal", self.like(other))

    def __add__(self, other: Operand) -> Value:
        return self.then("Add", self.like(other))

    def __sub__(self, other: Operand) -> Value:
        return self.then("Sub", self.like(other))

    def __mul__(self, other: Operand) -> Value:
        return self.then("Mul", self.like(other))

    def __truediv__(self, other: Operand) -> Value:
        return self.then("Div", self.like(other))

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __neg__(self) -> Value:
        return self.then("Neg")

    def __lt__(self, other: Operand) -> Value:
        return self.then("Less", self.like(other))

    def __le__(self, other: Operand) -> Value:
        return self.then("LessOrEqual", self.like(other))

    def __gt__(self, other: Operand) -> Value:
        return self.then("Greater", self.like(other))

    def __ge__(self, other: Operand) -> Value:
        return self.then("GreaterOrEqual", self.like(other))

    def __and__(self, other: Value) -> Value:
        return self.then("And", other)

    def __or__(self, other: Value) -> Value:
        return self.then("Or", other)

    def __invert__(self) -> Value:
        return self.then("Not")


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    op_type: str
    """With its domain and a dot in front, unless that is ONNX's."""
    inputs: Sequence[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]
    line: Line | None
    body: Body | None = None

    def reads(self) -> list[Value]:
        captures = self.body.captures if self.body else []
        return [value for value in self.inputs if value is not None] + captures


class Body(NamedTuple):
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    captures: list[Value]


class Guard(NamedTuple):
    """What Python took for true while it was captured, and must be true of each call."""

    holds: Value
    line: Line
    is_check: bool
    """Whether it only tells a valid call from one that would raise."""


def element_type(dtype: torch.dtype) -> int:
    if dtype not in ELEMENT_TYPES:
        raise refusal(f"the engine has no {dtype}. Use float32 or float64, without autocast.")
    return ELEMENT_TYPES[dtype][0]


class Graph:
    """Nodes in the order in which they were made. One that repeats an earlier one is that one.

    A graph that `is_plain` is for other runtimes, and has only ONNX's ops.
    """

    def __init__(self, is_plain: bool = False) -> None:
        self.is_plain = is_plain
        self.ids = itertools.count()
        self.nodes: list[Node] = []
        self.guards: dict[Value, Guard] = {}
        self.made: dict[Hashable, Any] = {}
        """Each node and constant, by all that defines it."""
        self.line: Line | None = None
        self.is_closed = False
        self.is_in_a_trip = False
        """Whether the nodes that are being added may become a loop's body."""
        self.guards_the_data = False
        """Whether a number that the user's code takes from the data is guarded, not refused."""

    def input(self, dtype: torch.dtype, shape: Sequence[int], is_open: bool = False) -> Value:
        element_type(dtype)
        value = Value(self, dtype)
        value.shape, value.is_open, value.varies = tuple(shape), is_open, True
        self.made[value.id, dtype] = value
        return value

    def constant(self, elements: Any, dtype: torch.dtype) -> Value:
        element_type(dtype)
        with np.errstate(over="ignore"):
            array = np.array(elements, ELEMENT_TYPES[dtype][1])
        key = (dtype, array.shape, array.tobytes())
        if (value := self.made.get(key)) is None:
            value = self.made[key] = Value(self, dtype)
            value.array, value.shape = array, array.shape
        return value

    def typed(self, operand: Operand, dtype: torch.dtype) -> Value:
        if isinstance(operand, torch.SymInt):
            operand = operand.node.value
        return operand.to(dtype) if isinstance(operand, Value) else self.constant(operand, dtype)

    def integers(self, numbers: Iterable[Integer | Value]) -> Value:
        """A shape, or a list of axes or bounds."""
        listed = list(numbers)
        if not any(isinstance(number, Value | torch.SymInt) for number in listed):
            return self.constant(listed, torch.int64)
        parts = [
            self.typed(number, torch.int64).then("Unsqueeze", [0])
            if isinstance(number, Value | torch.SymInt)
            else self.constant([number], torch.int64)
            for number in listed
        ]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def full(self, shape: Sequence[Integer] | Value, number: Operand, dtype: torch.dtype) -> Value:
        return self.typed(number, dtype).then("Expand", shape)

    def count_to(self, end: Operand) -> Value:
        return self.op("Range", *(self.typed(n, torch.int64) for n in (0, end, 1)))

    def op(
        self, op_type: str, *inputs: Any, dtype: torch.dtype | None = None, **attributes: Any
    ) -> Value:
        """An input may be a list of integers. The element type is by default the first input's."""
        if op_type in _TO_BOOL:
            dtype = torch.bool
        elif op_type in OF_SHAPE_ONLY:
            dtype = torch.int64
        return self.node(op_type, inputs, [dtype or inputs[0].dtype], attributes).outputs[0]

    def node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        dtypes: Sequence[torch.dtype],
        attributes: dict[str, Any],
        body: Body | None = None,
    ) -> Node:
        given = [x if x is None or type(x) is Value else self.integers(x) for x in inputs]
        draws = op_type in _RANDOM
        key = (
            op_type,
            *[x and x.id for x in given],
            *[(name, tuple(a) if isinstance(a, list) else a) for name, a in attributes.items()],
            len(dtypes),
            len(self.nodes) if draws or body or op_type == "Identity" else None,
            body and tuple(value.id for value in body.outputs),
        )
        node: Node | None = self.made.get(key)
        if node is not None:
            return node
        node = self.made[key] = Node(op_type, given, [], attributes, self.line, body)
        is_open = varies = tracked = False
        for value in node.reads():
            is_open, varies = is_open or value.is_open, varies or value.varies
            tracked = tracked or value.tracked
        varies = draws or (varies and op_type not in OF_SHAPE_ONLY)
        is_open = is_open or (op_type == "NonZero" and varies)
        for dtype in dtypes:
            node.outputs.append(value := Value(self, dtype))
            value.node, value.is_open, value.varies = node, is_open, varies
            value.tracked = tracked and dtype.is_floating_point and op_type not in _NOISE
        self.nodes.append(node)
        return node

    def body(self, first_node: int, inputs: Sequence[Value], outputs: Sequence[Value]) -> Body:
        """Those of the nodes from `first_node` on that a loop must repeat to give the outputs."""
        inside, nodes = set(inputs), []
        for node in self.nodes[first_node:]:
            if node.outputs[0] in inside:
                continue
            if is_random(node) or not inside.isdisjoint(node.reads()):
                nodes.append(node)
                inside.update(node.outputs)
        nodes = needed(nodes, outputs)
        read = [*(value for node in nodes for value in node.reads()), *outputs]
        captures = list(dict.fromkeys(value for value in read if value not in inside))
        return Body(list(inputs), nodes, list(outputs), captures)

    def _repeat(
        self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], body: Body
    ) -> list[Value]:
        dtypes = [value.dtype for value in body.outputs[op_type == "Loop" :]]
        made = self.node(op_type, inputs, dtypes, attributes, body).outputs
        for value in made:
            value.varies |= any(map(is_random, body.nodes))
        return made

    def loop(
        self,
        first_node: int,
        counter: tuple[Value, int, Value],
        states: tuple[Sequence[Value], Sequence[Value]],
        results: tuple[Sequence[Value], Sequence[Value]],
    ) -> tuple[list[Value], list[Value]]:
        """As `scan`, for trips that are counted. `counter` is the Identity node that a trip reads
        as its number, the first number, and the end. `states` are those inside, and the first."""
        number, start, end = counter
        body = self.body(first_node, [number, *states[0]], [*results[0], *results[1]])
        trip, goes_on = Value(self, torch.int64), Value(self, torch.bool)
        counting = Node("Add", [trip, self.constant(start, torch.int64)], [number], {}, self.line)
        body = Body(
            [trip, goes_on, *states[0]],
            [counting, *body.nodes],
            [goes_on, *body.outputs],
            body.captures,
        )
        made = self._repeat("Loop", [end - start if start else end, None, *states[1]], {}, body)
        return made[: len(results[0])], made[len(results[0]) :]

    def scan(
        self,
        first_node: int,
        inner: tuple[Sequence[Value], Sequence[Value]],
        outer: tuple[Sequence[Value], Sequence[Value]],
        results: tuple[Sequence[Value], Sequence[Value]],
        reverse: bool = False,
    ) -> tuple[list[Value], list[Value]]:
        """Makes a loop of the nodes from `first_node` on, which compute one trip.

        Each argument is a pair of states and of other tensors. `inner` are Identity nodes that the
        trip reads, `outer` the first states and whole sequences, and `results` what the trip gives.
        """
        body = self.body(first_node, [*inner[0], *inner[1]], [*results[0], *results[1]])
        attributes: dict[str, Any] = {"num_scan_inputs": len(inner[1])}
        if reverse:
            attributes["scan_input_directions"] = [1] * len(inner[1])
        if reverse and results[1]:
            attributes["scan_output_directions"] = [1] * len(results[1])
        made = self._repeat("Scan", [*outer[0], *outer[1]], attributes, body)
        return made[: len(results[0])], made[len(results[0]) :]


def is_random(node: Node) -> bool:
    return node.op_type in _RANDOM or (
        node.body is not None and any(map(is_random, node.body.nodes))
    )


def needed(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    """Those of the nodes that the outputs are computed by."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(node.reads())
    return kept[::-1]
