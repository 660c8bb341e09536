"""Start-up time and peak memory, measured in a fresh process so that nothing is warm."""

import contextlib
import dataclasses
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeAlias

from recurra._bench.engines import import_quietly

Start: TypeAlias = Callable[[], Callable[[], object]]


@dataclasses.dataclass(frozen=True)
class Footprint:
    load_seconds: float
    """From the start of loading to the first answer."""
    peak_bytes: int
    """Resident memory above that of the process with the engine imported."""


def measure_footprint(module: str, start: Start) -> Footprint:
    """Imports `module`, then measures `start` and a few calls of what it gives. It must pickle."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, module, start).result()


def _status_bytes(field: str) -> int:
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index(f"{field}:") + 1])


def _measure(module: str, start: Start) -> Footprint:
    import_quietly(module)
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the imports' peak.
    resident_bytes, begin = _status_bytes("VmRSS"), time.perf_counter()
    call = start()
    call()
    seconds = time.perf_counter() - begin
    for _ in range(2):
        call()
    return Footprint(seconds, _status_bytes("VmHWM") - resident_bytes)
