"""One call of a Python function, as a graph with all that the call reads and changes."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra._torch.functions import Functions
from recurra._torch.graph import Graph, Value
from recurra._torch.lines import refusal
from recurra._torch.reach import PLAIN, Place
from recurra._torch.recorder import Recorder
from recurra._torch.sizes import Size, current
from recurra._torch.surroundings import (
    ABSENT,
    Change,
    Surroundings,
    assign,
    random_state,
    refuse_python_randomness,
)
from recurra._torch.trees import Form, flatten, unflatten

SETTINGS = (*PLAIN, enum.Enum)
"""What a call may take and give besides tensors."""


class Input(NamedTuple):
    value: Value
    tensor: Tensor
    """What it was in the captured call."""
    position: int | None
    """Among the arguments and then the surroundings' tensors. Otherwise it is always `tensor`."""


class Output(NamedTuple):
    """Stands for one of `Capture.outputs`."""

    position: int
    is_number: bool


class Template(NamedTuple):
    """Nested values, some of which are outputs."""

    leaves: list[Any]
    form: Form

    def fill(self, outputs: Sequence[Tensor]) -> Any:
        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Output):
                return leaf
            return int(outputs[leaf.position]) if leaf.is_number else outputs[leaf.position]

        return unflatten(map(filled, self.leaves), self.form)


@dataclasses.dataclass
class Effects:
    """What a call does besides giving its result."""

    writes: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    """The positions of each input that it changes in place, and of the output that it becomes."""
    assignments: list[tuple[Place, Template]] = dataclasses.field(default_factory=list)
    increments: list[tuple[Place, int]] = dataclasses.field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.writes or self.assignments or self.increments)

    def apply(self, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        for target, source in self.writes:
            inputs[target].detach().copy_(outputs[source])
        for place, template in self.assignments:
            assign(place, template.fill(outputs))
        for place, step in self.increments:
            place.holder[place.key] += step


@dataclasses.dataclass
class Capture:
    """Making one leaves tensors, attributes and random state unchanged, but for `unrepeatable`."""

    graph: Graph
    inputs: list[Input] = dataclasses.field(default_factory=list)
    outputs: list[Value] = dataclasses.field(default_factory=list)
    result: Template = dataclasses.field(default_factory=lambda: Template([None], None))
    effects: Effects = dataclasses.field(default_factory=Effects)
    changes: list[Change] = dataclasses.field(default_factory=list)
    """What the captured call itself assigned."""
    unrepeatable: str | None = None
    """The name of something that the call has changed in a way that `effects` cannot repeat."""

    def output(self, value: Value, is_number: bool = False) -> Output:
        self.outputs.append(value)
        return Output(len(self.outputs) - 1, is_number)

    def template(self, recorder: Recorder, tree: object) -> Template:
        def marked(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return self.output(recorder.value(leaf))
            if isinstance(leaf := current(leaf), Size):
                return self.output(leaf.node.value, is_number=True)
            return leaf

        leaves, form = flatten(tree)
        return Template(list(map(marked, leaves)), form)

    def guards(self) -> Value:
        """A flag for each of the graph's guards, after one that is always true."""
        flags = [self.graph.constant(True, torch.bool), *self.graph.guards]
        return self.graph.op("Concat", *(flag.then("Reshape", [1]) for flag in flags), axis=0)


def _uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Makes what `torch.compile` has wrapped run as it was written."""
    is_in_use = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_in_use else contextlib.nullcontext()


def _foreign(leaves: Iterable[object]) -> list[object]:
    return [leaf for leaf in leaves if not isinstance(leaf, (*SETTINGS, Tensor))]


def _note_changes(made: Capture, recorder: Recorder, tallies: Sequence[Place]) -> None:
    for place, old, new in made.changes:
        if any(place is tally for tally in tallies) and type(new) is int:
            made.effects.increments.append((place, new - old))
        elif new is ABSENT or _foreign(flatten(new)[0]):
            made.unrepeatable = place.name
            continue
        else:
            made.effects.assignments.append((place, made.template(recorder, new)))
        assign(place, old)


def capture(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    surroundings: Surroundings,
    wants_gradient: Callable[[Tensor], bool],
    *,
    open: Collection[int] = (),
    is_plain: bool = False,
    mode: Callable[[Recorder], Functions] = Functions,
) -> Capture:
    """Captures `function(*arguments)`, which are tensors and settings, while `surroundings` hold.

    `open` are the positions of the tensors whose shapes, and of the integers whose values, other
    calls may change.
    """
    find_changes, state = surroundings.watch(), random_state(surroundings.generators)
    places = {id(t): n for n, t in reversed(list(enumerate(surroundings.tensors, len(arguments))))}

    def run() -> tuple[Capture, Functions]:
        made = Capture(Graph(is_plain))
        recorder, given = Recorder(made.graph, wants_gradient), list(arguments)
        for position, argument in enumerate(arguments):
            if isinstance(argument, Tensor):
                # An object of its own, though the same tensor be given twice.
                given[position] = argument.detach().resolve_neg()
                recorder.add_input(given[position], position in open)
                places[id(given[position])] = position
            elif position in open:
                number = torch.tensor(argument)
                value = recorder.add_input(number, is_open=True).value
                value.varies, places[id(number)] = False, position
                given[position] = Size.of(value, argument)
        try:
            with _uncompiled(), (functions := mode(recorder)).capturing():
                result = function(*given)
            for leaf in _foreign(flatten(result)[0]):
                raise refusal(
                    f"forward gives a {type(leaf).__name__}. Return tensors, in tuples, lists, "
                    "dicts and dataclasses."
                )
            made.result = made.template(recorder, result)
            made.changes, made.unrepeatable = find_changes()
            _note_changes(made, recorder, surroundings.tallies)
            for position, (owner, value) in enumerate(recorder.outer):
                made.inputs.append(Input(value, owner.tensor, places.get(id(owner.tensor))))
                if owner.version:
                    final = made.output(recorder.aliases.read(owner))
                    made.effects.writes.append((position, final.position))
        except BaseException:
            for place, old, _ in find_changes()[0]:
                assign(place, old)
            raise
        finally:
            made.graph.is_closed = True
        return made, functions

    made, functions = run()
    if not functions.allows_python_randomness and random_state(surroundings.generators) != state:
        refuse_python_randomness(run, surroundings.generators)
    return made
