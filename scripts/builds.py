"""The project's CMake builds, each in its own folder under build/."""

import functools
import os
import platform
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path

from scripts import toolchains
from scripts.environment import PYTHON, ROOT, need_python_packages, need_system_package, run

HOST = platform.machine()
OTHER_ARCHITECTURE = "aarch64" if HOST == "x86_64" else "x86_64"
_CROSS_COMPILER = f"{OTHER_ARCHITECTURE}-linux-gnu-g++"
_WITH_PYTHON = ("-DRECURRA_PYTHON=ON", f"-DPython_EXECUTABLE={PYTHON}")

# A copy of the packages, whose extension module is the `emulated` build's.
EMULATED_PACKAGES = ROOT / "build" / "emulated" / "packages"

_OPTIONS = {
    "release": _WITH_PYTHON,
    "emulated": (
        *_WITH_PYTHON,
        "-DRECURRA_EMULATE_AVX512=ON",
        f"-DRECURRA_MODULE_DIR={EMULATED_PACKAGES / 'recurra'}",
    ),
    # Never built: it gives clang-tidy a command for each file, which shows that each stands alone.
    "separate": (*_WITH_PYTHON, "-DRECURRA_UNITY=OFF"),
    "cross": (
        "-DCMAKE_SYSTEM_NAME=Linux",
        f"-DCMAKE_SYSTEM_PROCESSOR={OTHER_ARCHITECTURE}",
        f"-DCMAKE_CXX_COMPILER={_CROSS_COMPILER}",
    ),
    "asan": ("-DRECURRA_SANITIZE=address",),
    "tsan": ("-DRECURRA_SANITIZE=thread",),
    "inference": ("-DRECURRA_TRAINING=OFF",),
    "clang": (f"-DCMAKE_CXX_COMPILER={toolchains.CLANG}",),
    "wasm": (),
    "windows": (),
    "macos": (),
}
# Each installs a build's compiler, and gives the folders to add to the PATH.
_TOOLS: dict[str, Callable[[], list[Path]]] = {
    "clang": toolchains.clang,
    "wasm": toolchains.emscripten,
    "windows": toolchains.mingw,
    "macos": toolchains.zig,
}


def cores() -> int:
    """How many compilers or checks run at once. CMAKE_BUILD_PARALLEL_LEVEL overrides it."""
    return int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))


def compiler_cache() -> dict[str, str]:
    """Variables that let the builds, and other clones, share objects through ccache."""
    if not shutil.which("ccache"):
        return {}
    return {
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        # The name is part of the key, and a wheel's build would pick Python's, g++.
        "CXX": os.environ.get("CXX", "c++"),
        "CCACHE_BASEDIR": str(ROOT),
        "CCACHE_NOHASHDIR": "1",
        # Without these, ccache declines whatever uses a precompiled header.
        "CCACHE_SLOPPINESS": "pch_defines,time_macros,include_file_mtime,include_file_ctime",
    }


def toolchain_option(kind: str) -> tuple[str, ...]:
    file = ROOT / "cmake" / "toolchains" / f"{kind}.cmake"
    return (f"-DCMAKE_TOOLCHAIN_FILE={file}",) if file.exists() else ()


def _run_with_tools(kind: str, *command: str | Path) -> None:
    # Zig has a cache of its own.
    cache = {} if kind == "macos" else compiler_cache()
    run(*command, env=cache, tools=_TOOLS.get(kind, list)())


def configure(kind: str) -> Path:
    """Gives the build's folder. CMake runs every time, so that it finds what was just installed."""
    need_python_packages("build")
    if "CXX" not in os.environ:
        need_system_package("g++", "c++")
    need_system_package("python3-dev", f"{sysconfig.get_path('include')}/Python.h")
    if kind == "cross":
        need_system_package(
            f"g++-{OTHER_ARCHITECTURE.replace('_', '-')}-linux-gnu", _CROSS_COMPILER
        )
    folder = ROOT / "build" / kind
    options = ("-G", "Ninja", "--log-level=WARNING", *_OPTIONS[kind], *toolchain_option(kind))
    cmake = ("emcmake", "cmake") if kind == "wasm" else ("cmake",)
    _run_with_tools(kind, *cmake, "-S", ROOT, "-B", folder, *options)
    return folder


@functools.cache
def build(kind: str, target: str) -> Path:
    """Brings one target up to date, and gives the build's folder."""
    if target == "recurra_tests":
        need_googletest()
    folder = configure(kind)
    print(f"Building {target} in {folder.relative_to(ROOT)}")
    _run_with_tools(kind, "ninja", "-C", folder, f"-j{cores()}", target)
    return folder


@functools.cache
def install(kind: str) -> Path:
    """Installs the libraries afresh, and gives their prefix."""
    folder = build(kind, "recurra_c")
    prefix = folder / "installed"
    shutil.rmtree(prefix, ignore_errors=True)
    run("cmake", "--install", folder, "--prefix", prefix)
    return prefix


def need_googletest() -> None:
    need_system_package("libgtest-dev", "/usr/include/gtest/gtest.h")


def build_extension() -> Path:
    """Builds recurra._core into python/recurra."""
    return build("release", "_core")


def build_program(kind: str, name: str) -> Path:
    """Builds a test program, and gives its path."""
    return build(kind, name) / name
