"""Lets the rest of a program take one of Recurra's layers for the one that it replaces."""

from __future__ import annotations

import abc
import copy
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch.nn.utils.parametrize import type_before_parametrizations


def original_of(kind: type) -> type | None:
    """The class that this very one stands in for."""
    return vars(kind).get("_original")


class StandInType(abc.ABCMeta):
    """A class equals its original, for tools that look a layer up by its exact type.

    `quantize_dynamic` does, and would otherwise pass it by without a word.
    """

    def __eq__(cls, other: object) -> bool:
        return cls is other or other is (original_of(cls) or cls)

    def __hash__(cls) -> int:
        return type.__hash__(original_of(cls) or cls)

    # ABCMeta's own keep their answers by equality.
    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class StandIn(torch.nn.RNNBase, metaclass=StandInType):
    _is_converted = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = args[0] if args else kwargs.get("input")
        if isinstance(given, torch.fx.Proxy) and original_of(type_before_parametrizations(self)):
            # A leaf of the trace, as PyTorch's layers are.
            tracer: Any = given.tracer
            return tracer.create_proxy("call_module", tracer.path_of_module(self), args, kwargs)
        return super().__call__(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """What `convert` swapped is pickled as what it was, so the file needs no Recurra."""
        kind = type(self)
        if not self._is_converted or (original := original_of(kind)) is None:
            return super().__reduce_ex__(protocol)

        def reverted() -> Iterator[None]:
            # A pickler checks the class, and then takes the list items that this stands for.
            self.__class__ = original
            del self._is_converted
            try:
                yield
            finally:
                self.__class__, self._is_converted = kind, True

        next(no_items := reverted())
        make, arguments, state = self.__reduce_ex__(max(protocol, 2))[:3]
        return make, arguments, dict(state), no_items

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self._state())  # type: ignore[no-untyped-call]
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        state = copy.deepcopy(self._state(), memo)
        twin.__setstate__(state)  # type: ignore[no-untyped-call]
        return twin

    def _state(self) -> Any:
        kind: Any = type_before_parametrizations(self)
        return kind.__getstate__(self)
