"""Latency beside the peers: of bare recurrent stacks, and of whole models."""

from collections.abc import Callable, Iterator

import torch

from bench.jax_peer import on_cores, stack_in_jax
from bench.stacks import Stack, export
from bench.suite import Section, Settings, WrongAnswerError
from recurra._bench.compare import compare, footprint, recurra_engine
from recurra._bench.engines import RECURRA, Feeds, Outputs, installed_peers
from recurra._bench.roofline import roofline
from recurra._bench.table import format_bytes
from recurra._bench.timing import format_seconds

STACKS = (
    Stack("LSTM", 1, 1, 64, 96),
    Stack("GRU", 1, 1, 384, 384),
    Stack("LSTM", 1, 1, 512, 1024),
    Stack("GRU", 33, 1, 8, 8, directions=2),
    Stack("LSTM", 4000, 1, 16, 24),
    Stack("LSTM", 150, 1, 80, 100, layers=2),
    Stack("GRU", 120, 1, 160, 320, directions=2),
    Stack("LSTM", 40, 1, 256, 1024),
    Stack("GRU", 200, 3, 40, 50),
    Stack("LSTM", 1000, 5, 32, 128),
    Stack("RNN", 150, 7, 48, 200),
    Stack("GRU", 60, 97, 16, 8),
    Stack("LSTM", 80, 13, 100, 150, directions=2),
    Stack("LSTM", 64, 48, 64, 96, layers=3),
    Stack("GRU", 50, 31, 300, 500),
    Stack("LSTM", 20, 32, 1024, 1024),
)
_METHOD = (
    "Median time of a call. The speed-up is over the fastest peer. The roofline is the least time "
    "for the matrix products alone, at the measured FMA peak or read bandwidth; other work on "
    "the machine moves that measurement too, so a share can pass 100%."
)


def _add_row(
    section: Section,
    label: str,
    path: str,
    feeds: Feeds,
    settings: Settings,
    others: dict[str, Callable[[], Outputs]] | None = None,
) -> list[str]:
    """Gives the engines that were timed."""
    threads, seconds = settings.threads, settings.seconds
    result = compare(
        path, feeds, installed_peers(), threads=threads, seconds=seconds, others=others
    )
    if len(result.timings) == 1:
        raise WrongAnswerError(f"No peer confirms {label}: {result.left_out}")
    ours = result.timings[RECURRA]
    row = {"Model": label}
    row |= {name: format_seconds(timing.median) for name, timing in result.timings.items()}
    row["Speed-up"] = f"{result.speedup:.2f}x"
    row["Recurra p99"] = format_seconds(ours.p99)
    row["Best peer p99"] = format_seconds(
        min(timing.p99 for name, timing in result.timings.items() if name != RECURRA)
    )
    if ceiling := roofline(path, feeds, threads):
        row["Roofline"] = ceiling.share(ours.median)
    section.rows.append(row)
    section.speedups[label] = result.speedup
    section.notes += [f"{label}: no {name}, as {why}." for name, why in result.left_out.items()]
    return list(result.timings)


def _eager(module: torch.nn.Module, arguments: list[torch.Tensor]) -> Callable[[], Outputs]:
    def call() -> Outputs:
        with torch.inference_mode():
            return [module(*arguments).numpy()]

    return call


def cells(settings: Settings) -> Iterator[Section]:
    """inference on recurrent stacks of many shapes"""
    section = Section("Recurrent stacks", _METHOD)
    path = settings.scratch / "stack.onnx"
    with on_cores(settings.threads):
        for stack in filter(settings.selects, STACKS):
            module, arguments = stack.build()
            feeds = export(module, arguments, path)
            others = {
                "PyTorch": _eager(module, arguments),
                "JAX": stack_in_jax(module, arguments).infer,
            }
            _add_row(section, str(stack), str(path), feeds, settings, others)
    yield section


def models(settings: Settings) -> Iterator[Section]:
    """inference, load time and memory on a folder of models"""
    speed = Section("Whole models", _METHOD)
    costs = Section(
        "Load time and memory",
        "In a fresh process: the time from the file to the first answer, and the peak resident "
        "memory above that of the imported engine.",
    )
    engines = {engine.name: engine for engine in (recurra_engine(), *installed_peers())}
    for label, path, feeds in settings.models():
        row = {"Model": label}
        for name in _add_row(speed, label, path, feeds, settings):
            cost = footprint(engines[name], path, feeds, settings.threads)
            row[name] = f"{format_seconds(cost.load_seconds)}, {format_bytes(cost.peak_bytes)}"
        costs.rows.append(row)
    yield speed
    yield costs
