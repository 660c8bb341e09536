"""The arrays that go into a step or a session, and those that come out."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from popart._errors import popart_exception
from popart._tensors import Array


def require_writable(what: str, array: object) -> None:
    """Raises unless results can be written straight into the array."""
    if not (isinstance(array, np.ndarray) and array.flags.carray and array.dtype.isnative):
        raise popart_exception(
            f"The array for {what} cannot be filled in place. Give a NumPy array that is "
            "writable and C-contiguous."
        )


class IStepIO:
    """The base of the two ways to give a step its arrays."""


class IWeightsIO:
    """The base of PyWeightsIO."""


class PyStepIO(IStepIO):
    """A step's inputs and anchors, by id. The arrays are not copied: `run` reads and fills them."""

    def __init__(self, inputs: Mapping[str, ArrayLike], outputs: Mapping[str, Array]) -> None:
        self.inputs = dict(inputs)
        self.outputs = dict(outputs)

    def enableRuntimeAsserts(self, enable: bool) -> None:
        """No effect: the arrays are always checked."""


class PyStepIOCallback(IStepIO):
    """Functions that give a step's arrays one batch at a time.

    All of a step's inputs are asked for before it runs, and all its outputs are given afterwards.
    """

    def __init__(
        self,
        input_callback: Callable[[str, bool], ArrayLike],
        input_complete_callback: Callable[[str], object],
        output_callback: Callable[[str], Array],
        output_complete_callback: Callable[[str], object],
    ) -> None:
        self._input = input_callback
        self._input_complete = input_complete_callback
        self._output = output_callback
        self._output_complete = output_complete_callback

    def gather(self, counts: Mapping[str, int]) -> dict[str, Array]:
        """The inputs of a whole step: this many tensors of each."""
        batches: dict[str, list[Array]] = {id: [] for id in counts}
        for run in range(max(counts.values(), default=0)):
            for id in (id for id, count in counts.items() if run < count):
                batches[id].append(np.array(self._input(id, False)).reshape(-1))
                self._input_complete(id)
        return {id: np.concatenate(parts) for id, parts in batches.items()}

    def scatter(self, id: str, results: Array, rank: int) -> None:
        """Hands out an anchor's array, a tensor of this rank at a time."""
        for index in np.ndindex(results.shape[: results.ndim - rank]):
            copy_out(f"the anchor {id!r}", results[index], self._output(id))
            self._output_complete(id)


class PyWeightsIO(IWeightsIO):
    """Arrays by weight id, for `readWeights` to fill or `writeWeights` to read."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.weights = dict(weights)


def require_like(what: str, array: Array, like: Array) -> None:
    if array.dtype != like.dtype or array.size != like.size:
        raise popart_exception(
            f"The array for {what} is {array.dtype} of shape {list(array.shape)}. "
            f"Give {like.dtype} of shape {list(like.shape)}."
        )


def copy_out(what: str, source: Array, target: Array) -> None:
    require_writable(what, target)
    require_like(what, target, source)
    target[...] = source.reshape(target.shape)
