"""recurra.nn's layers behave as PyTorch modules do."""

import copy
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import PackedSequence
from torch.utils.checkpoint import checkpoint

import recurra
from support.torch_layers import assert_all_close, flatten

NAMES = ["LSTM", "GRU", "RNN"]


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


def twins(name, **options):
    """Recurra's layer and PyTorch's, each from the same seed."""
    layers = []
    for package in (recurra.nn, torch.nn):
        torch.manual_seed(0)
        layers.append(getattr(package, name)(5, 12, **options))
    return layers


def sequence():
    return torch.randn(7, 3, 5, generator=torch.Generator().manual_seed(1))


def gradients(layer, loss):
    return torch.autograd.grad(loss, list(layer.parameters()))


def test_state_dict_and_initialisation_are_pytorchs(name):
    ours, peer = twins(name, num_layers=2, bidirectional=True)
    assert list(ours.state_dict()) == list(peer.state_dict())
    assert_all_close(ours.state_dict().values(), peer.state_dict().values(), 0)


def test_pytorchs_recurrent_operators_are_not_run(name):
    def operators(layer):
        with torch.profiler.profile() as profile:
            layer(sequence())[0].sum().backward()
        return {event.name for event in profile.events()} & products

    products = {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::mm", "aten::addmm"}
    ours, peer = twins(name)
    assert operators(peer)
    assert not operators(ours)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_after_use(name, clone):
    ours, _ = twins(name)
    wanted = flatten(ours(sequence()))
    copied = clone(ours)
    assert type(copied) is type(ours)
    assert_all_close(flatten(copied(sequence())), wanted, 0)


CHANGES = {
    "in_place": lambda layer: layer.weight_hh_l0.detach().mul_(2),
    "unseen_by_autograd": lambda layer: layer.weight_hh_l0.detach().numpy().fill(0.1),
    "new_data": lambda layer: setattr(layer.weight_hh_l0, "data", -layer.weight_hh_l0.data),
    "new_parameter": lambda layer: setattr(
        layer, "weight_ih_l0", torch.nn.Parameter(layer.weight_ih_l0.T.contiguous().T * 3)
    ),
    "parametrized": lambda layer: parametrizations.spectral_norm(layer, "weight_hh_l0").eval(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changed_weights_are_never_stale(name, change):
    answers = []
    for layer in twins(name):
        layer(sequence())[0].sum().backward()
        torch.manual_seed(2)
        change(layer)
        y = layer(sequence())[0]
        answers.append([y, *gradients(layer, y.square().sum())])
    assert_all_close(*answers, 1e-4)


def test_trains_as_pytorch_does(name):
    histories = []
    for layer in twins(name, num_layers=2):
        optimizer = torch.optim.Adam(layer.parameters(), lr=0.02, fused=True)
        losses = []
        for _ in range(10):
            optimizer.zero_grad()
            losses.append((layer(sequence())[0] - 0.5).square().mean())
            losses[-1].backward()
            optimizer.step()
        histories.append(losses)
    assert_all_close(*histories, 1e-4)


def carried_state(layer, x):
    state, total = None, 0
    for chunk in x.split(2):
        y, state = layer(chunk, state)
        total = total + y.square().sum()
    return total


def backward_twice(layer, x):
    loss = layer(x)[0].square().sum()
    loss.backward(retain_graph=True)
    return loss


USES = {
    "carried_state": carried_state,
    "backward_twice": backward_twice,
    "strided_input": lambda layer, x: layer(x.transpose(0, 1))[0][::2].sum(),
    "output_changed_in_place": lambda layer, x: layer(x)[0].mul_(3).relu_().square().sum(),
    "checkpointed": lambda layer, x: checkpoint(layer, x, use_reentrant=False)[0].square().sum(),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_gradients_under_common_uses(name, use):
    ours, peer = twins(name)
    x = sequence()
    wanted = gradients(peer.double(), use(peer, x.double()))
    assert_all_close(gradients(ours, use(ours, x)), wanted, 1e-4)


@pytest.mark.parametrize("trained", ["bias_hh_l0", "weight_ih_l1", "weight_hh_l2"])
def test_frozen_weights_get_no_gradient(name, trained):
    ours, peer = twins(name, num_layers=3)
    for layer in (ours, peer):
        layer.requires_grad_(False).get_parameter(trained).requires_grad_()
        layer(sequence())[0].square().sum().backward()
    assert ours.weight_hh_l0.grad is None
    assert_all_close([ours.get_parameter(trained).grad], [peer.get_parameter(trained).grad], 1e-4)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_autograd(name, mode):
    ours, peer = twins(name, num_layers=2, dropout=0.5)
    with mode():
        assert_all_close(flatten(ours.eval()(sequence())), flatten(peer.eval()(sequence())))


def test_autocast_input_is_computed_in_the_weights_type(name):
    ours, peer = twins(name)
    x = sequence().bfloat16()
    with torch.autocast("cpu"):
        y = ours(x)[0]
    assert_all_close([y], [peer(x.float())[0]])


def test_empty_batch(name):
    ours, _ = twins(name)
    y = ours(torch.empty(4, 0, 5))[0]
    assert y.shape == (4, 0, 12)
    assert not any(gradient.any() for gradient in gradients(ours, y.sum()))


def test_one_layer_serves_many_threads(name):
    ours, peer = twins(name)
    inputs = [torch.randn(steps, 9, 5) for steps in range(20, 60)]

    def answer(layer, x):
        return gradients(layer, layer(x)[0].square().sum())

    with ThreadPoolExecutor(4) as pool:
        for x, got in zip(inputs, pool.map(answer, [ours] * len(inputs), inputs), strict=True):
            assert_all_close(got, answer(peer, x), 1e-4)


def test_double_backward_is_refused(name):
    ours, _ = twins(name)
    x = sequence().requires_grad_()
    y = ours(x)[0].sum()
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    with pytest.raises(recurra.Error, match="double backward"):
        (y + slope.square().sum()).backward()


def test_weight_changed_before_backward_is_refused(name):
    ours, _ = twins(name)
    y = ours(sequence())[0]
    ours.weight_hh_l0.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    "arguments",
    [
        (torch.zeros(7, 3, 4),),
        (torch.zeros(5),),
        (torch.zeros(0, 3, 5),),
        (torch.zeros(7, 3, 5).double(),),
        (torch.zeros(7, 3, 5), torch.zeros(1, 2, 12)),
        (torch.zeros(7, 3, 5), torch.zeros(3, 12)),
        (torch.zeros(7, 5), torch.zeros(1, 1, 12)),
    ],
    ids=["features", "rank", "no_steps", "type", "state_batch", "state_rank", "unbatched_state"],
)
def test_mistakes_raise_what_pytorch_raises(arguments):
    ours, peer = twins("GRU")
    with pytest.raises((RuntimeError, ValueError)) as theirs:
        peer(*arguments)
    with pytest.raises(theirs.type):
        ours(*arguments)


@pytest.mark.parametrize("batch_sizes", [[2, 3], [3, 3], [3, 1], [6, -1]])
def test_batch_sizes_that_do_not_fit_the_data(batch_sizes):
    ours, _ = twins("LSTM")
    with pytest.raises(recurra.Error, match="batch_sizes"):
        ours(PackedSequence(torch.zeros(5, 5), torch.tensor(batch_sizes)))


def test_weight_of_another_shape():
    ours, _ = twins("GRU")
    ours.weight_hh_l0.data = torch.zeros(36, 11)
    with pytest.raises(recurra.Error, match=r"\[36, 11\]"):
        ours(sequence())


def test_other_devices_are_refused():
    with pytest.raises(recurra.Error, match="on the device meta"):
        recurra.nn.GRU(5, 12, device="meta")(sequence().to("meta"))


@pytest.mark.parametrize(("name", "dynamo"), [*((name, False) for name in NAMES), ("LSTM", True)])
def test_exports_whole_cells(name, dynamo):
    ours, peer = twins(name, num_layers=2, bidirectional=True)
    file = io.BytesIO()
    if dynamo:
        program = torch.onnx.export(ours.eval(), (sequence(),), input_names=["x"], verbose=False)
        model = program.model_proto
    else:
        torch.onnx.export(ours, (sequence(),), file, input_names=["x"], dynamo=False)
        model = onnx.load_from_string(file.getvalue())
    assert [node.op_type for node in model.graph.node].count(name) == 2
    y = recurra.Session(model).run(None, {"x": sequence().numpy()})[0]
    np.testing.assert_allclose(y, peer(sequence())[0].detach(), rtol=0, atol=1e-5)


def test_traces_but_does_not_script():
    ours, peer = twins("GRU")
    assert_all_close(torch.jit.trace(ours, sequence())(sequence()), peer(sequence()))
    with pytest.raises(recurra.Error, match="TorchScript"):
        torch.jit.script(torch.nn.Sequential(ours))


def test_inside_a_compiled_function():
    ours, peer = twins("LSTM")
    compiled = torch.compile(lambda x: ours(x * 2)[0] + 1, backend="eager")
    assert_all_close([compiled(sequence())], [peer(sequence() * 2)[0] + 1])


def test_other_kinds_of_derivative_are_refused():
    ours, _ = twins("GRU")
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.grad(lambda x: ours(x)[0].sum())(sequence())
    with forward_ad.dual_level(), torch.no_grad(), pytest.raises(NotImplementedError, match="jvp"):
        ours(forward_ad.make_dual(sequence(), sequence()))


def test_starts_no_threads_beside_pytorchs():
    script = """
import os, torch, recurra.nn
torch.set_num_threads(2)
x = torch.randn(20, 64, 256)
torch.nn.GRU(256, 256)(x)[0].sum().backward()
before = len(os.listdir("/proc/self/task"))
recurra.nn.GRU(256, 256)(x)[0].sum().backward()
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "0"
