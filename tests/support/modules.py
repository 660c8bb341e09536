"""Holds Trainer(module) against PyTorch's own training loop."""

import copy

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import _pytree as pytree

import recurra
from support.oracles import assert_close

# Sums in another order, and epsilons that ONNX holds in float32.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4}


class Net(nn.Module):
    """A module whose `forward` is `function(self, ...)`, and whose parts are the keywords."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        self.runs = []
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        self.runs.append(None)
        return self.function(self, *args, **kwargs)


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def assert_same(got, wanted, tolerance=1e-9):
    got, structure = pytree.tree_flatten_with_path(got)
    assert structure == pytree.tree_structure(wanted)
    for (path, a), b in zip(got, pytree.tree_leaves(wanted), strict=True):
        if isinstance(b, torch.Tensor):
            assert a.dtype == b.dtype, pytree.keystr(path)
            assert_close(a.detach(), b.detach(), tolerance, pytree.keystr(path))
        else:
            assert a == b


class Twins:
    """A module in float64 under a Trainer, and a copy of it under `torch.optim`.

    Momentum and weight decay tell a gradient of zeros from none.
    """

    def __init__(self, net, loss=F.mse_loss, **options):
        self.net, self.loss = net.double(), loss
        self.twin = copy.deepcopy(net)
        settings = {"lr": 0.05, "momentum": 0.5, "weight_decay": 0.1}
        self.sgd = torch.optim.SGD(self.twin.parameters(), **settings)
        self.trainer = recurra.Trainer(
            net, loss, recurra.optim.SGD(**settings), threads=1, **options
        )

    def __iter__(self):
        return iter([self.net, self.twin])

    def step(self, args, target):
        args = args if type(args) is tuple else (args,)
        self.sgd.zero_grad()
        wanted = self.loss(self.twin(*copy.deepcopy(args)), target)
        wanted.backward()
        self.sgd.step()
        assert_close(self.trainer.step(args, target), wanted.item(), 1e-9, "the loss")
        # Not relative to each tensor, as a bias that has no effect holds nothing but rounding.
        torch.testing.assert_close(
            self.net.state_dict(), self.twin.state_dict(), rtol=1e-9, atol=1e-10
        )

    def run(self, *shapes):
        """A step on noise of each shape, towards more of the same."""
        for shape in shapes:
            self.step(randn(*shape), randn(*shape))
        return self
