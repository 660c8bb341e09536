"""PyTorch's operators in the engine, against PyTorch's own results and gradients."""

import pytest
import torch
from aten_cases import OPEN, PINNED
from torch import nn
from torch.utils import _pytree as pytree

import recurra
from support.modules import TOLERANCES, Net, assert_same
from support.oracles import assert_close, run_onnxruntime, run_recurra

CASES = OPEN | PINNED
SHAPES = [(2, 3, 4), (3, 5, 4), (5, 8, 4)]
# Its gradient multiplies by a sixth in float32.
COARSER_IN_PYTORCH = {"hardsigmoid": 1e-7}
# ONNX Runtime lacks their opset.
NOT_IN_ONNX_RUNTIME = {"logcumsumexp"}


def trainer_of(name, dtype):
    def forward(net, x, y):
        return pytree.tree_leaves(CASES[name](x * net.gain, y))

    net = Net(forward, gain=nn.Parameter(torch.ones((), dtype=dtype)))
    return net, recurra.Trainer(net, loss=lambda outputs, _: weighed(outputs), threads=1)


def weighed(outputs):
    """A number to which each element matters in its own way."""
    return sum(
        (y.flatten() * torch.arange(y.numel(), dtype=torch.float64).cos()).sum() for y in outputs
    )


def inputs(shape, dtype, on_kinks):
    """Halves tie with each other, and land on zero and on the bounds of clamps."""
    pair = torch.randn(2, *shape, dtype=dtype, generator=torch.Generator().manual_seed(shape[1]))
    return tuple((pair * 2).round() / 2 + 0.0 if on_kinks else pair)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients(name, dtype):
    net, trainer = trainer_of(name, dtype)
    captures = 0
    for shape, on_kinks in zip(SHAPES, [True, False, True], strict=True):
        x, y = (tensor.requires_grad_() for tensor in inputs(shape, dtype, on_kinks))
        wanted = net(x, y)
        runs = len(net.runs)
        assert_same(trainer.predict((x, y)), wanted, TOLERANCES[dtype])
        captures += len(net.runs) - runs
        got = trainer.gradients((x, y), inputs=True)
        loss = weighed(wanted) + 0 * (x.sum() + y.sum())
        # The scale is that of both, since one may be nothing but rounding.
        both = torch.stack(torch.autograd.grad(loss, (x, y)))
        tolerance = max(TOLERANCES[dtype], COARSER_IN_PYTORCH.get(name, 0))
        assert_close([got["args.0"], got["args.1"]], both, tolerance)
    assert captures == (2 if name in OPEN else 3)


@pytest.mark.parametrize("name", CASES)
def test_the_saved_model(name):
    net, trainer = trainer_of(name, torch.float32)
    model = trainer.serialize(inputs(SHAPES[1], torch.float32, False))
    x, y = inputs(SHAPES[2 if name in OPEN else 1], torch.float32, False)
    run = run_recurra if name in NOT_IN_ONNX_RUNTIME else run_onnxruntime
    got = run(model, {"args.0": x.numpy(), "args.1": y.numpy()})
    assert_same(list(map(torch.as_tensor, got)), net(x, y), TOLERANCES[torch.float32])
