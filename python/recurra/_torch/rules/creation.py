"""Ops that make tensors, of one number, of a range or at random."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from recurra._torch.graph import Integer, Operand, Value
from recurra._torch.lines import refusal
from recurra._torch.rules.table import RULES, Call, Rule, rule
from recurra._torch.sizes import is_fixed, shape_of, sizes


def _filled(number: float) -> dict[str, Rule]:
    return {
        "{}": lambda call, shape, **_: call.graph.full(shape, number, call.dtype),
        "new_{}": lambda call, x, shape, **_: call.graph.full(shape, number, call.dtype),
        "{}_like": lambda call, x, **_: call.graph.full(shape_of(x), number, call.dtype),
    }


for _name, _number in {"empty": 0, "zeros": 0, "ones": 1}.items():
    RULES.update({form.format(_name): fill for form, fill in _filled(_number).items()})
RULES["zero"] = RULES["zeros_like"]


@rule("full")
def _full(call: Call, shape: Sequence[Integer], value: Operand, **_: Any) -> Value:
    return call.graph.full(shape, value, call.dtype)


@rule("new_full")
def _new_full(call: Call, x: Value, shape: Sequence[Integer], value: Operand, **_: Any) -> Value:
    return call.graph.full(shape, value, call.dtype)


@rule("full_like", "fill")
def _full_like(call: Call, x: Value, value: Operand, **_: Any) -> Value:
    return call.graph.full(shape_of(x), value, call.dtype)


@rule("scalar_tensor")
def _scalar_tensor(call: Call, value: Operand, **_: Any) -> Value:
    return call.graph.typed(value, call.dtype)


@rule("arange")
def _arange(call: Call, *bounds: Operand, **_: Any) -> Value:
    start, end, step = [0, bounds[0], 1] if len(bounds) == 1 else [*bounds, 1][:3]
    dtype = torch.float64 if any(type(n) is float for n in bounds) else torch.int64
    return call.graph.op("Range", *(call.graph.typed(n, dtype) for n in (start, end, step)))


@rule("linspace.default")
def _linspace(call: Call, start: Operand, end: Operand, steps: Operand, **_: Any) -> Value:
    first, last, count = (call.graph.typed(n, torch.float64) for n in (start, end, steps))
    share = call.graph.count_to(steps).to(torch.float64) / (count - 1).then("Max", count.like(1))
    return first + (last - first) * share


@rule("eye")
def _eye(call: Call, rows: Integer, columns: Integer | None = None, **_: Any) -> Value:
    down, across = (call.graph.count_to(n) for n in (rows, rows if columns is None else columns))
    return down.then("Unsqueeze", [1]).equals(across)


def _noise(
    call: Call,
    shape: Sequence[Integer] | Value,
    normal: bool = False,
    generator: object = None,
    dtype: torch.dtype | None = None,
) -> Value:
    if generator is not None:
        raise refusal("the engine draws its own random numbers. Leave out the generator.")
    like = call.graph.full(shape, 0, dtype or call.dtype)
    return like.then("RandomNormalLike" if normal else "RandomUniformLike")


@rule("rand", "rand_like")
def _rand(call: Call, shape: Any, generator: object = None, **_: Any) -> Value:
    return _noise(call, shape_of(shape) if isinstance(shape, Value) else shape, False, generator)


@rule("randn", "randn_like")
def _randn(call: Call, shape: Any, generator: object = None, **_: Any) -> Value:
    return _noise(call, shape_of(shape) if isinstance(shape, Value) else shape, True, generator)


@rule("uniform")
def _uniform(call: Call, x: Value, low: float = 0, high: float = 1, generator: Any = None) -> Value:
    return _rand(call, x, generator) * (high - low) + low


@rule("normal")
def _normal(call: Call, *args: Any, generator: object = None, **_: Any) -> Value:
    """PyTorch lets no gradient reach the mean and the deviation."""
    mean, spread = (call.graph.typed(x, call.dtype).stopped() for x in (*args, 1)[:2])
    shape = args[2] if len(args) > 2 else (mean + spread).then("Shape")
    return _noise(call, shape, True, generator) * spread + mean


@rule("normal_")
def _normal_(call: Call, x: Value, mean: float = 0, std: float = 1, generator: Any = None) -> Value:
    return _randn(call, x, generator) * std + mean


@rule("exponential")
def _exponential(call: Call, x: Value, lambd: float = 1, generator: object = None) -> Value:
    tiny = x.like(torch.finfo(x.dtype).tiny)
    return _rand(call, x, generator).then("Max", tiny).then("Log") / -lambd


@rule("bernoulli")
def _bernoulli(call: Call, x: Value, p: Operand | None = None, generator: object = None) -> Value:
    return _noise(call, shape_of(x), False, generator, torch.float32) < (x if p is None else p)


@rule("bernoulli_")
def _bernoulli_(call: Call, x: Value, p: Operand = 0.5, generator: object = None) -> Value:
    return _bernoulli(call, x, p, generator)


def _integers(call: Call, shape: Any, bounds: Sequence[Operand], generator: object) -> Value:
    low, high = (call.graph.typed(n, torch.float64) for n in [0, *bounds][-2:])
    return (_noise(call, shape, False, generator, torch.float64) * (high - low)).then("Floor") + low


@rule("randint")
def _randint(call: Call, *args: Any, generator: object = None, **_: Any) -> Value:
    return _integers(call, args[-1], args[:-1], generator)


@rule("randint_like")
def _randint_like(call: Call, x: Value, *bounds: Any, generator: object = None, **_: Any) -> Value:
    return _integers(call, shape_of(x), bounds, generator)


def _highest(scores: Value, count: Integer) -> Value:
    return scores.graph.node("TopK", [scores, [count]], [scores.dtype, torch.int64], {}).outputs[1]


@rule("randperm")
def _randperm(call: Call, n: Integer, generator: object = None, **_: Any) -> Value:
    return _highest(_noise(call, [n], False, generator, torch.float64), n)


@rule("multinomial")
def _multinomial(
    call: Call, x: Value, count: Integer, replacement: bool = False, generator: object = None
) -> Value:
    """A race in which each class takes an exponential time, at the rate of its weight."""
    shape, weights = sizes(x), x.stopped().to(torch.float64)
    if replacement:
        shape, weights = [*shape[:-1], count, shape[-1]], weights.then("Unsqueeze", [-2])
    speeds = weights / -_noise(call, shape, False, generator, torch.float64).then("Log")
    if replacement:
        return speeds.then("ArgMax", dtype=torch.int64, axis=-1, keepdims=0)
    return _highest(speeds, count)


def dropout(x: Value, p: float, train: bool) -> Value:
    if not train or is_fixed(p, 0):
        return x
    if p == 1:
        return x * 0
    return x.then("Dropout", x.like(p), x.graph.constant(True, torch.bool))


@rule("dropout")
def _dropout(call: Call, x: Value, p: float, train: bool) -> Value:
    return dropout(x, p, train)


@rule("feature_dropout")
def _feature_dropout(call: Call, x: Value, p: float, train: bool) -> Value:
    ones = call.graph.full([*sizes(x)[:2], *[1] * (x.rank - 2)], 1, x.dtype)
    return x * dropout(ones, p, train) if train else x
