"""What places work on IPUs, or names it in their profiles. None of it has an effect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

from torch import nn

T = TypeVar("T")


class _Idle:
    """Takes any arguments, serves as a context manager, and has methods that can be chained."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def _same(self, *args: object, **kwargs: object) -> Self:
        return self


class Attribute(_Idle):
    pass


class NameScope(_Idle):
    pass


class MultiConv(_Idle):
    availableMemoryProportions = partialsTypes = enableConvDithering = _Idle._same
    planType = perConvReservedTiles = cycleBackOff = _Idle._same


class TensorLocationSettings(_Idle):
    minElementsForOffChip = minElementsForReplicatedTensorSharding = _Idle._same
    useOnChipStorage = useReplicatedTensorSharding = _Idle._same
    useIOTilesToLoad = useIOTilesToStore = _Idle._same


class Stage(_Idle):
    def __init__(self, *block_ids: str) -> None:
        self.blocks = block_ids

    ipu = _Idle._same


class Phase(_Idle):
    def stage(self, idx: int) -> Stage:
        return Stage()

    ipus = _Idle._same


class ShardedExecution(_Idle):
    def stage(self, block_id: str) -> Stage:
        return Stage(block_id)


class PipelinedExecution(ShardedExecution):
    pass


class _PhasedExecution(ShardedExecution):
    def phase(self, phase: int) -> Phase:
        return Phase()

    useSeparateBackwardPhase = _Idle._same


class ParallelPhasedExecution(_PhasedExecution):
    sendTensorsOffChipAfterFwd = _Idle._same


class SerialPhasedExecution(_PhasedExecution):
    setTensorsLiveness = _Idle._same


class Channel(_Idle):
    """Of `poptorch.profiling`."""

    tracepoint = _Idle._same

    def instrument(self, obj: T, *methods: str) -> T:
        return obj


def BlockFunction(user_id: str | None = None, ipu_id: int | None = None) -> Callable[[T], T]:
    return lambda function: function


def removeBlocks(module: nn.Module) -> None:
    pass


def set_overlap_for_input(input_tensors: T, mode: Any) -> T:
    return input_tensors


def set_overlap_for_output(output_tensors: T, mode: Any) -> T:
    return output_tensors
