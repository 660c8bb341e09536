"""Which arrays in the files of `recurra train` are the feeds, the target and the mask."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from recurra import _core
from recurra._cli.arrays import read_feeds
from recurra._cli.text import quote
from recurra._core import Error

if TYPE_CHECKING:
    from recurra._trainer import Trainer

# Words in a name, as in X_train. numpy.savez calls arrays without one arr_0 and arr_1.
_INPUT_WORDS = {"x", "input", "inputs", "features", "data", "arr_0"}
_TARGET_WORDS = {"y", "target", "targets", "label", "labels", "arr_1"}


def files_of(arguments: Sequence[str]) -> list[Path]:
    """All that the arguments may stand for: both a name and a path may hold "="."""
    tails = [text.split("=", n)[-1] for text in arguments for n in range(text.count("=") + 1)]
    return [Path(tail).expanduser() for tail in tails]


def _find_input(names: Sequence[str]) -> str | None:
    """Of two arrays, the one that is no target, if their names leave no doubt."""

    def leaning(name: str) -> int:
        words = {name, *name.lower().split("_")}
        return bool(words & _INPUT_WORDS) - bool(words & _TARGET_WORDS)

    first, second = names
    return None if leaning(first) == leaning(second) else max(names, key=leaning)


def _read_targets(losses: Mapping[str, str], arrays: dict[str, Any]) -> tuple[Any, Any]:
    """Targets and masks by output. A part's name may end in ".OUTPUT", and else serves all."""
    read = set()

    def part(name: str, output: str) -> Any:
        read.add(key := f"{name}.{output}" if f"{name}.{output}" in arrays else name)
        return arrays.get(key)

    judged = [output for output, loss in losses.items() if loss != "mean"]
    targets = {output: arrays.get(output) for output in judged}
    masks = {output: part("mask", output) for output in judged if losses[output] != "ctc"}
    for output in (output for output in judged if losses[output] == "ctc"):
        targets[output] = (
            targets[output],
            part("input_lengths", output),
            part("target_lengths", output),
        )
    if arrays.keys() - read != set(judged):
        raise Error(
            f"besides the model's inputs, the data must hold a target under each output's name "
            f"({', '.join(map(quote, judged))}), but it holds: "
            f"{', '.join(map(quote, arrays)) or 'none'}."
        )
    return targets, masks


def read_data(trainer: Trainer, arguments: Sequence[str]) -> tuple[dict[str, Any], Any, Any]:
    """Feeds, target and mask. An array that is named as one of the model's inputs is a feed."""
    assert isinstance(trainer._engine, _core.Trainer)
    inputs = [info.name for info in trainer._engine.inputs]
    targets = ["target"] if isinstance(trainer._loss, str) else list(trainer._loss)
    arrays = read_feeds(arguments, list(dict.fromkeys([*inputs, *targets])), maps=True)
    feeds = {name: arrays.pop(name) for name in inputs if name in arrays}
    if not isinstance(trainer._loss, str):
        return feeds, *_read_targets(trainer._loss, arrays)
    mask = arrays.pop("mask", None)
    lengths = (arrays.pop("input_lengths", None), arrays.pop("target_lengths", None))
    is_renamed = len(inputs) == 1 and not feeds and len(arrays) == 2
    if is_renamed and (name := _find_input(list(arrays))):
        feeds[inputs[0]] = arrays.pop(name)
        typer.echo(f"The array {quote(name)} is the input {quote(inputs[0])}.", err=True)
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


def read_validation(trainer: Trainer, arguments: Sequence[str]) -> Any:
    """Data, or the share of the training data that is held out."""
    if len(arguments) == 1 and not Path(arguments[0]).exists():
        with contextlib.suppress(ValueError):
            return float(arguments[0])
    return read_data(trainer, arguments)
