"""Which value each tensor holds, as views share memory and ops write in place.

A graph's values never change. So a write gives the tensor that owns the memory a new value, and its
views are computed from that again when they are next read.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from recurra._torch.graph import Value
from recurra._torch.lines import refusal
from recurra._torch.sizes import pinned, require, shape_of, size

_THROUGH_AN_ALIAS = (
    "this line uses a tensor whose memory is changed in place under another name, through .data, "
    "detach or overlapping arguments, which a capture cannot follow. Make a clone, and change that."
)


@dataclasses.dataclass(eq=False, slots=True)
class Owner:
    """A tensor that is no view of another."""

    tensor: Tensor
    """Held, as are the views, so that no other tensor gets its id."""
    value: Value
    is_outer: bool = False
    """Whether it was there before the call."""
    version: int = 0
    is_stale: bool = False
    rows: dict[int, Value] = dataclasses.field(default_factory=dict)
    """Writes that `value` has yet to take in, each to one position along `axis`. A loop that fills
    a buffer so becomes one concatenation."""
    axis: int = 0


@dataclasses.dataclass(eq=False, slots=True)
class View:
    tensor: Tensor
    parent: Owner | View
    owner: Owner
    make: Callable[[Value], Value]
    """Gives its value from the parent's."""
    place: tuple[int, Any] | None
    """The axis and position, if it is one row of the parent."""
    detaches: bool
    value: Value | None = None
    version: int = -1

    @property
    def row(self) -> tuple[int, int] | None:
        """The same, if the parent is the owner, and the position a fixed one from the start."""
        is_plain = self.place is not None and type(self.place[1]) is int and self.place[1] >= 0
        return self.place if is_plain and self.parent is self.owner else None

    @property
    def is_detached(self) -> bool:
        return self.detaches or (isinstance(self.parent, View) and self.parent.is_detached)


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _shaped(value: Value, tensor: Tensor) -> Value:
    value.shape = tuple(tensor.shape)
    return value


def positions_in(value: Value) -> Value:
    """In the value's shape, the position of each element among all."""
    flat = value.graph.count_to(value.then("Size") if value.is_open else math.prod(value.shape))
    positions = flat.then("Reshape", shape_of(value), allowzero=1)
    positions.shape = value.shape
    return positions


def put(whole: Value, positions: Value, parts: Value, reduction: str = "none") -> Value:
    """`whole` with `parts`, which broadcast, at some of `positions_in(whole)`."""
    parts = parts.then("Expand", positions.then("Shape"))
    flat = [value.then("Reshape", [-1]) for value in (whole, positions, parts)]
    result = whole.graph.op("ScatterElements", *flat, reduction=reduction)
    return result.then("Reshape", shape_of(whole), allowzero=1)


def _with_rows(whole: Value, axis: int, rows: dict[int, Value]) -> Value:
    if whole.is_open:
        require(size(whole, axis).node.value > max(rows))
    parts, done = [], 0
    for position in sorted(rows):
        if position > done:
            parts.append(whole.then("Slice", [done], [position], [axis]))
        parts.append(rows[position].then("Unsqueeze", [axis]))
        done = position + 1
    if len(rows) == whole.shape[axis] > 1:
        pinned(whole, axis)
    elif whole.is_open or done < whole.shape[axis]:
        parts.append(whole.then("Slice", [done], [2**63 - 1], [axis]))
    return whole.graph.op("Concat", *parts, axis=axis)


def _with_row(whole: Value, axis: int, position: Any, row: Value) -> Value:
    """In a form that the engine, inside a loop, knows for filling a buffer."""
    index = whole.graph.integers([position])
    shape = whole.then("Gather", index, axis=axis).then("Shape")
    parts = [part.then("Expand", shape) for part in (index, row.then("Unsqueeze", [axis]))]
    return whole.then("ScatterElements", *parts, axis=axis)


