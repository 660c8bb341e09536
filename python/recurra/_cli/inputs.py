"""The inputs that a command line gives: files of arrays, and numbers written inline."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra._cli.arrays import read_feeds
from recurra._cli.sample_feeds import dtype_of, require_small
from recurra._cli.text import quote
from recurra._core import Error
from recurra._options import Limits
from recurra._session import TensorInfo

_TRUTHS = {"true": 1, "false": 0}


def _parse_number(text: str) -> int | float | None:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return _TRUTHS.get(text.strip().lower())


def _fill(info: TensorInfo, number: int | float, limits: Limits | None) -> NDArray[Any]:
    dtype, shape = dtype_of(info), [dim if isinstance(dim, int) else 1 for dim in info.shape]
    require_small(info, shape, limits)
    with (
        contextlib.suppress(ValueError, OverflowError, FloatingPointError),
        np.errstate(over="raise"),
    ):
        element = dtype.type(number)
        if dtype.kind == "f" or element.item() == number:
            return np.full(shape, element)
    raise Error(
        f"Input {quote(info.name)} is {dtype}, which cannot hold {number}. Give a value that fits."
    )


def read_inputs(
    arguments: Sequence[str], declared: Sequence[TensorInfo], limits: Limits | None = None
) -> dict[str, NDArray[Any]]:
    """As `read_feeds`, and also `NAME=NUMBER`, which fills the input. Its open sizes are then 1."""
    infos = {info.name: info for info in declared}
    inline: dict[str, NDArray[Any]] = {}
    files = []
    for argument in arguments:
        name, is_named, text = argument.rpartition("=")
        number = _parse_number(text) if is_named else None
        if number is None or Path(text).is_file() or Path(argument).is_file():
            files.append(argument)
        elif name not in infos:
            known = ", ".join(map(quote, infos)) or "none"
            raise Error(f"The model has no input named {quote(name)}. Its inputs are: {known}.")
        elif name in inline:
            raise Error(f"{quote(name)} is given twice. Give each input once.")
        else:
            inline[name] = _fill(infos[name], number, limits)
    feeds = read_feeds(files, [name for name in infos if name not in inline], limits)
    for repeated in sorted(feeds.keys() & inline.keys()):
        raise Error(f"{quote(repeated)} is given twice. Give each input once.")
    return feeds | inline
