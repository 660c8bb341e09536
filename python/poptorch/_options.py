"""poptorch.Options."""

from __future__ import annotations

import copy
import functools
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch

import popart
from popart._dataflow import positive_count
from popart._errors import unknown_option
from popart._options import HONOURED
from popart._refused import refusing
from poptorch._errors import ConfigFileError, Error, engine_errors
from poptorch.enums import OutputMode


class UnknownOption(Error, AttributeError):
    """An option that does not exist, or that is not supported."""


# The methods that place, schedule or report work on an IPU, by the group that has them.
WITHOUT_EFFECT = {
    "": (
        "autoRoundNumIPUs broadcastBuffers connectionType disableModuleNamescope "
        "enableExecutableCaching enableProfiling enableStableNorm logCycleCount logDir modelName "
        "relaxOptimizerAttributesChecks setAvailableMemoryProportion setExecutionStrategy "
        "showCompilationProgressBar syncPattern useIpuId useIpuModel useOfflineIpuTarget "
        "appendToLocationExcludes maxRepeatLogs sourceLocationExcludes updatableNamedBuffers"
    ),
    "Jit": "traceModel",
    "Popart": "setEngineOptions",
    "Precision": (
        "enableFloatingPointExceptions enableStochasticRounding halfFloatCasting "
        "runningStatisticsAlwaysFloat setPartialsType"
    ),
    "TensorLocations": (
        "numIOTiles setAccumulatorLocation setActivationLocation setOptimizerLocation "
        "setWeightLocation"
    ),
    "Training": "setConvolutionDithering setMeanAccumulationAndReplicationReductionStrategy",
}


class _Group:
    """Each method gives the group back, so that calls can be chained."""

    def __init__(self, name: str) -> None:
        self._idle = WITHOUT_EFFECT.get(name, "").split()

    def __getattr__(self, name: str) -> Callable[..., Self]:
        idle = vars(self).get("_idle", [])
        if name in idle:
            return lambda *args, **kwargs: self
        raise UnknownOption(unknown_option(name, [*idle, *dir(self)]))

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise UnknownOption(f"{name} cannot be assigned. Set options by calling their methods.")
        super().__setattr__(name, value)


def _count(name: str, value: int) -> int:
    with engine_errors():
        return positive_count(name, value)


class _PopartGroup(_Group):
    def __init__(self, session: popart.SessionOptions) -> None:
        super().__init__("Popart")
        self._session = session

    def set(self, key: str, value: object) -> Self:
        """Sets a field of popart.SessionOptions. Dots lead into its groups."""
        if key == "saveInitializersToFile":
            return self  # It only keeps a large model within protobuf's limit.
        *groups, name = key.split(".")
        with engine_errors():
            setattr(functools.reduce(getattr, groups, self._session), name, value)
        return self

    def setPatterns(self, patterns: dict[str, bool], level: int = 2) -> Self:
        with engine_errors():
            popart.Patterns(patterns)
        return self


class _TrainingGroup(_Group):
    def __init__(self, session: popart.SessionOptions) -> None:
        super().__init__("Training")
        self._session = session

    @property
    def gradient_accumulation(self) -> int:
        return int(self._session.accumulationFactor)

    def gradientAccumulation(self, gradient_accumulation: int) -> Self:
        """The number of micro-batches whose gradients make one update."""
        self._session.accumulationFactor = _count("gradientAccumulation", gradient_accumulation)
        return self

    def accumulationAndReplicationReductionType(self, reduction_type: popart.ReductionType) -> Self:
        """Whether an update takes the Mean, as by default, or the Sum of those gradients."""
        with engine_errors():
            self._session.accumulationAndReplicationReductionType = reduction_type
        return self

    def setAutomaticLossScaling(self, enabled: bool) -> Self:
        """Adjusts the optimizer's `loss_scaling` to what float16 gradients can hold."""
        self._session.automaticLossScalingSettings.enabled = bool(enabled)
        return self


class _DistributedGroup(_Group):
    def __init__(self, session: popart.SessionOptions) -> None:
        super().__init__("Distributed")
        self._session = session
        self._id, self._count = 0, 1

    @property
    def processId(self) -> int:
        return self._id

    @property
    def numProcesses(self) -> int:
        return self._count

    def configureProcessId(self, process_id: int, num_processes: int) -> Self:
        """DataLoaders then give this process its share, and training joins the others over MPI."""
        if not 0 <= process_id < _count("num_processes", num_processes):
            raise Error(f"process_id is {process_id}. Give one from 0 to {num_processes - 1}.")
        self._id, self._count = process_id, num_processes
        self._session.enableDistributedReplicatedGraphs = num_processes > 1
        self._session.globalReplicationFactor = num_processes * self._session.replicatedGraphCount
        return self

    def setEnvVarNames(self, var_num_processes: str, var_process_id: str) -> Self:
        count, id = os.environ.get(var_num_processes, 1), os.environ.get(var_process_id, 0)
        return self.configureProcessId(int(id), int(count))

    def disable(self) -> Self:
        return self.configureProcessId(0, 1)


