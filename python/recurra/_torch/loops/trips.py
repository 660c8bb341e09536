"""Makes the engine's loop out of the nodes that the first two trips of a Python loop have added."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch

from recurra._torch.graph import OF_SHAPE_ONLY, Graph, Node, Value, is_random
from recurra._torch.sizes import Size, every, require

# All inputs but the first decide the shapes of these.
_SHAPING = frozenset(["Expand", "Pad", "Range", "Reshape", "Slice", "Split", "Tile", "TopK"])


@dataclasses.dataclass
class Trip:
    """The part of the graph that one trip adds, from when this is made until `close`."""

    graph: Graph
    index: int

    def __post_init__(self) -> None:
        self.first_node, self._first_guard = len(self.graph.nodes), len(self.graph.guards)
        self.number = self.graph.constant(self.index, torch.int64).then("Identity")
        self.number.is_open = True
        self.guards: list[Value] = []
        self._is_nested, self.graph.is_in_a_trip = self.graph.is_in_a_trip, True

    def close(self) -> None:
        self.graph.is_in_a_trip = self._is_nested
        self.guards = list(self.graph.guards)[self._first_guard :]

    def guards_on_number(self) -> list[Value]:
        counted = _changing(self.graph.nodes[self.first_node :], [self.number])
        return [holds for holds in self.guards if holds in counted and not holds.varies]


class Passed(NamedTuple):
    """A tensor that a trip leaves for the next one."""

    first: Value
    """What the first trip left."""
    taken: Value
    """An Identity of that, which the second one read."""
    second: Value


class Rolled(NamedTuple):
    last: list[Value]
    """Each passed tensor after the loop."""
    stacks: dict[Value, Value]
    """By `Passed.second`, its values on all the trips of the engine's loop."""
    first_trip: int
    """The first of those."""


def _changing(nodes: Sequence[Node], sources: Sequence[Value]) -> set[Value]:
    """The values whose elements differ from trip to trip, if no shape does."""
    found = set(sources)
    for node in nodes:
        if node.op_type not in OF_SHAPE_ONLY and (
            is_random(node) or not found.isdisjoint(node.reads())
        ):
            found.update(node.outputs)
    return found


def _needs_its_own_plan(node: Node, changing: set[Value]) -> bool:
    """Whether the engine would do better with the trips written out."""
    moving = [value in changing for value in node.inputs]
    if node.op_type == "Slice" and moving[1:3] == [True, True]:
        axes, shape = node.inputs[3], node.outputs[0].shape
        return not (shape and axes and axes.array is not None and shape[axes.array[0]] == 1)
    if node.op_type == "ScatterElements" and "axis" not in node.attributes:
        return moving[1]  # A write through a view, which copies the whole tensor.
    if node.op_type in ("NonZero", "Range"):
        return any(moving)
    return node.op_type in _SHAPING and any(moving[1:])


def _first_states(
    pairs: list[tuple[Value, Value]],
    numbers: tuple[Value, Value],
    inside: set[Value],
    states: Sequence[Value],
) -> list[Value] | None:
    """With which states the second trip's values would be the first's that they are paired with."""
    twins = dict([numbers])
    while pairs:
        second, first = pairs.pop()
        if second in twins or second not in inside:
            if twins.get(second, second) is not first:
                return None
            continue
        twins[second], ours, theirs = first, second.node, first.node
        if second in states:
            continue
        if ours is None or theirs is None or ours.body or theirs.body:
            return None
        forms = [
            (node.op_type, node.attributes, [x is None for x in node.inputs], len(node.outputs))
            for node in (ours, theirs)
        ]
        if forms[0] != forms[1] or ours.outputs.index(second) != theirs.outputs.index(first):
            return None
        pairs += zip(ours.reads(), theirs.reads(), strict=True)
    fits = [(twins[s].shape, twins[s].dtype) == (s.shape, s.dtype) for s in states if s in twins]
    return [twins[state] for state in states] if all(fits) and len(fits) == len(states) else None


def roll(
    trips: Sequence[Trip], passed: Sequence[Passed], collected: Sequence[Value], count: Size
) -> Rolled | None:
    """Repeats the second trip up to `count`. The first joins the loop too if it does the same.

    `collected` are values of the second trip that are wanted of every trip.
    """
    first, second = trips
    graph, sources = second.graph, [second.number, *(tensor.taken for tensor in passed)]
    nodes = graph.nodes[second.first_node :]
    changing = _changing(nodes, sources)
    # A guard that asks for one trip's number, as `layers[t]` does, cannot hold on the next.
    if any(_needs_its_own_plan(node, changing) for node in nodes) or any(
        holds.node and holds.node.op_type == "Equal" for holds in second.guards_on_number()
    ):
        return None
    whole = graph.body(second.first_node, sources, [*(t.second for t in passed), *second.guards])
    inside = {*sources, *(value for node in whole.nodes for value in node.outputs)}
    read = {*whole.outputs, *(value for node in whole.nodes for value in node.reads())}
    states = [tensor for tensor in passed if tensor.taken in read]

    starts, asked = None, [trip.guards_on_number() for trip in (second, first)]
    if len(asked[0]) == len(asked[1]):
        pairs = [*((tensor.second, tensor.first) for tensor in passed), *zip(*asked, strict=True)]
        numbers = second.number, first.number
        starts = _first_states(pairs, numbers, inside, [state.taken for state in states])
    first_trip = int(starts is None)
    # A saved model drops the guards on shapes, and those that only find invalid data.
    kinds: dict[tuple[bool, bool], list[Value]] = {}
    for check in [holds for holds in second.guards if holds in inside]:
        kinds.setdefault((check in changing, graph.guards.pop(check).is_check), []).append(check)
    holds = {kind: functools.reduce(operator.and_, checks) for kind, checks in kinds.items()}
    rest = [tensor.second for tensor in passed if tensor not in states]
    stacked = list(dict.fromkeys([*rest, *collected, *holds.values()]))
    final, stacks = graph.loop(
        second.first_node,
        (second.number, first_trip, count.node.value),
        ([s.taken for s in states], starts or [s.first for s in states]),
        ([s.second for s in states], stacked),
    )
    by_value = dict(zip(stacked, stacks, strict=True))
    for (changes, is_check), flags in holds.items():
        always = every(by_value[flags])
        always.varies = changes
        require(always, is_check)
    finals = dict(zip(states, final, strict=True))
    end = graph.constant(-1, torch.int64)
    last = [finals.get(tensor) or by_value[tensor.second].then("Gather", end) for tensor in passed]
    return Rolled(last, by_value, first_trip)
