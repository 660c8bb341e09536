"""Running a model piece by piece."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import _core
from recurra._core import Error

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def _checked(argument: str, given: object, kind: type, example: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(key, str) and isinstance(value, kind) and not isinstance(value, bool)
        for key, value in given.items()
    ):
        raise Error(f"{argument} is {given!r}. Give a dict such as {example}.")
    return dict(given)


def _carried(state: object, time_axes: object) -> tuple[dict[str, str], dict[str, int]]:
    if state is None and time_axes is None:
        raise Error(
            "A stream needs something to carry. Give state={output: input} for a model with "
            "state inputs, or time_axes={input: axis} for a whole-sequence model; "
            "`recurra inspect` lists likely state pairs."
        )
    axes = _checked("time_axes", time_axes, Integral, '{"x": 0}')
    if any(abs(axis) >= 2**31 for axis in axes.values()):
        raise Error(f"time_axes is {axes!r}. Give axes that the inputs have.")
    pairs = _checked("state", state, str, '{"h_out": "h_in"}')
    return pairs, {name: int(axis) for name, axis in axes.items()}


def _checked_id(stream: object) -> int:
    if not isinstance(stream, Integral) or isinstance(stream, bool) or abs(int(stream)) >= 2**63:
        raise Error(f"The stream's id is {stream!r}. Give one that open gave.")
    return int(stream)


class Stream(_core.Stream):
    """A model fed piece by piece, made by `Session.stream`. One thread at a time may use it.

    `step(feeds)` takes a chunk and gives a dict of the outputs that are not state.
    """

    def __init__(
        self,
        session: _core.Session,
        state: Mapping[str, str] | None,
        time_axes: Mapping[str, int] | None,
        delay: bool = False,
    ) -> None:
        if not isinstance(delay, bool | np.bool_):
            raise Error(f"delay is {delay!r}. Give True or False: the model decides its length.")
        super().__init__(session, *_carried(state, time_axes), bool(delay))

    def reset(self, rows: ArrayLike | None = None) -> None:
        """Starts the rows with these indices afresh, and leaves the others as they are.

        With None it starts all rows afresh, and the next step may have another batch size.
        """
        if rows is None:
            self._reset_all()
            return
        indices = np.asarray(list(rows) if isinstance(rows, set | frozenset) else rows)
        if indices.ndim > 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise Error(
                f"rows is {rows!r}. Give indices of rows; numpy.flatnonzero makes them of a mask."
            )
        self._reset_rows(indices.astype(np.int64).reshape(-1).tolist())

    def set_state(self, state: Mapping[str, ArrayLike]) -> None:
        """Goes on from what `get_state` gave, in any stream of the same model and options."""
        self._set_state(_checked("state", state, object, "get_state gives"))


class StreamPool:
    """Streams of one model that come and go, made by `Session.stream_pool`.

    Each is what a `Stream` of one row would be, and those that step together run as a batch. One
    thread at a time may use the pool. Its `len` is the number of open streams.
    """

    def __init__(
        self,
        session: _core.Session,
        state: Mapping[str, str] | None,
        time_axes: Mapping[str, int] | None,
    ) -> None:
        self._engine = _core.StreamPool(session, *_carried(state, time_axes))

    def open(self, saved: Mapping[str, ArrayLike] | None = None) -> int:
        """Gives the id of a new stream, which goes on from what `get_state` gave in any pool."""
        return self._engine.open(_checked("saved", saved, object, "get_state gives"))

    def close(self, stream: int) -> None:
        """Ends a stream, and frees its state. Its id is never given again."""
        self._engine.close(_checked_id(stream))

    def step(
        self, streams: Iterable[int], feeds: Mapping[str, ArrayLike]
    ) -> dict[str, NDArray[Any]]:
        """Takes a chunk for each of these streams, and gives the outputs that are not state.

        Feeds and outputs have one row for each stream, in this order. Inputs of rank 0 are shared.

        Raises:
            Error: An id or a feed is wrong. No stream has changed.
        """
        if isinstance(streams, np.ndarray) and streams.ndim == 1 and streams.dtype == np.int64:
            return self._engine.step(streams, feeds)
        is_scalar = isinstance(streams, np.ndarray) and streams.ndim == 0
        if is_scalar or not isinstance(streams, Iterable) or isinstance(streams, set | frozenset):
            raise Error(f"streams is {streams!r}. Give a list of ids, in the order of the rows.")
        ids = [s if type(s) is int and 0 <= s < 2**63 else _checked_id(s) for s in streams]
        return self._engine.step(np.array(ids, np.int64), feeds)

    def get_state(self, stream: int) -> dict[str, NDArray[Any]]:
        """A copy of a stream's state, by name; empty until it has stepped."""
        return self._engine.get_state(_checked_id(stream))

    def __len__(self) -> int:
        return self._engine.size()
