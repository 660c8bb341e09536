"""`recurra train`."""

from __future__ import annotations

import ast
import enum
import re
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import recurra
from recurra._cli import model_options as common
from recurra._cli.loss_arguments import LOSS_HELP, loss_arguments
from recurra._cli.results import Results
from recurra._cli.text import quote
from recurra._cli.training_data import files_of, read_data, read_validation
from recurra._cli.weight_report import announce_weights, announcing_guesses, weight_arguments
from recurra._core import Error


class _Optimizer(enum.StrEnum):
    adam = "adam"
    adamw = "adamw"
    sgd = "sgd"
    rmsprop = "rmsprop"
    lamb = "lamb"


class _Schedule(enum.StrEnum):
    cosine = "cosine"
    plateau = "plateau"


def _make_schedule(kind: _Schedule | None, warmup: float | None) -> recurra.optim.Schedule | None:
    if kind == _Schedule.cosine:
        return recurra.optim.Cosine(warmup or 0)
    if warmup is not None:
        raise Error("--warmup is for the cosine schedule. Add --schedule cosine.")
    return None if kind is None else recurra.optim.Plateau()


def _outlive_the_terminal() -> None:
    """A scheduler's SIGTERM and a hang-up become Ctrl-C, unless they are ignored, as by nohup."""
    from recurra._training.progress_bar import forgiving
    from recurra._training.stopping import ENDING_SIGNALS

    sys.stdout, sys.stderr = forgiving(sys.stdout), forgiving(sys.stderr)
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _read_group(text: str) -> dict[str, Any]:
    """PATTERN:NAME=VALUE,... A tensor's name may hold colons, and betas are [B1,B2]."""
    pattern, _, listed = text.rpartition(":")
    try:
        pairs = [setting.split("=") for setting in re.split(r",(?![^[]*\])", listed)]
        settings = {name.strip(): ast.literal_eval(value.strip().title()) for name, value in pairs}
    except (ValueError, SyntaxError):
        settings = {}
    if not pattern or not settings:
        raise Error(
            f"--group is {quote(text)}. Give a name or pattern, a colon and its settings, as in "
            "'*bias:weight_decay=0,lr=0.1'."
        )
    return settings | {"params": [pattern]}


def _require_plot_format(path: Path) -> None:
    from recurra._training.history import new_figure

    formats = new_figure().canvas.get_supported_filetypes()
    if path.suffix and path.suffix[1:].lower() not in formats:
        raise Error(
            f"cannot draw {quote(str(path))}. End its name in one of: {', '.join(formats)}."
        )


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


