"""The files that a training run writes: checked before it starts, and never one of its inputs."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from recurra import _core
from recurra._cli.text import quote
from recurra._core import Error

if TYPE_CHECKING:
    from recurra._trainer import Trainer


def _require_folder(path: Path) -> None:
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise Error(f"cannot write {quote(str(path))}. Name a file in a folder that exists.")


def require_writable(path: Path) -> None:
    """Finds out before training, not after it, that the result has nowhere to go."""
    _require_folder(path)
    _core.require_writable(path)


def _is_same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def _holds_weights_of(path: Path, model: Path) -> bool:
    """Whether the model keeps tensors in this file, as external data."""
    if not (path.exists() and model.is_file()):
        return False
    from onnx import load_model

    try:
        tensors = load_model(model, "protobuf", load_external_data=False).graph.initializer
    except Exception:
        return False  # The engine says what is wrong with it.
    places = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    return any(_is_same(path, model.parent / place) for place in places)


class Results:
    """A checkpoint that is resumed is no mere input: the run goes on in it."""

    def __init__(
        self,
        model: Path,
        resumes: bool,
        data: Sequence[Path],
        output: Path | None,
        checkpoint: Path | None,
        plot: Path | None,
    ) -> None:
        self._model, self._inputs = model, [*data] if resumes else [*data, model]
        self._output = output or model.with_suffix(".trained.onnx")
        self._kept: list[str] | None = None
        self.checkpoint = checkpoint or (model if resumes else None)
        for path in filter(None, (self._output, self.checkpoint, plot)):
            if self._is_input(path):
                raise Error(
                    f"{quote(str(path))} is an input of this run, and would be overwritten. Write "
                    "to another file."
                )
            (_require_folder if path is self.checkpoint else require_writable)(path)
        if self.checkpoint is not None:
            try:
                _core.require_writable(self.checkpoint)
            except Error as error:
                self.checkpoint = self._beside_output()
                typer.echo(f"warning: {error} Checkpoints go to {self.checkpoint}.", err=True)
        for path in filter(None, (self._output, self.checkpoint, model)):
            if plot is not None and _is_same(plot, path):
                raise Error(f"the plot would overwrite {quote(str(path))}. Give it its own file.")
        # A checkpoint is a model too, so a file that is to be both is written as that.
        resumable = filter(None, (self.checkpoint, model if resumes else None))
        self._saves_checkpoint = any(_is_same(self._output, path) for path in resumable)

    def _is_input(self, path: Path) -> bool:
        is_named = any(_is_same(path, given) for given in self._inputs)
        return is_named or _holds_weights_of(path, self._model)

    def _beside_output(self) -> Path:
        path = self._output.with_suffix(".checkpoint.onnx")
        while self._is_input(path):
            path = path.with_suffix(".checkpoint.onnx")
        return path

    def keep_outputs(self, trainer: Trainer, names: list[str] | None) -> None:
        """Makes the saved model give only these tensors, if it can."""
        if names is not None:
            if self._saves_checkpoint:
                raise Error("a checkpoint is the whole model. With --keep-output, give another -o.")
            trainer.serialize(outputs=names)
        self._kept = names

    def save(self, trainer: Trainer) -> None:
        save = functools.partial(trainer.save, outputs=self._kept)
        _write(self._output, trainer.checkpoint if self._saves_checkpoint else save)
        typer.echo(f"Saved {self._output}")

    def keep_unfinished(self, trainer: Trainer) -> None:
        path = self.checkpoint or self._beside_output()
        _write(path, trainer.checkpoint)
        typer.echo(f"To go on, give {path} as the model, with --resume and the same batches.")


def _write(path: Path, write: Callable[[Path], None]) -> None:
    """If the place has gone bad since it was checked, the work goes to the temporary folder."""
    try:
        write(path)
    except Error as error:
        try:
            write(spare := Path(tempfile.mkdtemp(prefix="recurra-"), path.name))
        except (Error, OSError):
            raise error from None
        raise Error(f"{error} The work is kept in {quote(str(spare))}.") from None
