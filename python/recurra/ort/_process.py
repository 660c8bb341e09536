"""ONNX Runtime's functions that concern the whole process."""

from __future__ import annotations

import dataclasses

from recurra import _core

API_VERSION = "1.32.0"
"""The release of ONNX Runtime whose API this is. Packages compare it with their needs."""


@dataclasses.dataclass
class _Defaults:
    threads: int = 0
    seed: int | None = None


defaults = _Defaults()


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Sets the threads of later sessions whose options turn `use_per_session_threads` off."""
    defaults.threads = intra_op_num_threads


def set_seed(seed: int) -> None:
    """Seeds those random ops of later sessions that have no seed of their own."""
    defaults.seed = seed


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"Recurra {_core.__version__} ({_core.active_isa()}), as ONNX Runtime {API_VERSION}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def _ignore(*arguments: object, **keywords: object) -> None:
    """Changes nothing: Recurra has no log, telemetry, GPU libraries or choice of allocators."""


create_and_register_allocator = create_and_register_allocator_v2 = _ignore
disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
set_default_logger_callback = set_default_logger_severity = set_default_logger_verbosity = _ignore
