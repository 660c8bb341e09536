"""A training step by poptorch.trainingModel, beside eager PyTorch's."""

import contextlib
import copy
import os
from collections.abc import Iterator

import torch

import poptorch
from bench.stacks import Stack
from bench.suite import Section, Settings
from bench.training import LEARNING_RATE, STEP_METHOD, Step, race_steps, torch_step
from recurra._bench.timing import format_seconds

STACKS = (
    Stack("LSTM", 1, 1, 128, 128),
    Stack("GRU", 1, 1, 256, 256, layers=2),
    Stack("LSTM", 100, 1, 40, 64, layers=2),
    Stack("GRU", 100, 1, 64, 128),
    Stack("LSTM", 200, 1, 256, 256, directions=2),
    Stack("RNN", 100, 8, 64, 128),
    Stack("LSTM", 100, 32, 32, 64, layers=2),
    Stack("GRU", 100, 32, 128, 256),
    Stack("LSTM", 50, 64, 512, 512),
)


class WithLoss(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, target: torch.Tensor, *arguments: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.module(*arguments), target)


@contextlib.contextmanager
def _cores(count: int) -> Iterator[None]:
    """poptorch has no option for threads, and takes one for each core that it may use."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _poptorch_step(module: torch.nn.Module, arguments: list[torch.Tensor]) -> Step:
    model = WithLoss(copy.deepcopy(module))
    optimizer = poptorch.optim.Adam(model.parameters(), LEARNING_RATE)
    wrapper = poptorch.trainingModel(model, optimizer=optimizer)
    wrapper.compile(*arguments)
    return lambda: wrapper(*arguments).item()


def graphcore(settings: Settings) -> Iterator[Section]:
    """training steps by poptorch.trainingModel"""
    section = Section("Training through poptorch", STEP_METHOD)
    for stack in filter(settings.selects, STACKS):
        module, arguments = stack.build()
        with torch.no_grad():
            target = torch.rand_like(module(*arguments))
        steps = {"PyTorch": torch_step(copy.deepcopy(module), arguments, target)}
        with _cores(settings.threads):
            steps["poptorch"] = _poptorch_step(module, [target, *arguments])
        medians = {name: t.median for name, t in race_steps(str(stack), steps, settings).items()}
        speedup = section.speedups[str(stack)] = medians["PyTorch"] / medians["poptorch"]
        times = {name: format_seconds(median) for name, median in medians.items()}
        section.rows.append({"Model": str(stack), **times, "Speed-up": f"{speedup:.2f}x"})
    yield section
