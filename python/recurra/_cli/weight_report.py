"""What of a model is trained and what is not, for `recurra inspect` and `recurra train`."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import typer

from recurra import _core
from recurra._cli.text import print_table, printable, quote
from recurra._core import Error

if TYPE_CHECKING:
    from recurra._trainer import Trainer

_MOST_NAMED = 6
_OPTIONS = (
    "Here trainable is --train NAME, frozen is --freeze NAME, output is --loss OUTPUT=NAME, and "
    "tied is --tie A,B for each group, or --tie '' for none."
)


def _size(tensor: _core.TensorReport) -> int:
    return math.prod(tensor.shape)


def _count(tensors: Sequence[_core.TensorReport]) -> str:
    plural = "" if len(tensors) == 1 else "s"
    return f"{sum(map(_size, tensors)):,} values in {len(tensors):,} tensor{plural}"


def _split(survey: _core.WeightSurvey) -> tuple[list[_core.TensorReport], list[_core.TensorReport]]:
    """The tensors that are trained, and the others."""
    tensors = survey.tensors
    return [t for t in tensors if not t.reason], [t for t in tensors if t.reason]


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def print_weights(model: bytes | str, options: _core.Options) -> None:
    """Each tensor, as a Trainer with the default arguments takes it."""
    try:
        survey = _core.WeightSurvey.of_model(model, options)
    except Error as error:
        print(f"\nCannot be trained: {_lines(str(error))}")
        return
    for title, tensors in zip(("Trained", "Not trained"), _split(survey), strict=True):
        print(f"\n{title}: {_count(tensors)}")
        print_table(
            (
                [t.name, t.shape, f"{_size(t):,}", t.reason or ", ".join(t.parameters)]
                for t in tensors
            ),
            indent="  ",
        )
    if survey.guesses:
        print(f"\nA Trainer warns that {_lines(survey.guesses)}")


def weight_arguments(
    trainable: list[str] | None, frozen: list[str] | None, ties: list[str] | None
) -> dict[str, Any]:
    """A Trainer's keywords."""
    tied = [text.split(",") for text in ties if text] if ties else None
    return {"trainable": trainable or None, "frozen": frozen or None, "tied": tied}


@contextlib.contextmanager
def announcing_guesses() -> Iterator[None]:
    """Shows a Trainer's warning together with the options that stand for its arguments."""
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always", UserWarning)
        yield
    for warning in told:
        typer.echo(f"warning: {_lines(str(warning.message))}\n{_OPTIONS}", err=True)


def announce_weights(trainer: Trainer) -> None:
    """The counts, and the largest tensors that stay as they are."""
    assert isinstance(trainer._engine, _core.Trainer)
    trained, others = _split(_core.WeightSurvey.of_trainer(trainer._engine))
    largest = sorted(others, key=_size, reverse=True)[:_MOST_NAMED]
    named = [f"{quote(t.name)} ({_size(t):,}, {t.reason})" for t in largest]
    if len(others) > len(largest):
        named.append("and others, which recurra inspect lists")
    typer.echo(f"Trained: {_count(trained)}")
    typer.echo(f"Not trained: {_count(others)}{': ' if named else ''}{', '.join(named)}")
