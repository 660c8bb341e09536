"""A quick way to learn that a step would be recorded just as it was before.

Recording costs as much as the engine's whole loop over a small cell. A script lists the functions
of `torch` that the step called, with their arguments. To check it, Python runs the step again, and
each call is compared with the script and answered from it. Nothing is computed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recurra._torch.functions import Functions, unrecorded
from recurra._torch.loops.scan import Step
from recurra._torch.reach import PLAIN
from recurra._torch.recorder import Recorder
from recurra._torch.trees import Form, flatten, unflatten

_CONSTANTS = (*PLAIN, type(Ellipsis), torch.layout, torch.memory_format)


class _Departure(BaseException):
    """The step has left the script. It is no Exception, which the step might catch."""


class _Names:
    """Spells out arguments. A tensor from outside is known by the order in which it turns up."""

    def __init__(self, inner: dict[int, int]) -> None:
        self.known = dict(inner)
        """By id: from 0 up those that the step made, and from -1 down the others."""
        self.outer: list[Tensor] = []

    def of(self, argument: Any) -> Any:
        if isinstance(argument, Tensor):
            if (name := self.known.get(id(argument))) is not None:
                return name
            self.known[id(argument)] = ~len(self.outer)
            self.outer.append(argument)
            kind = type(argument), argument.dtype, argument.layout, argument.is_cpu
            return kind, argument.shape, argument.requires_grad
        if isinstance(argument, tuple | list):
            return type(argument), [self.of(item) for item in argument]
        if isinstance(argument, dict):
            return {key: self.of(item) for key, item in argument.items()}
        if isinstance(argument, slice):
            return [self.of(part) for part in (argument.start, argument.stop, argument.step)]
        # Anything else could change unseen, and so equals nothing.
        return (type(argument), argument) if isinstance(argument, _CONSTANTS) else object()

    def of_call(self, func: object, args: Any, kwargs: Any) -> Any:
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
        return func, modes, [self.of(item) for item in args], self.of(kwargs) if kwargs else None


class _Call(NamedTuple):
    spelling: Any
    leaves: list[Any]
    """Those of the result, with a stand-in for each tensor that the step made."""
    outer: list[tuple[int, int]]
    """The leaves that are tensors from outside, and which."""
    form: Form


class Script(NamedTuple):
    calls: list[_Call]
    """The first takes the states and sequences, and the last the step's results."""
    stand_ins: dict[int, int]
    inputs: list[int]
    """Which of the tensors from outside is each input of the graph."""

    def follow(self, step: Step, tensors: Sequence[Sequence[Tensor]]) -> list[Tensor] | None:
        """The graph's inputs, if the step keeps to the script on these states and sequences."""
        prompter = _Prompter(self)
        try:
            given = prompter.answer(None, [_kinds_of(tensors, prompter.names)], None)
            with prompter:
                results = step(*given)
            prompter.answer(None, results, None)
        except (_Departure, Exception):
            return None  # If the fault is the step's, recording it will say so.
        return [prompter.names.outer[position] for position in self.inputs]


def _kinds_of(tensors: Sequence[Sequence[Tensor]], names: _Names) -> Any:
    """Of the states and sequences, but for the number of steps."""
    kinds = [[names.of(tensor) for tensor in part] for part in tensors]
    kinds[1] = [k if isinstance(k, int) else (k[0], k[1][1:], k[2]) for k in kinds[1]]
    return repr(kinds)


class _Prompter(TorchFunctionMode):
    def __init__(self, script: Script) -> None:
        super().__init__()
        self.names = _Names(script.stand_ins)
        self._calls = iter(script.calls)

    def answer(self, func: object, args: Any, kwargs: Any) -> Any:
        call = next(self._calls, None)
        if call is None or self.names.of_call(func, args, kwargs) != call.spelling:
            raise _Departure
        leaves = list(call.leaves)
        for leaf, position in call.outer:
            leaves[leaf] = self.names.outer[position]
        return leaves[0] if call.form is None else unflatten(leaves, call.form)

    def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.answer(func, args, kwargs)


class ScriptWriter(Functions):
    """Writes the script of a step as it is recorded."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._names = _Names({})
        self._calls: list[_Call] = []
        self._made: list[tuple[Tensor, Tensor]] = []
        """Each tensor that the step made, and its stand-in."""
        self._shows_elements = False

    def around(self, step: Step, tensors: Sequence[Sequence[Tensor]]) -> Step:
        """The step, for one call on the first frames of these states and sequences."""

        def noted(*given: Sequence[Tensor]) -> Any:
            with unrecorded():
                kinds = _kinds_of(tensors, self._names)
                self._note(self._names.of_call(None, [kinds], None), given)
            results = step(*given)
            with unrecorded():
                self._note(self._names.of_call(None, results, None), None)
            return results

        return noted

    def call(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.recorder.depth > 1:
            return super().call(name, func, args, kwargs)
        self._shows_elements |= name in ("__repr__", "__format__", "numpy", "__array__")
        spelling = self._names.of_call(func, args, kwargs)
        result = super().call(name, func, args, kwargs)
        with unrecorded():
            self._note(spelling, result)
        return result

    def _note(self, spelling: Any, result: object) -> None:
        (leaves, form), known, outer = flatten(result), self._names.known, []
        for position, leaf in enumerate(leaves):
            if not isinstance(leaf, Tensor):
                self._shows_elements |= isinstance(leaf, torch.SymInt)
                continue
            if id(leaf) not in known:
                known[id(leaf)] = len(self._made)
                self._made.append((leaf, torch.empty(leaf.shape, dtype=leaf.dtype, device="meta")))
            name = known[id(leaf)]
            leaves[position] = self._made[name][1] if name >= 0 else None
            outer += [(position, ~name)] if name < 0 else []
        self._calls.append(_Call(spelling, leaves, outer, form))

    def script(self) -> Script | None:
        """None if the step looks at elements, or makes tensors in ways that no script shows."""
        recorder, known = self.recorder, self._names.known
        held = list(map(recorder.aliases.find, self._names.outer))
        inputs = [owner for owner, _ in recorder.outer]
        if (
            self._shows_elements
            or recorder.graph.guards
            or any(own is not None and own not in inputs for own in held)
            or any(owner not in held for owner in inputs)
        ):
            return None
        stand_ins = {id(stand_in): name for name, (_, stand_in) in enumerate(self._made)}
        return Script(self._calls, stand_ins, [~known[id(owner.tensor)] for owner in inputs])
