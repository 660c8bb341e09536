"""The line of the user's program that a capture has reached, and errors that name it."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import numpy as np
import torch

from recurra._core import Error

_PACKAGES = Path(__file__).parents[2]
_OURS = tuple(f"{_PACKAGES / name}{os.sep}" for name in ("recurra", "poptorch"))
_THEIRS = tuple(f"{Path(package.__path__[0])}{os.sep}" for package in (torch, np))
_STANDARD = sysconfig.get_path("stdlib")


@functools.cache
def is_library(file: str) -> bool:
    """Whether the file is Python's, NumPy's, PyTorch's or Recurra's."""
    is_standard = file.startswith((_STANDARD, "<frozen")) and "-packages" not in file
    return is_standard or file.startswith(_OURS + _THEIRS)


class Line(NamedTuple):
    file: str
    number: int

    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def user_line() -> Line:
    """The innermost line on the stack that is not a library's."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def asking_frame(innermost: FrameType | None = None) -> FrameType:
    """The innermost frame that is not the capture's own, be it the user's or PyTorch's."""
    frame = innermost or sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return frame


class CaptureError(Error):
    """Something that the engine could not repeat faithfully."""


def refusal(message: str, line: Line | None = None) -> CaptureError:
    """The error for what happens at `line`, or else at the user's present one."""
    line = line or user_line()
    text = f"\n    {line.text()}" if line.text() else ""
    return CaptureError(f"{line.file}:{line.number}: {message}{text}")
