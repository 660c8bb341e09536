"""Start-up time and peak memory, measured in a fresh process so that nothing is warm."""

import contextlib
import dataclasses
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from recurra._bench.engines import import_quietly
from recurra._core import Error

Start: TypeAlias = Callable[[], Callable[[], object]]


@dataclasses.dataclass(frozen=True)
class Footprint:
    load_seconds: float
    """From the start of loading to the first answer."""
    peak_bytes: int
    """Resident memory above that of the process with the engine imported."""


def measure_footprint(module: str, start: Start) -> Footprint:
    """Imports `module`, then measures `start` and a few calls of what it gives. It must pickle."""
    command = [sys.executable, "-P", "-m", __name__, module]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run(
        command, input=pickle.dumps(start), stdout=subprocess.PIPE, env=variables
    )
    if child.returncode != 0:
        raise Error(f"the process that measures {module} ended with status {child.returncode}.")
    seconds, peak_bytes = child.stdout.split()[-2:]
    return Footprint(float(seconds), int(peak_bytes))


def _status_bytes(field: str) -> int:
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index(f"{field}:") + 1])


def _measure(module: str) -> None:
    import_quietly(module)
    start: Start = pickle.load(sys.stdin.buffer)
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the imports' peak.
    resident_bytes, begin = _status_bytes("VmRSS"), time.perf_counter()
    call = start()
    call()
    seconds = time.perf_counter() - begin
    for _ in range(2):
        call()
    print(f"\n{seconds} {_status_bytes('VmHWM') - resident_bytes}")


if __name__ == "__main__":
    _measure(sys.argv[1])
