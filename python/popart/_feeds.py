"""Finds the array for each input of a step."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from popart._enums import SyntheticDataMode
from popart._protos import STREAM_MODE, reads
from popart._scope import Scope
from popart._tensors import Array

_BYTE_RANGES = {"bool": (0, 2), "int8": (-128, 128), "uint8": (0, 256)}


def synthetic_array(mode: SyntheticDataMode, shape: list[int], dtype: str) -> Array:
    """Integers of more than 8 bits are 0, which is a valid index and label."""
    rng = np.random.default_rng(0)
    if mode is SyntheticDataMode.RandomNormal and dtype.startswith("float"):
        return rng.standard_normal(shape, np.float32).astype(dtype)
    if mode is SyntheticDataMode.RandomUniform and dtype.startswith("float"):
        return rng.random(shape, np.float32).astype(dtype)
    if mode is SyntheticDataMode.RandomUniform and dtype in _BYTE_RANGES:
        return rng.integers(*_BYTE_RANGES[dtype], shape).astype(dtype)
    return np.zeros(shape, dtype)


class Feeds:
    """`ids` are the engine's inputs, and `results` the values that a step must find.

    `aliases` gives other ids by which a program may know the inputs.
    """

    def __init__(
        self,
        ids: list[str],
        results: Iterable[str],
        scope: Scope,
        loops: tuple[int, int, int],
        mode: SyntheticDataMode,
        aliases: Mapping[str, str],
    ) -> None:
        self._ids, self._aliases = ids, aliases
        self._turns, self._replicas = math.prod(loops[:2]), loops[2]
        needed = set(results)
        for node in reversed(scope.nodes):
            if needed.intersection(node.output):
                needed.update(reads(node))
        # What the program must give.
        self.needed = [id for id in ids if id in needed and mode is SyntheticDataMode.Off]
        self._made: dict[str, Array] = {}
        for id in set(ids) - set(self.needed):
            info = scope.info(id)
            self._made[id] = synthetic_array(
                mode, [math.prod(loops), info.nelms()], info.data_type_lcase()
            )
        self._is_synthetic = mode is not SyntheticDataMode.Off
        modes = {entry.key: entry.value for entry in scope.model.metadata_props}
        self._broadcast = {id for id in ids if modes.get(STREAM_MODE + id) == "1"}

    def counts(self) -> dict[str, int]:
        """The number of tensors that a step reads, for each input that the program must give."""
        runs = self._turns * self._replicas
        return {id: self._turns if id in self._broadcast else runs for id in self.needed}

    def arrays(self, given: Mapping[str, ArrayLike]) -> list[ArrayLike | None]:
        if self._is_synthetic:
            return [self._made[id] for id in self._ids]
        if self._aliases and not given.keys() >= set(self.needed):
            own = {self._aliases.get(id, id): id for id in self._ids}
            given = {own.get(id, id): array for id, array in given.items()}
        if unread := [id for id in given if id not in self._ids]:
            # PopART passes over these, so programs have them.
            message = f"{unread} are not read: the model's inputs are {self._ids}."
            warnings.warn(message, stacklevel=4)
        fed = {id: self._for_replicas(id, given[id]) for id in self.needed if id in given}
        return [fed.get(id, self._made.get(id)) for id in self._ids]

    def _for_replicas(self, id: str, array: ArrayLike) -> ArrayLike:
        if id not in self._broadcast or np.size(array) % self._turns != 0:
            return array
        return np.reshape(array, (self._turns, -1)).repeat(self._replicas, axis=0)
