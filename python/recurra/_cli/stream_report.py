"""Whether and how a model streams, found by trying it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from recurra._cli.sample_feeds import sample_feeds
from recurra._cli.text import quote
from recurra._core import Error
from recurra._options import Limits
from recurra._session import Session, TensorInfo

# The second is a multiple of the usual strides in time.
_CHUNK_LENGTHS = (32, 3840)


def _call(**options: object) -> str:
    arguments = [
        f"{name}={value is True or json.dumps(value)}" for name, value in options.items() if value
    ]
    return f"session.stream({', '.join(arguments)})"


def _candidates(inputs: list[TensorInfo], *, is_open: bool) -> Iterator[dict[str, int]]:
    """Each axis of the first input that has any, with the other inputs' axes that match it."""
    for first in [info for info in inputs if set(info.shape) - {1}][:1]:
        for axis, dim in enumerate(first.shape):
            if dim == 1 or isinstance(dim, int) == is_open or "batch" in str(dim).lower():
                continue
            axes = {first.name: axis}
            for info in inputs:
                if isinstance(dim, str) and dim in info.shape:
                    axes.setdefault(info.name, info.shape.index(dim))
                elif info.shape[axis : axis + 1] == [dim] and len(info.shape) > 1:
                    axes.setdefault(info.name, axis)
            yield axes


class _Trial:
    def __init__(
        self,
        session: Session,
        pairs: Mapping[str, str],
        given: Mapping[str, NDArray[Any]],
        limits: Limits,
    ) -> None:
        self.session, self.pairs, self.limits = session, pairs, limits
        self.inputs = [info for info in session.get_inputs() if info.name not in pairs.values()]
        self.given = {info.name: given[info.name] for info in self.inputs if info.name in given}

    def _feeds(self, axes: Mapping[str, int], length: int) -> dict[str, NDArray[Any]]:
        def chunk(info: TensorInfo) -> TensorInfo:
            shape = list(info.shape)
            if info.name in axes and not isinstance(shape[axes[info.name]], int):
                shape[axes[info.name]] = length
            return TensorInfo(info.name, shape, info.type)

        return sample_feeds([chunk(info) for info in self.inputs], self.given, [], self.limits)

    def carried(self, axes: Mapping[str, int]) -> set[str]:
        """The names of the state after one step. Raises why there can be no such stream."""
        stream = self.session.stream(self.pairs or None, axes)
        failures = []
        for length in _CHUNK_LENGTHS:
            try:
                stream.step(self._feeds(axes, length))
                return set(stream.get_state())
            except Error as error:
                failures.append(error)
        raise failures[0]

    def delay(self, axes: Mapping[str, int]) -> int | None:
        """That of a stream with `delay=True`, or None if there can be none."""
        try:
            stream = self.session.stream(None, axes, delay=True)
            stream.step(self._feeds(axes, _CHUNK_LENGTHS[0]))
        except Error:
            return None
        return stream.delay


def describe_streaming(
    session: Session, pairs: Mapping[str, str], given: Mapping[str, NDArray[Any]], limits: Limits
) -> list[str]:
    """Lines for `recurra inspect`. `pairs` are the likely state; inputs not `given` are made up."""
    trial = _Trial(session, pairs, given, limits)
    ways: list[str] = []
    refusals: list[str] = []
    delayed: list[str] = []
    # A fixed size may be the length of an export, unless the model was made for streaming.
    for is_open in (True,) if pairs else (True, False):
        notes = []
        for axes in _candidates(trial.inputs, is_open=is_open):
            name, axis = next(iter(axes.items()))
            place = f"axis {axis} of {quote(name)}"
            try:
                carried = trial.carried(axes)
            except Error as error:
                notes.append(f"Not along {place}: {error}")
                if not pairs and is_open and (delay := trial.delay(axes)) is not None:
                    delayed.append(f"Yes, along {place}, looking {delay} ahead:")
                    delayed.append(f"  {_call(time_axes=axes, delay=True)}")
                continue
            if carried - set(pairs.values()):
                ways += [f"Yes, along {place}:", f"  {_call(state=pairs, time_axes=axes)}"]
            elif not pairs:
                notes.append(f"Along {place} it has nothing to carry: run any part by itself.")
        if ways or delayed:
            return ways or delayed
        refusals = refusals or notes
    if pairs:
        return [
            "Yes, if it was exported for that and the pairs above are its state:",
            f"  {_call(state=pairs)}",
        ]
    return ["No.", *refusals] if refusals else ["No: no input has an axis that could be time."]
