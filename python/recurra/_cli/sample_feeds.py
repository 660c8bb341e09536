"""Made-up inputs, for timing a model without data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra._cli.text import quote
from recurra._core import Error
from recurra._options import Limits
from recurra._session import TensorInfo

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def dtype_of(info: TensorInfo) -> np.dtype[Any]:
    element = info.type.removeprefix("tensor(").removesuffix(")")
    return np.dtype(_NUMPY_NAMES.get(element, element))


def require_small(info: TensorInfo, shape: Sequence[int], limits: Limits | None) -> None:
    """Before an array is made up for the input."""
    size_bytes = math.prod(max(size, 1) for size in shape) * dtype_of(info).itemsize
    if size_bytes > (limits or Limits()).max_tensor_bytes:
        raise Error(f"Input {quote(info.name)} would be {shape}, too large. Give less by --shape.")


def _parse_shape(argument: str, names: Sequence[str]) -> tuple[str, list[int]]:
    name, named, text = argument.rpartition("=")
    name = name if named or not names else names[0]
    if name not in names:
        known = ", ".join(map(quote, names)) or "none"
        raise Error(
            f"--shape names {quote(name)}, which is no input to make up. Those are: {known}."
        )
    sizes = [size.strip() for size in text.split(",") if text]
    if not all(size.isdecimal() and len(size) < 19 for size in sizes):
        raise Error(f"--shape {quote(argument)} is no shape. Write it like NAME=100,1,40.")
    return name, [int(size) for size in sizes]


def sample_feeds(
    declared: Sequence[TensorInfo],
    given: Mapping[str, NDArray[Any]],
    shapes: Sequence[str],
    limits: Limits | None = None,
) -> dict[str, NDArray[Any]]:
    """`given`, and an array for each other input: seeded floats in [0, 1), or else ones.

    `shapes` are arguments like "x=100,1,40". Any other open size is the one that its name has in
    another input, or 1.
    """
    missing = [info for info in declared if info.name not in given]
    fixed = dict(_parse_shape(argument, [info.name for info in missing]) for argument in shapes)
    fixed |= {name: list(array.shape) for name, array in given.items()}
    named_sizes: dict[str | None, int] = {
        dim: size
        for info in declared
        for dim, size in zip(info.shape, fixed.get(info.name, ()), strict=False)
        if isinstance(dim, str)
    }
    feeds, rng = dict(given), np.random.default_rng(0)
    for info in missing:
        inferred = [dim if isinstance(dim, int) else named_sizes.get(dim, 1) for dim in info.shape]
        shape = fixed.get(info.name, inferred)
        require_small(info, shape, limits)
        dtype = dtype_of(info)
        feeds[info.name] = (
            rng.random(shape, np.float32).astype(dtype, copy=False)
            if dtype.kind == "f"
            else np.ones(shape, dtype)
        )
    return feeds
