"""Running a model piece by piece."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import _core
from recurra._core import Error

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def _checked(argument: str, given: object, kind: type, example: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(key, str) and isinstance(value, kind) and not isinstance(value, bool)
        for key, value in given.items()
    ):
        raise Error(f"{argument} is {given!r}. Give a dict such as {example}.")
    return dict(given)


class Stream(_core.Stream):
    """A model fed piece by piece, made by `Session.stream`. One thread at a time may use it.

    `step(feeds)` takes a chunk and gives a dict of the outputs that are not state.
    """

    def __init__(
        self,
        session: _core.Session,
        state: Mapping[str, str] | None,
        time_axes: Mapping[str, int] | None,
    ) -> None:
        if state is None and time_axes is None:
            raise Error(
                "A stream needs something to carry. Give state={output: input} for a model with "
                "state inputs, or time_axes={input: axis} for a whole-sequence model; "
                "`recurra inspect` lists likely state pairs."
            )
        axes = _checked("time_axes", time_axes, Integral, '{"x": 0}')
        if any(abs(axis) >= 2**31 for axis in axes.values()):
            raise Error(f"time_axes is {axes!r}. Give axes that the inputs have.")
        super().__init__(
            session,
            _checked("state", state, str, '{"h_out": "h_in"}'),
            {name: int(axis) for name, axis in axes.items()},
        )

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
