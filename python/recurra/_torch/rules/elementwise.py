"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from recurra._torch.graph import Operand, Value
from recurra._torch.lines import refusal
from recurra._torch.rules.table import RULES, Call, fits_attribute, rule
from recurra._torch.sizes import is_fixed, shape_of

_ONE_NODE = {
    **{name.lower(): name for name in ["Abs", "Erf", "Exp", "Log", "Neg", "Reciprocal", "Sqrt"]},
    **{name.lower(): name for name in ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sign"]},
    **{name.lower(): name for name in ["Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"]},
    **{name.lower(): name for name in ["Relu", "Sigmoid", "Mish"]},
    "sgn": "Sign",
    "hardswish": "HardSwish",
}


def log1p(x: Value) -> Value:
    if not x.graph.is_plain:
        return x.then("Log1p")
    # The quotient makes up for the rounding of the sum.
    whole = x + 1
    return (whole.equals(1) | whole.then("IsInf")).where(x, whole.then("Log") * (x / (whole - 1)))


def expm1(x: Value) -> Value:
    if not x.graph.is_plain:
        return x.then("Expm1")
    return (x * 0.5).then("Tanh") * (x.then("Exp") + 1)


def log_sigmoid(x: Value) -> Value:
    return -(-x).then("Softplus")


def x_log_y(x: Value, y: Value) -> Value:
    """0 where x is, whatever the logarithm."""
    return x * (x.equals(0) & y.equals(0)).where(1, y).then("Log")


def _truncated(x: Value) -> Value:
    return (x < 0).where(x.then("Ceil"), x.then("Floor"))


def _between(x: Value, low: float, high: float) -> Value:
    """Unlike Clip, without a gradient at the bounds."""
    return (x <= low).where(low, (x >= high).where(high, x))


def _unary(formula: Callable[[Value], Value]) -> Callable[[Call, Value], Value]:
    return lambda call, x: formula(x.to(call.dtype))


def _rounding(formula: Callable[[Value], Value]) -> Callable[[Call, Value], Value]:
    return lambda call, x: formula(x) if x.dtype.is_floating_point else x


def _binary(formula: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda call, a, b: formula(*(call.graph.typed(x, call.dtype) for x in (a, b)))


def _comparison(formula: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def compare(call: Call, a: Value, b: Operand) -> Value:
        dtype = torch.result_type(*call.args)
        dtype = torch.uint8 if dtype == torch.bool else dtype
        if not (dtype.is_floating_point or isinstance(b, Value)):
            dtype = torch.int64  # The number may lie outside a narrower type.
        return formula(a.to(dtype), call.graph.typed(b, dtype))

    return compare


def _logic(op_type: str, is_bitwise: bool) -> Callable[..., Value]:
    def combine(call: Call, *operands: Operand) -> Value:
        dtype = call.dtype if is_bitwise else torch.bool
        name = op_type if dtype == torch.bool else f"Bitwise{op_type}"
        return call.graph.op(name, *(call.graph.typed(x, dtype) for x in operands))

    return combine


def _node(op_type: str) -> Callable[..., Value]:
    return lambda x, *others: x.then(op_type, *others)


def _either(on_numbers: str, on_flags: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.then(on_flags if a.dtype == torch.bool else on_numbers, b)


def _floor_divide(a: Value, b: Value) -> Value:
    whole = (a - _remainder(a, b)) / b
    return whole.then("Round") if a.dtype.is_floating_point else whole


def _remainder(a: Value, b: Value) -> Value:
    if not a.dtype.is_floating_point:
        return a.then("Mod", b)
    rest = a.then("Mod", b, fmod=1)
    return (~rest.equals(0) & (rest < 0).then("Xor", b < 0)).where(rest + b, rest)


def _log_add_exp(a: Value, b: Value) -> Value:
    # Equal infinities would make NaN of their difference.
    gap = (a.equals(b) & a.then("IsInf")).where(0, a - b)
    return a.then("Max", b) + (-gap.then("Abs")).then("Softplus")


def _sign_bit(x: Value) -> Value:
    return (x < 0) | (x.then("Reciprocal") < 0)


def _sinc(x: Value) -> Value:
    angle = x.equals(0).where(1, x * math.pi)
    return x.equals(0).where(1, angle.then("Sin") / angle)


def _atan2(y: Value, x: Value) -> Value:
    is_steep = y.then("Abs") > x.then("Abs")
    below = is_steep.where(y, x.equals(0).where(1, x))
    angle = (is_steep.where(-x, y) / below).then("Atan")
    turns = is_steep.where(0.5, (x < 0).to(x.dtype))
    return angle + (y < 0).where(-turns, turns) * math.pi


_UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: _node(op_type) for name, op_type in _ONE_NODE.items()},
    "erfc": lambda x: 1 - x.then("Erf"),
    "exp2": lambda x: (x * math.log(2)).then("Exp"),
    "expm1": expm1,
    "frac": lambda x: x - _truncated(x),
    "hardsigmoid": lambda x: _between(x + 3, 0, 6) / 6,
    "log10": lambda x: x.then("Log") / math.log(10),
    "log1p": log1p,
    "log2": lambda x: x.then("Log") / math.log(2),
    "log_sigmoid": log_sigmoid,
    "relu6": lambda x: _between(x, 0, 6),
    "rsqrt": lambda x: x.then("Sqrt").then("Reciprocal"),
    "silu": lambda x: x * x.then("Sigmoid"),
    "sinc": _sinc,
    "square": lambda x: x * x,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "atan2": _atan2,
    "floor_divide": _floor_divide,
    "fmod": lambda a, b: a.then("Mod", b, fmod=1),
    "copysign": lambda a, b: _sign_bit(b).where(-a.then("Abs"), a.then("Abs")),
    "fmax": lambda a, b: ((a >= b) | ~b.equals(b)).where(a, b),
    "fmin": lambda a, b: ((a <= b) | ~b.equals(b)).where(a, b),
    "ldexp": lambda a, b: a * a.like(2).then("Pow", b),
    "hypot": lambda a, b: (a * a + b * b).then("Sqrt"),
    "logaddexp": _log_add_exp,
    "max.other": _either("Max", "Or"),
    "maximum": _either("Max", "Or"),
    "min.other": _either("Min", "And"),
    "minimum": _either("Min", "And"),
    "mul": _either("Mul", "And"),
    "pow": _node("Pow"),
    "remainder": _remainder,
    "true_divide": _node("Div"),
    "xlogy": x_log_y,
}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.equals,
    "ne": lambda a, b: ~a.equals(b),
    "lt": Value.__lt__,
    "le": Value.__le__,
    "gt": Value.__gt__,
    "ge": Value.__ge__,
}
RULES.update({name: _unary(formula) for name, formula in _UNARY.items()})
RULES.update({name: _binary(formula) for name, formula in _BINARY.items()})
RULES.update({name: _comparison(formula) for name, formula in _COMPARISONS.items()})
RULES.update({name.lower(): _rounding(_node(name)) for name in ("Ceil", "Floor")})
RULES.update({"round.default": _rounding(_node("Round")), "trunc": _rounding(_truncated)})
for _name in ("And", "Or", "Xor", "Not"):
    RULES[f"logical_{_name.lower()}"] = _logic(_name, is_bitwise=False)
    for _form in ("bitwise_{}", "__{}__", "__i{}__"):
        RULES[_form.format(_name.lower())] = _logic(_name, is_bitwise=True)


def _scaled(call: Call, x: Operand, factor: Operand) -> Value:
    value = call.graph.typed(x, call.dtype)
    return value if is_fixed(factor, 1) else value * factor


@rule("add")
def _add(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _either("Add", "Or")(_scaled(call, a, 1), _scaled(call, b, alpha))


@rule("sub")
def _sub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _scaled(call, a, 1) - _scaled(call, b, alpha)


@rule("rsub")
def _rsub(call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _sub(call, b, a, alpha)


@rule("div")
def _div(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    x, y = (call.graph.typed(operand, call.dtype) for operand in (a, b))
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    return _truncated(x / y) if rounding_mode and x.dtype.is_floating_point else x / y


@rule("addcmul")
def _addcmul(call: Call, x: Value, a: Value, b: Value, value: Operand = 1) -> Value:
    return _scaled(call, a, value) * b + x


@rule("addcdiv")
def _addcdiv(call: Call, x: Value, a: Value, b: Value, value: Operand = 1) -> Value:
    return _scaled(call, a, value) / b + x


@rule("lerp")
def _lerp(call: Call, start: Value, end: Value, weight: Operand) -> Value:
    return start + (end - start) * weight


@rule("round.decimals")
def _round(call: Call, x: Value, decimals: int) -> Value:
    power = 10.0 ** abs(decimals)
    return (x * power).then("Round") / power if decimals >= 0 else (x / power).then("Round") * power


@rule("signbit")
def _signbit(call: Call, x: Value) -> Value:
    return _sign_bit(x.to(torch.float64))


@rule("isnan")
def _isnan(call: Call, x: Value) -> Value:
    return ~x.equals(x)


@rule("isinf")
def _isinf(call: Call, x: Value) -> Value:
    return (x if x.dtype.is_floating_point else x.to(torch.float32)).then("IsInf")


@rule("nan_to_num")
def _nan_to_num(
    call: Call, x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None
) -> Value:
    if not x.dtype.is_floating_point:
        return x
    most = torch.finfo(x.dtype).max
    result = x.equals(math.inf).where(most if posinf is None else posinf, x)
    result = x.equals(-math.inf).where(-most if neginf is None else neginf, result)
    return x.equals(x).where(result, nan or 0)


@rule("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def _where(call: Call, condition: Value, a: Operand, b: Operand) -> Value:
    return condition.to(torch.bool).where(call.graph.typed(a, call.dtype), b)


@rule("masked_fill")
def _masked_fill(call: Call, x: Value, mask: Value, value: Operand) -> Value:
    return mask.where(x.like(value), x)


@rule("clamp", "clip")
def _clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x.to(call.dtype)
    if isinstance(min, Value) or isinstance(max, Value):
        x = x if min is None else (x < min).where(x.like(min), x)
        return x if max is None else (x > max).where(x.like(max), x)
    if call.dtype.is_floating_point:
        # Clip takes the largest finite number for an omitted bound.
        min, max = -math.inf if min is None else min, math.inf if max is None else max
    return x.then("Clip", *(None if bound is None else x.like(bound) for bound in (min, max)))


@rule("clamp_min")
def _clamp_min(call: Call, x: Value, min: Operand) -> Value:
    return _clamp(call, x, min)


@rule("clamp_max")
def _clamp_max(call: Call, x: Value, max: Operand) -> Value:
    return _clamp(call, x, None, max)


@rule("logit")
def _logit(call: Call, x: Value, eps: float | None = None) -> Value:
    x = x.to(call.dtype) if eps is None else _clamp(call, x, eps, 1 - eps)
    return (x / (1 - x)).then("Log")


@rule("hardtanh")
def _hardtanh(call: Call, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return _between(x, min_val, max_val)


@rule("threshold")
def _threshold(call: Call, x: Value, threshold: float, value: float) -> Value:
    return (x <= threshold).where(value, x)


@rule("hardshrink")
def _hardshrink(call: Call, x: Value, lambd: float = 0.5) -> Value:
    return (x.then("Abs") <= lambd).where(0, x)


@rule("softshrink")
def _softshrink(call: Call, x: Value, lambd: float = 0.5) -> Value:
    return (x.then("Abs") <= lambd).where(0, x - x.then("Sign") * lambd)


@rule("leaky_relu")
def _leaky_relu(call: Call, x: Value, negative_slope: float = 0.01) -> Value:
    if fits_attribute(x, negative_slope):
        return x.then("LeakyRelu", alpha=float(negative_slope))
    return (x > 0).where(x, x * negative_slope)


@rule("rrelu")
def _rrelu(
    call: Call,
    x: Value,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    *generator: Any,
) -> Value:
    if not training:
        return _leaky_relu(call, x, (lower + upper) / 2)
    return (x > 0).where(x, x * RULES["uniform"](call, x, lower, upper, *generator))


@rule("prelu")
def _prelu(call: Call, x: Value, weight: Value) -> Value:
    return x.then("PRelu", weight.then("Reshape", [-1] + [1] * (x.rank - 2) if x.rank else []))


@rule("elu")
def _elu(call: Call, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if scale == input_scale == 1 and fits_attribute(x, alpha):
        return x.then("Elu", alpha=float(alpha))
    negative = expm1((x > 0).where(0, x) * input_scale) * alpha
    return (x > 0).where(x, negative) * scale


@rule("selu")
def _selu(call: Call, x: Value) -> Value:
    return _elu(call, x, 1.6732632423543772, 1.0507009873554805)


@rule("celu")
def _celu(call: Call, x: Value, alpha: float = 1) -> Value:
    return _elu(call, x, alpha, 1, 1 / alpha)


@rule("gelu")
def _gelu(call: Call, x: Value, approximate: str = "none") -> Value:
    return x.then("Gelu", approximate=approximate)


@rule("softplus")
def _softplus(call: Call, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x if beta == 1 else x * beta
    smooth = scaled.then("Softplus") if beta == 1 else scaled.then("Softplus") / beta
    # From 20 on, float32 cannot tell the two apart.
    is_same = threshold >= 20 and x.dtype != torch.float64
    return smooth if is_same else (scaled > threshold).where(x, smooth)


@rule("to", "_to_copy", "type_as", "clone", "contiguous", "alias", "positive")
def _convert(call: Call, x: Value, *args: Any, **kwargs: Any) -> Value:
    if not call.result.is_cpu:
        raise refusal(f"this line moves a tensor to {call.result.device}. Keep it on the CPU.")
    return x.to(call.dtype)


@rule("copy")
def _copy(call: Call, x: Value, source: Value, non_blocking: bool = False) -> Value:
    if source.shape == x.shape and not (x.is_open or source.is_open):
        return source
    return source.then("Expand", shape_of(x))
