"""The engine's stand-in for a PyTorch optimizer."""

from __future__ import annotations

import sys
import warnings
import weakref
from collections.abc import Callable, Mapping

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from popart._engine import Updater
from popart._tensors import Array
from poptorch._errors import engine_errors
from poptorch._optimizer_forms import (
    adopt_ipu_state,
    kind_of,
    read_state,
    update_settings,
    write_state,
)
from poptorch._tracing import module_tensors
from recurra import _core


class Stepper:
    """Holds an optimizer's state while the engine steps, and gives it back when it is wanted.

    `lock` is held by the caller, and is taken here only on the way in from PyTorch's hooks.
    """

    def __init__(self, module: nn.Module, lock: _core.TurnLock) -> None:
        self.updater = Updater()
        self._module = module
        self._lock = lock
        self._optimizer: Optimizer | None = None
        self._names: list[str] = []
        self._hooks: list[RemovableHandle] = []
        # The weights that the updater is set up for, or None if its settings are out of date.
        self._configured: list[str] | None = None
        # Whether the optimizer's state lags. If not, another wrapper may have a newer one.
        self._is_ahead = False

    def __del__(self) -> None:
        # The optimizer may outlive its wrapper, and be saved or wrapped again.
        if not sys.is_finalizing():
            self.give_state()

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """One with no state goes on from that of the last, if they are of one kind."""
        self._names, self._settings = update_settings(optimizer, module_tensors(self._module))
        adopt_ipu_state(optimizer, module_tensors(self._module))
        self._rates = _rates(optimizer)
        self._configured = None
        previous = self._optimizer
        if optimizer is previous:
            return
        is_new_kind = previous is None or kind_of(previous) != kind_of(optimizer)
        if is_new_kind:
            self.give_state()
        optimizer.state_dict()  # Makes any other wrapper give its state back.
        self._optimizer, self._is_ahead = optimizer, True
        if is_new_kind or optimizer.state:
            self._take_state(optimizer)
        for hook in self._hooks:
            hook.remove()
        self._hooks = [
            optimizer.register_state_dict_pre_hook(_weakly(self._before_saving)),
            optimizer.register_load_state_dict_post_hook(_weakly(self._after_loading)),
        ]

    @property
    def loss_scale(self) -> float:
        return self._settings.loss_scale

    def trainable(self, tensors: Mapping[str, Tensor]) -> list[str]:
        """The names of the optimizer's weights that are not frozen."""
        return [name for name in self._names if name in tensors and tensors[name].requires_grad]

    def weights_moved(self) -> None:
        self._configured = None

    def prepare(self, trained: list[str], arrays: Mapping[str, Array]) -> None:
        """Readies the updater for a step over the weights named `trained`."""
        if self._optimizer is None:
            return
        if self._configured != trained:
            self.updater.configure({name: arrays[name] for name in trained}, self._settings)
            self._configured = trained
        if self._rates != _rates(self._optimizer):
            warnings.warn("Call setOptimizer for the new learning rate to apply.", stacklevel=4)
        # A learning-rate scheduler warns unless it sees this.
        self._optimizer._opt_called = True  # type: ignore[attr-defined]
        self._is_ahead = True

    def give_state(self) -> None:
        if self._optimizer is not None and self._is_ahead:
            write_state(self._optimizer, module_tensors(self._module), self.updater.state())
            self._is_ahead = False

    def _take_state(self, optimizer: Optimizer) -> None:
        self.updater.set_state(read_state(optimizer, module_tensors(self._module)))
        self._is_ahead = False

    def _before_saving(self, optimizer: Optimizer) -> None:
        with self._lock:
            self.give_state()

    def _after_loading(self, optimizer: Optimizer) -> None:
        with self._lock, engine_errors():
            self.set_optimizer(optimizer)
            self._take_state(optimizer)


def _rates(optimizer: Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def _weakly(method: Callable[[Optimizer], None]) -> Callable[[Optimizer], None]:
    """A hook that does not keep the engine's copy of the state alive."""
    reference = weakref.WeakMethod(method)

    def hook(optimizer: Optimizer) -> None:
        if (alive := reference()) is not None:
            alive(optimizer)

    return hook
