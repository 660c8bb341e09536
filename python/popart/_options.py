"""SessionOptions."""

from __future__ import annotations

from typing import ClassVar

from popart import _enums as e
from popart import _settings as s

HONOURED: dict[str, object] = {
    "accumulationAndReplicationReductionType": e.ReductionType.Sum,
    "accumulationFactor": 1,
    "allowAllCellFeatures": False,
    "automaticLossScalingSettings": s.AutomaticLossScalingSettings(),
    "autoRecomputation": e.RecomputationType.NoRecompute,
    "enableDistributedReplicatedGraphs": False,
    "enableGradientAccumulation": False,
    "enableOutlining": True,
    "enableReplicatedGraphs": False,
    "globalReplicationFactor": 1,
    "groupNormStridedChannelGrouping": False,
    "replicatedGraphCount": 1,
    "syntheticDataMode": e.SyntheticDataMode.Off,
}

# These place, schedule, check or report work on an IPU.
WITHOUT_EFFECT: dict[str, object] = {
    "_enableRngStateManagement": False,
    "accumulateOuterFragmentSettings": s.AccumulateOuterFragmentSettings(),
    "accumulatorTensorLocationSettings": s.TensorLocationSettings(),
    "activationTensorLocationSettings": s.TensorLocationSettings(),
    "aliasZeroCopy": False,
    "autodiffSettings": s.AutodiffSettings(),
    "batchSerializationSettings": s.BatchSerializationSettings(),
    "bufferingDepthMap": {},
    "cachePath": "session_cache",
    "compilationProgressTotal": 100,
    "compileEngine": True,
    "constantWeights": True,
    "convolutionOptions": {},
    "createImplicitPipeliningFwdOnlyProgram": False,
    "customCodeletCompileFlags": "",
    "customCodelets": [],
    "decomposeGradSum": False,
    "defaultBufferingDepth": 1,
    "defaultPrefetchBufferingDepth": 1,
    "delayVarUpdates": True,
    "disableGradAccumulationTensorStreams": False,
    "disableOptimizerStateTensorStreams": False,
    "dotChecks": set(),
    "dotOpNames": False,
    "enableConstantFoldingOfMultipleConsumers": True,
    "enableEfficientOverlapIOTopoCons": False,
    "enableEngineCaching": False,
    "enableExplicitMainLoops": False,
    "enableFloatingPointChecks": False,
    "enableFullyConnectedPass": True,
    "enableInplaceAmbiguityChecking": False,
    "enableLoadAndOffloadRNGState": False,
    "enableMergeExchange": True,
    "enableNonStableSoftmax": False,
    "enableOutliningCopyCostPruning": True,
    "enablePipelining": False,
    "enablePrefetchDatastreams": True,
    "enableSerializedMatmuls": True,
    "enableStableNorm": False,
    "enableStochasticRounding": False,
    "enableSupportedDataTypeCasting": True,
    "enableVariablesCaching": True,
    "engineOptions": {},
    "ensureFp32LossScaleTensor": False,
    "executionPhaseSettings": s.ExecutionPhaseSettings(),
    "experimentalSettings": s.ExperimentalSettings(),
    "explicitRecomputation": False,
    "exportPoplarComputationGraph": False,
    "exportPoplarVertexGraph": False,
    "finalDotOp": 10000,
    "firstDotOp": 0,
    "gclOptions": {},
    "globalReplicaOffset": 0,
    "groupHostSync": False,
    "hardwareInstrumentations": {e.Instrumentation.Outer},
    "instrumentWithHardwareCycleCounter": False,
    "kahnTieBreaker": "greedy",
    "logDir": "",
    "looseThresholdAtPeak": 8000,
    "lstmOptions": {},
    "matmulOptions": {},
    "meanAccumulationAndReplicationReductionStrategy": e.MeanReductionStrategy.Post,
    "mergeVarUpdate": e.MergeVarUpdateType.Off,
    "mergeVarUpdateMemThreshold": 1000000,
    "numIOTiles": 0,
    "optimizerStateTensorLocationSettings": s.TensorLocationSettings(),
    "opxAliasChecking": False,
    "opxModifyChecking": False,
    "outlineSequenceBreakCost": 0.0,
    "outlineThreshold": 1.0,
    "partialsTypeMatMuls": "",
    "prefetchBufferingDepthMap": {},
    "rearrangeAnchorsOnHost": True,
    "rearrangeStreamsOnHost": False,
    "replicatedCollectivesSettings": s.ReplicatedCollectivesSettings(),
    "reportOptions": {},
    "scheduleNonWeightUpdateGradientConsumersEarly": False,
    "separateCallOpPdfs": True,
    "serializedPoprithmsAnnealGraphsDir": "",
    "serializedPoprithmsShiftGraphsDir": "",
    "stashAllTensorsInferencePipeline": False,
    "strictOpVersions": True,
    "subgraphCopyingStrategy": e.SubgraphCopyingStrategy.OnEnterAndExit,
    "swapLimitScheduler": 10**9,
    "tensorLocationSettingsOverride": {},
    "throwIfLog2ScaleTensorNotInRange": True,
    "timeLimitScheduler": 1e9,
    "transitiveClosureOptimizationThreshold": 100000,
    "updatableNamedBuffers": [],
    "useHostCopyOps": False,
    "useLoopCandidateCreator": False,
    "virtualGraphMode": e.VirtualGraphMode.Off,
    "virtualGraphSplitRatios": [],
    "weightTensorLocationSettings": s.TensorLocationSettings(),
}


class SessionOptions(s.Fields):
    """PopART's options. `allowAllCellFeatures`, Recurra's own, lifts PopART's refusals."""

    _DEFAULTS: ClassVar = HONOURED | WITHOUT_EFFECT

    def getGlobalReplicationFactor(self) -> int:
        if self.enableDistributedReplicatedGraphs:
            return int(self.globalReplicationFactor)
        return int(self.replicatedGraphCount) if self.enableReplicatedGraphs else 1

    def enableExplicitIR(self, enable: bool) -> None:
        """No effect: the IR dump always shows the graph that runs."""
