"""PopART's exceptions."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterable, Iterator

from recurra import Error


class popart_exception(Error):
    """A model, an option or a call is wrong."""


class popart_internal_exception(popart_exception):
    """Never raised; programs may catch it."""


class popart_runtime_error(popart_exception):
    """Never raised; programs may catch it."""


class poplibs_exception(popart_exception):
    """Never raised; programs may catch it."""


class poplar_exception(popart_exception):
    """The base of Poplar's errors."""


class poplar_runtime_error(poplar_exception):
    """The base of those that come while a step runs."""


class poplar_application_runtime_error(poplar_runtime_error):
    """The model has aborted."""


class poplar_system_runtime_error(poplar_runtime_error):
    """An IPU has failed. Neither this nor its three kinds are ever raised."""


class poplar_recoverable_runtime_error(poplar_system_runtime_error):
    pass


class poplar_unrecoverable_runtime_error(poplar_system_runtime_error):
    pass


class poplar_unknown_runtime_error(poplar_system_runtime_error):
    pass


class OutOfMemoryException(popart_exception):
    """An IPU's tiles are full. Never raised; programs may catch it."""


class UnknownName(popart_exception, AttributeError):
    """An option or an op that does not exist, asked for as an attribute."""


class WrongArguments(popart_exception, TypeError):
    """The arguments do not fit an op's method."""


@contextlib.contextmanager
def engine_errors(kind: type[Error] = popart_exception) -> Iterator[None]:
    """Raises the engine's errors as a front end's own."""
    try:
        yield
    except kind:
        raise
    except Error as error:
        raise kind(*error.args) from None


def suggestion(name: str, known: Iterable[str], listed: str) -> str:
    """The remedy for an unknown name: the nearest known one, or else `listed`."""
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]}?" if close else listed


def unknown_option(name: str, known: Iterable[str]) -> str:
    hint = suggestion(name, known, "docs/porting.md lists the options.")
    return f"The option {name!r} is unknown or not supported. {hint}"
