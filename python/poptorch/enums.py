"""The enumerations that options and ops take."""

from enum import Enum, IntEnum

OutputMode = Enum("OutputMode", "Final EveryN All Sum Default")
DataLoaderMode = Enum("DataLoaderMode", "Sync Async AsyncRebatched")

# These place work on an IPU.
AutoStage = Enum("AutoStage", "SameAsIpu AutoIncrement")
CommGroupType = IntEnum("CommGroupType", "All Consecutive Orthogonal NoGrouping", start=0)
ConnectionType = Enum("ConnectionType", "Always OnDemand Never")
HalfFloatCastingBehavior = IntEnum(
    "HalfFloatCastingBehavior", "FloatDowncastToHalf HalfUpcastToFloat Default", start=0
)
Liveness = IntEnum(
    "Liveness", "AlwaysLive OffChipAfterFwd OffChipAfterFwdNoOverlap OffChipAfterEachPhase", start=0
)
MatMulSerializationMode = Enum(
    "MatMulSerializationMode",
    {
        "InputChannels": "input_channels",
        "ReducingDim": "reducing_dim",
        "OutputChannels": "output_channels",
        "Disabled": "none",
    },
)
MeanReductionStrategy = IntEnum("MeanReductionStrategy", "Running Post PostAndLoss", start=0)
MultiConvPlanType = IntEnum("MultiConvPlanType", "Parallel Serial", start=0)
OverlapMode = Enum("OverlapMode", "NoOverlap OverlapAccumulationLoop OverlapDeviceIterationLoop")
SharingStrategy = IntEnum("SharingStrategy", "SharedMemory FileSystem Fork ForkServer", start=0)
SyncPattern = IntEnum("SyncPattern", "Full SinglePipeline ReplicaAndLadder", start=0)
VariableRetrievalMode = IntEnum("VariableRetrievalMode", {"OnePerGroup": 0, "AllReplicas": 2})
