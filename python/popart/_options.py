"""SessionOptions, and the enumerations that its fields take."""

from __future__ import annotations

import copy
import enum
from typing import Any

from popart._errors import UnknownName, popart_exception, unknown_option

ReductionType = enum.IntEnum("ReductionType", "Sum Mean NoReduction", start=0)
RecomputationType = enum.IntEnum(
    "RecomputationType", "NoRecompute Standard NormOnly Pipeline RecomputeAll", start=0
)
RecomputeType = enum.IntEnum("RecomputeType", "Undefined Checkpoint Recompute Recomputed", start=0)
IrSerializationFormat = enum.IntEnum("IrSerializationFormat", "JSON", start=0)
VirtualGraphMode = enum.IntEnum("VirtualGraphMode", "Off Manual Auto ExecutionPhases", start=0)
MergeVarUpdateType = enum.IntEnum("MergeVarUpdateType", "Off All AutoLoose AutoTight", start=0)
MeanReductionStrategy = enum.IntEnum("MeanReductionStrategy", "Running Post", start=0)
SubgraphCopyingStrategy = enum.IntEnum(
    "SubgraphCopyingStrategy", "OnEnterAndExit JustInTime", start=0
)
AccumulateOuterFragmentSchedule = enum.IntEnum(
    "AccumulateOuterFragmentSchedule",
    "Scheduler Serial OverlapCycleOptimized OverlapMemoryOptimized",
    start=0,
)
TensorStorage = enum.IntEnum("TensorStorage", "OnChip OffChip", start=0)
ReplicatedTensorSharding = enum.IntEnum("ReplicatedTensorSharding", "Off On", start=0)
TileSet = enum.IntEnum("TileSet", "Compute IO", start=0)
ExchangeStrategy = enum.IntEnum(
    "ExchangeStrategy", "JustInTime OverlapInnerLoop OverlapLoops", start=0
)


class Fields:
    """Attributes with defaults. Any other name is an error, so that a misspelling is noticed."""

    def __init__(self, **defaults: object) -> None:
        vars(self).update(copy.deepcopy(defaults))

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


_LOCATION = Fields(
    location=Fields(
        storage=TensorStorage.OnChip,
        loadTileSet=TileSet.Compute,
        storageTileSet=TileSet.Compute,
        replicatedTensorSharding=ReplicatedTensorSharding.Off,
    ),
    minElementsForOffChip=2,
    minElementsForReplicatedTensorSharding=8192,
)

HONOURED: dict[str, object] = {
    "accumulationAndReplicationReductionType": ReductionType.Sum,
    "accumulationFactor": 1,
    "allowAllCellFeatures": False,
    "autoRecomputation": RecomputationType.NoRecompute,
    "enableGradientAccumulation": False,
    "enableOutlining": True,
    "enableReplicatedGraphs": False,
    "replicatedGraphCount": 1,
}

# These place, schedule, check or report work on an IPU.
WITHOUT_EFFECT: dict[str, object] = {
    "accumulateOuterFragmentSettings": Fields(
        schedule=AccumulateOuterFragmentSchedule.Serial, excludedVirtualGraphs=[]
    ),
    "accumulatorTensorLocationSettings": _LOCATION,
    "activationTensorLocationSettings": _LOCATION,
    "aliasZeroCopy": False,
    "bufferingDepthMap": {},
    "cachePath": "session_cache",
    "compilationProgressTotal": 100,
    "compileEngine": True,
    "constantWeights": True,
    "convolutionOptions": {},
    "decomposeGradSum": False,
    "defaultBufferingDepth": 1,
    "defaultPrefetchBufferingDepth": 1,
    "delayVarUpdates": True,
    "disableGradAccumulationTensorStreams": False,
    "disableOptimizerStateTensorStreams": False,
    "dotChecks": set(),
    "dotOpNames": False,
    "enableEngineCaching": False,
    "enableExplicitMainLoops": False,
    "enableFloatingPointChecks": False,
    "enableFullyConnectedPass": True,
    "enableMergeExchange": True,
    "enableNonStableSoftmax": False,
    "enableOutliningCopyCostPruning": True,
    "enablePipelining": False,
    "enablePrefetchDatastreams": True,
    "enableSerializedMatmuls": True,
    "enableStableNorm": False,
    "enableStochasticRounding": False,
    "engineOptions": {},
    "executionPhaseSettings": Fields(phases=1, stages=2),
    "explicitRecomputation": False,
    "exportPoplarComputationGraph": False,
    "exportPoplarVertexGraph": False,
    "gclOptions": {},
    "groupHostSync": False,
    "instrumentWithHardwareCycleCounter": False,
    "kahnTieBreaker": "greedy",
    "logDir": "",
    "looseThresholdAtPeak": 8000,
    "lstmOptions": {},
    "matmulOptions": {},
    "meanAccumulationAndReplicationReductionStrategy": MeanReductionStrategy.Post,
    "mergeVarUpdate": MergeVarUpdateType.Off,
    "mergeVarUpdateMemThreshold": 1000000,
    "numIOTiles": 0,
    "optimizerStateTensorLocationSettings": _LOCATION,
    "opxAliasChecking": False,
    "opxModifyChecking": False,
    "outlineSequenceBreakCost": 0.0,
    "outlineThreshold": 1.0,
    "partialsTypeMatMuls": "",
    "prefetchBufferingDepthMap": {},
    "rearrangeAnchorsOnHost": True,
    "rearrangeStreamsOnHost": False,
    "reportOptions": {},
    "scheduleNonWeightUpdateGradientConsumersEarly": False,
    "separateCallOpPdfs": True,
    "subgraphCopyingStrategy": SubgraphCopyingStrategy.OnEnterAndExit,
    "swapLimitScheduler": 10**9,
    "timeLimitScheduler": 1e9,
    "transitiveClosureOptimizationThreshold": 100000,
    "useHostCopyOps": False,
    "virtualGraphMode": VirtualGraphMode.Off,
    "weightTensorLocationSettings": _LOCATION,
}


class SessionOptions(Fields):
    """PopART's options. `allowAllCellFeatures`, Recurra's own, lifts PopART's refusals."""

    def __init__(self) -> None:
        super().__init__()
        for name, default in (HONOURED | WITHOUT_EFFECT).items():
            vars(self)[name] = copy.deepcopy(default)

    def enableExplicitIR(self, enable: bool) -> None:
        """No effect: the IR dump always shows the graph that runs."""
