"""The variables of a running function, from one trip of a loop to the next."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from torch import Tensor

from recurra._torch.aliases import Aliases, Owner, owner_of, storage_of
from recurra._torch.graph import Value
from recurra._torch.loops.source import Resolver, Source
from recurra._torch.reach import PLAIN
from recurra._torch.sizes import Size
from recurra._torch.trees import flatten


def _is_same(old: Any, new: Any) -> bool:
    if isinstance(old, Size) or isinstance(new, Size):
        return type(old) is type(new) and old.node.value is new.node.value
    return old is new or (type(old) is type(new) and isinstance(old, PLAIN) and bool(old == new))


def _pattern(keys: Sequence[int]) -> list[int]:
    first: dict[int, int] = {}
    return [first.setdefault(key, n) for n, key in enumerate(keys)]


class Variables:
    """Those that outlive a trip, as they are between two. Make it just before the first trip."""

    def __init__(
        self, frame: FrameType, source: Source, loop: ast.For, resolve: Resolver, aliases: Aliases
    ) -> None:
        self._frame, self._source, self._loop, self._resolve = frame, source, loop, resolve
        self._aliases = aliases
        self._lists = {n: (v, len(v)) for n, v in self._read().items() if type(v) is list}
        self._earlier, self._versions = aliases.known(), aliases.versions()
        self.growing: dict[str, list[Any]] = {}
        """The lists that gain a tensor on each trip."""
        self.objects: list[object] = []
        """All that they hold besides tensors."""
        self._leaves: list[Any] = []
        self._form: object = None
        self._buffers: list[Tensor] = []
        self._taken: dict[int, tuple[Value, Value]] = {}

    def _read(self) -> dict[str, Any]:
        named = sorted(self._frame.f_locals.items())
        return {n: v for n, v in named if not self._source.is_temporary(self._loop, n)}

    def _has_grown(self, name: str, now: object, by: int) -> bool:
        kept, length = self._lists[name]
        return now is kept and len(kept) == length + by and isinstance(kept[-1], Tensor)

    def _flatten(self, named: dict[str, Any]) -> tuple[list[Any], object]:
        lasts = {name: kept[-1] for name, kept in self.growing.items()}
        return flatten((named | lasts, self._buffers))

    def _is_new(self, tensor: Tensor, earlier: set[int]) -> bool:
        held = self._aliases.find(tensor)
        is_outer = isinstance(held, Owner) and held.is_outer
        return held is not None and not is_outer and id(tensor) not in earlier

    def holds_any(self, lists: Sequence[object]) -> bool:
        return any(value is other for value in self._read().values() for other in lists)

    def after_first_trip(self) -> bool:
        """Makes the tensors that the trip has left the inputs of the next. False if it cannot."""
        named = self._read()
        for name, (kept, _) in self._lists.items():
            if self._has_grown(name, named.get(name), 1):
                if not self._source.only_collects(self._loop, name, self._resolve):
                    return False
                self.growing[name] = kept
        written = self._aliases.written_since(self._versions, self._earlier)
        self._buffers = [owner.tensor for owner in written if not owner.is_stale]
        self._leaves, self._form = self._flatten(named)
        self.objects = [leaf for leaf in self._leaves if not isinstance(leaf, Tensor | Size)]
        if any(isinstance(leaf, Iterator) for leaf in self.objects):
            return False
        left = [t for t in self._leaves if isinstance(t, Tensor) and self._is_new(t, self._earlier)]
        tensors = {id(tensor): tensor for tensor in (*left, *self._buffers)}
        held = [found for found in map(self._aliases.find, tensors.values()) if found is not None]
        if any(owner_of(found).is_stale for found in held):
            return False
        for tensor, first in zip(
            tensors.values(), list(map(self._aliases.read, held)), strict=True
        ):
            taken = first.as_state()
            taken.is_open = True
            self._aliases.replace(tensor, taken)
            self._taken[id(tensor)] = first, taken
        self._earlier, self._versions = self._aliases.known(), self._aliases.versions()
        return True

    def after_second_trip(self) -> list[tuple[Value, Value, Tensor]] | None:
        """What the first trip left, what the second took, and what that has left in its place.

        None unless Python holds all else as it did, so that every later trip would do the same.
        """
        named = self._read()
        if not all(self._has_grown(name, named.get(name), 2) for name in self.growing):
            return None
        leaves, form = self._flatten(named)
        if form != self._form:
            return None
        pairs = list(zip(self._leaves, leaves, strict=True))
        tensors = [pair for pair in pairs if all(isinstance(leaf, Tensor) for leaf in pair)]
        others = [pair for pair in pairs if not all(isinstance(leaf, Tensor) for leaf in pair)]
        if not all(_is_same(*pair) for pair in others):
            return None
        # In-place writes reach the same variables only if the same ones share memory.
        for key in (id, storage_of):
            if len({(*_pattern([key(pair[n]) for pair in tensors]),) for n in (0, 1)}) > 1:
                return None
        collected = [kept[-2] for kept in self.growing.values()]
        for owner in self._aliases.written_since(self._versions, self._earlier):
            if id(owner.tensor) not in self._taken or any(owner.tensor is t for t in collected):
                return None
        passed = {}
        for old, new in tensors:
            if id(old) in self._taken:
                is_own = id(new) in self._taken or self._is_new(new, self._earlier)
                if not is_own or (old.shape, old.dtype) != (new.shape, new.dtype):
                    return None
                passed[id(old)] = *self._taken[id(old)], new
            elif old is not new:
                return None
        return list(passed.values())
