"""Timing contenders on the same work."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np

_NAP_SECONDS = 0.01
_MOST_NAPS = 30


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds per call."""

    median: float
    p99: float


def time_call(call: Callable[[], object]) -> float:
    """The seconds that one call takes."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _wait_for_quiet() -> None:
    """Until the last contender's threads have stopped spinning, which some do for 50 ms."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 10:
            return


def race(
    calls: Mapping[str, Callable[[], object]],
    seconds: float = 0.25,
    rounds: int = 5,
    pauses: bool = True,
) -> dict[str, Timing]:
    """Gives each about `seconds` in all, in turns, so that the machine's noise hits them alike.

    Contenders that have no threads of their own need no `pauses` between turns.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if pauses:
                _wait_for_quiet()
            # A short call is run once more, to bring its weights back into the cache.
            if not samples[name] or samples[name][-1] < seconds:
                call()
            end = time.perf_counter() + seconds / rounds
            samples[name].append(time_call(call))
            while time.perf_counter() < end:
                samples[name].append(time_call(call))
    return {
        name: Timing(statistics.median(times), float(np.percentile(times, 99)))
        for name, times in samples.items()
    }


def format_seconds(seconds: float) -> str:
    """About three digits, and the unit."""
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    number = seconds * scale
    return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2}f} {unit}"
