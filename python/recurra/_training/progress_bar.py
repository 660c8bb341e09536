"""The progress bar of a training run, on standard error."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


class _Log:
    def __init__(self, stream: TextIO | None) -> None:
        self._stream: Any = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            self._stream.flush()


def forgiving(stream: TextIO | None) -> TextIO:
    """Drops what cannot be written, to a full disk, a closed pipe or a terminal that has gone."""
    return cast("TextIO", _Log(stream))


def progress_bar(shown: bool = True) -> Progress:
    """A bar whose tasks have a `loss` field. Off a terminal it is drawn once, when it ends."""
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("loss {task.fields[loss]:.4g}"),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(
            file=forgiving(sys.stderr),
            quiet=not shown,
            highlight=False,
            markup=False,
            emoji=False,
        ),
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not shown,
    )
