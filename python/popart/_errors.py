"""PopART's exceptions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from recurra import Error


class popart_exception(Error):
    """A model, an option or a call is wrong."""


class popart_internal_exception(popart_exception):
    """Never raised; programs may catch it."""


class poplar_exception(popart_exception):
    """Never raised; programs may catch it."""


class OutOfMemoryException(popart_exception):
    """An IPU's tiles are full. Never raised; programs may catch it."""


class UnknownName(popart_exception, AttributeError):
    """An option or an op that does not exist, asked for as an attribute."""


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    """Raises the engine's errors as `popart_exception`."""
    try:
        yield
    except popart_exception:
        raise
    except Error as error:
        raise popart_exception(*error.args) from None
