"""The part of PoplarExecutor that says how long things took, and the hooks around compiling."""

from __future__ import annotations

import collections
import contextlib
import datetime
import time
from collections.abc import Callable, Iterator

from torch.utils.hooks import RemovableHandle

from popart._refused import NO_CYCLES, refusing
from poptorch._errors import Error

Hooks = collections.OrderedDict[int, Callable[[], object]]

_BEFORE: Hooks = collections.OrderedDict()
_AFTER: Hooks = collections.OrderedDict()


def _register(hooks: Hooks, hook: Callable[[], object]) -> RemovableHandle:
    if not callable(hook):
        raise Error(f"The hook is {hook!r}. Give a function without arguments.")
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


def registerPreCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    """The hook is called before each trace."""
    return _register(_BEFORE, hook)


def registerPostCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    return _register(_AFTER, hook)


class Timings:
    """Latencies are the least, the most and the mean seconds for a batch of the last call.

    Batches are not timed one by one, so the three are equal.
    """

    _compile_seconds: float | None = None
    # When the last call began and ended, and its batches.
    _last_call = 0.0, 0.0, 1

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        for hook in list(_BEFORE.values()):
            hook()
        start = time.perf_counter()
        try:
            yield
            self._compile_seconds = time.perf_counter() - start
        finally:
            for hook in list(_AFTER.values()):
                hook()

    def compilationTime(self) -> datetime.timedelta:
        """That of the last trace."""
        if self._compile_seconds is None:
            raise Error("The model has not been compiled. Call it, or its compile, first.")
        return datetime.timedelta(seconds=self._compile_seconds)

    def getLatency(self) -> tuple[float, float, float]:
        start, end, batches = self._last_call
        seconds = (end - start) / batches
        return seconds, seconds, seconds

    getComputeLatency = getLatency

    def getHostIpuLatency(self) -> tuple[float, float, float]:
        """Nothing is copied to a device, or back."""
        return 0.0, 0.0, 0.0

    getIpuHostLatency = getHostIpuLatency

    def getPerfCounters(self) -> dict[str, list[list[float]]]:
        """When the last call took its inputs and gave its outputs, by time.perf_counter."""
        start, end, _ = self._last_call
        times = {"input": start, "input_complete": start, "output": end, "output_complete": end}
        return {event: [[moment] if end else []] for event, moment in times.items()}

    cycleCount = refusing("cycleCount", NO_CYCLES, Error)
