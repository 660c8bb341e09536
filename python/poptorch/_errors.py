"""PopTorch's exception."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import recurra


class Error(recurra.Error):
    """A model, an option or a call is wrong."""

    @property
    def message(self) -> str:
        return str(self)


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    """Raises the errors of the engine and of `popart` as PopTorch's."""
    try:
        yield
    except Error:
        raise
    except recurra.Error as error:
        raise Error(*error.args) from None
