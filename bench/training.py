"""A training step beside the peers': by Trainer, and by recurra.nn under PyTorch's optimizer."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import recurra
from bench.jax_peer import on_cores, stack_in_jax
from bench.stacks import Stack, export
from bench.suite import Section, Settings, WrongAnswerError
from recurra._bench.engines import Feeds
from recurra._bench.footprint import measure_footprint
from recurra._bench.table import format_bytes
from recurra._bench.timing import Timing, format_seconds, race

STACKS = (
    Stack("GRU", 50, 64, 8, 8),
    Stack("LSTM", 200, 1, 32, 100),
    Stack("RNN", 150, 7, 48, 200),
    Stack("LSTM", 1000, 5, 32, 128),
    Stack("GRU", 60, 27, 12, 50, directions=2),
    Stack("LSTM", 64, 48, 64, 96, layers=3),
    Stack("GRU", 50, 31, 300, 500),
    Stack("LSTM", 10, 32, 256, 1024),
)
RAGGED = Stack("LSTM", 365, 32, 32, 128)
MEMORY = Stack("LSTM", 400, 32, 128, 256, layers=2)
LEARNING_RATE = 1e-3
STEP_METHOD = "Median time of one step: forward, mean squared error, backward and Adam."

Step = Callable[[], float]


class Packing(torch.nn.Module):
    """Runs rows of unequal length, through PyTorch's packed sequences."""

    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(stack.features, stack.hidden)

    def forward(self, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return pad_packed_sequence(self.lstm(pack_padded_sequence(x, lengths))[0])[0]


def torch_step(
    module: torch.nn.Module, arguments: list[torch.Tensor], target: torch.Tensor
) -> Step:
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(module(*arguments), target)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


@dataclasses.dataclass
class Task:
    module: torch.nn.Module
    arguments: list[torch.Tensor]
    target: torch.Tensor
    path: Path
    feeds: Feeds
    threads: int

    @classmethod
    def of(cls, module: torch.nn.Module, inputs: list[torch.Tensor], settings: Settings) -> "Task":
        path = settings.scratch / "task.onnx"
        with torch.no_grad():
            target = torch.rand_like(module(*inputs))
        return cls(module, inputs, target, path, export(module, inputs, path), settings.threads)

    def pytorch(self, convert: bool = False) -> Step:
        torch.set_num_threads(self.threads)
        module = copy.deepcopy(self.module)
        if convert:
            recurra.nn.convert(module)
        return torch_step(module, self.arguments, self.target)

    def trainer(self) -> Step:
        adam = recurra.optim.Adam(lr=LEARNING_RATE)
        trainer = recurra.Trainer(self.path, loss="mse", optimizer=adam, threads=self.threads)
        return functools.partial(trainer.step, self.feeds, self.target.numpy())

    def contenders(self) -> dict[str, Callable[[], Step]]:
        drop_in = functools.partial(self.pytorch, convert=True)
        return {"PyTorch": self.pytorch, "Trainer": self.trainer, "recurra.nn": drop_in}


def race_steps(label: str, steps: dict[str, Step], settings: Settings) -> dict[str, Timing]:
    """Checks the first losses against PyTorch's, then times the steps."""
    for _ in range(3):  # Later losses depend on the gradients.
        losses = {name: step() for name, step in steps.items()}
        if not all(math.isclose(loss, losses["PyTorch"], rel_tol=1e-3) for loss in losses.values()):
            raise WrongAnswerError(f"The losses differ on {label}: {losses}")
    return race(steps, settings.seconds)


def _add_row(section: Section, label: str, task: Task, settings: Settings, **peers: Step) -> None:
    steps = peers | {name: start() for name, start in task.contenders().items()}
    medians = {name: timing.median for name, timing in race_steps(label, steps, settings).items()}
    row = {"Model": label} | {name: format_seconds(median) for name, median in medians.items()}
    section.speedups[label] = (
        min(medians[name] for name in ("PyTorch", *peers)) / medians["Trainer"]
    )
    row["Trainer speed-up"] = f"{section.speedups[label]:.2f}x"
    row["recurra.nn over PyTorch"] = f"{medians['PyTorch'] / medians['recurra.nn']:.2f}x"
    section.rows.append(row)


def train(settings: Settings) -> Iterator[Section]:
    """training steps, by Trainer and by recurra.nn"""
    section = Section("Training", f"{STEP_METHOD} The mean is Trainer's, over the faster peer.")
    with on_cores(settings.threads):
        for stack in filter(settings.selects, STACKS):
            task = Task.of(*stack.build(), settings)
            jax = stack_in_jax(task.module, task.arguments)
            step = jax.trainer(task.target.numpy(), LEARNING_RATE)
            _add_row(section, str(stack), task, settings, JAX=step)
    yield section


def ragged(settings: Settings) -> Iterator[Section]:
    """training on rows of unequal length, against PyTorch's packed path"""
    section = Section("Ragged training", f"{STEP_METHOD} Lengths are spread evenly from 1 to T.")
    if settings.selects(RAGGED):
        x = RAGGED.build()[1][0]
        lengths = torch.linspace(RAGGED.steps, 1, RAGGED.batch).long()
        _add_row(section, str(RAGGED), Task.of(Packing(RAGGED), [x, lengths], settings), settings)
    yield section


def memory(settings: Settings) -> Iterator[Section]:
    """peak memory in training"""
    method = "Peak resident memory over three steps in a fresh process, above that of the imports."
    section = Section("Training memory", method)
    if settings.selects(MEMORY):
        row = {"Model": str(MEMORY)}
        for name, start in Task.of(*MEMORY.build(), settings).contenders().items():
            # PyTorch's optimizers import this on first use.
            row[name] = format_bytes(measure_footprint("torch._dynamo", start).peak_bytes)
        section.rows.append(row)
    yield section
