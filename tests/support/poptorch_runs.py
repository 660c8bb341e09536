"""Holds poptorch against eager PyTorch in float64."""

import copy

import torch
from torch import nn
from torch.utils import _pytree as pytree

import poptorch
from support.oracles import assert_close


class Net(nn.Module):
    """A module whose `forward` is `function(self, ...)`, and whose layers are the keywords."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def squares(tree):
    """Every tensor of the tree, and a loss that depends on them all."""
    total = sum(tensor.square().sum() for tensor in pytree.tree_leaves(tree))
    return tree, poptorch.identity_loss(total, "none")


def doubled(tree):
    return pytree.tree_map_only(
        torch.Tensor, lambda t: t.double() if t.is_floating_point() else t, tree
    )


def twin(module):
    return copy.deepcopy(module).double()


def assert_same(got, wanted, tolerance=1e-5):
    got, structure = pytree.tree_flatten_with_path(got)
    assert structure == pytree.tree_structure(wanted)
    for (path, a), b in zip(got, pytree.tree_leaves(wanted), strict=True):
        if isinstance(b, torch.Tensor):
            assert_close(a.detach(), b.detach(), tolerance, pytree.keystr(path))
        else:
            assert a == b


def eager_step(module, optimizer, *args):
    """The last of the module's results is the loss."""
    optimizer.zero_grad()
    result = module(*doubled(args))
    result[-1].backward()
    optimizer.step()
    return result


def check_training(module, *args):
    """Two steps give eager PyTorch's results, weights and buffers; inference then does too."""
    reference = twin(module)
    optimizer = torch.optim.SGD(reference.parameters(), 0.01)
    wrapper = poptorch.trainingModel(module)
    for _ in range(2):
        assert_same(wrapper(*args), eager_step(reference, optimizer, *args))
    assert_same(module.state_dict(), reference.state_dict())
    assert_same(poptorch.inferenceModel(module.eval())(*args), reference.eval()(*doubled(args)))
