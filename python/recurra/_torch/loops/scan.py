"""Records one call of a step function as a Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from recurra._torch.functions import unrecorded
from recurra._torch.graph import Value
from recurra._torch.lines import refusal
from recurra._torch.reach import is_tensors
from recurra._torch.recorder import Recorder
from recurra._torch.surroundings import Surroundings
from recurra._torch.trees import flatten

Step: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor]], tuple[list[Tensor], list[Tensor]]]
"""From states and frames to the next states and the results."""


def watch_python_state(step: object, recorder: Recorder) -> Callable[[], None]:
    """The function that it gives raises if the step has since left something for the next one."""
    surroundings = Surroundings([step])
    find_changes = surroundings.watch()

    def check() -> None:
        changes, name = find_changes()
        for place, old, _ in changes:
            # A weight that a hook computes anew is replaced without being read.
            is_unread = is_tensors(old) and not any(map(recorder.aliases.find, flatten(old)[0]))
            if not is_unread and not any(place is tally for tally in surroundings.tallies):
                name = place.name
        if name is not None:
            raise refusal(
                f"the step changes {name!r}, but Python runs it for one time step only. Carry that "
                "in the state, or pass it among the sequences."
            )

    return check


def record_scan(
    recorder: Recorder,
    step: Step,
    states: Sequence[Tensor],
    sequences: Sequence[Tensor],
    reverse: bool,
) -> tuple[list[tuple[Tensor, Value]], list[tuple[Tensor, Value]]]:
    """Gives the final states and the stacked results, each with what the first trip made of it."""
    graph, aliases = recorder.graph, recorder.aliases
    with unrecorded():
        outer = [[recorder.operand(tensor) for tensor in part] for part in (states, sequences)]
        first_node, first_guard = len(graph.nodes), len(graph.guards)
        earlier = aliases.versions(), aliases.known()
        index = graph.constant(-int(reverse), torch.int64)
        old = [value.as_state() for value in outer[0]]
        frames = [value.then("Gather", index).then("Identity") for value in outer[1]]
        given = [tensor.clone() for tensor in (*states, *(x[-int(reverse)] for x in sequences))]
        for tensor, value in zip(given, old + frames, strict=True):
            aliases.add_owner(tensor, value)
    new, ys = step(given[: len(old)], given[len(old) :])
    with unrecorded():
        results = [[recorder.value(tensor) for tensor in part] for part in (new, ys)]
    if aliases.written_since(*earlier):
        raise refusal(
            "the step changes a tensor from outside in place, as a batch norm in training does, "
            "but Python runs it for one time step only. Carry that tensor in the state."
        )
    is_ragged = any(node.op_type == "NonZero" for node in graph.nodes[first_node:])
    for guard in list(graph.guards.values())[first_guard:]:
        if not guard.is_check and (guard.holds.varies or is_ragged):
            raise refusal(
                "this line hands Python something that the data decides, which may differ from "
                "one time step to the next. Keep it a tensor, and choose with torch.where.",
                guard.line,
            )
    final, stacked = graph.scan(
        first_node, (old, frames), (outer[0], outer[1]), (results[0], results[1]), reverse
    )
    return list(zip(new, final, strict=True)), list(zip(ys, stacked, strict=True))
