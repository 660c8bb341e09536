"""One ONNX file on every engine: answers first, then times."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

from recurra._bench.engines import (
    RECURRA,
    Engine,
    Feeds,
    Outputs,
    difference,
    load_recurra,
)
from recurra._bench.footprint import Footprint, measure_footprint
from recurra._bench.timing import Timing, race

# By `difference`. For float32 it allows for the order of sums in a deep model.
TOLERANCES = {"fp32": 2e-4, "bf16": 5e-2, "int8": 2e-1}


@dataclasses.dataclass
class Comparison:
    timings: dict[str, Timing]
    """Of Recurra and the peers that agree with it."""
    differences: dict[str, float]
    """Of each peer that ran, from Recurra."""
    left_out: dict[str, str]
    """The other peers, each with the reason."""

    @property
    def confirmed(self) -> bool:
        """False if peers answered, and none as Recurra did."""
        return len(self.timings) > 1 or not self.differences

    @property
    def speedup(self) -> float:
        """Over the fastest peer."""
        best = min(timing.median for name, timing in self.timings.items() if name != RECURRA)
        return best / self.timings[RECURRA].median


def recurra_engine(precision: str = "fp32") -> Engine:
    return Engine(RECURRA, "recurra", functools.partial(load_recurra, precision=precision))


def _start(engine: Engine, path: str, feeds: Feeds, threads: int) -> Callable[[], Outputs]:
    return functools.partial(engine.load(path, threads), feeds)


def footprint(engine: Engine, path: str, feeds: Feeds, threads: int) -> Footprint:
    return measure_footprint(engine.module, functools.partial(_start, engine, path, feeds, threads))


def compare(
    path: str,
    feeds: Feeds,
    peers: Sequence[Engine],
    *,
    threads: int,
    precision: str = "fp32",
    seconds: float = 0.25,
    others: Mapping[str, Callable[[], Outputs]] | None = None,
) -> Comparison:
    """`others` are peers that compute the same outputs without the file."""
    calls = {RECURRA: _start(recurra_engine(precision), path, feeds, threads), **(others or {})}
    answers = {name: call() for name, call in calls.items()}
    left_out = {}
    for peer in peers:
        try:
            call = _start(peer, path, feeds, threads)
            answers[peer.name], calls[peer.name] = call(), call
        except Exception as error:  # Each engine has exception types of its own.
            last_line = (str(error).strip() or repr(error)).splitlines()[-1]
            left_out[peer.name] = f"it cannot run the model: {last_line[:200]!r}"
    ours = answers.pop(RECURRA)
    differences = {name: difference(ours, answer) for name, answer in answers.items()}
    for name, size in differences.items():
        if size > TOLERANCES[precision]:
            left_out[name] = f"its answers differ from Recurra's by {size:.2g}"
            del calls[name]
    return Comparison(race(calls, seconds), differences, left_out)
