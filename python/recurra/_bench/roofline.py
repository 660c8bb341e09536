"""The least time in which this machine could do a model's matrix products."""

import dataclasses
import functools
import platform
import re
from pathlib import Path

from recurra import _core
from recurra._bench.engines import Feeds
from recurra._options import engine_options
from recurra._session import Session


@dataclasses.dataclass(frozen=True)
class Roofline:
    seconds: float
    bound: str
    """"FMA" or "cache", whichever sets most of the time."""

    def share(self, seconds: float) -> str:
        return f"{self.seconds / seconds:.0%} of {self.bound}"


@functools.cache
def multiply_add_rate(threads: int) -> float:
    """Per second."""
    return _core.measure_multiply_add_rate(engine_options(threads))


@functools.cache
def read_rate(size_bytes: int, threads: int) -> float:
    """Bytes per second, over a working set of this size."""
    return _core.measure_read_rate(size_bytes, engine_options(threads))


def roofline(path: str, feeds: Feeds, threads: int) -> Roofline | None:
    """For float32. None if the model has no products, or their size depends on the data."""
    products = _core.count_products(Session(path, threads)._engine, feeds)
    if not products:
        return None
    all_weights = sum(product.weight_bytes for product in products)
    seconds = {"FMA": 0.0, "cache": 0.0}
    for product in products:
        # A recurrence has the cache to itself; other weights share it with all the rest.
        working_set = product.weight_bytes if product.passes > 1 else all_weights
        limits = {
            "FMA": product.multiply_adds / multiply_add_rate(threads),
            "cache": product.weight_bytes * product.passes / read_rate(int(working_set), threads),
        }
        bound = max(limits, key=limits.__getitem__)
        seconds[bound] += limits[bound]
    return Roofline(sum(seconds.values()), max(seconds, key=seconds.__getitem__))


def describe_machine(threads: int) -> str:
    """The CPU, the kernels in use and their measured peak."""
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{named[1] if named else platform.machine()}, {_core.active_isa()}, "
        f"{threads} thread{'s' * (threads != 1)}, "
        f"FMA peak {2 * multiply_add_rate(threads) / 1e9:.0f} GFLOP/s"
    )
