"""The compilers and tools of the builds for other systems, installed when first needed."""

import os
import shutil
from pathlib import Path

from scripts.environment import (
    VENV,
    NotApplicableError,
    need_python_packages,
    need_system_package,
    run,
)

# Debian's has no C++20 library.
_EMSCRIPTEN = "4.0.9"
CLANG = "clang++-19"


def _tools() -> Path:
    """Outside the checkout, as Emscripten takes minutes to set up, and all clones can share it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RECURRA_TOOLS") or cache / "recurra").absolute()


def emscripten() -> list[Path]:
    """The folders to add to the PATH: none if it is there, as after emsdk's own setup."""
    folders = []
    if not shutil.which("emcmake"):
        prefix = _tools() / f"emscripten-{_EMSCRIPTEN}"
        folders = [prefix / "bin"]
        if not (prefix / "bin" / "emcmake").exists():
            if not shutil.which("micromamba"):
                raise NotApplicableError(
                    "it needs Emscripten 4 on the PATH, or micromamba to install that"
                )
            package = f"emscripten={_EMSCRIPTEN}"
            run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", package)
    need_system_package("nodejs", "node")
    need_system_package("node-typescript", "tsc")
    return folders


def zig() -> list[Path]:
    if shutil.which("zig"):
        return []
    need_python_packages("macos")
    return list(VENV.glob("lib/python*/site-packages/ziglang"))


def mingw() -> list[Path]:
    need_system_package("g++-mingw-w64-x86-64-posix", "x86_64-w64-mingw32-g++-posix")
    return []


def clang() -> list[Path]:
    need_system_package("clang-19", CLANG)
    return []
