"""PopTorch's exception."""

from __future__ import annotations

import functools

import recurra
from popart import _errors


class Error(recurra.Error):
    """A model, an option or a call is wrong."""

    @property
    def message(self) -> str:
        return str(self)


engine_errors = functools.partial(_errors.engine_errors, Error)
"""Raises the errors of the engine and of `popart` as PopTorch's."""


class RecoverableError(Error):
    """An IPU has failed. Never raised; programs may catch it."""


class UnrecoverableError(Error):
    """An IPU has failed. Never raised; programs may catch it."""


class ConfigFileError(Error):
    """A line in a file of options is wrong."""


def createPoptorchError(msg: str) -> Error:
    return Error(msg)
