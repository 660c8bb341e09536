"""Recurrent stacks with seeded weights, as PyTorch modules and as ONNX files."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import torch

from recurra._bench.engines import Feeds


class WithState(torch.nn.Module):
    """Takes the initial state as inputs, so that no engine can skip the first step's product."""

    def __init__(self, layers: torch.nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: torch.Tensor, *state: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.layers(x, state if len(state) > 1 else state[0])[0]
        return y


@dataclasses.dataclass(frozen=True)
class Stack:
    cell: str
    steps: int
    batch: int
    features: int
    hidden: int
    layers: int = 1
    directions: int = 1

    def __str__(self) -> str:
        kind = f"{'Bi' if self.directions == 2 else ''}{self.cell}"
        depth = f" x{self.layers}" if self.layers > 1 else ""
        return f"{kind} {self.features}→{self.hidden}{depth}, T {self.steps}, B {self.batch}"

    def build(self) -> tuple[torch.nn.Module, list[torch.Tensor]]:
        """The module and its arguments."""
        torch.manual_seed(0)
        layers = getattr(torch.nn, self.cell)(
            self.features, self.hidden, self.layers, bidirectional=self.directions == 2
        )
        states = 2 if self.cell == "LSTM" else 1
        state = torch.rand(states, self.layers * self.directions, self.batch, self.hidden) - 0.5
        return WithState(layers), [torch.randn(self.steps, self.batch, self.features), *state]


def export(
    module: torch.nn.Module,
    arguments: Sequence[torch.Tensor],
    path: Path,
    open_axes: dict[int, str] | None = None,
) -> Feeds:
    """Writes the ONNX file, and gives the feeds. `open_axes` are those of the first input."""
    feeds = {f"input{index}": argument.numpy() for index, argument in enumerate(arguments)}
    axes = {"input0": open_axes} if open_axes else None
    torch.onnx.export(
        module, tuple(arguments), path, input_names=list(feeds), dynamic_axes=axes, dynamo=False
    )
    return feeds
