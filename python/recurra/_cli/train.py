"""`recurra train`."""

from __future__ import annotations

import ast
import enum
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import recurra
from recurra import _core
from recurra._cli import model_options as common
from recurra._cli.arrays import read_feeds
from recurra._cli.text import quote
from recurra._core import Error

if TYPE_CHECKING:
    from recurra._trainer import Trainer

_INTERRUPTED = 130


class _Optimizer(enum.StrEnum):
    adam = "adam"
    adamw = "adamw"
    sgd = "sgd"
    rmsprop = "rmsprop"
    lamb = "lamb"


def _read_data(trainer: Trainer, arguments: list[str]) -> tuple[dict[str, Any], Any, Any]:
    """Feeds, target and mask. An array that is named as one of the model's inputs is a feed."""
    assert isinstance(trainer._engine, _core.Trainer)
    inputs = [info.name for info in trainer._engine.inputs]
    arrays = read_feeds(arguments, list(dict.fromkeys([*inputs, "target"])))
    feeds = {name: arrays.pop(name) for name in inputs if name in arrays}
    mask = arrays.pop("mask", None)
    lengths = (arrays.pop("input_lengths", None), arrays.pop("target_lengths", None))
    if len(arrays) > 1 or (not arrays and trainer._loss != "mean"):
        raise Error(
            f"the data must hold the model's inputs ({', '.join(map(quote, inputs))}) and one more "
            f"array, the target, but the others are: {', '.join(map(quote, arrays)) or 'none'}."
        )
    target: Any = next(iter(arrays.values()), None)
    if any(given is not None for given in lengths):
        if trainer._loss != "ctc":
            raise Error("input_lengths and target_lengths are for the ctc loss. Give a mask.")
        target = (target, *lengths)
    return feeds, target, mask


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
    loss: Annotated[
        str | None, _option("mse (default), l1, cross_entropy, bce, bce_with_logits, ctc or mean.")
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
    seed: Annotated[int | None, _option("For shuffling and Dropout. Default: 0.")] = None,
    epochs: Annotated[int, typer.Option(min=1, help="In all, a checkpoint's included.")] = 10,
    batch_size: Annotated[int | None, _option("Default: 32, or the model's own.")] = None,
    batch_axis: Annotated[
        int | None, _option("The feeds' axis of samples. Default: found.")
    ] = None,
    shuffle: Annotated[bool, typer.Option(help="Take a new order in each epoch.")] = True,
    validation: Annotated[list[str] | None, _option("Held-out data, in the same form.")] = None,
    patience: Annotated[int | None, _option("Stop after this many epochs without gain.")] = None,
    checkpoint: Annotated[Path | None, _option("Written after each epoch and on Ctrl-C.")] = None,
    resume: Annotated[bool, _option("Go on with MODEL's loss and optimizer.", "--resume")] = False,
    plot: Annotated[Path | None, _option("An image of the losses. Needs matplotlib.")] = None,
    threads: common.Threads = None,
) -> None:
    """Train a model on arrays, and save it as ONNX. Ctrl-C saves the work so far."""
    output = output or model.with_suffix(".trained.onnx")
    for path in (output, checkpoint, plot):
        common.require_folder(path)
    if plot is not None:
        _require_plot_format(plot)
    rule = {"momentum": momentum, "weight_decay": weight_decay}
    groups = [_read_group(text) for text in group or []]
    chosen = {"loss": loss, "clip_norm": clip_norm, "frozen": freeze or None, "seed": seed}
    chosen["accumulate"] = accumulate
    if resume:
        if optimizer or groups or any(value is not None for value in (rule | chosen).values()):
            raise Error(
                "a checkpoint holds its loss, optimizer, groups, accumulation, seed and frozen "
                "weights. Leave those options out: of them, only --lr can change."
            )
        trainer = recurra.Trainer.resume(model, threads=threads)
        checkpoint = checkpoint or model
    else:
        if momentum is not None and optimizer not in (_Optimizer.sgd, _Optimizer.rmsprop):
            raise Error("--momentum is for sgd and rmsprop. Add --optimizer sgd.")
        kinds = {name.lower(): getattr(recurra.optim, name) for name in recurra.optim.__all__}
        made = kinds[optimizer or "adam"](**_given(rule), groups=groups)
        trainer = recurra.Trainer(model, optimizer=made, threads=threads, **_given(chosen))
    if lr is not None:
        trainer.lr = lr

    feeds, target, mask = _read_data(trainer, data)
    history = trainer.fit(
        feeds,
        target,
        max(epochs - trainer.epochs, 0),
        batch_size,
        _read_data(trainer, validation) if validation else None,
        mask=mask,
        shuffle=shuffle,
        patience=patience,
        batch_axis=batch_axis,
        checkpoint=checkpoint,
    )
    if trainer.steps == trainer.skipped_steps > 0:
        raise Error("no step had a finite loss, so nothing was saved. Look for NaN in the data.")
    trainer.save(output)
    typer.echo(f"Saved {output}")
    if history.stopped == "interrupted":
        # After the model, since the two may be one file.
        checkpoint = checkpoint or output.with_suffix(".checkpoint.onnx")
        trainer.checkpoint(checkpoint)
        typer.echo(f"To go on, give {checkpoint} as the model, with --resume and the same batches.")
    if plot is not None:
        history.plot(plot)
    if history.stopped == "interrupted":
        raise typer.Exit(_INTERRUPTED)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
