"""The Python values that a capture was made under, and what the captured call does to them.

A graph stands for a call only while these are as they were: a dropout rate, a weight of the loss in
a closure, which layers are in training mode. Tensors among them are inputs, and may be replaced.
"""

from __future__ import annotations

import contextlib
import operator
import random
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from recurra._torch.lines import Line, is_library, refusal
from recurra._torch.reach import PLAIN, Place, Reach, is_tensors
from recurra._torch.trees import flatten, unflatten

ABSENT: Any = object()


class Change(NamedTuple):
    place: Place
    old: Any
    new: Any


def _is_same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return isinstance(old, PLAIN) and bool(old == new)


def _ties(tensors: list[Tensor]) -> list[int]:
    first: dict[int, int] = {}
    return [first.setdefault(id(tensor), n) for n, tensor in enumerate(tensors)]


def _at(place: Place) -> Any:
    try:
        return place.holder[place.key]
    except LookupError:
        return ABSENT


class Surroundings:
    """All that can be reached from the roots, as it is now."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.roots = list(roots)
        reach = Reach(self.roots)
        self.namespaces = reach.namespaces
        self.generators, self.tallies = reach.generators, reach.tallies
        self._iterators = reach.iterators
        self._slots = [place for place in reach.places if is_tensors(_at(place))]
        self._places = [place for place in reach.places if not is_tensors(_at(place))]
        self._holders = [place.holder for place in self._places]
        self._keys = [place.key for place in self._places]
        self._values = list(map(_at, self._places))
        self._containers = [container for container, _ in reach.containers]
        self._lengths = list(map(len, self._containers))
        self._container_names = [name for _, name in reach.containers]
        self._sets = [
            (kept, set(kept), name) for kept, name in reach.containers if type(kept) is set
        ]
        self._arrays = [(array, array.tobytes(), name) for array, name in reach.arrays]
        self.tensors: list[Tensor]
        """Those that they hold now, after `hold`."""
        self.tensors, self._form = flatten(list(map(_at, self._slots)))
        self._ties = _ties(self.tensors)

    def hold(self) -> bool:
        """Whether they are as they were, but for which tensors they hold."""
        try:
            values = list(map(operator.getitem, self._holders, self._keys))
            held = [place.holder[place.key] for place in self._slots]
        except LookupError:
            return False
        if not all(map(operator.is_, values, self._values)):
            if not all(map(_is_same, self._values, values)):
                return False
            self._values = values
        if list(map(len, self._containers)) != self._lengths or self._changed_content():
            return False
        if len(held) == len(self.tensors) and all(map(operator.is_, held, self.tensors)):
            return True
        tensors, form = flatten(held)
        if form != self._form or not is_tensors(tensors) or _ties(tensors) != self._ties:
            return False
        self.tensors = tensors
        return True

    def _changed_content(self) -> list[str]:
        names = [name for array, content, name in self._arrays if array.tobytes() != content]
        return names + [name for kept, items, name in self._sets if kept != items]

    def difference(self) -> str:
        """The name of something that is not as it was."""
        names = [change.place.name for change in self._changed_values()] + self._changed_content()
        return next(iter(names + self._resized(list)), "an attribute")

    def _changed_values(self) -> list[Change]:
        changes = map(Change, self._places, self._values, map(_at, self._places))
        return [change for change in changes if not _is_same(change.old, change.new)]

    def _resized(self, kind: Any) -> list[str]:
        entries = zip(self._containers, self._lengths, self._container_names, strict=True)
        return [
            name for kept, length, name in entries if isinstance(kept, kind) and len(kept) != length
        ]

    def watch(self) -> Callable[[], tuple[list[Change], str | None]]:
        """To call while they hold. The function that it gives finds the assignments since then, and
        the name of anything that has changed in another way."""
        keys = [(kept, set(kept)) for kept in self._containers if isinstance(kept, dict)]
        tensors = unflatten(self.tensors, self._form)
        counts = list(map(_at, self.tallies))

        def find_changes() -> tuple[list[Change], str | None]:
            changes = self._changed_values()
            for change in map(Change, self._slots, tensors, map(_at, self._slots)):
                (old, old_form), (new, new_form) = flatten(change.old), flatten(change.new)
                if old_form != new_form or any(map(operator.is_not, old, new)):
                    changes.append(change)
            for kept, old_keys in keys:
                added = [key for key in kept if key not in old_keys]
                changes += [Change(Place(kept, key, str(key)), ABSENT, kept[key]) for key in added]
            tallies = map(Change, self.tallies, counts, map(_at, self.tallies))
            changes += [change for change in tallies if change.old != change.new]
            sequences = [n for n in self._resized(object) if n not in self._resized(dict)]
            return changes, next(iter(sequences + self._changed_content() + self._iterators), None)

        return find_changes


def assign(place: Place, value: object) -> None:
    if value is ABSENT:
        del place.holder[place.key]
    else:
        place.holder[place.key] = value


def random_state(generators: Iterable[Any] = ()) -> list[Any]:
    """That of Python's and NumPy's random numbers."""

    def state_of(generator: Any) -> object:
        if isinstance(generator, random.Random) or generator is random:
            with contextlib.suppress(NotImplementedError):
                return generator.getstate()
            return None
        if isinstance(generator, np.random.Generator):
            return repr(generator.bit_generator.state)
        _, words, *position = generator.get_state()
        return words.tobytes(), position

    return [state_of(generator) for generator in (random, np.random, *generators)]


def refuse_python_randomness(run: Callable[[], object], generators: Iterable[Any] = ()) -> None:
    """`run` has just drawn from one of those. Runs it again, to find the line that does."""
    state, lines = random_state(generators), list[Line]()
    message = (
        "this line draws a random number in Python, which a capture would fix at its first value. "
        "Draw it with torch.rand and choose with torch.where, or pass it in as a tensor."
    )

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if is_library(frame.f_code.co_filename):
            return None
        if lines and random_state(generators) != state:
            raise refusal(message, lines[0])
        lines[:] = [Line(frame.f_code.co_filename, frame.f_lineno)]
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        run()
    finally:
        sys.settrace(previous)
