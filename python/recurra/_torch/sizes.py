"""Sizes that Python reads while it is captured, and that other calls may change.

Arithmetic on one joins the graph. Any other use, such as a comparison or `range`, gives the answer
of the present call, and adds a guard that a later call must pass to run the same graph.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from recurra._torch.graph import Guard, Integer, Value
from recurra._torch.lines import asking_frame, is_library, refusal, user_line

# PyTorch's recurrent layers only check shapes in these, as the engine's cells do.
_LAYER_CHECKS = frozenset(["check_hidden_size", "check_input", "get_expected_hidden_size"])


def require(holds: Value, is_check: bool = False) -> None:
    """Adds a guard. `holds` is a scalar."""
    holds.graph.guards.setdefault(holds, Guard(holds, user_line(), is_check))


def decide(holds: Value, use: str) -> None:
    """Python goes on as if `holds`. On the data, only PyTorch's own code and `assert` may do so."""
    code = asking_frame().f_code
    if is_library(code.co_filename):
        if code.co_name not in _LAYER_CHECKS:
            require(holds, "distributions" in code.co_filename)
    elif user_line().text().startswith(("assert ", "assert(")):
        require(holds, is_check=True)
    elif holds.varies and not holds.graph.guards_the_data:
        raise refusal(
            f"this line turns a tensor into a Python value ({use}), which a capture would fix at "
            "its first value. Keep it a tensor: choose with torch.where, mask with a comparison, "
            "and loop with recurra.nn.scan."
        )
    else:
        require(holds)


class _Node:
    """What PyTorch's C++ asks of a symbolic integer, as it hands one on to the dispatcher."""

    def __init__(self, value: Value, now: int) -> None:
        self.value, self.now = value, now

    def guard_int(self, *_: object) -> int:
        if not self.value.graph.is_closed:
            decide(self.value.equals(self.now), "int")
        return self.now

    int_ = guard_int

    def maybe_as_int(self) -> int | None:
        return self.now if self.value.graph.is_closed else None

    def is_int(self) -> bool:
        return True

    def is_float(self) -> bool:
        return False

    is_bool = is_nested_int = is_constant = is_float
    has_hint = is_symbolic = is_int

    def nested_int(self) -> None:
        return None

    def str(self) -> Any:
        return repr(self.now)

    _graph_repr = str


def _floor_divide(a: Value, b: Value) -> Value:
    return (a - a.then("Mod", b)) / b


def _arithmetic(
    on_numbers: Callable[[Any, Any], Any],
    on_values: Callable[[Value, Value], Value] | None = None,
    is_reflected: bool = False,
) -> Any:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        pair = [current(n) for n in ((other, self) if is_reflected else (self, other))]
        sizes = [n for n in pair if isinstance(n, Size)]
        if not (on_values and sizes and all(hasattr(n, "__index__") for n in pair)):
            return on_numbers(*(int(n) if isinstance(n, Size) else n for n in pair))
        result = on_numbers(*map(now, pair))
        graph = sizes[0].node.value.graph
        value = on_values(*(graph.typed(n, torch.int64) for n in pair))
        if value.dtype != torch.bool:
            return Size.of(value, int(result))
        decide(value if result else ~value, "a comparison")
        return bool(result)

    return method


class Size(torch.SymInt):
    """An integer that is a value of the graph."""

    def __init__(self, node: _Node) -> None:
        self.node: _Node = node

    @staticmethod
    def of(value: Value, now: int) -> Size:
        return Size(_Node(value, now))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int  # So that `isinstance(size, int)` takes the branch that it takes in PyTorch.

    def __index__(self) -> int:
        return self.node.guard_int()

    __int__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(int(self), dtype)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[int]]:
        return int, (int(self),)

    def __getattr__(self, name: str) -> Any:
        getattr(0, name)
        return getattr(int(self), name)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __pos__(self, *_: object) -> Size:
        return self

    __ceil__ = __floor__ = __trunc__ = __pos__

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(int(self), digits)


def _install_operators() -> None:
    symbolic: dict[str, Callable[[Value, Value], Value] | None] = {
        "floordiv": _floor_divide,
        "mod": lambda a, b: a.then("Mod", b),
        "eq": Value.equals,
        "ne": lambda a, b: ~a.equals(b),
    }
    symbolic |= {name: getattr(operator, name) for name in ("add", "sub", "mul")}
    symbolic |= {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
    symbolic |= dict.fromkeys(["truediv", "pow", "lshift", "rshift", "and", "or", "xor", "divmod"])
    for name, on_values in symbolic.items():
        on_numbers = getattr(operator, f"__{name}__", divmod)
        setattr(Size, f"__{name}__", _arithmetic(on_numbers, on_values))
        if hasattr(int, f"__r{name}__"):
            setattr(Size, f"__r{name}__", _arithmetic(on_numbers, on_values, is_reflected=True))


_install_operators()


def now(number: Any) -> Any:
    """What it is in the present call, without a guard."""
    return number.node.now if isinstance(number, torch.SymInt) else number


def current(number: Any) -> Any:
    """A Size for PyTorch's wrapper of one, and an int for one that outlived its capture."""
    if not isinstance(number, torch.SymInt):
        return number
    return number.node.now if number.node.value.graph.is_closed else Size(number.node)


def is_fixed(number: object, *among: int) -> bool:
    """Whether it is one of these numbers in every call."""
    return not isinstance(number, torch.SymInt | Value) and number in among


def size(value: Value, axis: int) -> Any:
    """An int, or a Size."""
    if not value.is_open:
        return value.shape[axis]
    index = value.graph.constant(axis % value.rank, torch.int64)
    return Size.of(value.then("Shape").then("Gather", index), value.shape[axis])


def sizes(value: Value) -> list[Any]:
    return [size(value, axis) for axis in range(value.rank)]


def product(numbers: Sequence[Integer]) -> Any:
    return math.prod(numbers[1:], start=numbers[0]) if numbers else 1


def shape_of(value: Value) -> Value:
    """For a value that stands for a tensor."""
    return value.then("Shape") if value.is_open else value.graph.integers(value.shape)


def pinned(value: Value, axis: int) -> int:
    """The size along an axis, which other calls must have too."""
    if value.is_open:
        require(size(value, axis).node.value.equals(value.shape[axis]))
    return value.shape[axis]


def pin(value: Value) -> None:
    for axis in range(value.rank):
        pinned(value, axis)


def every(flags: Value) -> Value:
    return (~flags).to(torch.int64).then("ReduceSum", keepdims=0).equals(0)
