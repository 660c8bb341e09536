"""Graphcore's PopTorch API on Recurra's CPU engine. See docs/porting.md."""

from popart import MeanReductionStrategy, ReductionType, getLogger
from poptorch import optim
from poptorch._data import DataLoader, DataLoaderMode
from poptorch._errors import Error
from poptorch._executor import PoplarExecutor, inferenceModel, trainingModel
from poptorch._markers import (
    BeginBlock,
    Block,
    identity_loss,
    ipuHardwareIsAvailable,
    isRunningOnIpu,
    nop,
    recomputationCheckpoint,
    set_available_memory,
)
from poptorch._options import (
    AutoStage,
    ConnectionType,
    Options,
    OutputMode,
    PipelinedExecution,
    ShardedExecution,
)
from recurra import __version__

AnchorMode = OutputMode
setLogLevel = getLogger("poptorch").setLevel

__all__ = [
    "AnchorMode",
    "AutoStage",
    "BeginBlock",
    "Block",
    "ConnectionType",
    "DataLoader",
    "DataLoaderMode",
    "Error",
    "MeanReductionStrategy",
    "Options",
    "OutputMode",
    "PipelinedExecution",
    "PoplarExecutor",
    "ReductionType",
    "ShardedExecution",
    "__version__",
    "identity_loss",
    "inferenceModel",
    "ipuHardwareIsAvailable",
    "isRunningOnIpu",
    "nop",
    "optim",
    "recomputationCheckpoint",
    "setLogLevel",
    "set_available_memory",
    "trainingModel",
]
