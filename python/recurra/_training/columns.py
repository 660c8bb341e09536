"""One input or target of a whole data set: an array of all samples, or a list of them."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recurra._core import Error
from recurra._training.targets import as_array

BatchAxis: TypeAlias = int | Mapping[str, int] | None
Rows: TypeAlias = NDArray[np.intp]

_SAMPLED_ELEMENTS = 1 << 16
_SAMPLED_ROWS = 16


def given_axis(given: BatchAxis, name: str, shape: Sequence[int]) -> int | None:
    axis = given.get(name) if isinstance(given, Mapping) else given
    if axis is None:
        return None
    # One number serves all arrays, those of one axis or none, such as lengths, included.
    if not shape or (len(shape) == 1 and not isinstance(given, Mapping)):
        return None
    if not isinstance(axis, Integral) or not -len(shape) <= int(axis) < len(shape):
        raise Error(
            f"the batch axis of {name!r} is {axis!r}, but it has shape {list(shape)}. Give the "
            "number of one of its axes."
        )
    return int(axis) % len(shape)


def is_stored(value: object) -> bool:
    """Whether it reads the slices that it is asked for, as an array of HDF5 or Zarr does."""
    in_memory = ("__array_interface__", "__dlpack__", "to_numpy")
    return (
        isinstance(getattr(value, "dtype", None), np.dtype)
        and bool(getattr(value, "shape", None))
        and not any(hasattr(value, name) for name in in_memory)
    )


def is_list(value: object) -> bool:
    """Keras keeps sequences of different lengths in an array of objects."""
    return isinstance(value, list) or (
        isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    )


def is_ragged(value: Any) -> bool:
    """Whether it is a list of arrays, or of lists, whose shapes differ."""

    def extent(item: Any) -> tuple[int, ...]:
        return (len(item),) if isinstance(item, list) else tuple(getattr(item, "shape", ()))

    return is_list(value) and len(extents := set(map(extent, value))) > 1 and () not in extents


def read_column(what: str, value: Any, lists_are_samples: bool) -> Any:
    """An array, which may be stored; or a list of arrays, one for each sample."""
    if is_stored(value):
        return value
    if not (lists_are_samples and (is_list(value) or isinstance(value, tuple))):
        return as_array(what, value)
    items = [as_array(f"sample {n} of {what}", item) for n, item in enumerate(value)]
    for n, item in enumerate(items):
        if item.ndim != items[0].ndim:
            raise Error(
                f"sample {n} of {what} has shape {list(item.shape)}, and the first has "
                f"{list(items[0].shape)}. Give all the same axes."
            )
    return items if items and items[0].ndim else np.array(items)


def _digest(array: NDArray[Any], elements: int, code: int) -> int:
    picks = np.linspace(0, array.size - 1, min(array.size, elements), dtype=int)
    return zlib.crc32(repr(array.shape).encode() + array.flat[picks].tobytes(), code)


def _some_rows(count: int) -> Rows:
    return np.linspace(0, count - 1, min(count, _SAMPLED_ROWS), dtype=np.intp)


@dataclasses.dataclass
class Stacked:
    """Without an axis of samples, every batch gets it whole."""

    array: Any
    axis: int | None

    @property
    def samples(self) -> int | None:
        return None if self.axis is None else int(self.array.shape[self.axis])

    def take(self, rows: Rows, span: slice | None = None) -> NDArray[Any]:
        """`span` cuts the other of the first two axes."""
        if self.axis is None:
            return np.asarray(self.array[...])
        index: list[Any] = [slice(None)] * len(self.array.shape)
        if span is not None:
            index[1 - self.axis] = span

        def read(picked: Rows | slice) -> NDArray[Any]:
            index[self.axis or 0] = picked
            return np.asarray(self.array[tuple(index)])

        if isinstance(self.array, np.ndarray):
            return read(rows)
        # Slices are all that every kind of store takes.
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return np.concatenate([read(slice(int(r[0]), int(r[-1]) + 1)) for r in runs], self.axis)

    def digest(self, code: int) -> int:
        """Goes on with a checksum of the shape and some elements."""
        if isinstance(self.array, np.ndarray):
            return _digest(self.array, _SAMPLED_ELEMENTS, code)
        code = zlib.crc32(repr(tuple(self.array.shape)).encode(), code)
        if not self.samples:
            return code
        return _digest(self.take(_some_rows(self.samples)), _SAMPLED_ELEMENTS, code)


@dataclasses.dataclass
class Listed:
    """Samples that lack the batch axis, which they gain at `axis`."""

    items: list[NDArray[Any]]
    axis: int

    @property
    def samples(self) -> int:
        return len(self.items)

    def take(self, rows: Rows, span: slice | None = None) -> NDArray[Any]:
        """The rows must have one shape, and are never cut in time."""
        return np.stack([self.items[row] for row in rows], self.axis)

    def digest(self, code: int) -> int:
        code = zlib.crc32(repr([item.shape for item in self.items]).encode(), code)
        for row in _some_rows(self.samples):
            code = _digest(self.items[row], _SAMPLED_ELEMENTS // _SAMPLED_ROWS, code)
        return code


Column: TypeAlias = Stacked | Listed
