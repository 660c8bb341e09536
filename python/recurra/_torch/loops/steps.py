"""Sequences whose length is a size that other calls may change, and the built-ins that make them.

Python's own would ask for the length, which fixes it.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor

from recurra._torch.functions import active
from recurra._torch.sizes import Size

SHADOWED = ("range", "zip", "enumerate", "reversed", "len")


class Steps:
    """`item` takes an int or a Size. `iterate` runs a loop over them."""

    def __init__(
        self, count: Size, item: Callable[[Any], Any], iterate: Callable[[Steps], Iterator[Any]]
    ) -> None:
        self.count, self.item, self._iterate = count, item, iterate

    def __iter__(self) -> Iterator[Any]:
        return self._iterate(self)

    def __len__(self) -> int:
        return int(self.count)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | Tensor):
            return tuple(map(self.item, range(len(self))))[index]
        index = index + self.count if index < 0 else index
        if not 0 <= index < self.count:
            raise IndexError("tuple index out of range")
        return self.item(index)

    def mapped(self, item: Callable[[Any], Any], count: Size | None = None) -> Steps:
        return Steps(self.count if count is None else count, item, self._iterate)


class Shadow:
    """Stands for a built-in among a module's globals, and is that built-in outside a capture."""

    def __init__(self, name: str) -> None:
        self.name, self._builtin = name, getattr(builtins, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = getattr(active.get(), f"on_{self.name}", None)
        result = None if own is None else own(*args, **kwargs)
        return self._builtin(*args, **kwargs) if result is None else result

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._builtin)


_SHADOWS = {name: Shadow(name) for name in SHADOWED}
_lock = threading.Lock()
_users: collections.Counter[int] = collections.Counter()


@contextlib.contextmanager
def shadowing(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Meanwhile, these globals have the shadows, but for names that they define themselves."""
    distinct = {id(namespace): namespace for namespace in namespaces}
    with _lock:
        _users.update(distinct.keys())
        for namespace in distinct.values():
            for name, shadow in _SHADOWS.items():
                namespace.setdefault(name, shadow)
    try:
        yield
    finally:
        with _lock:
            _users.subtract(distinct.keys())
            for key in [key for key in distinct if _users[key] == 0]:
                del _users[key]
                for name, shadow in _SHADOWS.items():
                    if distinct[key].get(name) is shadow:
                        del distinct[key][name]
