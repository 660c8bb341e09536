"""Writes models that reach every family of kernels, with PyTorch's answers in float64.

replay.cpp holds the engine against them where Python cannot run: under qemu and the sanitizers.
Takes the folder to write to.
"""

import sys
import warnings
from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn import functional

from support.models import make_model

STEPS = 3


class Apply(nn.Module):
    """A function of the input, behind a trained scale."""

    def __init__(self, function, features):
        super().__init__()
        self.function, self.scale = function, nn.Parameter(torch.rand(features) + 1)

    def forward(self, x):
        y = self.function(x * self.scale)
        return y[0] if isinstance(y, tuple) else y


def own_cells(xs):
    """A linear state, a large one and one that goes through a softmax, each feeding the next."""
    h, g, s, ys = xs.new_zeros(3, 77), xs.new_zeros(3, 77), xs.new_zeros(3, 77, 8), []
    for x in xs.unbind():
        h = x.sigmoid() * h + x
        s = (-functional.softplus(x))[..., None].exp() * s + h[..., None] * x[:, None, :8]
        g = (g + (x[:, None, :8] @ s.transpose(1, 2))[:, 0] / 50).softmax(1)
        ys.append(g + s.mean(2))
    return torch.stack(ys)


def cases():
    """Name to function and input shape. The sizes leave a tail at 4, 8 and 16 lanes."""
    wide = (3, 5, 37)
    return {
        "lstm": (nn.LSTM(11, 21, 2, bidirectional=True), (6, 7, 11)),
        "lstm_one_row": (nn.LSTM(19, 70, batch_first=True), (1, 5, 19)),
        "gru": (nn.GRU(11, 37, bidirectional=True), (5, 13, 11)),
        "gru_tiny": (nn.GRU(3, 3), (4, 35, 3)),
        "rnn": (nn.RNN(11, 19, nonlinearity="relu"), (5, 3, 11)),
        "own_cells": (own_cells, (19, 3, 77)),
        "linear": (nn.Sequential(nn.Linear(37, 70), nn.ReLU(), nn.Linear(70, 1)), wide),
        "products": (lambda x: x @ x.transpose(1, 2), wide),
        "conv": (
            nn.Sequential(nn.Conv2d(5, 19, 3, padding=1), nn.BatchNorm2d(19), nn.ReLU()),
            (2, 5, 6, 21),
        ),
        "conv_one_position": (nn.Conv1d(21, 37, 3), (1, 21, 3)),
        "conv_strided": (
            nn.Sequential(nn.Conv1d(6, 10, 5, 2, 3, 2, groups=2), nn.PReLU(10)),
            (2, 6, 45),
        ),
        "conv_depthwise": (
            nn.Sequential(nn.Conv2d(9, 9, 3, (2, 1), 1, groups=9), nn.Hardswish()),
            (1, 9, 7, 23),
        ),
        "conv_pointwise": (nn.Conv2d(18, 35, 1), (1, 18, 3, 11)),
        "conv_transposed": (nn.ConvTranspose2d(6, 5, (2, 3), (1, 2)), (2, 6, 3, 19)),
        "max_pool": (nn.MaxPool2d(3, 2, 1), (2, 3, 7, 39)),
        "average_pool": (nn.AvgPool1d(3, 1, 1), wide),
        "global_pool": (nn.AdaptiveAvgPool1d(1), wide),
        "resize": (nn.Upsample(scale_factor=2, mode="linear"), wide),
        "layer_norm": (nn.LayerNorm(37), wide),
        "instance_norm": (nn.InstanceNorm1d(5, affine=True), wide),
        "softmax": (lambda x: x.softmax(2) + x.log_softmax(1), wide),
        "reductions": (
            lambda x: x.sum(1) * x.mean() + x.amax(1) + x.norm(dim=(1, 2))[:, None],
            wide,
        ),
        "running_sum": (lambda x: x.cumsum(2), wide),
        "top_k": (lambda x: x.topk(4), wide),
        "activations": (
            lambda x: x.tanh() * x.sigmoid() + functional.gelu(x) + functional.elu(x),
            wide,
        ),
        "functions": (
            lambda x: (x.exp() + 1).log() + (x.abs() + 1).sqrt() * x.sin() / (x**2 + 1),
            wide,
        ),
        "choices": (lambda x: torch.where(x > 0, x.clamp(max=1), x.floor()) + x[:, :1], wide),
        "moves": (
            lambda x: functional.pad(torch.cat([x, x.flip(2)], 1).transpose(1, 2)[:, ::2], (1, 2)),
            (2, 19, 37),
        ),
        "casts": (lambda x: x * x.int() + (x > 0).to(x.dtype), wide),
    }


# Each with a function that makes a target for an output.
LOSSES = {
    "mse": (functional.mse_loss, torch.rand_like),
    "l1": (functional.l1_loss, torch.rand_like),
    "bce_with_logits": (functional.binary_cross_entropy_with_logits, torch.rand_like),
    "cross_entropy": (
        lambda y, target: functional.cross_entropy(y.flatten(0, -2), target.flatten()),
        lambda y: torch.randint(y.shape[-1], y.shape[:-1]),
    ),
}


def write_case(path, function, shape, loss, optimizer):
    module, x = Apply(function, shape[-1]).eval(), torch.randn(shape)
    torch.onnx.export(
        module, (x,), path, input_names=["x"], dynamo=False, do_constant_folding=False
    )
    measure, make_target = LOSSES[loss]
    target = make_target(module(x).detach())
    arrays = {"x": x, "target": target}

    module, x = module.double(), x.double().requires_grad_()
    target = target.double() if target.is_floating_point() else target
    arrays["y"] = module(x)
    (arrays["dx"],) = torch.autograd.grad(measure(arrays["y"], target), x)
    kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer]
    stepper, losses = kind(module.parameters(), lr=0.01), []
    for _ in range(STEPS):
        stepper.zero_grad()
        losses.append(measure(module(x), target))
        losses[-1].backward()
        stepper.step()
    arrays["losses"] = torch.stack(losses)

    # The engine's own reader is all that replay.cpp has, so the arrays travel as initializers.
    answers = make_model([], {}, list(arrays), {k: v.detach().numpy() for k, v in arrays.items()})
    trained = {name: "trained" for name, _ in module.named_parameters()}
    onnx.helper.set_model_props(answers, {"loss": loss, "optimizer": optimizer, **trained})
    onnx.save(answers, path.with_suffix(".answers"), format="protobuf")


def main(folder):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    for name, case in cases().items():
        write_case(folder / f"{name}.onnx", *case, "mse", "sgd")
    for loss in LOSSES:
        write_case(folder / f"{loss}.onnx", nn.Linear(11, 37), (3, 7, 11), loss, "adam")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
