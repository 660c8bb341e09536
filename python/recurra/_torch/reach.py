"""Finds the Python values that a call can read besides its arguments.

It follows objects, closures and globals from the functions that will run, but only by the names
that the user's code holds, so that a data set which merely lies nearby is not taken in.
"""

from __future__ import annotations

import collections
import dis
import functools
import random
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recurra._torch.lines import is_library

PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, np.generic)
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
# PyTorch's recurrent layers bring these up to date by themselves.
_CACHES = frozenset(["_flat_weights", "_flat_weight_refs", "_flat_weights_names", "_all_weights"])
_OF_EVERY_MODULE = frozenset(vars(nn.Module())) - {"_non_persistent_buffers_set"}
_LOOKS_UP_ANY_NAME = frozenset(["getattr", "vars", "__dict__"])


class Attributes:
    """An object's attributes, by subscript. A closure's cell has one, `cell_contents`."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self._owner, name)
        except (AttributeError, ValueError):
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: object) -> None:
        setattr(self._owner, name, value)


class Place(NamedTuple):
    """`holder[key]`, which code knows as `name`."""

    holder: Any
    key: Any
    name: str


class _Uses(NamedTuple):
    globals: frozenset[str]
    names: frozenset[str]
    added_to: frozenset[str]
    """As in `name += 1` or `name.append(x)`."""
    reads: frozenset[str]
    """Those that are loaded for anything else."""


@functools.lru_cache(maxsize=1024)
def _uses(code: types.CodeType) -> _Uses:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    loads, additions = collections.Counter[str](), collections.Counter[str]()
    for n, step in enumerate(steps):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_DEREF"):
            loads[step.argval] += 1
            additions[step.argval] += steps[n + 1].argval == "append"
        elif step.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"):
            before = steps[max(n - 2, 0) : n]
            additions[step.argval] += any(s.argrepr in ("+=", "-=") for s in before)
    own = _Uses(
        frozenset(step.argval for step in steps if step.opname.endswith("_GLOBAL")),
        frozenset([*code.co_names, *(text for text in code.co_consts if isinstance(text, str))]),
        frozenset(+additions),
        frozenset(loads - additions),
    )
    inner = [_uses(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return _Uses(*(frozenset().union(*sets) for sets in zip(own, *inner, strict=True)))


def _is_foreign(owner: object) -> bool:
    """For a class or a Python module."""
    module = owner if isinstance(owner, types.ModuleType) else sys.modules.get(owner.__module__)
    file = getattr(module, "__file__", None)
    return is_library(file) if file else getattr(module, "__name__", "") in sys.stdlib_module_names


def is_tensors(value: object) -> bool:
    """Whether it is a tensor, or tuples and lists of nothing else."""
    if isinstance(value, tuple | list):
        return bool(value) and all(map(is_tensors, value))
    return isinstance(value, Tensor)


class Reach:
    """What can be reached from the roots."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.places: list[Place] = []
        self.tallies: list[Place] = []
        """Integers that the code adds to, and never reads."""
        self.containers: list[tuple[Any, str]] = []
        self.arrays: list[tuple[Any, str]] = []
        self.generators: list[Any] = []
        self.iterators: list[str] = []
        """The names of those that the code may advance, whose state nothing shows."""
        self.namespaces: list[dict[str, Any]] = []
        """The globals of the user's functions."""
        self._names = {"__call__", "__getattr__", "__getitem__", "forward"}
        self._added_to, self._reads = set[str](), set[str]()
        self._seen: dict[object, object] = {}
        self._pending: list[tuple[object, str]] = [(root, "") for root in roots]
        self._unnamed: list[Place] = []
        """Places that count once some code is found to name them."""
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            self._take_named()
        self._drop_records()
        self.iterators *= "next" in self._names

    def _is_new(self, key: object, kept: object) -> bool:
        is_new = key not in self._seen
        self._seen[key] = kept
        return is_new

    def _add(self, holder: Any, key: Any, name: str) -> None:
        try:
            value = holder[key]
        except KeyError:
            return
        if self._is_new((id(holder), key), holder):
            self.places.append(Place(holder, key, name))
            self._pending.append((value, name))

    def _take_named(self) -> None:
        takes_all = not self._names.isdisjoint(_LOOKS_UP_ANY_NAME)
        waiting, self._unnamed = self._unnamed, []
        for place in waiting:
            if place.name in self._names or (takes_all and isinstance(place.holder, dict)):
                self._add(*place)
            else:
                self._unnamed.append(place)

    def _drop_records(self) -> None:
        """A log or a count that the code only adds to cannot change a result."""
        unread = self._added_to - self._reads
        self.tallies = [p for p in self.places if p.name in unread and _holds(p, int)]
        self.places = [
            place
            for place in self.places
            if place.name not in unread
            or not (_holds(place, int | list) or isinstance(place.holder, list))
        ]
        self.containers = [
            (container, name)
            for container, name in self.containers
            if name not in unread or not isinstance(container, list)
        ]

    def _visit(self, value: Any, name: str) -> None:
        if isinstance(value, (*PLAIN, Tensor)) or not self._is_new(id(value), value):
            return
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._pending += [(value.__func__, name), (value.__self__, name)]
        elif isinstance(value, functools.partial):
            self._pending += [(part, name) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, staticmethod | classmethod):
            self._pending.append((value.__func__, name))
        elif isinstance(value, property):
            self._pending.append((value.fget, name))
        elif is_tensors(value):
            pass  # It is one value to whoever holds it.
        elif isinstance(value, tuple):
            self._pending += [(item, name) for item in value]
        elif isinstance(value, dict | list | collections.deque | set):
            self.containers.append((value, name))
            if not isinstance(value, set):
                for key in value if isinstance(value, dict) else range(len(value)):
                    self._add(value, key, str(key) if name in _OF_EVERY_MODULE else name)
        elif isinstance(value, np.ndarray):
            self.arrays.append((value, name))
        elif isinstance(value, GENERATORS):
            self.generators.append(value)
        elif isinstance(value, Iterator):
            self.iterators.append(name)
        elif not isinstance(value, type | types.ModuleType):
            self._visit_object(value)
        elif not _is_foreign(value):
            self._unnamed += [Place(Attributes(value), key, key) for key in _plain_members(value)]
            self._unnamed += [
                Place(vars(value), key, key) for key in vars(value).keys() - _plain_members(value)
            ]
            self._pending += [(base, name) for base in getattr(value, "__bases__", ())]

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if is_library(code.co_filename):
            # It may wrap one of the user's.
            self._pending.append((getattr(function, "__wrapped__", None), ""))
            return
        uses = _uses(code)
        self.namespaces.append(function.__globals__)
        self._names |= uses.names
        self._added_to |= uses.added_to
        self._reads |= uses.reads
        for name, cell in cells:
            if self._is_new(id(cell), cell):
                self._add(Attributes(cell), "cell_contents", name)
        # A name that no source can spell is a tool's, as in the asserts that pytest rewrites.
        for name in filter(str.isidentifier, uses.globals):
            self._add(function.__globals__, name, name)
        self._pending += [(function.__defaults__, ""), (function.__kwdefaults__, "")]
        self._unnamed += [Place(vars(function), key, key) for key in vars(function)]

    def _visit_object(self, value: object) -> None:
        kind, members = type(value), getattr(value, "__dict__", {})
        self._pending += [(kind, ""), (members.get("__wrapped__"), "")]
        if kind.__module__.startswith("recurra.") and not isinstance(value, nn.Module):
            # A Trainer, whose counts a loss may read.
            names = [key for key, member in vars(kind).items() if isinstance(member, property)]
            self._unnamed += [Place(Attributes(value), key, key) for key in names]
            return
        self._unnamed += [
            Place(Attributes(value), key, key)
            for base in kind.__mro__
            for key, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType) and not key.startswith("__")
        ]
        self.containers.append((members, kind.__name__))
        is_module = isinstance(value, nn.Module)
        # Any of these, such as a scheduler's get_last_lr, may read any of the numbers.
        unseen_methods = [
            key
            for base in (() if is_module else kind.__mro__)
            for key, member in vars(base).items()
            if isinstance(member, types.FunctionType) and is_library(member.__code__.co_filename)
        ]
        for key, member in members.items():
            # PyTorch's own code reads these.
            is_read = key in _OF_EVERY_MODULE or isinstance(member, (*PLAIN, tuple, Tensor))
            if is_module and key in _CACHES:
                continue
            if isinstance(value, Mapping) or (is_module and (is_read or _is_foreign(kind))):
                self._add(members, key, key)
            else:
                self._unnamed.append(Place(members, key, key))
            if isinstance(member, PLAIN) or (type(member) is list and _is_plain(member)):
                self._unnamed += [Place(members, key, method) for method in unseen_methods]


def _is_plain(items: list[Any]) -> bool:
    return all(isinstance(item, PLAIN) for item in items)


def _holds(place: Place, kind: Any) -> bool:
    return isinstance(place.holder[place.key], kind)


def _plain_members(owner: object) -> set[str]:
    """Those of a class that its code might assign to, as it cannot through `vars`."""
    return {key for key, member in vars(owner).items() if isinstance(member, (*PLAIN, Tensor))}
