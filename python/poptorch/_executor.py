"""The wrapper that runs or trains a module on the engine."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils import _pytree as pytree

from popart._engine import Updater, random_key
from popart._tensors import Array
from poptorch import _stepping
from poptorch._compiled import Compiled, as_array
from poptorch._errors import Error, engine_errors
from poptorch._options import Options
from poptorch._tracing import module_tensors, trace_call
from poptorch.optim import SGD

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
            "in tuples, lists and dicts."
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


class PoplarExecutor:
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
        self._lock = threading.RLock()
        self._compiled: dict[object, Compiled] = {}
        self._anchored: dict[str, Tensor] = {}
        self._tensors: dict[str, Tensor] = {}
        self._arrays: dict[str, Array] = {}
        self._places: object = None
        self._versions: dict[str, int] = {}
        self._updater = Updater()
        self._optimizer: Optimizer | None = None
        self._hooks: list[Any] = []
        self._trainable: list[str] | None = None
        # The weights that the updater is set up for, or None if its settings are out of date.
        self._configured: list[str] | None = None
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
            try:
                result, self._anchored = compiled.run(inputs, self._updater.engine, key)
            finally:
                self._announce([*compiled.trained, *compiled.changed], compiled)
            return result

    forward = __call__

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Traces and plans a call without running it."""
        with self._lock, engine_errors():
            self._prepare(args, kwargs)

    def _prepare(self, args: object, kwargs: object) -> tuple[Compiled, list[Tensor]]:
        self._follow_module()
        self._attached = True
        leaves, structure = pytree.tree_flatten((args, kwargs))
        parts = [_micro_batch(leaf, self.options.micro_batches) for leaf in leaves]
        trainable = None
        if self._trainable is not None:
            trainable = [name for name in self._trainable if self._tensors[name].requires_grad]
        signature = (
            str(structure),
            tuple((p.dtype, p.shape) if isinstance(p, Tensor) else (type(p), p) for p in parts),
            tuple(part.training for part in self.model.modules()),
            tuple(trainable or ()),
        )
        compiled = self._compiled.pop(signature, None)
        if compiled is None:
            trace = trace_call(self.model, self._tensors, parts, structure, self._trains)
            compiled = Compiled(trace, self._arrays, self.options, trainable)
            if len(self._compiled) == _MOST_TRACES:
                del self._compiled[next(iter(self._compiled))]
        self._compiled[signature] = compiled
        if self._optimizer is not None:
            self._follow_optimizer(self._optimizer, compiled)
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
            self._configured = None
            if self._trainable is not None:
                self._trainable = [name for name in self._trainable if name in tensors]
        elif force or versions != self._versions:
            self._reload({n for n in tensors if force or versions[n] != self._versions[n]}, None)
            self._updater.weights_changed()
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

    def copyWeightsToHost(self) -> None:
        """No effect: the engine trains the module's own tensors."""

    # The optimizer.

    def setOptimizer(self, optimizer: Optimizer) -> None:
        """Takes the optimizer's settings as they are now. The state so far is kept."""
        if not self._trains:
            raise Error("An inference model has no optimizer. Use poptorch.trainingModel.")
        with self._lock, engine_errors():
            self._follow_module()
            self._trainable, self._settings = _stepping.update_settings(optimizer, self._tensors)
            self._rates = [float(group["lr"]) for group in optimizer.param_groups]
            self._configured = None
            previous, self._optimizer = self._optimizer, optimizer
            if optimizer is previous:
                return
            changed = previous is None or _stepping.kind_of(previous) != _stepping.kind_of(
                optimizer
            )
            if changed or optimizer.state:
                self._take_state(optimizer)
            for hook in self._hooks:
                hook.remove()
            self._hooks = [
                optimizer.register_state_dict_pre_hook(_weakly(self._give_state)),
                optimizer.register_load_state_dict_post_hook(_weakly(self._restore)),
            ]

    def _follow_optimizer(self, optimizer: Optimizer, compiled: Compiled) -> None:
        if self._configured != compiled.trained:
            trained = {name: self._arrays[name] for name in compiled.trained}
            self._updater.configure(trained, self._settings)
            self._configured = compiled.trained
        if self._rates != [float(group["lr"]) for group in optimizer.param_groups]:
            warnings.warn("Call setOptimizer for the new learning rate to apply.", stacklevel=4)
        # A learning-rate scheduler warns unless it sees this.
        optimizer._opt_called = True  # type: ignore[attr-defined]

    def _give_state(self, optimizer: Optimizer) -> None:
        with self._lock:
            _stepping.write_state(optimizer, self._tensors, self._updater.state())

    def _take_state(self, optimizer: Optimizer) -> None:
        self._updater.set_state(_stepping.read_state(optimizer, self._tensors))

    def _restore(self, optimizer: Optimizer) -> None:
        with self._lock, engine_errors():
            self.setOptimizer(optimizer)
            self._take_state(optimizer)

    # The rest of PopTorch's interface.

    def getAnchoredTensor(self, short_name: str) -> Tensor:
        """What `Options.anchorTensor` asked for, from the last call."""
        if short_name not in self._anchored:
            raise Error(f"No call has anchored {short_name!r}. Use Options.anchorTensor first.")
        return self._anchored[short_name]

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
            if self._optimizer is not None:
                self._give_state(self._optimizer)
            self._compiled.clear()


def _weakly(method: Callable[[Optimizer], None]) -> Callable[[Optimizer], None]:
    """A hook that does not keep the wrapper alive."""
    reference = weakref.WeakMethod(method)

    def hook(optimizer: Optimizer) -> None:
        if (alive := reference()) is not None:
            alive(optimizer)

    return hook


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