def _return_type(mode: OutputMode, period: int | None) -> popart.AnchorReturnType | None:
    if not isinstance(mode, OutputMode):
        raise Error(f"The output mode is {mode!r}. Give a poptorch.OutputMode.")
    if mode is OutputMode.Default:
        return None
    with engine_errors():
        return popart.AnchorReturnType(mode.name, period if mode is OutputMode.EveryN else None)


class Options(_Group):
    """How a call is split into batches, and what it gives back."""

    def __init__(self) -> None:
        super().__init__("")
        self._session = session = popart.SessionOptions()
        session.enableGradientAccumulation = session.enableReplicatedGraphs = True
        session.accumulationAndReplicationReductionType = popart.ReductionType.Mean
        session.enableOutlining = False
        self._iterations = 1
        self._return_type: popart.AnchorReturnType | None = None
        self._anchors: dict[str, tuple[str, popart.AnchorReturnType | None]] = {}
        self._seed: int | None = None
        self._training = _TrainingGroup(session)
        self._distributed = _DistributedGroup(session)
        self._Popart = _PopartGroup(session)

    @property
    def Training(self) -> _TrainingGroup:
        return self._training

    @property
    def Distributed(self) -> _DistributedGroup:
        return self._distributed

    @property
    def Jit(self) -> _Group:
        return _Group("Jit")

    @property
    def Precision(self) -> _Group:
        return _Group("Precision")

    @property
    def TensorLocations(self) -> _Group:
        return _Group("TensorLocations")

    @property
    def device_iterations(self) -> int:
        return self._iterations

    @property
    def replication_factor(self) -> int:
        return int(self._session.replicatedGraphCount)

    @property
    def input_group_size(self) -> int:
        return 1

    @property
    def output_mode(self) -> OutputMode:
        return OutputMode[self._return_type.id().name if self._return_type else "Default"]

    @property
    def random_seed(self) -> int | None:
        return self._seed

    @property
    def micro_batches(self) -> int:
        """Recurra's own: the number of parts that the first axis of each input is split into."""
        return self._iterations * self.Training.gradient_accumulation * self.replication_factor

    def deviceIterations(self, device_iterations: int) -> Self:
        """The number of batches in one call. Training updates the weights after each."""
        self._iterations = _count("deviceIterations", device_iterations)
        return self

    def replicationFactor(self, replication_factor: int) -> Self:
        """The number of replicas, which run one after another."""
        self._session.replicatedGraphCount = _count("replicationFactor", replication_factor)
        self.Distributed.configureProcessId(
            self.Distributed.processId, self.Distributed.numProcesses
        )
        return self

    def inputReplicaGrouping(self, input_group_size: int, input_group_type: object) -> Self:
        if input_group_size != 1:
            raise Error("Replicas cannot share their inputs. Repeat the data for each.")
        return self

    def enableSyntheticData(self, enabled: bool) -> Self:
        """Calls then read random floats, and zeros for other types, in place of their inputs."""
        modes = popart.SyntheticDataMode
        self._session.syntheticDataMode = modes.RandomNormal if enabled else modes.Off
        return self

    def outputMode(self, output_mode: OutputMode, output_return_period: int | None = None) -> Self:
        """Which batches a call gives back: by default All in inference, and Final in training."""
        self._return_type = _return_type(output_mode, output_return_period)
        return self

    anchorMode = outputMode

    def defaultOutputMode(self) -> bool:
        return self._return_type is None

    def anchorTensor(
        self,
        short_name: str,
        long_name: str,
        output_mode: OutputMode = OutputMode.Default,
        output_return_period: int = 1,
    ) -> Self:
        """Keeps a weight, or "Gradient___" and a weight's name, for `getAnchoredTensor`."""
        self._anchors[short_name] = long_name, _return_type(output_mode, output_return_period)
        return self

    def randomSeed(self, random_seed: int) -> Self:
        """Seeds dropout and the DataLoader's shuffling, and PyTorch too."""
        self._seed = int(random_seed)
        torch.manual_seed(self._seed)
        return self

    def loadFromFile(self, filepath: str | os.PathLike[str]) -> Self:
        """Runs each line as Python, after "options.": so trust the file as you would a program."""
        names = {"options": self, "poptorch": importlib.import_module("poptorch")}
        for number, line in enumerate(map(str.strip, Path(filepath).read_text().splitlines()), 1):
            if line and not line.startswith("#"):
                try:
                    exec(f"options.{line}", names)
                except SyntaxError as error:
                    raise ConfigFileError(
                        f"SyntaxError at line {number} of {filepath}: {error.msg}. Write a call of "
                        "an option, such as deviceIterations(4)."
                    ) from None
        return self

    def toDict(self) -> dict[str, Any]:
        """The options that have an effect."""
        return {
            "device_iterations": self.device_iterations,
            "gradient_accumulation": self.Training.gradient_accumulation,
            "replication_factor": self.replication_factor,
            "output_mode": self.output_mode,
            "random_seed": self.random_seed,
            "distributed_process_id": self.Distributed.processId,
            "num_distributed_processes": self.Distributed.numProcesses,
        } | {name: getattr(self._session, name) for name in HONOURED}

    def __repr__(self) -> str:
        return f"Options({self.toDict()})"

    from_json = refusing("from_json", "Call the options' methods, or use loadFromFile.", Error)

    def clone(self) -> Any:
        return copy.deepcopy(self)
