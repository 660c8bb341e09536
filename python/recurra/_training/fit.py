"""The loop of `Trainer.fit`."""

from __future__ import annotations

import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from recurra import _core, optim
from recurra._core import Error
from recurra._training.batches import Piece
from recurra._training.data_sets import DataSet
from recurra._training.group import Group
from recurra._training.history import History, Position
from recurra._training.loader import Loader
from recurra._training.metrics import Metrics
from recurra._training.progress_bar import progress_bar
from recurra._training.stopping import StopRequest, deferring_signals

if TYPE_CHECKING:
    from recurra._torch.module_engine import ModuleEngine


class Learner(Protocol):
    """What `fit` leaves to the Trainer, which holds the optimizer's latest settings."""

    _rate_factor: float

    @property
    def lr(self) -> float: ...

    def flush(self) -> bool: ...

    def checkpoint(self, path: str | os.PathLike[str]) -> None: ...

    def _run(
        self, pieces: list[Piece], trains: bool, shows: bool
    ) -> tuple[float, float, float, bool, list[Any]]: ...


class _Stopped(KeyboardInterrupt):
    """Between two steps, and on all ranks."""


@dataclasses.dataclass(kw_only=True)
class Fit:
    """One call of `fit`. What must outlast it is in `position`."""

    trainer: Learner
    engine: _core.Trainer | ModuleEngine
    group: Group | None
    position: Position
    training: DataSet
    validation: DataSet | None
    epochs: int
    """An unfinished one is the first."""
    shuffle: bool
    patience: int | None
    keep_best: bool
    metrics: Metrics
    schedule: optim.Schedule | None
    checkpoint: str | os.PathLike[str] | None
    on_epoch: Callable[[History], object] | None
    progress: bool

    def __post_init__(self) -> None:
        self._options = self.engine.options()
        self._is_first_rank = self.group is None or self.group.rank == 0
        self._last = self.position.epoch + self.epochs
        self._request = StopRequest()
        self._bar = progress_bar(self.progress and self._is_first_rank)
        self._warned: set[str] = set()
        self._history = History({key: [] for key in ("loss", *self.metrics.names, "lr")})
        self._history.first_epoch = self.position.epoch + 1
        if self.validation is not None:
            self._history |= {f"val_{key}": [] for key in ("loss", *self.metrics.names)}

    def run(self) -> History:
        if self.checkpoint is not None and self._is_first_rank:
            _core.require_writable(self.checkpoint)
        data, position = self.training, self.position
        schedule = f"{data.fingerprint} {data.batch_size} {data.windows} {self.shuffle}"
        if position.schedule != schedule:
            position.start_epoch(schedule)
        if self.validation is not None and position.judge != str(self.validation.fingerprint):
            position.start_judging(str(self.validation.fingerprint))

        skipped = self.engine.skipped_steps()
        with deferring_signals() as self._request, self._bar:
            try:
                self._run_epochs()
            finally:
                self.trainer._rate_factor = 1.0
            if self.keep_best and self._history.stopped in ("finished", "requested"):
                self._go_back("Kept")
        if self.group is not None:
            self.group.any(False, "end")  # So that an error in the last lines reaches all.
        if skipped := self.engine.skipped_steps() - skipped:
            warnings.warn(
                f"{skipped} steps were skipped: their loss or gradient was not finite. Look for "
                "NaN in the data, or lower the learning rate.",
                RuntimeWarning,
                stacklevel=3,
            )
        return self._history

    def _run_epochs(self) -> None:
        bar, position, steps = self._bar, self.position, self.engine.steps()
        total = self.epochs * self.training.steps or None
        self._task = bar.add_task("", total=total, completed=position.done, loss=math.nan)
        try:
            # A step that is ended inside the graph has changed nothing. Ranks must stop together.
            self._request.is_harmless = None if self.group else self.engine.is_running
            while position.epoch < self._last and self._history.stopped == "finished":
                bar.update(self._task, description=f"epoch {position.epoch + 1}/{self._last}")
                self._train_epoch()
                self._finish_epoch()
            self._request.is_harmless = None
        except BaseException as error:
            self._request.is_harmless = None
            is_stop = isinstance(error, _Stopped if self.group else KeyboardInterrupt)
            # A checkpoint holds one rank's carried state, which is no use to the others.
            is_whole = self.group is None or self.training.windows == 1
            if is_stop or (is_whole and self.engine.steps() > steps):
                self._write_checkpoint()
            if not is_stop:
                raise
            self._history.stopped = "interrupted"
            bar.console.print(f"Interrupted after {position.epoch} epochs. The work is kept.")

    def _begin_step(self, begins_sequences: bool) -> None:
        stops = self._request.signal is not None
        if self.group is not None:
            stops = begins_sequences and self.group.any(stops, "stop")
        if stops:
            raise _Stopped
        if begins_sequences:
            self.engine.reset_state()

    def _total(self, loss: float, terms: float) -> float:
        return loss if self._options.sums else loss * terms

    def _measure(self, pieces: Sequence[Piece], outputs: Sequence[Any]) -> NDArray[np.float64]:
        sums = self.metrics.measure(pieces, outputs)
        if self.group is not None:
            self.group.sum([sums])
        return sums

    def _rate_factor(self, steps_done: int) -> float:
        schedule, position, steps = self.schedule, self.position, self.training.steps
        epochs = position.epoch + (min(steps_done / steps, 1) if steps else 0)
        if schedule is None:
            return 1.0
        if isinstance(schedule, optim.Plateau):
            return position.plateau[0]
        if isinstance(schedule, optim.Cosine):
            return schedule._factor(epochs, self._last)
        factor = schedule(epochs)
        if not isinstance(factor, Real) or not 0 <= float(factor) < math.inf:
            raise Error(
                f"the schedule gave {factor!r} after {epochs:g} epochs. Make it give the number "
                "that the learning rate is multiplied by."
            )
        return float(factor)

    def _train_epoch(self) -> None:
        position, data, names = self.position, self.training, self.metrics.names
        order = np.arange(data.samples)
        if self.shuffle:
            order = data.shuffled(np.random.default_rng([self._options.seed, position.epoch]))
        for begins_sequences, pieces in data.epoch(order, position.done):
            self._begin_step(begins_sequences)
            self.trainer._rate_factor = self._rate_factor(position.done)
            loss, terms, _, skipped, outputs = self.trainer._run(pieces, True, bool(names))
            position.done += 1
            if not skipped:
                position.total += self._total(loss, terms)
                position.terms += terms
            if names and not skipped:
                for name, sums in zip(names, self._measure(pieces, outputs), strict=True):
                    position.sums[name] = (sums + position.sums.get(name, 0)).tolist()
            self._bar.update(self._task, advance=1, loss=_mean(position.total, position.terms))
        self.trainer._rate_factor = self._rate_factor(max(position.done - 1, 0))
        self.trainer.flush()

    def _validate(self, data: DataSet) -> dict[str, float]:
        names = self.metrics.names
        sums = np.zeros((1 + len(names), 2))
        for begins_sequences, pieces in data.epoch(data.by_length()):
            self._begin_step(begins_sequences)
            loss, terms, _, _, outputs = self.trainer._run(pieces, False, bool(names))
            if terms != 0:
                sums[0] += self._total(loss, terms), terms
            if names:
                sums[1:] += self._measure(pieces, outputs)
        rows = zip(("loss", *names), sums.tolist(), strict=True)
        return {f"val_{name}": _mean(*row) for name, row in rows}

    def _finish_epoch(self) -> None:
        position, history = self.position, self._history
        figures = {"loss": _mean(position.total, position.terms)}
        figures |= {name: _mean(*position.sums.get(name, (0, 0))) for name in self.metrics.names}
        if self.validation is not None:
            figures |= self._validate(self.validation)
        rate = self.trainer.lr * self._rate_factor(0)
        self.engine.reset_state()
        position.epoch += 1
        position.start_epoch(position.schedule)
        for key, figure in (figures | {"lr": rate}).items():
            history[key].append(figure)
        shown = "  ".join(f"{key} {figure:.4g}" for key, figure in figures.items())
        self._bar.console.print(f"epoch {position.epoch}/{self._last}  {shown}", soft_wrap=True)

        watched = figures.get("val_loss", figures["loss"])
        if math.isfinite(watched):
            self._judge(watched)
        elif self.validation is not None:
            self._warn_once(
                "validation",
                f"the validation loss of epoch {position.epoch} is {watched}. Such epochs are "
                "never the best, and count towards no patience. Look for NaN in the validation "
                "data, or for a mask that leaves none of it.",
            )
        if self.on_epoch is not None:
            self.on_epoch(history)
        stops = self.group.any(history._stops, "epoch") if self.group else history._stops
        if stops and history.stopped == "finished":
            history.stopped = "requested"
        self._write_checkpoint()

    def _judge(self, loss: float) -> None:
        position = self.position
        if isinstance(self.schedule, optim.Plateau):
            position.plateau = self.schedule._after(loss, *position.plateau)
        if self.patience is None and not self.keep_best:
            return
        if loss < position.best_loss:
            position.best_weights = self.engine.snapshot()
            position.best_loss, position.stale = loss, 0
            return
        position.stale += 1
        if self.patience is not None and position.stale >= self.patience:
            self._history.stopped = "early"
            self._go_back("Stopped early, with")
            position.forget_best()

    def _go_back(self, words: str) -> None:
        position = self.position
        if position.best_weights:
            self._bar.console.print(f"{words} the weights of val_loss {position.best_loss:.4g}.")
            self.engine.restore(position.best_weights)
        # The next call's loader may hold other samples, and nothing would show it.
        if isinstance(self.validation, Loader):
            position.forget_best()

    def _write_checkpoint(self) -> None:
        if self.checkpoint is None or not self._is_first_rank:
            return
        try:
            self.trainer.checkpoint(self.checkpoint)
        except Error as error:
            self._warn_once("checkpoint", f"no checkpoint was written, but fit goes on: {error}")

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(text, RuntimeWarning, stacklevel=2)


def _mean(total: float, terms: float) -> float:
    return total / terms if terms > 0 else math.nan
