"""Graphcore's PopTorch API on Recurra's CPU engine. See docs/porting.md."""

import builtins

from popart import ReductionType, getLogger
from poptorch import enums, optim, options, profiling, testing
from poptorch._control import cond, for_loop
from poptorch._data import AsynchronousDataAccessor, DataLoader
from poptorch._decoder import ctc_beam_search_decoder
from poptorch._errors import (
    ConfigFileError,
    Error,
    RecoverableError,
    UnrecoverableError,
    createPoptorchError,
)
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
from poptorch._ops import (
    CPU,
    custom_op,
    dynamic_slice,
    dynamic_update,
    ipu_print_tensor,
    registerCustomOp,
    serializedMatMul,
)
from poptorch._options import Options
from poptorch._placement import (
    Attribute,
    BlockFunction,
    MultiConv,
    NameScope,
    ParallelPhasedExecution,
    Phase,
    PipelinedExecution,
    SerialPhasedExecution,
    ShardedExecution,
    Stage,
    TensorLocationSettings,
    removeBlocks,
    set_overlap_for_input,
    set_overlap_for_output,
)
from poptorch._refused import (
    accessAttributes,
    fps,
    getIpuTensorId,
    importPoptorchMetadataFromFile,
    ipuHardwareVersion,
    load,
    nearest,
)
from poptorch._structures import ICustomArgParser, registerCustomArgParser
from poptorch._timings import registerPostCompileHook, registerPreCompileHook
from poptorch.enums import (
    AutoStage,
    CommGroupType,
    ConnectionType,
    DataLoaderMode,
    HalfFloatCastingBehavior,
    Liveness,
    MatMulSerializationMode,
    MeanReductionStrategy,
    MultiConvPlanType,
    OutputMode,
    OverlapMode,
    SharingStrategy,
    SyncPattern,
    VariableRetrievalMode,
)
from recurra import __version__

AnchorMode = OutputMode
logger = getLogger("poptorch")
setLogLevel = logger.setLevel

module_repr = repr
print = builtins.print

__all__ = [
    "CPU",
    "AnchorMode",
    "AsynchronousDataAccessor",
    "Attribute",
    "AutoStage",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "CommGroupType",
    "ConfigFileError",
    "ConnectionType",
    "DataLoader",
    "DataLoaderMode",
    "Error",
    "HalfFloatCastingBehavior",
    "ICustomArgParser",
    "Liveness",
    "MatMulSerializationMode",
    "MeanReductionStrategy",
    "MultiConv",
    "MultiConvPlanType",
    "NameScope",
    "Options",
    "OutputMode",
    "OverlapMode",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "PoplarExecutor",
    "RecoverableError",
    "ReductionType",
    "SerialPhasedExecution",
    "ShardedExecution",
    "SharingStrategy",
    "Stage",
    "SyncPattern",
    "TensorLocationSettings",
    "UnrecoverableError",
    "VariableRetrievalMode",
    "__version__",
    "accessAttributes",
    "cond",
    "createPoptorchError",
    "ctc_beam_search_decoder",
    "custom_op",
    "dynamic_slice",
    "dynamic_update",
    "enums",
    "for_loop",
    "fps",
    "getIpuTensorId",
    "identity_loss",
    "importPoptorchMetadataFromFile",
    "inferenceModel",
    "ipuHardwareIsAvailable",
    "ipuHardwareVersion",
    "ipu_print_tensor",
    "isRunningOnIpu",
    "load",
    "logger",
    "module_repr",
    "nearest",
    "nop",
    "optim",
    "options",
    "profiling",
    "recomputationCheckpoint",
    "registerCustomArgParser",
    "registerCustomOp",
    "registerPostCompileHook",
    "registerPreCompileHook",
    "removeBlocks",
    "serializedMatMul",
    "setLogLevel",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
    "testing",
    "trainingModel",
]
