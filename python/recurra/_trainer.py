"""Training a model."""

from __future__ import annotations

import copy
import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, cast

from recurra import _core, optim
from recurra._core import Error
from recurra._model import ModelLike, model_source
from recurra._options import Limits, engine_options, whole_number
from recurra._session import Session
from recurra._training import settings
from recurra._training.batches import Cutting, Piece
from recurra._training.columns import is_ragged
from recurra._training.data_sets import DataSets
from recurra._training.group import Group, join, together
from recurra._training.history import History, Position
from recurra._training.loader import is_loader
from recurra._training.metrics import Metric, Metrics
from recurra._training.model_reader import ModelReader
from recurra._training.prediction import predict_batches
from recurra._training.reader import Reader
from recurra._training.targets import target_parts

if TYPE_CHECKING:
    from mpi4py import MPI
    from numpy.typing import ArrayLike, NDArray
    from torch.nn import Module

    from recurra._torch.module_engine import ModuleEngine

_Path: TypeAlias = "str | os.PathLike[str]"
_Feeds: TypeAlias = Any
"""One input, a tuple of them, or a dict by their names."""


def _is_module(model: object) -> TypeGuard[Module]:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def _count(name: str, value: object) -> int | None:
    return None if value is None else whole_number(name, value)


class Trainer:
    """Trains a PyTorch module in place, or an ONNX model. Calls from several threads take turns.

    Args:
        model: A `torch.nn.Module`; or a path, a serialized model or an `onnx.ModelProto`.
        loss: "mse", "l1", "huber", "quantile", "gaussian_nll", "cross_entropy", "bce",
            "bce_with_logits" or "ctc"; or "mean" for a model whose output is its loss. A dict of
            those by output trains their sum, and takes targets by output. For a module, also any
            function of its outputs and the target.
        optimizer: One of `recurra.optim`. None means `Adam()`.
        clip_norm: Scales the gradients down to this norm when they exceed it together.
        trainable: Names of float constants, or patterns with `*` over the model's weights. None
            means all the weights.
        threads: The most threads for one step. None means the cores this process may use.
        comm: An mpi4py communicator, whose ranks each give their shard of every batch.
        seed: Decides Dropout's masks and the order of `fit`.
        frozen: Names or patterns to take out of `trainable`.
        output: The tensor that the loss judges. None means the first output.
        loss_options: PyTorch's keyword arguments for the loss, such as `label_smoothing`. With
            several losses, a dict of those by output.
        state: For truncated backpropagation: a dict from each state output to the input that takes
            it on the next step, or True to carry each cell's state inside the model.
        recompute: Compute activations again in the backward pass, which saves memory.
        outline: Plan repeated identical subgraphs once, and call them.
        limits: Bounds on what the model may ask for.
        accumulate: How many steps make one update, which is that of their joined batches.
        loss_weights: With several losses, their factors by output. The default is 1.
        tied: Groups of a file's equal tensors that each train as one, by name or pattern. With any
            list, even an empty one, no other tie is guessed.

    Warns:
        UserWarning: A file does not show what to train, and no argument says.

    Raises:
        Error: The model is malformed, or an argument does not fit it.
    """

    optimizer: optim.Optimizer
    """The settings of the next step. Change its attributes, or replace it."""

    def __init__(
        self,
        model: ModelLike | Module,
        loss: str | Mapping[Any, str] | Callable[..., Any] = "mse",
        optimizer: optim.Optimizer | None = None,
        clip_norm: float | None = None,
        trainable: Iterable[str] | None = None,
        threads: int | None = None,
        comm: MPI.Intracomm | None = None,
        seed: int = 0,
        *,
        frozen: Iterable[str] = (),
        output: str | None = None,
        loss_options: Mapping[Any, Any] | None = None,
        state: Mapping[str, str] | bool | None = None,
        recompute: bool = False,
        outline: bool = False,
        limits: Limits | None = None,
        accumulate: int = 1,
        loss_weights: Mapping[Any, float] | None = None,
        tied: Iterable[Iterable[str]] | None = None,
    ) -> None:
        with together(group := join(comm)):
            optimizer = optim.Adam() if optimizer is None else optimizer
            options = _core.TrainerOptions(engine_options(threads, limits=limits))
            function = loss if callable(loss) and _is_module(model) else None
            if function is not None and (loss_options or output is not None):
                raise Error(
                    "a loss that is a function takes no loss_options or output. Leave them out."
                )
            settings.set_loss(
                options, loss if function is None else "mean", loss_options, loss_weights
            )
            settings.set_state(options, state)
            options.optimizer = settings.optimizer_options(optimizer)
            options.clip_norm = settings.clip_threshold(clip_norm)
            if trainable is not None:
                options.trainable = settings.name_list("trainable", trainable)
            options.frozen = settings.name_list("frozen", frozen)
            options.tied = settings.tie_groups(tied)
            options.output = "" if output is None else str(output)
            options.recompute, options.outline = bool(recompute), bool(outline)
            options.seed = whole_number("seed", seed, least=0, most=2**64 - 1)
            options.accumulate = whole_number("accumulate", accumulate)
            if group is not None:
                options.group = group.to_engine()
            engine: _core.Trainer | ModuleEngine
            if _is_module(model):
                from recurra._torch.module_engine import ModuleEngine

                engine = ModuleEngine.start(model, function, options, group)
            else:
                engine = _core.Trainer(model_source(cast("ModelLike", model)), options)
                if engine.guesses and (group is None or group.rank == 0):
                    warnings.warn(engine.guesses, UserWarning, stacklevel=2)
            self._adopt(engine, group, Position())
            self._threads, self._limits = threads, limits
            self.optimizer, self._applied = optimizer, copy.deepcopy(optimizer)

    @classmethod
    def resume(
        cls,
        path: _Path,
        module: Module | None = None,
        *,
        loss: str | Callable[..., Any] | None = None,
        threads: int | None = None,
        comm: MPI.Intracomm | None = None,
        limits: Limits | None = None,
    ) -> Trainer:
        """The trainer that wrote a checkpoint, as it was then.

        That of a module fills the parameters and buffers of `module`, and needs `loss` again if it
        was a function.

        Raises:
            Error: The file is no checkpoint, is damaged, or is of a newer format.
        """
        with together(group := join(comm)):
            engine: _core.Trainer | ModuleEngine
            engine, attachments = _core.Trainer.resume(
                path,
                engine_options(threads, limits=limits),
                _core.ProcessGroup() if group is None else group.to_engine(),
            )
            if "module" in attachments:
                if not _is_module(module):
                    raise Error(
                        "the checkpoint is of a PyTorch module, whose code no file holds. Give the "
                        "module too: Trainer.resume(path, module)."
                    )
                from recurra._torch.module_engine import ModuleEngine

                engine = ModuleEngine.resume(engine, attachments, module, loss, group)
            elif module is not None or loss is not None:
                raise Error(
                    "the checkpoint is of an ONNX model. Leave out the module and the loss."
                )
            trainer = cls.__new__(cls)
            trainer._adopt(engine, group, Position.from_arrays(attachments))
            trainer._threads, trainer._limits = threads, limits
            return trainer

    def _adopt(
        self, engine: _core.Trainer | ModuleEngine, group: Group | None, position: Position
    ) -> None:
        if group is not None:
            group.any(False, "made")  # So that an error after the weights' exchange reaches all.
        options = engine.options()
        self._engine, self._group, self._position = engine, group, position
        self._loss = settings.loss_names(options)
        self._reader: Reader = (
            ModelReader(engine) if isinstance(engine, _core.Trainer) else engine.reader
        )
        # What a schedule multiplies the learning rates by, and what the engine has been told.
        self._rate_factor = self._applied_factor = 1.0
        self._predictor: tuple[bytes, Session, Reader] | None = None
        self.optimizer = optim.Optimizer._from_engine(options.optimizer)
        self._applied = copy.deepcopy(self.optimizer)

    def _apply_optimizer(self, rate_factor: float) -> None:
        given, applied = self.optimizer, self._applied
        has_changed = type(given) is not type(applied) or vars(given) != vars(applied)
        if has_changed or rate_factor != self._applied_factor:
            self._engine.set_optimizer(settings.optimizer_options(given, rate_factor))
            self._applied_factor = rate_factor
        if has_changed:
            self._applied = copy.deepcopy(given)

    def _piece(self, feeds: _Feeds, target: Any, mask: ArrayLike | None) -> Piece:
        if type(feeds) is list and is_ragged(feeds) and self._reader.needs_cutting(feeds):
            raise Error(
                "the feeds are a list of sequences of different lengths, which only fit and "
                "predict take. Use those, or pad the batch and give a mask."
            )
        return self._reader.arrange(feeds), target_parts(self._loss, target, mask)

    def _run(
        self, pieces: list[Piece], trains: bool, shows: bool
    ) -> tuple[float, float, float, bool, list[Any]]:
        """The loss, its terms, the gradients' norm, whether it was skipped, and any outputs."""
        with together(self._group):
            self._apply_optimizer(self._rate_factor)
            return self._engine.run(pieces, trains, shows)

    def step(self, feeds: _Feeds, target: Any = None, *, mask: ArrayLike | None = None) -> float:
        """Makes one update, or with `accumulate` a part of one, and gives the loss from before it.

        If the loss or a gradient is not finite, nothing changes, and a RuntimeWarning says so.

        Args:
            feeds: The model's one input, a tuple of its inputs, or a dict by their names. Those of
                a module are the arguments of `forward`.
            target: Numbers in the output's shape; classes for "cross_entropy"; for "ctc" the
                labels, or `(labels, input_lengths, target_lengths)`.
            mask: A weight for each term of the loss, or for its leading axes. 0 leaves a term out.
        """
        with together(self._group):
            loss, _, norm, skipped, _ = self._run([self._piece(feeds, target, mask)], True, False)
        if skipped:
            warnings.warn(
                f"step {self.steps} was skipped, and the weights are unchanged: a loss of {loss} "
                f"with a gradient norm of {norm} is not finite. Look for NaN in the data, or "
                "lower the learning rate.",
                RuntimeWarning,
                stacklevel=2,
            )
        return loss

    def flush(self) -> bool:
        """Makes an update now from the steps that wait for one, and gives whether it did."""
        self._apply_optimizer(self._rate_factor)
        return self._engine.flush()

    def gradients(
        self,
        feeds: _Feeds,
        target: Any = None,
        *,
        mask: ArrayLike | None = None,
        inputs: Iterable[str] | bool = False,
    ) -> dict[str, NDArray[Any]]:
        """The gradients that `step` would find, by name and before clipping. Nothing changes.

        `inputs` adds those of the named inputs, or with True of all float inputs.
        """
        if isinstance(inputs, bool) and isinstance(self._engine, _core.Trainer):
            floats = [info.name for info in self._engine.inputs if info.dtype.startswith("float")]
            inputs = floats if inputs else []
        elif isinstance(inputs, bool) and not isinstance(self._engine, _core.Trainer):
            inputs = self._engine.float_inputs(feeds) if inputs else []
        with together(self._group):
            wanted = settings.name_list("inputs", inputs)
            return self._engine.gradients(*self._piece(feeds, target, mask), wanted)

    def evaluate(
        self, feeds: _Feeds, target: Any = None, *, mask: ArrayLike | None = None
    ) -> float:
        """The loss with Dropout off. Nothing changes."""
        with together(self._group):
            return self._engine.evaluate(*self._piece(feeds, target, mask))

    def predict(
        self,
        feeds: _Feeds,
        batch_size: int | None = None,
        *,
        batch_axis: int | Mapping[str, int] | None = None,
        outputs: Iterable[str] | None = None,
    ) -> Any:
        """What the module gives in evaluation mode; for an ONNX model, the list of its outputs.

        The feeds may be a whole data set, as for `fit`: that is taken `batch_size` samples at a
        time. For lists of sequences, each output is a list with an array for each. `outputs` are
        tensors of an ONNX model to give in place of its own, as for `save`.
        """
        if is_loader(feeds) and not isinstance(feeds, list):
            raise Error("predict takes feeds, not batches. Call it for those of each batch.")
        call, reader = self._predicting(settings.output_list(outputs))
        if batch_size is None and not reader.needs_cutting(feeds):
            return call(reader.arrange(feeds))
        cutting = Cutting(_count("batch_size", batch_size), batch_axis)
        return predict_batches(reader.cut(feeds, None, cutting), call, reader)

    def _predicting(self, outputs: list[str]) -> tuple[Callable[[_Feeds], Any], Reader]:
        if not isinstance(self._engine, _core.Trainer):
            if outputs:
                raise Error("a module gives what its forward does. Leave out outputs.")
            return self._engine.predict, self._reader
        model = self._engine.serialize(outputs)
        if self._predictor is None or self._predictor[0] != model:
            reader = self._reader
            if outputs:  # That model may take fewer inputs.
                options = _core.TrainerOptions(engine_options(1, limits=self._limits))
                options.trainable = []
                reader = ModelReader(_core.Trainer(model, options))
            self._predictor = model, Session(model, self._threads, limits=self._limits), reader
        return functools.partial(self._predictor[1].run, None), self._predictor[2]

    def fit(
        self,
        feeds: _Feeds,
        targets: Any = None,
        epochs: int = 1,
        batch_size: int | None = None,
        validation: Any = None,
        *,
        mask: ArrayLike | None = None,
        shuffle: bool = True,
        patience: int | None = None,
        keep_best: bool = False,
        metrics: Metric | Iterable[Metric] | Mapping[str, Metric] = (),
        schedule: optim.Schedule | None = None,
        truncate: int | None = None,
        batch_axis: int | Mapping[str, int] | None = None,
        checkpoint: _Path | None = None,
        on_epoch: Callable[[History], object] | None = None,
        progress: bool = True,
    ) -> History:
        """Trains on a whole data set. Ctrl-C makes it return, and the next call goes on from there.

        Args:
            feeds: The inputs of all samples, as for `step`. Each is an array with the axes that the
                model takes, which may lie on disk, or a list of sequences of any lengths. Or,
                without `targets`, any iterable of `(feeds, target)` batches, such as a DataLoader,
                or a function that makes one.
            targets: Their targets, as for `step`, or a list with each sample's.
            epochs: How many more passes to make over the data.
            batch_size: None means 32, or the one size that the model takes.
            validation: `(feeds, targets)` or `(feeds, targets, mask)`, or such an iterable, judged
                after each epoch. A number holds out that share of the samples, from the end.
            mask: As for `step`.
            shuffle: Take the samples in a new order in each epoch. An iterable keeps its own.
            patience: Stop after this many epochs without a lower validation loss, and go back to
                the weights that had the lowest.
            keep_best: Go back to those when the epochs run out, too.
            metrics: "accuracy", "mae", or functions of a batch's output and target. A dict names
                them.
            schedule: One of `recurra.optim`, or a function that gives the learning rates' factor
                for the epochs done so far, with their fraction.
            truncate: Update after every so many time steps, carrying `state` between them.
            batch_axis: Where the samples lie, if the model does not show it: one axis for all
                feeds, or a dict by their names and "target".
            checkpoint: A file to write after each epoch, on Ctrl-C and on an exception.
            on_epoch: Called with the history after each epoch. `history.stop()` ends the run.
            progress: Show a bar and each epoch's figures on standard error.

        Returns:
            A dict of lists, with an entry for each epoch under "loss", "lr" and the metrics' names,
            and with "val_" for the validation data. Its `stopped` is "finished", "early",
            "requested" or "interrupted", and `plot(path)` draws it.
        """
        from recurra._training.fit import Fit

        with together(self._group):
            epochs = whole_number("epochs", epochs, least=0)
            options = self._engine.options()
            carries_state = bool(options.state or options.carry_cell_state)
            if truncate is not None and not carries_state:
                raise Error(
                    "truncate needs state to carry. Give the Trainer state=True, or its names."
                )
            if validation is None and (patience is not None or keep_best):
                raise Error(
                    f"{'keep_best' if keep_best else 'patience'} watches the validation loss. Give "
                    "validation=(feeds, targets), or a share such as 0.2."
                )
            if on_epoch is not None and not callable(on_epoch):
                raise Error(f"on_epoch is {on_epoch!r}. Give a function of the history.")
            cutting = Cutting(
                _count("batch_size", batch_size),
                batch_axis,
                _count("truncate", truncate),
                self._group,
            )
            data = DataSets(self._reader, self._loss, carries_state, epochs, cutting)
            training, held_out = data.read(feeds, targets, mask, validation)
            return Fit(
                trainer=self,
                engine=self._engine,
                group=self._group,
                position=self._position,
                training=training,
                validation=held_out,
                epochs=epochs,
                shuffle=bool(shuffle),
                patience=_count("patience", patience),
                keep_best=bool(keep_best),
                metrics=Metrics(metrics, self._reader),
                schedule=settings.checked_schedule(schedule),
                checkpoint=checkpoint,
                on_epoch=on_epoch,
                progress=bool(progress),
            ).run()

    def reset_state(self) -> None:
        """Makes the carried state start from zeros, as at the start of a sequence."""
        self._engine.reset_state()

    def get_weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the trained tensors, by name; float32 for a float16 model."""
        return self._engine.weights()

    def set_weights(self, weights: _Feeds) -> None:
        """Replaces any of the trained tensors. The optimizer's state stays."""
        self._engine.set_weights(weights)

    def save(
        self, path: _Path, example: _Feeds = None, *, outputs: Iterable[str] | None = None
    ) -> None:
        """Writes the model with its current weights, as plain ONNX for inference, atomically.

        Args:
            path: The file.
            example: What a module is called with. None means the last feeds that it was given.
            outputs: The tensors that the saved model is to give. What they do not need is left
                out, such as a model's own loss and the input of its target.
        """
        if isinstance(self._engine, _core.Trainer) and example is None:
            self._engine.save(path, settings.output_list(outputs))
        else:
            _core.write_file(path, self.serialize(example, outputs=outputs))

    def serialize(self, example: _Feeds = None, *, outputs: Iterable[str] | None = None) -> bytes:
        """What `save` would write, which a Session takes."""
        kept = settings.output_list(outputs)
        if not isinstance(self._engine, _core.Trainer):
            model = self._engine.serialize(example)
            return _core.keep_outputs(model, kept, self._engine.options()) if kept else model
        if example is not None:
            raise Error("only a module needs an example to be saved. Leave it out.")
        return self._engine.serialize(kept)

    def checkpoint(self, path: _Path) -> None:
        """Writes, atomically, a valid ONNX model that also holds all that `resume` needs."""
        self._apply_optimizer(1.0)  # The file has the rates as they were given.
        try:
            self._engine.checkpoint(path, self._position.to_arrays())
        finally:
            self._apply_optimizer(self._rate_factor)

    @property
    def lr(self) -> float:
        """The learning rate of the next step, but for groups that have their own. It can be set."""
        return self.optimizer.lr

    @lr.setter
    def lr(self, rate: float) -> None:
        # A copy, since other trainers may have been given the same object.
        self.optimizer = dataclasses.replace(self.optimizer, lr=rate)

    @property
    def trainable(self) -> list[str]:
        """The names of the tensors that are trained."""
        return self._engine.trainable

    @property
    def steps(self) -> int:
        """The steps taken, skipped ones included."""
        return self._engine.steps()

    @property
    def skipped_steps(self) -> int:
        """The steps that changed nothing, because a loss or gradient was not finite."""
        return self._engine.skipped_steps()

    @property
    def pending_steps(self) -> int:
        """With `accumulate`, the steps whose gradients wait for an update."""
        return self._engine.pending_steps()

    @property
    def epochs(self) -> int:
        """The epochs that `fit` has finished."""
        return self._position.epoch

    @property
    def arena_bytes(self) -> int:
        """The working memory of the last step, which `recompute` lowers."""
        return self._engine.arena_bytes()
