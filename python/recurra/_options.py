"""The settings that Session and Trainer share."""

from __future__ import annotations

import dataclasses
from numbers import Integral, Real

from recurra import _core
from recurra._core import Error

_DEFAULTS = _core.Options()
_PRECISIONS = {
    "fp32": _core.Precision.FP32,
    "bf16": _core.Precision.BF16,
    "int8": _core.Precision.INT8,
}
_MOST_THREADS = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what a model may ask for, so that a hostile file is refused quickly."""

    max_nesting: int = _DEFAULTS.max_nesting
    """How deep subgraphs and function calls may nest."""
    max_tensor_bytes: int = _DEFAULTS.max_tensor_bytes
    """The size of any one tensor."""
    max_loop_trips: int = _DEFAULTS.max_loop_trips
    """The iterations of Loop and Scan nodes in one call."""
    max_memory_bytes: int | None = None
    """Weights, working memory and a call's outputs together. None: what the process may use."""
    max_load_seconds: float | None = None
    """The processor time of loading. None: 2 s, and 4 s more for each megabyte of the model."""
    max_call_seconds: float | None = None
    """The time that one call or step may take. None: any."""


def whole_number(name: str, value: object, least: int = 1, most: int = 2**63 - 1) -> int:
    """The argument `name`, if it is an integer from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Error(f"{name} is {value!r}. Give a whole number from {least} up.")
    if int(value) > most:
        raise Error(f"{name} is {value!r}. Give a whole number from {least} to {most}.")
    return int(value)


def _seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
        raise Error(f"{name} is {value!r}. Give a number of seconds above 0, or None.")
    return float(value)


def engine_options(
    threads: int | None, precision: str = "fp32", limits: Limits | None = None
) -> _core.Options:
    """Checks the arguments, and gives them in the engine's form."""
    options = _core.Options()
    if threads is not None:
        options.threads = whole_number("threads", threads, most=_MOST_THREADS)
    if not isinstance(precision, str) or precision not in _PRECISIONS:
        raise Error(f"precision is {precision!r}. Give one of: {', '.join(_PRECISIONS)}.")
    options.precision = _PRECISIONS[precision]
    if limits is not None:
        if not isinstance(limits, Limits):
            raise Error(f"limits is a {type(limits).__name__}. Give a recurra.Limits.")
        options.max_nesting = whole_number("max_nesting", limits.max_nesting, most=2**31 - 1)
        options.max_tensor_bytes = whole_number("max_tensor_bytes", limits.max_tensor_bytes)
        options.max_loop_trips = whole_number("max_loop_trips", limits.max_loop_trips)
        if limits.max_memory_bytes is not None:
            options.max_memory_bytes = whole_number("max_memory_bytes", limits.max_memory_bytes)
        if limits.max_load_seconds is not None:
            options.max_load_seconds = _seconds("max_load_seconds", limits.max_load_seconds)
        if limits.max_call_seconds is not None:
            options.max_call_seconds = _seconds("max_call_seconds", limits.max_call_seconds)
    return options
