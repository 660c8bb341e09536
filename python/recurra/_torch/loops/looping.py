"""Captures a Python `for` over a size as one loop of the engine, which serves every length.

Two trips run. If Python then holds what it held after one, but for tensors, each further trip would
repeat the second, and is left to the engine. Otherwise the size is fixed, and the loop runs on.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra._torch.aliases import Owner, owner_of
from recurra._torch.functions import Functions, unrecorded
from recurra._torch.lines import asking_frame, is_library, refusal
from recurra._torch.loops.source import JOINS, Source, begins_a_loop, source_of
from recurra._torch.loops.steps import Shadow, Steps, shadowing
from recurra._torch.loops.trips import Passed, Trip, roll
from recurra._torch.loops.variables import Variables
from recurra._torch.recorder import Recorder
from recurra._torch.sizes import Size, current, now, require, size
from recurra._torch.surroundings import Surroundings

aten = torch.ops.aten
# The files of PyTorch through which a tensor's methods arrive.
_PASSING_ON = tuple(m.__file__ for m in (torch._tensor, torch.overrides, torch.functional))


class _Run(NamedTuple):
    """The items of a list from `start` to `end` stand for all the frames of `stack`."""

    items: list[Any]
    start: int
    end: int
    stack: Tensor
    versions: dict[Owner, int]
    """Those of the items' memory, which a later write would part from the stack's."""


def _calling_frame() -> FrameType:
    frame = asking_frame()
    while frame.f_back is not None and frame.f_code.co_filename in _PASSING_ON:
        frame = asking_frame(frame.f_back)
    return frame


def _source(frame: FrameType) -> Source | None:
    file = frame.f_code.co_filename
    return None if is_library(file) else source_of(frame.f_code, file)


def _resolve(frame: FrameType, callee: ast.expr) -> str | None:
    root = callee.value if isinstance(callee, ast.Attribute) else callee
    code = frame.f_code
    if not isinstance(root, ast.Name) or root.id in (*code.co_varnames, *code.co_cellvars):
        return None
    found = frame.f_locals.get(root.id, frame.f_globals.get(root.id))
    if isinstance(callee, ast.Attribute):
        return callee.attr if found is torch else None
    if isinstance(found, Shadow):
        return found.name
    return next((name for name in JOINS if found is getattr(torch, name)), None)


class Looping(Functions):
    """The methods that start with `on_` answer for a built-in, or give None to leave it to that."""

    def __init__(self, surroundings: Surroundings, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._surroundings = surroundings
        self._runs: list[_Run] = []

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        with shadowing(self._surroundings.namespaces), super().capturing():
            yield

    # Sequences.

    def _may_be_steps(self) -> bool:
        frame = _calling_frame()
        source = _source(frame)
        return source is not None and source.only_loops_over(
            frame.f_lineno, functools.partial(_resolve, frame)
        )

    def _size(self, tensor: Tensor, axis: int) -> Any:
        with unrecorded():
            is_open = tensor.dim() > 0 and self.recorder.is_open(tensor)
            return size(self.recorder.value(tensor), axis) if is_open else None

    def _rows(self, tensor: Tensor, dim: int = 0) -> Steps | None:
        count = self._size(tensor, dim)
        return (
            None if count is None else Steps(count, lambda n: tensor.select(dim, n), self._iterate)
        )

    def _steps(self, sequence: object) -> Steps | None:
        if isinstance(sequence, Tensor):
            return self._rows(sequence)
        return sequence if isinstance(sequence, Steps) else None

    def _frames(self, name: str, tensor: Tensor, number: Any = None, dim: int = 0) -> Steps | None:
        """For a `split` or `chunk` that takes one frame at a time."""
        count = self._size(tensor, dim)
        if count is None or not isinstance(number, int if name == "split" else Size):
            return None
        if number != (1 if name == "split" else count):
            return None
        return Steps(count, lambda n: aten.slice.Tensor(tensor, dim, n, n + 1), self._iterate)

    def on_range(self, *bounds: Any) -> Steps | None:
        numbers: list[Any] = list(map(current, bounds))
        if not (1 <= len(numbers) <= 3 and all(isinstance(n, int | Size) for n in numbers)):
            return None
        start, stop, step = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
        if Size not in (type(start), type(stop)) or type(step) is not int or step == 0:
            return None
        if not self._may_be_steps():
            return None
        span = stop if len(numbers) == 1 else stop - start if step > 0 else start - stop
        count: Any = span if abs(step) == 1 else (span + abs(step) - 1) // abs(step)
        if count < 0:
            return None
        if len(numbers) == 1:
            return Steps(count, lambda n: n, self._iterate)
        return Steps(count, lambda n: start + n * step, self._iterate)

    def on_zip(self, *sequences: Any, strict: bool = False) -> Steps | None:
        parts = [steps for steps in map(self._steps, sequences) if steps is not None]
        if not parts or len(parts) != len(sequences) or not self._may_be_steps():
            return None
        if strict and any(part.count != parts[0].count for part in parts):
            return None
        count = min(part.count for part in parts)
        return parts[0].mapped(lambda n: tuple(part.item(n) for part in parts), count)

    def on_enumerate(self, iterable: Any, start: Any = 0) -> Steps | None:
        steps = self._steps(iterable)
        if steps is None or not self._may_be_steps():
            return None
        return steps.mapped(lambda n: (n + start, steps.item(n)))

    def on_reversed(self, sequence: Any) -> Steps | None:
        steps = self._steps(sequence)
        if steps is None or not self._may_be_steps():
            return None
        return steps.mapped(lambda n: steps.item(steps.count - 1 - n))

    def on_len(self, sized: Any) -> Any:
        if (steps := self._steps(sized)) is not None:
            return steps.count
        runs = [run for run in self._runs if run.items is sized]
        extra = [self._size(run.stack, 0) - (run.end - run.start) for run in runs]
        return sum(extra, len(sized)) if runs else None

    def call(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if name in JOINS and args and any(run.items is args[0] for run in self._runs):
            return self._join(name == "stack", *args, **kwargs)
        if name in ("unbind", "split", "chunk") and self.recorder.depth == 1 and args:
            steps = self._rows(*args, **kwargs) if name == "unbind" else None
            if name != "unbind" and kwargs.keys() <= {"dim"}:
                steps = self._frames(name, *args, **kwargs)
            if steps is not None and self._may_be_steps():
                return steps
        return super().call(name, func, args, kwargs)

    def _join(self, adds_axis: bool, items: list[Tensor], dim: int = 0, axis: int = 0) -> Tensor:
        dim = (dim or axis) % (items[0].dim() + adds_axis)
        parts: list[Tensor] = []
        done = 0

        def take_items(end: int) -> None:
            parts.extend(item.unsqueeze(dim) if adds_axis else item for item in items[done:end])

        with self:
            for run in [run for run in self._runs if run.items is items]:
                if any(owner.version != version for owner, version in run.versions.items()):
                    raise refusal("a tensor was changed in place after a loop had collected it.")
                take_items(run.start)
                frames, done = run.stack.movedim(0, dim), run.end
                parts.append(frames if adds_axis else frames.flatten(dim, dim + 1))
            take_items(len(items))
            return torch.cat(parts, dim)

    # Loops.

    def _iterate(self, steps: Steps) -> Iterator[Any]:
        frame = _calling_frame()
        source = _source(frame)
        loop = source.loop_at(frame.f_lineno) if source is not None else None
        if source is None or loop is None or now(steps.count) < 2 or not begins_a_loop(frame):
            return map(steps.item, range(len(steps)))
        resolve = functools.partial(_resolve, frame)
        return self._trips(steps, Variables(frame, source, loop, resolve, self.recorder.aliases))

    def _trips(self, steps: Steps, variables: Variables) -> Iterator[Any]:
        graph, count = self.recorder.graph, steps.count.node.value
        require(count > 0)
        first = Trip(graph, 0)
        yield steps.item(Size.of(first.number, 0))
        first.close()
        has_second = count > 1
        is_asked_elsewhere = has_second in graph.guards
        require(has_second)
        second = Trip(graph, 1)
        with unrecorded():
            may_repeat = variables.after_first_trip()
            find_changes = Surroundings([*self._surroundings.roots, *variables.objects]).watch()
        runs = len(self._runs)
        yield steps.item(Size.of(second.number, 1))
        second.close()
        with unrecorded():
            may_repeat = may_repeat and find_changes() == ([], None)
            may_repeat = may_repeat and not variables.holds_any(
                [r.items for r in self._runs[runs:]]
            )
            first_trip = self._roll([first, second], steps.count, variables) if may_repeat else None
        if first_trip is None:
            yield from map(steps.item, range(2, len(steps)))
        elif first_trip == 0 and not is_asked_elsewhere:
            del graph.guards[has_second]

    def _roll(self, trips: list[Trip], count: Size, variables: Variables) -> int | None:
        """The trip from which the engine's loop starts, if one can."""
        recorder, left = self.recorder, variables.after_second_trip()
        if left is None:
            return None
        passed = [Passed(first, taken, recorder.value(tensor)) for first, taken, tensor in left]
        lists = [(items, recorder.value(items[-1])) for items in variables.growing.values()]
        rolled = roll(trips, passed, [value for _, value in lists], count)
        if rolled is None:
            return None
        for (*_, tensor), last in zip(left, rolled.last, strict=True):
            recorder.aliases.replace(tensor, last)
        for items, value in lists:
            stack = items[-1].expand(now(count) - rolled.first_trip, *items[-1].shape).clone()
            recorder.aliases.add_owner(stack, rolled.stacks[value])
            start = len(items) - 2 + rolled.first_trip
            owners = [owner_of(recorder.held(item)) for item in items[start:]]
            versions = {owner: owner.version for owner in owners}
            self._runs.append(_Run(items, start, len(items), stack, versions))
        return rolled.first_trip