def train(
    model: Annotated[Path, typer.Argument(help="An ONNX file; with --resume, a checkpoint.")],
    data: Annotated[
        list[str],
        typer.Argument(
            help="FILE.npz or NAME=FILE.npy, holding the model's inputs, the target, and perhaps "
            "mask, input_lengths and target_lengths."
        ),
    ],
    output: Annotated[
        Path | None, _option("The trained model. Default: MODEL.trained.onnx.", "--output", "-o")
    ] = None,
    loss: Annotated[list[str] | None, _option(LOSS_HELP)] = None,
    keep_output: Annotated[
        list[str] | None, _option("Save only what this tensor needs, without a model's own loss.")
    ] = None,
    optimizer: Annotated[_Optimizer | None, _option("Default: adam.")] = None,
    lr: Annotated[
        float | None, _option("The learning rate. Default: 0.001; 0.01 for rmsprop.")
    ] = None,
    momentum: Annotated[float | None, _option("For sgd and rmsprop.")] = None,
    weight_decay: Annotated[float | None, _option("As in PyTorch.")] = None,
    group: Annotated[
        list[str] | None, _option("Settings for some weights, as in '*bias:weight_decay=0,lr=0.1'.")
    ] = None,
    accumulate: Annotated[int | None, _option("The batches of one update. Default: 1.")] = None,
    clip_norm: Annotated[float | None, _option("The largest norm of the gradients.")] = None,
    freeze: Annotated[list[str] | None, _option("A name or * pattern not to train.")] = None,
    trainable: Annotated[
        list[str] | None, _option("A name or * pattern to train, in place of all.", "--train")
    ] = None,
    tie: Annotated[list[str] | None, _option("Equal tensors that train as one, as in A,B.")] = None,
    seed: Annotated[int | None, _option("For shuffling and Dropout. Default: 0.")] = None,
    epochs: Annotated[int, typer.Option(min=1, help="In all, a checkpoint's included.")] = 10,
    batch_size: Annotated[int | None, _option("Default: 32, or the model's own.")] = None,
    batch_axis: Annotated[
        int | None, _option("The feeds' axis of samples. Default: found.")
    ] = None,
    shuffle: Annotated[bool, typer.Option(help="Take a new order in each epoch.")] = True,
    validation: Annotated[
        list[str] | None, _option("Held-out data, in the same form; or a share, such as 0.2.")
    ] = None,
    patience: Annotated[int | None, _option("Stop after this many epochs without gain.")] = None,
    keep_best: Annotated[
        bool, _option("Save the epoch of the lowest validation loss.", "--keep-best")
    ] = False,
    metric: Annotated[list[str] | None, _option("Also show accuracy or mae.")] = None,
    schedule: Annotated[_Schedule | None, _option("How the learning rate falls.")] = None,
    warmup: Annotated[float | None, _option("The epochs in which it first rises.")] = None,
    checkpoint: Annotated[Path | None, _option("Written after each epoch and on Ctrl-C.")] = None,
    resume: Annotated[bool, _option("Go on with MODEL's loss and optimizer.", "--resume")] = False,
    plot: Annotated[Path | None, _option("An image of the losses. Needs matplotlib.")] = None,
    threads: common.Threads = None,
) -> None:
    """Train a model on arrays, and save it as ONNX. Ctrl-C, SIGTERM and SIGHUP save the work."""
    from recurra._training.stopping import deferring_signals

    _outlive_the_terminal()
    results = Results(
        model, resume, files_of([*data, *(validation or [])]), output, checkpoint, plot
    )
    if plot is not None:
        _require_plot_format(plot)
    rule = {"momentum": momentum, "weight_decay": weight_decay}
    groups = [_read_group(text) for text in group or []]
    chosen: dict[str, Any] = {"clip_norm": clip_norm, "seed": seed, "accumulate": accumulate}
    chosen |= loss_arguments(loss or []) | weight_arguments(trainable, freeze, tie)
    if resume:
        if optimizer or groups or any(value is not None for value in (rule | chosen).values()):
            raise Error(
                "a checkpoint holds its loss, optimizer, groups, accumulation, seed and frozen "
                "weights. Leave those options out: of them, only --lr can change."
            )
        trainer = recurra.Trainer.resume(model, threads=threads)
    else:
        if momentum is not None and optimizer not in (_Optimizer.sgd, _Optimizer.rmsprop):
            raise Error("--momentum is for sgd and rmsprop. Add --optimizer sgd.")
        kinds = {name.lower(): getattr(recurra.optim, name) for name in recurra.optim.__all__}
        made = kinds[optimizer or "adam"](**_given(rule), groups=groups)
        with announcing_guesses():
            trainer = recurra.Trainer(model, optimizer=made, threads=threads, **_given(chosen))
    if lr is not None:
        trainer.lr = lr

    results.keep_outputs(trainer, keep_output or None)
    feeds, target, mask = read_data(trainer, data)
    held_out = read_validation(trainer, validation) if validation else None
    announce_weights(trainer)
    steps = trainer.steps
    # From here on, no signal can come between the training and its files.
    with deferring_signals() as request:
        try:
            history = trainer.fit(
                feeds,
                target,
                max(epochs - trainer.epochs, 0),
                batch_size,
                held_out,
                mask=mask,
                shuffle=shuffle,
                patience=patience,
                keep_best=keep_best,
                metrics=metric or (),
                schedule=_make_schedule(schedule, warmup),
                batch_axis=batch_axis,
                checkpoint=results.checkpoint,
            )
        except Exception:
            if trainer.steps > steps:
                results.keep_unfinished(trainer)
            raise
        if trainer.steps == trainer.skipped_steps > 0:
            raise Error(
                "no step had a finite loss, so nothing was saved. Look for NaN in the data."
            )
        try:
            results.save(trainer)
        finally:
            if history.stopped == "interrupted":
                results.keep_unfinished(trainer)
    if plot is not None:
        history.plot(plot)
    if history.stopped == "interrupted":
        raise typer.Exit(128 + (request.signal or signal.SIGINT))


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
