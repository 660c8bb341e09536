"""The wrapper that runs or trains a module on the engine."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from popart._engine import random_key
from popart._refused import NO_EXECUTABLE, refusing
from popart._tensors import Array
from poptorch._compiled import PREFIXES, Compiled, as_array
from poptorch._errors import Error, engine_errors
from poptorch._options import Options
from poptorch._stepper import Stepper
from poptorch._structures import take_apart
from poptorch._timings import Timings
from poptorch._tracing import module_tensors, trace_call
from poptorch.optim import SGD
from recurra import _core

# Each keeps an arena, so calls with ever new shapes must not keep them all.
_MOST_TRACES = 16
_PLAIN_VALUES = (type(None), bool, int, float, str, torch.dtype, torch.device)


def _micro_batch(leaf: object, parts: int) -> object:
    """The first of an argument's micro-batches."""
    if isinstance(leaf, _PLAIN_VALUES):
        return leaf
    if not isinstance(leaf, Tensor):
        raise Error(
            f"An argument holds a {type(leaf).__name__}. Give tensors, numbers, strings and None, "
            "in tuples, lists, dicts and dataclasses, or register a parser for the class."
        )
    if parts == 1:
        return leaf
    if leaf.dim() == 0 or len(leaf) % parts != 0:
        raise Error(
            f"Invalid batch dimension: an input has shape {list(leaf.shape)}. Its first axis must "
            "be a multiple of deviceIterations * gradientAccumulation * replicationFactor, which "
            f"is {parts}."
        )
    return leaf[: len(leaf) // parts]


class PoplarExecutor(Timings):
    """Called like the module, and passes on the attributes that it lacks.

    The first call with given shapes traces `forward`; all calls run in the engine.
    """

    def __init__(self, model: nn.Module, options: Options | None, training: bool) -> None:
        if isinstance(model, PoplarExecutor):
            model = model.model
        if not isinstance(model, nn.Module) or not isinstance(options, Options | None):
            raise Error("Give a torch.nn.Module, and a poptorch.Options or None.")
        self.model: nn.Module = model
        self.options: Options = Options() if options is None else options.clone()
        if not training and self.options.Training.gradient_accumulation != 1:
            raise Error("gradientAccumulation must be left at 1 for inference.")
        self._trains = training
        seed = self.options.random_seed
        self._seed = torch.initial_seed() if seed is None else seed
        self._steps = 0
        self._lock = _core.TurnLock()
        self._compiled: dict[object, Compiled] = {}
        self._anchored: dict[str, Tensor] = {}
        self._tensors: dict[str, Tensor] = {}
        self._arrays: dict[str, Array] = {}
        self._places: object = None
        self._versions: dict[str, int] = {}
        self._stepper = Stepper(model, self._lock)
        self._attached = True

    def __getattr__(self, name: str) -> Any:
        if "model" not in vars(self):
            raise AttributeError(name)
        return getattr(self.model, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._lock, engine_errors():
            compiled, inputs = self._prepare(args, kwargs)
            key = random_key(self._seed, self._steps)
            self._steps += 1
            start = time.perf_counter()
            try:
                result, self._anchored = compiled.run(inputs, self._stepper.updater.engine, key)
            finally:
                self._announce([*compiled.trained, *compiled.changed], compiled)
            for short in compiled.scale_anchors:
                scale = self._stepper.loss_scale * compiled.engine.loss_factor()
                self._anchored[short] = torch.tensor(scale)
            self._last_call = start, time.perf_counter(), self.options.device_iterations
            return result

    forward = __call__

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Traces and plans a call without running it."""
        with self._lock, engine_errors():
            self._prepare(args, kwargs)

    def _prepare(self, args: object, kwargs: object) -> tuple[Compiled, list[Tensor]]:
        self._follow_module()
        self._attached = True
        leaves, structure = take_apart((args, kwargs))
        parts = [_micro_batch(leaf, self.options.micro_batches) for leaf in leaves]
        trainable = self._stepper.trainable(self._tensors) if self._trains else None
        signature = (
            str(structure[0]),
            structure[1],
            tuple((p.dtype, p.shape) if isinstance(p, Tensor) else (type(p), p) for p in parts),
            tuple(part.training for part in self.model.modules()),
            tuple(trainable or ()),
        )
        compiled = self._compiled.pop(signature, None)
        if compiled is None:
            with self._compiling():
                strided = self.options._session.groupNormStridedChannelGrouping
                trace = trace_call(
                    self.model, self._tensors, parts, structure, self._trains, strided
                )
                compiled = Compiled(trace, self._arrays, self.options, trainable)
            if len(self._compiled) == _MOST_TRACES:
                del self._compiled[next(iter(self._compiled))]
        self._compiled[signature] = compiled
        self._stepper.prepare(compiled.trained, self._arrays)
        return compiled, [leaf for leaf in leaves if isinstance(leaf, Tensor)]

    # The module's tensors.

    def _follow_module(self, force: bool = False) -> None:
        """Notices tensors that were replaced or written since the last call."""
        tensors = module_tensors(self.model)
        for tensor in tensors.values():
            if not tensor.is_contiguous():
                tensor.data = tensor.data.contiguous()
        places = [(name, t.data_ptr(), t.dtype, t.shape) for name, t in tensors.items()]
        versions = {name: tensor._version for name, tensor in tensors.items()}
        if places != self._places:
            self._arrays = {name: as_array(repr(name), tensor) for name, tensor in tensors.items()}
            self._compiled.clear()
            self._stepper.weights_moved()
        elif force or versions != self._versions:
            self._reload({n for n in tensors if force or versions[n] != self._versions[n]}, None)
            self._stepper.updater.weights_changed()
        self._tensors, self._places, self._versions = tensors, places, versions

    def _reload(self, written: set[str], spared: Compiled | None) -> None:
        for compiled in self._compiled.values():
            if compiled is not spared and compiled.constants & written:
                compiled.reload()

    def _announce(self, written: list[str], writer: Compiled) -> None:
        """Tells autograd, other wrappers and this one's other traces of the engine's writes."""
        if written:
            torch.autograd.graph.increment_version([self._tensors[name] for name in written])
            self._versions |= {name: self._tensors[name]._version for name in written}
            self._reload(set(written), writer)

    def copyWeightsToDevice(self) -> None:
        """Needed only after writes that PyTorch does not count, such as those through `.data`."""
        with self._lock, engine_errors():
            self._follow_module(force=True)

    copyNamedBuffersToDevice = copyWeightsToDevice

    def copyWeightsToHost(self) -> None:
        """No effect: the engine trains the module's own tensors."""

    def copyWeightsToHostIfNeeded(self) -> bool:
        return False

    # The optimizer.

    def setOptimizer(self, optimizer: Optimizer) -> None:
        """Takes the optimizer's settings as they are now. The state so far is kept."""
        if not self._trains:
            raise Error("An inference model has no optimizer. Use poptorch.trainingModel.")
        with self._lock, engine_errors():
            self._follow_module()
            self._stepper.set_optimizer(optimizer)

    # The rest of PopTorch's interface.

    def getAnchoredTensor(self, short_name: str) -> Tensor:
        """What `Options.anchorTensor` asked for, from the last call."""
        if short_name not in self._anchored:
            raise Error(f"No call has anchored {short_name!r}. Use Options.anchorTensor first.")
        return self._anchored[short_name]

    def getTensorNames(self) -> list[str]:
        """What `Options.anchorTensor` can name: the weights, their gradients and new values."""
        if not self._compiled:
            raise Error("The model must be compiled before calling getTensorNames. Call it first.")
        trained = next(reversed(self._compiled.values())).trained
        return [*self._tensors, *(prefix + name for prefix in PREFIXES for name in trained)]

    @property
    def rng_state(self) -> list[int]:
        """Once it is set back, the same random numbers come again."""
        return [self._seed, self._steps]

    @rng_state.setter
    def rng_state(self, state: Sequence[int]) -> None:
        if len(state) != 2:
            raise Error("The random state is an IPU's. Use Options.randomSeed instead.")
        self._seed, self._steps = map(int, state)

    save = compileAndExport = loadExecutable = refusing("An executable", NO_EXECUTABLE, Error)

    def train(self, mode: bool = True) -> Self:
        self.model.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def isCompiled(self) -> bool:
        return bool(self._compiled)

    def isAttachedToDevice(self) -> bool:
        return self._attached and self.isCompiled()

    def attachToDevice(self) -> None:
        self._attached = True

    def detachFromDevice(self) -> None:
        self._attached = False

    def destroy(self) -> None:
        """Frees the traces and their memory."""
        with self._lock:
            self._stepper.give_state()
            self._compiled.clear()


def inferenceModel(model: nn.Module, options: Options | None = None) -> PoplarExecutor:
    """Runs the module in the engine."""
    return PoplarExecutor(model, options, training=False)


def trainingModel(
    model: nn.Module, options: Options | None = None, optimizer: Optimizer | None = None
) -> PoplarExecutor:
    """Trains the module in the engine, on the loss that its `forward` computes.

    A call gives what `forward` gives, from before the update. The default optimizer is SGD with a
    learning rate of 0.01.
    """
    executor = PoplarExecutor(model, options, training=True)
    if optimizer is None:
        if next(executor.model.parameters(), None) is None:
            raise Error("The module has no parameters to train. Use poptorch.inferenceModel.")
        optimizer = SGD(executor.model.parameters(), lr=0.01)
    executor.setOptimizer(optimizer)
    return executor
