"""The loop of `Trainer.fit`."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np
from rich.progress import Progress, TaskID

from recurra import _core
from recurra._training.batches import Batch, Batches
from recurra._training.group import Group
from recurra._training.history import History, Position
from recurra._training.loader import Loader
from recurra._training.progress_bar import progress_bar

if TYPE_CHECKING:
    from recurra._torch.module_engine import ModuleEngine


class Learner(Protocol):
    """What `fit` leaves to the Trainer, which holds the optimizer's latest settings."""

    @property
    def lr(self) -> float: ...

    def flush(self) -> bool: ...

    def checkpoint(self, path: str | os.PathLike[str]) -> None: ...

    def _step(self, batch: Batch) -> tuple[float, float, float, bool]: ...


@dataclasses.dataclass
class Fit:
    """One call of `fit`. What must outlast it is in `position`."""

    trainer: Learner
    engine: _core.Trainer | ModuleEngine
    group: Group | None
    position: Position
    training: Batches | Loader
    validation: Batches | Loader | None
    shuffle: bool
    patience: int | None
    checkpoint: str | os.PathLike[str] | None
    on_epoch: Callable[[History], object] | None

    def __post_init__(self) -> None:
        self._options = self.engine.options()
        self._is_first_rank = self.group is None or self.group.rank == 0
        self._stop_asked = False
        self._history = History(loss=[], lr=[])
        self._history.first_epoch = self.position.epoch + 1
        if self.validation is not None:
            self._history["val_loss"] = []

    def run(self, epochs: int, show_progress: bool) -> History:
        """Trains for `epochs` epochs, of which an unfinished one is the first."""
        data, position = self.training, self.position
        schedule = f"{data.fingerprint} {data.batch_size} {data.windows} {self.shuffle}"
        if position.schedule != schedule:
            position.start_epoch(schedule)
        if self.validation is not None and position.judge != str(self.validation.fingerprint):
            position.start_judging(str(self.validation.fingerprint))

        skipped = self.engine.skipped_steps()
        last = position.epoch + epochs
        with self._deferring_ctrl_c(), progress_bar(show_progress and self._is_first_rank) as bar:
            task = bar.add_task("", total=epochs * data.steps or None, loss=math.nan)
            bar.advance(task, position.done)
            try:
                while position.epoch < last and self._history.stopped == "finished":
                    bar.update(task, description=f"epoch {position.epoch + 1}/{last}")
                    self._train_epoch(bar, task)
                    self._finish_epoch(bar, last)
            except KeyboardInterrupt:
                self._history.stopped = "interrupted"
                self._write_checkpoint()
                bar.console.print(f"Interrupted after {position.epoch} epochs. The work is kept.")
        if skipped := self.engine.skipped_steps() - skipped:
            warnings.warn(
                f"{skipped} steps were skipped: their loss or gradient was not finite. Look for "
                "NaN in the data, or lower the learning rate.",
                RuntimeWarning,
                stacklevel=3,
            )
        return self._history

    @contextlib.contextmanager
    def _deferring_ctrl_c(self) -> Iterator[None]:
        """Lets Ctrl-C end the run only where the weights and the position agree."""

        def on_ctrl_c(*_: object) -> None:
            insists, self._stop_asked = self._stop_asked, True
            # A step that is ended inside the graph has changed nothing. Ranks must stop together.
            if self.group is None and (insists or self.engine.is_running()):
                raise KeyboardInterrupt

        is_ours = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if is_ours:
            signal.signal(signal.SIGINT, on_ctrl_c)
        try:
            yield
        finally:
            if is_ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def _begin_step(self, begins_sequences: bool) -> None:
        if self.group is None:
            stops = self._stop_asked
        else:
            # Only between sequences, as a checkpoint holds one rank's carried state.
            stops = begins_sequences and self.group.any(self._stop_asked)
        if stops:
            raise KeyboardInterrupt
        if begins_sequences:
            self.engine.reset_state()

    def _total(self, loss: float, terms: float) -> float:
        return loss if self._options.loss.sum else loss * terms

    def _train_epoch(self, bar: Progress, task: TaskID) -> None:
        position = self.position
        order = np.arange(self.training.samples)
        if self.shuffle:
            np.random.default_rng([self._options.seed, position.epoch]).shuffle(order)
        for begins_sequences, batch in self.training.epoch(order, position.done):
            self._begin_step(begins_sequences)
            loss, terms, _, skipped = self.trainer._step(batch)
            position.done += 1
            if not skipped:
                position.total += self._total(loss, terms)
                position.terms += terms
            bar.update(task, advance=1, loss=_mean(position.total, position.terms))
        self.trainer.flush()

    def _validate(self, data: Batches | Loader) -> float:
        total = count = 0.0
        for begins_sequences, (feeds, target) in data.epoch(np.arange(data.samples)):
            self._begin_step(begins_sequences)
            loss, terms = self.engine.evaluate(feeds, target, True)
            if terms > 0:
                total, count = total + self._total(loss, terms), count + terms
        return _mean(total, count)

    def _finish_epoch(self, bar: Progress, last: int) -> None:
        position, history = self.position, self._history
        figures = {"loss": _mean(position.total, position.terms)}
        if self.validation is not None:
            figures["val_loss"] = self._validate(self.validation)
        self.engine.reset_state()
        position.epoch += 1
        position.start_epoch(position.schedule)
        for key, figure in (figures | {"lr": self.trainer.lr}).items():
            history[key].append(figure)
        shown = "  ".join(f"{key} {figure:.4g}" for key, figure in figures.items())
        bar.console.print(f"epoch {position.epoch}/{last}  {shown}")

        if self.patience is not None and self._is_stale(figures["val_loss"], self.patience):
            history.stopped = "early"
            bar.console.print(
                f"Stopped early, with the weights of val_loss {position.best_loss:.4g}."
            )
            self.engine.restore(position.best_weights)
            position.start_judging(position.judge)
        if self.on_epoch is not None:
            self.on_epoch(history)
        self._write_checkpoint()

    def _is_stale(self, loss: float, patience: int) -> bool:
        position = self.position
        if loss < position.best_loss:
            position.best_loss, position.stale = loss, 0
            position.best_weights = self.engine.snapshot()
            return False
        position.stale += 1
        return position.stale >= patience

    def _write_checkpoint(self) -> None:
        if self.checkpoint is not None and self._is_first_rank:
            self.trainer.checkpoint(self.checkpoint)


def _mean(total: float, terms: float) -> float:
    return total / terms if terms > 0 else math.nan
