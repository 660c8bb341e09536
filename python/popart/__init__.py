"""Graphcore's PopART API on Recurra's CPU engine. See docs/porting.md."""

from popart._builder import Builder
from popart._dataflow import AnchorReturnType, AnchorReturnTypeId, DataFlow, reservedGradientPrefix
from popart._devices import (
    DeviceConnectionType,
    DeviceInfo,
    DeviceManager,
    DeviceSelectionCriterion,
    DeviceType,
    SyncPattern,
)
from popart._errors import (
    OutOfMemoryException,
    popart_exception,
    popart_internal_exception,
    poplar_exception,
)
from popart._logging import getLogger
from popart._numerics import NumericsReport
from popart._optimizers import (
    SGD,
    Adam,
    AdamMode,
    ClipNormSettings,
    ConstSGD,
    Optimizer,
    OptimizerValue,
    SGDAccumulatorAndMomentum,
    WeightDecayMode,
)
from popart._options import (
    AccumulateOuterFragmentSchedule,
    ExchangeStrategy,
    IrSerializationFormat,
    MeanReductionStrategy,
    MergeVarUpdateType,
    RecomputationType,
    RecomputeType,
    ReductionType,
    ReplicatedTensorSharding,
    SessionOptions,
    SubgraphCopyingStrategy,
    TensorStorage,
    TileSet,
    VirtualGraphMode,
)
from popart._patterns import Patterns, PatternsLevel
from popart._session import InferenceSession, Session, TrainingSession
from popart._stepio import PyStepIO, PyStepIOCallback, PyWeightsIO
from popart._tensors import DataType, InputShapeInfo, TensorInfo
from recurra import __version__

__all__ = [
    "SGD",
    "AccumulateOuterFragmentSchedule",
    "Adam",
    "AdamMode",
    "AnchorReturnType",
    "AnchorReturnTypeId",
    "Builder",
    "ClipNormSettings",
    "ConstSGD",
    "DataFlow",
    "DataType",
    "DeviceConnectionType",
    "DeviceInfo",
    "DeviceManager",
    "DeviceSelectionCriterion",
    "DeviceType",
    "ExchangeStrategy",
    "InferenceSession",
    "InputShapeInfo",
    "IrSerializationFormat",
    "MeanReductionStrategy",
    "MergeVarUpdateType",
    "NumericsReport",
    "Optimizer",
    "OptimizerValue",
    "OutOfMemoryException",
    "Patterns",
    "PatternsLevel",
    "PyStepIO",
    "PyStepIOCallback",
    "PyWeightsIO",
    "RecomputationType",
    "RecomputeType",
    "ReductionType",
    "ReplicatedTensorSharding",
    "SGDAccumulatorAndMomentum",
    "Session",
    "SessionOptions",
    "SubgraphCopyingStrategy",
    "SyncPattern",
    "TensorInfo",
    "TensorStorage",
    "TileSet",
    "TrainingSession",
    "VirtualGraphMode",
    "WeightDecayMode",
    "__version__",
    "getLogger",
    "popart_exception",
    "popart_internal_exception",
    "poplar_exception",
    "reservedGradientPrefix",
]
