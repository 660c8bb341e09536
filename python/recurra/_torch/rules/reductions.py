"""Ops along axes: sums, extremes, statistics, norms, running totals and ranks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from recurra._torch.graph import Integer, Value
from recurra._torch.rules.table import RULES, Call, Rule, rule
from recurra._torch.rules.views import reshape, split
from recurra._torch.sizes import product, size

Axes: TypeAlias = int | Sequence[int] | None


def _listed(x: Value, dim: Axes) -> list[int]:
    """No axes means all."""
    axes = [dim] if isinstance(dim, int) else dim
    return sorted(axis % x.rank for axis in axes) if axes and x.rank else list(range(x.rank))


def reduce(op_type: str, x: Value, axes: Sequence[int] | None = None, keep: bool = False) -> Value:
    return x.then(op_type, *([list(axes)] if axes else []), keepdims=int(keep))


def _reduction(op_type: str) -> Rule:
    def lower(call: Call, x: Value, dim: Axes = None, keepdim: bool = False, **_: Any) -> Value:
        axes, dtype = _listed(x, dim), torch.uint8 if call.dtype == torch.bool else call.dtype
        return reduce(op_type, x.to(dtype), axes if len(axes) < x.rank else None, keepdim)

    return lower


_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "logsumexp": "LogSumExp"}
_REDUCTIONS |= {"amax": "Max", "max.default": "Max", "amin": "Min", "min.default": "Min"}
RULES.update({name: _reduction(f"Reduce{kind}") for name, kind in _REDUCTIONS.items()})


@rule("any")
def _any(call: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return reduce("ReduceSum", x.to(torch.bool).to(torch.int64), _listed(x, dim), keepdim) > 0


@rule("all")
def _all(call: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    misses = (~x.to(torch.bool)).to(torch.int64)
    return reduce("ReduceSum", misses, _listed(x, dim), keepdim).equals(0)


RULES.update({"_is_all_true": _all, "_is_any_true": _any})


@rule("count_nonzero")
def _count_nonzero(call: Call, x: Value, dim: Axes = None) -> Value:
    return reduce("ReduceSum", x.to(torch.bool).to(torch.int64), _listed(x, dim))


@rule("nansum")
def _nansum(call: Call, x: Value, dim: Axes = None, keepdim: bool = False, **_: Any) -> Value:
    return reduce("ReduceSum", x.equals(x).where(x, 0).to(call.dtype), _listed(x, dim), keepdim)


@rule("nanmean")
def _nanmean(call: Call, x: Value, dim: Axes = None, keepdim: bool = False, **_: Any) -> Value:
    count = reduce("ReduceSum", x.equals(x).to(call.dtype), _listed(x, dim), keepdim)
    return _nansum(call, x, dim, keepdim) / count


def _arg_extreme(op_type: str) -> Rule:
    def lower(call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is None or x.rank == 0:
            found = reshape(x, [-1]).then(op_type, dtype=torch.int64)
            return reshape(found, [1] * (x.rank if keepdim else 0))
        return x.then(op_type, dtype=torch.int64, axis=dim % x.rank, keepdims=int(keepdim))

    return lower


def _extreme(op_type: str) -> Rule:
    """Of elements that tie, the first gets all the gradient."""

    def lower(call: Call, x: Value, dim: int, keepdim: bool = False) -> Any:
        if x.rank == 0:
            return x, call.graph.constant(0, torch.int64)
        axis, x = dim % x.rank, x.to(torch.uint8) if x.dtype == torch.bool else x
        found = x.then(op_type, dtype=torch.int64, axis=axis)
        results = x.then("GatherElements", found, axis=axis), found
        return results if keepdim else [result.then("Squeeze", [axis]) for result in results]

    return lower


RULES.update({"argmax": _arg_extreme("ArgMax"), "argmin": _arg_extreme("ArgMin")})
RULES.update({"max.dim": _extreme("ArgMax"), "min.dim": _extreme("ArgMin")})


def _spread(is_root: bool, with_mean: bool) -> dict[str, Rule]:
    def lower(
        call: Call, x: Value, dim: Axes = None, correction: Any = None, keepdim: bool = False
    ) -> Any:
        axes = _listed(x, dim)
        count = x.like(product([size(x, axis) for axis in axes]))
        freedom = (count - (1 if correction is None else correction)).then("Relu")
        gaps = x - reduce("ReduceMean", x, axes, keep=True)
        # The norm has no gradient at 0, where a root's would be infinite.
        total = reduce("ReduceL2" if is_root else "ReduceSumSquare", gaps, axes, keepdim)
        result = total / (freedom.then("Sqrt") if is_root else freedom)
        return (result, reduce("ReduceMean", x, axes, keepdim)) if with_mean else result

    return {
        "correction": lower,
        "default": lambda call, x, unbiased=True: lower(call, x, None, int(unbiased)),
        "dim": lambda call, x, dim, unbiased=True, keepdim=False: lower(
            call, x, dim, int(unbiased), keepdim
        ),
    }


for _name in ("var", "std", "var_mean", "std_mean"):
    for _overload, _rule in _spread("std" in _name, "mean" in _name).items():
        RULES[f"{_name}.{_overload}"] = _rule


@rule("linalg_vector_norm")
def vector_norm(
    call: Call, x: Value, ord: float = 2, dim: Axes = None, keepdim: bool = False, **_: Any
) -> Value:
    axes, x = _listed(x, dim), x.to(call.dtype)
    if ord in (1, 2):
        return reduce(f"ReduceL{int(ord)}", x, axes, keepdim)
    if math.isinf(ord):
        return reduce("ReduceMax" if ord > 0 else "ReduceMin", x.then("Abs"), axes, keepdim)
    if ord == 0:
        return reduce("ReduceSum", (~x.equals(0)).to(x.dtype), axes, keepdim)

    def power(base: Value, exponent: float) -> Value:
        raised = base.equals(0).where(1, base).then("Pow", base.like(exponent))
        return base.equals(0).where(0 if exponent > 0 else math.inf, raised)

    return power(reduce("ReduceSum", power(x.then("Abs"), ord), axes, keepdim), 1 / ord)


@rule("norm")
def _norm(
    call: Call, x: Value, p: Any = 2, dim: Axes = None, keepdim: bool = False, **_: Any
) -> Value:
    return vector_norm(call, x, 2 if p is None else p, dim, keepdim)


@rule("linalg_norm.default")
def _linalg_norm(
    call: Call, x: Value, ord: Any = None, dim: Axes = None, keepdim: bool = False, **_: Any
) -> Any:
    is_of_vectors = ord is None or len(_listed(x, dim)) == 1
    return _norm(call, x, ord, dim, keepdim) if is_of_vectors else NotImplemented


@rule("cosine_similarity")
def _cosine_similarity(call: Call, a: Value, b: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    def unit(x: Value, other: Value) -> Value:
        x = x.to(call.dtype).then("Expand", other.then("Shape"))
        norm = reduce("ReduceL2", x, [dim], keep=True)
        # PyTorch bounds the norm without a gradient.
        return x / (norm + (norm.then("Max", norm.like(eps)) - norm).stopped())

    return reduce("ReduceSum", unit(a, b) * unit(b, a), [dim])


def _along(op_type: str) -> Rule:
    def lower(call: Call, x: Value, dim: int, *args: Any, **kwargs: Any) -> Value:
        vector = x.to(call.dtype) if x.rank else reshape(x.to(call.dtype), [1])
        if op_type.startswith(("Softmax", "Log")):
            result = vector.then(op_type, axis=dim)
        else:
            result = vector.then(op_type, call.graph.constant(dim, torch.int64))
        return result if x.rank else reshape(result, [])

    return lower


RULES.update(dict.fromkeys(["softmax", "_softmax"], _along("Softmax")))
RULES.update(dict.fromkeys(["log_softmax", "_log_softmax"], _along("LogSoftmax")))
RULES.update({"cumsum": _along("CumSum"), "cumprod": _along("CumProd")})
RULES["logcumsumexp"] = _along("LogCumSumExp")


@rule("topk")
def _topk(
    call: Call, x: Value, k: Integer, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    if x.rank == 0:
        return x, call.graph.constant(0, torch.int64)
    attributes = {"axis": dim % x.rank, "largest": int(largest)}
    return call.graph.node("TopK", [x, [k]], [x.dtype, torch.int64], attributes).outputs


@rule("sort")
def _sort(call: Call, x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return _topk(call, x, size(x, dim) if x.rank else 1, dim, descending)


@rule("median.dim")
def _median(call: Call, x: Value, dim: int, keepdim: bool = False) -> Any:
    if x.rank == 0:
        return _sort(call, x)
    middle = call.graph.typed((size(x, dim) - 1) // 2, torch.int64)
    index = middle.then("Unsqueeze", [0]) if keepdim else middle
    return [part.then("Gather", index, axis=dim) for part in _sort(call, x, dim)]


@rule("median.default")
def _whole_median(call: Call, x: Value) -> Value:
    """Elements that tie share the gradient."""
    flat = reshape(x, [-1])
    flat.shape = (math.prod(x.shape),)
    middle: Value = _median(call, flat.stopped(), 0)[0]
    if not x.tracked:
        return middle
    ties = x.equals(middle)
    shared = reduce("ReduceSum", ties.where(x - x.stopped(), 0))
    return middle + shared / reduce("ReduceSum", ties.to(x.dtype))


@rule("dist")
def _dist(call: Call, a: Value, b: Value, p: float = 2) -> Value:
    return vector_norm(call, a.to(call.dtype) - b, p)


@rule("cdist")
def _cdist(call: Call, a: Value, b: Value, p: float = 2, compute_mode: Any = None) -> Value:
    gaps = a.then("Unsqueeze", [-2]) - b.then("Unsqueeze", [-3])
    gaps.shape = (*call.result.shape, a.shape[-1])
    return vector_norm(call, gaps, p, -1)


@rule("glu")
def _glu(call: Call, x: Value, dim: int = -1) -> Value:
    values, gates = split(x, [size(x, dim) // 2] * 2, dim % x.rank)
    return values * gates.then("Sigmoid")
