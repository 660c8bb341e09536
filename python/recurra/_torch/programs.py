"""The captures of one function, and the choice among them for each call."""

from __future__ import annotations

import collections
import dataclasses
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recurra import _core
from recurra._core import Error
from recurra._torch.capture import SETTINGS, Capture
from recurra._torch.lines import refusal, user_line
from recurra._torch.surroundings import Surroundings

_MOST_SURROUNDINGS = 8
_MOST_PROGRAMS = 512
_MOST_ARENA_BYTES = 1 << 30
_MOST_SIGNATURES = 1 << 16
# Each that does not fit a call costs a run to find out.
_MOST_RIVALS = 4
# So many open captures in a row that serve no other shape mean that Python needs a size.
_MOST_FUTILE_CAPTURES = 4
_REPEATS_BEFORE_A_WARNING = 8


def as_array(tensor: Tensor) -> NDArray[Any]:
    """Shares the tensor's memory."""
    return tensor.numpy(force=True)


def _kind(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.requires_grad, bool(tensor._backward_hooks)


class Program:
    """A capture in the engine. Its first result is `Capture.guards`, and its outputs follow."""

    def __init__(self, made: Capture, engine: _core.CapturedPass, argument_count: int) -> None:
        self.engine, self.result, self.effects = engine, made.result, made.effects
        self.unrepeatable = made.unrepeatable
        self.guard_lines = [guard.line for guard in made.graph.guards.values()]
        self.inputs: list[Any] = [None] * len(made.inputs)
        """Those of the last run."""
        self.arrays: list[Any] = [None] * len(made.inputs)
        self._fed: list[tuple[int, int]] = []
        self._held: list[tuple[int, Any]] = []
        for n, (_, tensor, position) in enumerate(made.inputs):
            if position is not None and position < argument_count:
                self._fed.append((n, position))
            else:
                self._held.append((n, tensor if position is None else position - argument_count))
        self._kinds = [_kind(made.inputs[n].tensor) for n, _ in self._held]
        self._stamps: list[Any] = []

    def take_tensors(self, held: Sequence[Tensor], on_move: Callable[[], None]) -> bool:
        """Whether the surroundings' tensors are of the kinds that were captured."""
        tensors = [held[where] if type(where) is int else where for _, where in self._held]
        stamps = [(id(tensor), tensor.data_ptr(), _kind(tensor)) for tensor in tensors]
        if stamps != self._stamps:
            if [stamp[2] for stamp in stamps] != self._kinds:
                return False
            on_move()
            for (n, _), tensor in zip(self._held, tensors, strict=True):
                self.inputs[n], self.arrays[n] = tensor, as_array(tensor)
            self._stamps = stamps
        return True

    def take_arguments(self, arguments: Sequence[Any]) -> None:
        for n, position in self._fed:
            self.inputs[n] = given = arguments[position]
            self.arrays[n] = as_array(given) if isinstance(given, Tensor) else np.int64(given)

    def drop_arguments(self) -> None:
        for n, _ in self._fed:
            self.inputs[n] = self.arrays[n] = None


_Builder: TypeAlias = Callable[[Surroundings, Collection[int], bool], Program]
_Ran: TypeAlias = tuple[Program, NDArray[Any], list[NDArray[Any]]]


@dataclasses.dataclass
class _Family:
    """The calls that differ only in shapes and integers."""

    first: Sequence[Hashable]
    changing: set[int] = dataclasses.field(default_factory=set)
    open: list[tuple[dict[int, Hashable], Program]] = dataclasses.field(default_factory=list)
    """Each with the integers that it has fixed."""
    futile: int = 0
    rolls: bool = False


@dataclasses.dataclass
class _Context:
    surroundings: Surroundings
    families: dict[Hashable, _Family] = dataclasses.field(default_factory=dict)
    known: dict[Hashable, list[Program]] = dataclasses.field(default_factory=dict)


def _describe(argument: Any) -> tuple[Any, Hashable]:
    """What a whole family shares, and the rest."""
    if isinstance(argument, Tensor):
        return (argument.dtype, argument.dim()), argument.shape
    if not isinstance(argument, SETTINGS):
        raise Error(
            f"an argument holds a {type(argument).__name__}. Give tensors, arrays, numbers, "
            "strings and None, in tuples, lists, dicts and dataclasses."
        )
    return (int, argument) if type(argument) is int else ((type(argument), argument), None)


class Programs:
    """`roots` lead to all that the function may read. `on_move` hears that such a tensor moved."""

    def __init__(self, roots: Sequence[object], on_move: Callable[[], None]) -> None:
        self._roots, self._on_move = roots, on_move
        self._contexts: list[_Context] = []
        self._by_age: collections.OrderedDict[Program, None] = collections.OrderedDict()
        self._captured: set[Hashable] = set()
        self._repeats = 0
        self._cause = ""

    def run(
        self,
        purpose: Hashable,
        arguments: Sequence[Any],
        build: _Builder,
        execute: Callable[[Program], list[NDArray[Any]]],
    ) -> tuple[Program, list[NDArray[Any]]]:
        """Runs a program that fits the call, and gives its outputs.

        `build` captures one for this `purpose`, with the arguments at some positions open, and with
        Python's loops rolled up or not.
        """
        context = self._find_context()
        described = list(map(_describe, arguments))
        kin, own = (purpose, *[d[0] for d in described]), tuple([d[1] for d in described])
        known = context.known.setdefault((kin, own), [])
        family = context.families.setdefault(kin, _Family(own))

        def attempt(program: Program) -> list[NDArray[Any]]:
            program.take_arguments(arguments)
            return execute(program)

        for program in self._candidates(known, family, own):
            if not program.take_tensors(context.surroundings.tensors, self._on_move):
                continue
            try:
                flags, *outputs = attempt(program)
            except Error:
                continue  # If the fault is the call's, PyTorch will say so.
            if flags.all():
                self._by_age.move_to_end(program)
                if not known or known[0] is not program:
                    family.futile *= program in known
                    known[:] = [program, *(p for p in known if p is not program)][:_MOST_RIVALS]
                self._repeats = 0
                return program, outputs
            self._cause = "what Python reads at {}:{}".format(
                *program.guard_lines[flags.argmin() - 1]
            )

        program, flags, outputs = self._build(context, family, own, build, attempt)
        if not flags.all():
            raise refusal(
                "what this line assumes does not hold of the values in the engine. Keep Python's "
                "decisions clear of random numbers and of rounding.",
                program.guard_lines[flags.argmin() - 1],
            )
        if program.unrepeatable is not None:
            self._cause = repr(program.unrepeatable)
        else:
            known[:] = [program, *known][:_MOST_RIVALS]
            self._keep(program)
        self._count_capture((kin, own))
        return program, outputs

    def _find_context(self) -> _Context:
        for position, context in enumerate(self._contexts):
            if context.surroundings.hold():
                self._contexts.insert(0, self._contexts.pop(position))
                if len(context.known) > _MOST_SIGNATURES:
                    context.known.clear()
                return context
        if self._contexts:
            self._cause = repr(self._contexts[0].surroundings.difference())
        self._contexts.insert(0, _Context(Surroundings(self._roots)))
        for context in self._contexts[_MOST_SURROUNDINGS:]:
            for programs in context.known.values():
                for program in programs:
                    self._by_age.pop(program, None)
        del self._contexts[_MOST_SURROUNDINGS:]
        return self._contexts[0]

    def _candidates(
        self, known: list[Program], family: _Family, own: Sequence[Hashable]
    ) -> Iterator[Program]:
        yield from (program for program in known if program in self._by_age)
        for fixed, program in family.open:
            fits = all(own[position] == number for position, number in fixed.items())
            if fits and program in self._by_age and program not in known:
                yield program

    def _build(
        self,
        context: _Context,
        family: _Family,
        own: Sequence[Hashable],
        build: _Builder,
        attempt: Callable[[Program], list[NDArray[Any]]],
    ) -> _Ran:
        """Captures a program, and runs it for its guards and outputs.

        The first shapes get a graph of their own, and other ones a graph for all. If that has
        served no other, Python's loops are rolled up in the next.
        """

        def run(open: Collection[int], rolls: bool) -> _Ran:
            program = build(context.surroundings, open, rolls)
            program.take_tensors(context.surroundings.tensors, self._on_move)
            flags, *outputs = attempt(program)
            return program, flags, outputs

        family.changing |= {n for n, first in enumerate(family.first) if own[n] != first}
        if own == family.first or family.futile >= _MOST_FUTILE_CAPTURES:
            family.open *= family.futile < _MOST_FUTILE_CAPTURES
            return run((), False)
        open = family.changing | {n for n, p in enumerate(own) if isinstance(p, torch.Size) and p}
        family.rolls |= family.futile > 0
        family.futile += 1
        for rolls in [True, False] if family.rolls else [False]:
            try:
                program, flags, outputs = run(open, rolls)
            except Exception:
                continue  # Some code takes nothing but a true int. A call's own fault comes again.
            if flags.all():
                fixed = {n: part for n, part in enumerate(own) if n not in open}
                family.open = [(fixed, program), *family.open][: 2 * _MOST_RIVALS]
                return program, flags, outputs
        return run((), False)

    def _keep(self, program: Program) -> None:
        self._by_age[program] = None
        total = sum(kept.engine.arena_bytes() for kept in self._by_age)
        while len(self._by_age) > _MOST_PROGRAMS or (
            total > _MOST_ARENA_BYTES and len(self._by_age) > _MOST_RIVALS
        ):
            oldest, _ = self._by_age.popitem(last=False)
            total -= oldest.engine.arena_bytes()
            for context in self._contexts:
                for programs in context.known.values():
                    programs[:] = [kept for kept in programs if kept is not oldest]
                for family in context.families.values():
                    family.open = [entry for entry in family.open if entry[1] is not oldest]

    def _count_capture(self, signature: Hashable) -> None:
        self._repeats += signature in self._captured
        if len(self._captured) < _MOST_SIGNATURES:
            self._captured.add(signature)
        if self._repeats == _REPEATS_BEFORE_A_WARNING:
            warnings.warn_explicit(
                f"the module is captured anew on every call, which is slow, since {self._cause} "
                "keeps changing. Hold it in a tensor, which may change freely.",
                RuntimeWarning,
                *user_line(),
            )