class Aliases:
    """The tensors that a capture has met."""

    def __init__(self) -> None:
        self._known: dict[int, Owner | View] = {}
        self._owners: dict[int, list[Owner]] = {}
        """Those of each block of memory. A write through one makes the others stale."""

    def find(self, tensor: Tensor) -> Owner | View | None:
        return self._known.get(id(tensor))

    def versions(self) -> dict[Owner, int]:
        """How often each has been written."""
        return {owner: owner.version for owners in self._owners.values() for owner in owners}

    def known(self) -> set[int]:
        """The ids of the tensors so far."""
        return set(self._known)

    def written_since(self, versions: dict[Owner, int], known: set[int]) -> list[Owner]:
        """Those that were there at that time, and have been written."""
        return [
            owner
            for owner, version in self.versions().items()
            if version != versions.get(owner, 0) and (id(owner.tensor) in known or owner.is_outer)
        ]

    def replace(self, tensor: Tensor, value: Value) -> None:
        """Gives a tensor another value, as no write does. A view is parted from its source."""
        held = self._known[id(tensor)]
        if isinstance(held, View):
            self.add_owner(tensor, value)
            return
        held.value, held.rows = _shaped(value, tensor), {}
        for view in self._known.values():
            if isinstance(view, View) and view.owner is held:
                view.value = None

    def rename(self, tensor: Tensor, successor: Tensor) -> None:
        held = self._known[id(successor)] = self._known.pop(id(tensor))
        held.tensor = successor

    def add_owner(self, tensor: Tensor, value: Value, is_outer: bool = False) -> Owner:
        sharers = self._owners.setdefault(storage_of(tensor), [])
        if is_outer and tensor.numel() and any(o.version or not o.is_outer for o in sharers):
            raise refusal(
                "this line reads a tensor that shares the memory of another, but was not made by "
                "an operator, as nn.Parameter(x) and x.as_subclass are not. Use x itself."
                if not any(owner.version for owner in sharers)
                else _THROUGH_AN_ALIAS
            )
        owner = self._known[id(tensor)] = Owner(tensor, _shaped(value, tensor), is_outer)
        sharers.append(owner)
        return owner

    def add_view(
        self,
        tensor: Tensor,
        parent: Owner | View,
        make: Callable[[Value], Value],
        value: Value | None = None,
        row: tuple[int, Any] | None = None,
        detaches: bool = False,
    ) -> None:
        owner = owner_of(parent)
        view = View(tensor, parent, owner, make, row, detaches)
        if value is not None:
            view.value, view.version = _shaped(value, tensor), owner.version
        self._known[id(tensor)] = view

    def read(self, held: Owner | View) -> Value:
        owner = owner_of(held)
        if owner.is_stale:
            raise refusal(_THROUGH_AN_ALIAS)
        if isinstance(held, Owner):
            if held.rows:
                held.value = _shaped(_with_rows(held.value, held.axis, held.rows), held.tensor)
                held.rows = {}
            return held.value
        if held.value is None or held.version != owner.version:
            if held.row is not None and held.row[0] == owner.axis:
                value = owner.rows.get(held.row[1]) or held.make(owner.value)
            else:
                value = held.make(self.read(held.parent))
            held.value, held.version = _shaped(value, held.tensor), owner.version
        return held.value

    def is_tracked(self, held: Owner | View) -> bool:
        owner = owner_of(held)
        return owner.value.tracked or any(row.tracked for row in owner.rows.values())

    def _cut_loose(self, view: View) -> Owner | View:
        """Makes the nearest detached tensor an owner, to start a gradient that its source lacks.

        This is common, since functions such as `torch.zeros` detach what they give.
        """
        top: Any = view
        while not top.detaches:
            top = top.parent
        owner = self.add_owner(top.tensor, self.read(top))
        # A view comes after its parent, unless it was renamed; then it is left behind, as stale.
        for other in self._known.values():
            if isinstance(other, View) and (other.parent is top or owner_of(other.parent) is owner):
                other.parent = owner if other.parent is top else other.parent
                other.owner, other.value = owner, None
        if view is not top and view.owner is not owner:
            raise refusal(_THROUGH_AN_ALIAS)
        return owner if view is top else view

    def write(self, held: Owner | View, value: Value) -> None:
        _shaped(value, held.tensor)
        if isinstance(held, View) and held.is_detached and (value.tracked or self.is_tracked(held)):
            held = self._cut_loose(held)
        owner = owner_of(held)
        if owner.is_stale:
            raise refusal(_THROUGH_AN_ALIAS)
        for other in self._owners[storage_of(owner.tensor)]:
            if other is not owner and other.is_outer:
                raise refusal(_THROUGH_AN_ALIAS)
            if other is not owner and not other.is_stale:
                other.is_stale, other.version = True, other.version + 1
        if isinstance(held, Owner):
            held.value, held.rows = value, {}
        elif held.row is not None:
            if held.row[0] != owner.axis:
                self.read(owner)
            owner.axis, owner.rows[held.row[1]] = held.row[0], value
        elif held.place is not None and _is_whole(held.parent):
            owner.value = _shaped(_with_row(self.read(owner), *held.place, value), owner.tensor)
        else:
            whole = self.read(owner)
            positions = _replay(held, positions_in(whole))
            owner.value = _shaped(put(whole, positions, value), owner.tensor)
        owner.version += 1
        if isinstance(held, View):
            held.value, held.version = value, owner.version


def owner_of(held: Owner | View) -> Owner:
    return held if isinstance(held, Owner) else held.owner


def _is_whole(held: Owner | View) -> bool:
    return isinstance(held, Owner) or (held.detaches and _is_whole(held.parent))


def _replay(held: Owner | View, of_owner: Value) -> Value:
    if isinstance(held, Owner):
        return of_owner
    return _shaped(held.make(_replay(held.parent, of_owner)), held.tensor)
