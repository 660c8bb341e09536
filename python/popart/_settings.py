"""The groups of settings that options and builders take. Most place work on an IPU."""

from __future__ import annotations

import copy
import enum
from typing import Any, ClassVar

from popart import _enums as e
from popart._errors import UnknownName, popart_exception, unknown_option


class Fields:
    """Attributes with defaults. Any other name is an error, so that a misspelling is noticed."""

    _DEFAULTS: ClassVar[dict[str, object]] = {}

    def __init__(self, *values: object, **named: object) -> None:
        if len(values) > len(self._DEFAULTS):
            raise popart_exception(f"{type(self).__name__} takes {list(self._DEFAULTS)}.")
        vars(self).update({name: copy.deepcopy(value) for name, value in self._DEFAULTS.items()})
        for name, value in (dict(zip(self._DEFAULTS, values, strict=False)) | named).items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        raise UnknownName(unknown_option(name, vars(self)))

    def __setattr__(self, name: str, value: object) -> None:
        default = getattr(self, name)
        if isinstance(default, enum.Enum):
            kind = type(default)
            if type(value) not in (kind, int) or value not in list(kind):
                raise popart_exception(f"{name} is {value!r}. Give a {kind.__name__}.")
            value = kind(value)
        vars(self)[name] = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


def _by_type(defaults: dict[str, object], values: tuple[object, ...]) -> dict[str, object]:
    """PopART's overloads leave arguments out, so each goes to the next field of its type."""
    fields = iter(defaults.items())
    named = {}
    for value in values:
        name = next((name for name, like in fields if type(like) is type(value)), None)
        if name is None:
            raise popart_exception(f"{value!r} fits none of the arguments {list(defaults)}.")
        named[name] = value
    return named


class CommGroup(Fields):
    _DEFAULTS: ClassVar = {"type": e.CommGroupType.All, "replicaGroupSize": 0}


class TensorLocation(Fields):
    _DEFAULTS: ClassVar = {
        "storage": e.TensorStorage.OnChip,
        "loadTileSet": e.TileSet.Compute,
        "storageTileSet": e.TileSet.Compute,
        "replicatedTensorSharding": e.ReplicatedTensorSharding.Off,
        "shardingDomain": CommGroup(),
    }

    def __init__(self, *values: object, **named: object) -> None:
        super().__init__(**_by_type(self._DEFAULTS, values), **named)


class TensorLocationSettings(Fields):
    _DEFAULTS: ClassVar = {
        "location": TensorLocation(),
        "minElementsForOffChip": 2,
        "minElementsForReplicatedTensorSharding": 8192,
    }

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, e.TensorStorage):
            name, value = "location", TensorLocation(value)
        super().__setattr__(name, value)


class AccumulateOuterFragmentSettings(Fields):
    _DEFAULTS: ClassVar = {
        "schedule": e.AccumulateOuterFragmentSchedule.Serial,
        "excludedVirtualGraphs": [],
    }


class AutodiffSettings(Fields):
    _DEFAULTS: ClassVar = {"stitchStrategy": e.AutodiffStitchStrategy.RecomputeAllNonInputs}


class AutomaticLossScalingSettings(Fields):
    """The weights' gradients are tracked, whichever tensors are asked for."""

    _DEFAULTS: ClassVar = {
        "enabled": False,
        "toTrackTensors": None,
        "binEdgeLocation": 0.125,
        "thresholdUpperCountProportion": 1e-7,
        "updatePeriod": 1,
        "gradientTensorTrackingMethod": e.GradientTensorTrackingMethod(0),
    }


class BatchSerializationSettings(Fields):
    _DEFAULTS: ClassVar = {
        "factor": 0,
        "concatOnVirtualGraphChange": True,
        "concatOnExecutionPhaseChange": True,
        "concatOnPipelineStageChange": True,
        "transformContext": e.BatchSerializationTransformContext.Fwd,
        "method": e.BatchSerializationMethod.UnrollDynamic,
        "batchSchedule": e.BatchSerializationBatchSchedule.Isomorphic,
    }


class ExecutionPhaseSettings(Fields):
    _DEFAULTS: ClassVar = {
        "phases": 1,
        "stages": 2,
        "weightIOSchedule": e.ExecutionPhaseIOSchedule.Preload,
        "activationIOSchedule": e.ExecutionPhaseIOSchedule.Preload,
        "optimizerStateIOSchedule": e.ExecutionPhaseIOSchedule.OnDemand,
        "accumulatorIOSchedule": e.ExecutionPhaseIOSchedule.Preload,
        "schedule": e.ExecutionPhaseSchedule.Interleaving,
    }


class ExperimentalSettings(Fields):
    _DEFAULTS: ClassVar = {
        "customTransformApplierSettings": {},
        "createHostTransferableTensorWithOffset": False,
    }


class ReplicatedCollectivesSettings(Fields):
    _DEFAULTS: ClassVar = {
        "prepareScheduleForMergingCollectives": False,
        "mergeAllReduceCollectives": False,
        "mergeReduceScatterCollectives": False,
        "mergeAllGatherCollectives": False,
    }


class InputSettings:
    """With `ReplicatedStreamMode.Broadcast`, all replicas read the same data."""

    def __init__(self, *settings: object, **named: object) -> None:
        self._given = {type(value): value for value in (*settings, *named.values())}
        if self._given.keys() - {e.TileSet, e.ExchangeStrategy, e.ReplicatedStreamMode}:
            raise popart_exception(
                "InputSettings takes a TileSet, an ExchangeStrategy and a ReplicatedStreamMode."
            )

    def tileSet(self) -> object:
        return self._given.get(e.TileSet, e.TileSet.Compute)

    def exchangeStrategy(self) -> object:
        return self._given.get(e.ExchangeStrategy, e.ExchangeStrategy.JustInTime)

    def replicatedStreamMode(self) -> object:
        return self._given.get(e.ReplicatedStreamMode, e.ReplicatedStreamMode.Replicate)


class VariableSettings:
    """All replicas share each weight, so only PopART's default is taken."""

    def __init__(self, *settings: object, **named: object) -> None:
        for value in (*settings, *named.values()):
            is_shared = isinstance(value, CommGroup) and value.type is e.CommGroupType.All
            if not is_shared and value is not e.VariableRetrievalMode.OnePerGroup:
                raise popart_exception(
                    "Weights that differ between replicas are not supported. Use the default "
                    "VariableSettings, or a session for each group of replicas."
                )

    def getSharedVariableDomain(self) -> CommGroup:
        return CommGroup()

    def getRetrievalMode(self) -> e.VariableRetrievalMode:
        return e.VariableRetrievalMode.OnePerGroup

    def __getattr__(self, name: str) -> Any:
        raise UnknownName(f"VariableSettings.{name} is not supported. All replicas are one group.")
