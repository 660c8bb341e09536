"""Nested arguments and results, as a list of leaves and a form that can be hashed."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

Form: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Form, ...]] | None"
"""None for a leaf; or else a container's class, its keys if it has any, and its items' forms."""


def _is_record(tree: object) -> bool:
    return isinstance(tree, types.SimpleNamespace) or (
        dataclasses.is_dataclass(type(tree)) and hasattr(tree, "__dict__")
    )


def _take_apart(tree: Any, leaves: list[Any]) -> Form:
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([_take_apart(item, leaves) for item in tree])
    if isinstance(tree, Mapping) or _is_record(tree):
        items = tree if isinstance(tree, Mapping) else vars(tree)
        return type(tree), tuple(items), tuple([_take_apart(items[key], leaves) for key in items])
    leaves.append(tree)
    return None


def flatten(tree: object) -> tuple[list[Any], Form]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def _put_together(form: Form, leaves: Iterator[Any]) -> Any:
    if form is None:
        return next(leaves)
    kind: Any
    kind, keys, forms = form
    items = [_put_together(inner, leaves) for inner in forms]
    if keys is None:
        return tuple.__new__(kind, items) if hasattr(kind, "_make") else kind(items)
    named = dict(zip(keys, items, strict=True))
    if not issubclass(kind, Mapping):
        record = kind.__new__(kind)
        vars(record).update(named)
        return record
    mapping = kind.__new__(kind) if issubclass(kind, dict) else kind({})
    for key, item in named.items():
        mapping[key] = item
    return mapping


def unflatten(leaves: Iterable[Any], form: Form) -> Any:
    return _put_together(form, iter(leaves))


def map_leaves(function: Callable[[Any], Any], tree: object) -> Any:
    leaves, form = flatten(tree)
    return unflatten(map(function, leaves), form)


def leaf_names(form: Form, name: str) -> list[str]:
    """`name` for a leaf, and `name.key` or `name.0` for those of a container."""
    if form is None:
        return [name]
    kind, keys, forms = form
    labels: Iterable[Any] = keys or getattr(kind, "_fields", ()) or range(len(forms))
    return [
        leaf
        for label, inner in zip(labels, forms, strict=True)
        for leaf in leaf_names(inner, f"{name}.{label}" if name else str(label))
    ]
