"""Running and training a model, a step at a time."""

from __future__ import annotations

import copy
import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike

from popart import _compiling
from popart._anchors import Anchors
from popart._dataflow import DataFlow, reservedGradientPrefix
from popart._devices import DeviceInfo
from popart._distributed import group_of
from popart._engine import OptimizerState, Updater, random_key, serialize
from popart._enums import IrSerializationFormat
from popart._errors import engine_errors, popart_exception
from popart._feeds import Feeds
from popart._old_ids import renamed_ids
from popart._optimizers import Optimizer
from popart._options import SessionOptions
from popart._patterns import Patterns
from popart._portable import spell_out
from popart._protos import initializers, load_model, save_model, to_tensor
from popart._refused import RefusedMethods
from popart._saved_state import PopartState, read_state, take_popart_state, write_state
from popart._stepio import PyStepIO, PyStepIOCallback, PyWeightsIO, copy_out, require_like
from popart._tensors import Array, InputShapeInfo, TensorInfo
from popart._writer import Conventions
from recurra import _core
from recurra._model import ModelLike


def _require(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise popart_exception(
            f"{name} is a {type(value).__name__}. Give a popart.{kind.__name__}."
        )


class Session(RefusedMethods):
    """What both kinds of session do.

    As on an IPU there are two copies of the weights: steps use the device's, and the program reads
    and writes the host's.
    """

    def __init__(
        self,
        fnModel: ModelLike,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "",
    ) -> None:
        shapes, options = inputShapeInfo or InputShapeInfo(), userOptions or SessionOptions()
        _require("dataFlow", dataFlow, DataFlow)
        _require("deviceInfo", deviceInfo, DeviceInfo)
        _require("inputShapeInfo", shapes, InputShapeInfo)
        _require("patterns", patterns or Patterns(), Patterns)
        _require("userOptions", options, SessionOptions)
        self.dataFlow = dataFlow
        self._loops = _compiling.step_loops(dataFlow, options)
        _, self.accumulationFactor, self.replicationFactor = self._loops
        self._lock = _core.TurnLock()
        self._prepared = False
        self._seed = self._steps = 0
        self._updater = Updater()

        self._options = copy.deepcopy(options)

        self._model = load_model(fnModel)
        is_training = isinstance(self, TrainingSession)
        self._popart_state = take_popart_state(self._model) if is_training else {}
        self._declared_inputs = [copy.deepcopy(value) for value in self._model.graph.input]
        self._host = initializers(self._model)
        self._device = {id: array.copy() for id, array in self._host.items()}
        renamed = renamed_ids(self._model)
        # Today's ids for the weights of an old file, with those that the file has.
        self._own_ids = {new: old for old, new in renamed.items() if old in self._host}
        prefix = reservedGradientPrefix()
        self._conventions = Conventions(
            strided_groups=options.groupNormStridedChannelGrouping,
            watched_gradients={
                id[len(prefix) :] for id in dataFlow.anchors() if id.startswith(prefix)
            },
        )
        self._lowering = _compiling.lower(self._model, shapes, options, self._conventions)
        self._anchors = Anchors(dataFlow, self._lowering, self._own_ids, is_training)
        self._spec = spec = self._make_spec(options)
        self._compile()
        results = [*self._anchors.tensors(), spec.loss, *(new for _, new in spec.carried)]
        scope, mode = self._lowering.scope, options.syntheticDataMode
        self._feeds = Feeds(self._engine.feeds(), results, scope, self._loops, mode, renamed)

    def _make_spec(self, options: SessionOptions) -> _core.BatchLoopSpec:
        return _compiling.inference_spec(self._lowering, self._anchors.flow, options)

    def _compile(self) -> None:
        with engine_errors():
            model = serialize(self._lowering, self._device)
            self._engine = _compiling.make_engine(model, self._device, self._spec, self._options)

    def prepareDevice(self, loadEngine: bool = True) -> None:
        self._prepared = True

    def _idle(self, *args: object, **kwargs: object) -> None:
        """No effect: there is no device to load, and the weights are saved inside the model."""

    loadEngineAndConnectStreams = updateEngineCache = checkInplacingAmbiguity = _idle
    setEngineIsLoaded = markHostWeightsInSync = markHostWeightsOutOfSync = _idle
    updateExternallySavedTensorLocations = _idle

    def getInfo(self, id: str) -> TensorInfo:
        """The type of one run's tensor, or of its gradient."""
        own = self._anchors.own_id(id)
        plain = own.removeprefix(reservedGradientPrefix())
        found = self._engine.tensor_type(own) or self._engine.tensor_type(plain)
        if found is None:
            raise popart_exception(f"No tensor {id!r} of a fixed shape is in the model.")
        return TensorInfo(*found)

    def getAllTensorIds(self) -> set[str]:
        """The model's inputs, weights and values; in training, the weights' gradients too."""
        graph = self._model.graph
        values = [name for node in graph.node for name in node.output if name]
        gradients = [reservedGradientPrefix() + id for id in self._engine.trained()]
        return {*self._engine.feeds(), *self._host, *values, *gradients}

    getTensorIds = getAllTensorIds

    def initAnchorArrays(self) -> dict[str, Array]:
        """Arrays of zeros for `run` to fill."""
        return self._anchors.new_arrays(self._engine)

    def setRandomSeed(self, seedValue: int) -> None:
        self._seed, self._steps = int(seedValue), 0

    def getRandomSeed(self) -> int:
        return self._seed

    def getRNGState(self) -> list[int]:
        """For `setRNGState`, after which the same random numbers come again."""
        return [self._seed, self._steps]

    def setRNGState(self, rngValue: Sequence[int]) -> None:
        if len(rngValue) != 2:
            raise popart_exception("The random state is an IPU's. Use setRandomSeed instead.")
        self._seed, self._steps = map(int, rngValue)

    def run(self, stepio: PyStepIO | PyStepIOCallback, debugName: str = "") -> None:
        """Runs one step: all its batches, with an update after each when training."""
        if not self._prepared:
            raise popart_exception("Trying to run when not prepared. Call prepareDevice first.")
        if isinstance(stepio, PyStepIOCallback):
            anchors = self.initAnchorArrays()
            self._run(stepio.gather(self._feeds.counts()), anchors)
            for id, results in anchors.items():
                stepio.scatter(id, results, self.getInfo(id).rank())
        else:
            _require("stepio", stepio, PyStepIO)
            self._run(stepio.inputs, stepio.outputs)

    def _run(self, inputs: Mapping[str, ArrayLike], anchors: Mapping[str, Array]) -> None:
        feeds = self._feeds.arrays(inputs)
        with self._lock, engine_errors(), self._anchors.filled(anchors, self._engine) as arrays:
            key = random_key(self._seed, self._steps)
            self._engine.run(feeds, arrays, self._updater.engine, key)
            self._steps += 1

    def weightsFromHost(self) -> None:
        """Copies the host's weights to the device."""
        with self._lock:
            variables = set(self._engine.variables())
            stale = False
            for id, array in self._host.items():
                stale = stale or (
                    id not in variables and array.tobytes() != self._device[id].tobytes()
                )
                self._device[id][...] = array
            # The engine has folded and packed the weights that no step changes.
            if stale:
                self._compile()
            self._updater.weights_changed()

    def weightsToHost(self) -> None:
        """Copies the device's weights to the host."""
        with self._lock:
            for id, array in self._device.items():
                self._host[id][...] = array

    def copyDeviceWeightsToHost(self) -> None:
        self.weightsToHost()

    def areHostWeightsInSync(self) -> bool:
        return all(
            array.tobytes() == self._device[id].tobytes() for id, array in self._host.items()
        )

    def broadcastWeights(self, rootRank: int = 0) -> None:
        """Gives every process that one's host weights. Follow it with `weightsFromHost`."""
        if (group := group_of(self._options)) is None:
            return
        if not 0 <= rootRank < group.size:
            raise popart_exception(f"rootRank is {rootRank}. Give one from 0 to {group.size - 1}.")
        contents = [array.reshape(-1).view(np.uint8) for array in self._host.values()]
        for content in contents if group.rank != rootRank else []:
            content.fill(0)
        with engine_errors():
            group.sum(contents)

    def _host_weight(self, id: str) -> Array:
        id = id if id in self._host else self._own_ids.get(id, id)
        if id not in self._host:
            raise popart_exception(f"{id!r} is no weight. The weights are {list(self._host)}.")
        return self._host[id]

    def readWeights(self, weightsIo: PyWeightsIO) -> None:
        """Fills the arrays with the host's weights."""
        for id, array in weightsIo.weights.items():
            copy_out(f"the weight {id!r}", self._host_weight(id), array)

    def writeWeights(self, weightsIo: PyWeightsIO) -> None:
        """Sets the host's weights. Follow it with `weightsFromHost`."""
        arrays = {id: np.asarray(array) for id, array in weightsIo.weights.items()}
        for id, array in arrays.items():
            require_like(f"the weight {id!r}", array, self._host_weight(id))
        for id, array in arrays.items():
            self._host_weight(id)[...] = array.reshape(self._host_weight(id).shape)

    def resetHostWeights(
        self,
        modelProtoOrFilename: ModelLike,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """Sets the host's weights from a model's. Follow it with `weightsFromHost`."""
        model = load_model(modelProtoOrFilename)
        popart_state = take_popart_state(model)
        arrays = initializers(model)
        # An old file has old ids, unless they are this session's too; and so may this session.
        renamed = (
            {} if self._own_ids and renamed_ids(model) else renamed_ids(model) or self._own_ids
        )
        ids = {id: renamed[id] if renamed.get(id) in self._host else id for id in arrays}
        arrays = {ids[id]: array for id, array in arrays.items()}
        if ignoreWeightsInModelWithoutCorrespondingHostWeight:
            arrays = {id: array for id, array in arrays.items() if id in self._host}
        for id, array in arrays.items():
            if array.shape != self._host_weight(id).shape:
                raise popart_exception(
                    f"Trying to reset weights using a tensor of another shape: {id!r} is "
                    f"{list(array.shape)}, not {list(self._host[id].shape)}."
                )
        self.writeWeights(PyWeightsIO(arrays))
        self._read_state(model, popart_state, ids)

    def modelToHost(self, fn: str | os.PathLike[str]) -> None:
        """Saves the model with the device's weights."""
        self.weightsToHost()
        model = copy.deepcopy(self._model)
        for tensor in model.graph.initializer:
            tensor.CopyFrom(to_tensor(self._host[tensor.name], tensor.name))
        spell_out(model, dataclasses.replace(self._conventions, portable=True))
        for value, declared in zip(model.graph.input, self._declared_inputs, strict=True):
            value.CopyFrom(declared)
        self._write_state(model)
        save_model(model, fn)

    def _read_state(
        self, model: onnx.ModelProto, popart_state: PopartState, ids: Mapping[str, str]
    ) -> None:
        """Inference has no optimizer."""

    def _write_state(self, model: onnx.ModelProto) -> None:
        """Inference has no optimizer."""

    def getArenaBytes(self) -> int:
        """Recurra's own: the memory for activations that the last run needed at its peak."""
        return self._engine.arena_bytes()

    def _serializeIr(self, format: IrSerializationFormat = IrSerializationFormat.JSON) -> str:
        """The graphs that run: a JSON object of lists of ops, each in the order of running."""
        _require("format", format, IrSerializationFormat)
        with engine_errors():
            return _compiling.serialize_ir(self._engine)


class InferenceSession(Session):
    """Runs a model, given as a path or as bytes."""


class TrainingSession(Session):
    """Trains every float initializer that the loss depends on."""

    def __init__(
        self,
        fnModel: ModelLike,
        dataFlow: DataFlow,
        loss: str,
        optimizer: Optimizer,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "",
    ) -> None:
        self._loss = loss
        super().__init__(fnModel, dataFlow, deviceInfo, inputShapeInfo, patterns, userOptions, name)
        if (info := self.getInfo(loss)).nelms() != 1:
            raise popart_exception(
                f"Loss tensor {loss!r} must be a scalar tensor, but has shape {info.shape()}. "
                "Reduce it, as with aiGraphcore.identityloss."
            )
        self._set_optimizer(optimizer)
        self._host_state: OptimizerState = {}
        self._read_state(self._model, self._popart_state, {})
        self._popart_state.clear()
        self.weightsFromHost()

    def _make_spec(self, options: SessionOptions) -> _core.BatchLoopSpec:
        spec = super()._make_spec(options)
        _compiling.add_training(spec, self._lowering, self._device, self._loss, options)
        return spec

    def _set_optimizer(self, optimizer: Optimizer) -> None:
        _require("optimizer", optimizer, Optimizer)
        optimizer = optimizer.with_ids(self._own_ids)
        trained = {id: self._device[id] for id in self._engine.trained()}
        with self._lock, engine_errors():
            self._updater.configure(trained, optimizer.update_settings(self._device))
        self._optimizer = optimizer

    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        """Changes the values that were not given as constant. The optimizer's state stays."""
        _require("optimizer", optimizer, Optimizer)
        self._optimizer.check_replacement(optimizer.with_ids(self._own_ids), self._engine.trained())
        self._set_optimizer(optimizer)

    def weightsFromHost(self) -> None:
        """Copies the host's weights, and its copy of the optimizer's state, to the device."""
        with self._lock, engine_errors():
            self._updater.set_state(self._host_state)
            super().weightsFromHost()

    def weightsToHost(self) -> None:
        """Copies the device's weights, and the optimizer's state, to the host."""
        with self._lock:
            super().weightsToHost()
            self._host_state = self._updater.state()

    def _read_state(
        self, model: onnx.ModelProto, popart_state: PopartState, ids: Mapping[str, str]
    ) -> None:
        """`ids` gives this session's id for a weight of the model."""
        for id in popart_state.keys() & self._host.keys():
            if found := self._optimizer.resumed_state(id, popart_state[id], self._host[id]):
                self._host_state[id] = found
            elif any(name.startswith("Accl") for name in popart_state[id]):
                warnings.warn(
                    f"The model's optimizer state is not that of {self._optimizer.family()}, which "
                    "starts afresh.",
                    stacklevel=3,
                )
        own = read_state(model, self._optimizer.family())
        self._host_state |= {ids.get(id, id): state for id, state in own.items()}

    def _write_state(self, model: onnx.ModelProto) -> None:
        write_state(model, self._optimizer.family(), self._host_state)
