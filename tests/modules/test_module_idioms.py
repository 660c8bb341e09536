"""What people write in modules trains as it does in PyTorch, or is refused at its line."""

import argparse
import collections
import copy
import dataclasses
import inspect
import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

import recurra
from recurra._torch.reach import Reach
from support.modules import Net, Twins, assert_same, randn

SHAPES = [(5, 3, 4), (5, 3, 4), (7, 2, 4), (3, 6, 4), (1, 2, 4), (5, 3, 4)]


def first(layer):
    return Net(lambda net, x: net.layer(x)[0][..., :4], layer=layer)


def after_linear(tail):
    return Net(lambda net, x: tail(net.linear(x)), linear=nn.Linear(4, 4))


def tied():
    net = Net(lambda net, x: net.head(net.words(x.argmax(-1))), head=nn.Linear(4, 4))
    net.words = nn.Embedding(4, 4, padding_idx=1)
    net.head.weight = net.words.weight
    return net


def two(a, b):
    return Net(lambda net, x: net.b(net.a(x)[0])[0], a=a, b=b)


def without_grad(y):
    with torch.no_grad():
        scale = y.abs().mean()
    return y / scale


def cell_loop(net, x):
    state, outputs = None, x.new_zeros(x.shape)
    for t in range(x.size(0)):
        state = net.cell(x[t], state)
        outputs[t] = state[0] if isinstance(state, tuple) else state
        outputs[t] += outputs[t - 1]
    return outputs


def filled(make):
    def run(y):
        outputs, h = make(y), 0
        for t in range(y.size(1)):
            outputs[:, t, :] = h = torch.tanh(h + y[:, t])
        return outputs

    return after_linear(run)


def through_an_earlier_view(y):
    outputs = torch.zeros(y.shape, dtype=y.dtype)
    first = outputs[0]
    outputs[:, 1:] = y[:, 1:]
    return outputs + first


def step_by_step(net, x):
    state, outputs = None, []
    for frame in x.split(1):
        y, state = net.layer(frame, state)
        outputs.append(y[..., :4])
    return torch.cat(outputs)


def channels(*layers):
    return Net(lambda net, x: net.layers(x.mT).mT, layers=nn.Sequential(*layers))


def twice_normed(net, x):
    return net.norm(net.linear(net.norm(x.mT).mT).mT).mT


def moving_mean(net, x):
    y = net.linear(x)
    net.mean.data.mul_(0.9).add_(0.1 * y.detach().mean((0, 1)))
    net.calls += 1
    return (y - net.mean) / net.calls


def attending():
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0)

    def forward(net, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(0), dtype=x.dtype)
        return net.encoder(x, mask) + net.attention(x, x, x)[0]

    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return Net(forward, encoder=encoder, attention=nn.MultiheadAttention(4, 2))


def hooked():
    net = after_linear(torch.tanh)
    net.linear.register_forward_hook(lambda layer, inputs, y: y + inputs[0])
    return net


def pruned():
    net = after_linear(torch.tanh).double()
    prune.l1_unstructured(net.linear, "weight", 0.5)
    net.linear.weight = net.linear.weight.detach()
    return net


MODULES = {
    "lstm_stack": lambda: first(nn.LSTM(4, 3, 2, bidirectional=True, batch_first=True)),
    "lstm_projected": lambda: first(nn.LSTM(4, 6, 2, proj_size=2, bidirectional=True, bias=False)),
    "rnn_relu": lambda: first(nn.RNN(4, 4, 2, nonlinearity="relu")),
    "recurras_own_layer": lambda: first(recurra.nn.GRU(4, 4)),
    "cloned_layers": lambda: two(gru := nn.GRU(4, 4), copy.deepcopy(gru)),
    "one_layer_twice": lambda: two(gru := nn.GRU(4, 4), gru),
    "frozen_layer": lambda: two(nn.GRU(4, 4).requires_grad_(False), nn.GRU(4, 4)),
    "unused_layer": lambda: Net(lambda net, x: net.a(x), a=nn.Linear(4, 4), b=nn.Linear(4, 4)),
    "detached_layer": lambda: Net(
        lambda net, x: net.a(net.b(x).detach()), a=nn.Linear(4, 4), b=nn.Linear(4, 4)
    ),
    "tied_embedding": tied,
    "detach": lambda: after_linear(lambda y: y - 0.9 * y.roll(1, 0).detach()),
    "detach_in_place": lambda: after_linear(lambda y: y * (2 * y).detach_()),
    "data": lambda: after_linear(lambda y: y * y.data),
    "deepcopy": lambda: after_linear(lambda y: y * copy.deepcopy(y.detach())),
    "no_grad": lambda: after_linear(without_grad),
    "straight_through": lambda: after_linear(lambda y: y + (y.sign() - y).detach()),
    "checkpoint": lambda: after_linear(lambda y: checkpoint(torch.tanh, y, use_reentrant=False)),
    "branch_on_a_size": lambda: after_linear(lambda y: y.tanh() if y.size(0) > 3 else y),
    "size_of_a_selection": lambda: after_linear(lambda y: y / (1 + len(y[y > 0]))),
    "cut_by_the_data": lambda: after_linear(lambda y: y + y[: (y[:, 0, 0] > 0).sum()].sum(0)),
    "numpy_of_a_size": lambda: after_linear(
        lambda y: y * torch.tensor(np.sin(np.arange(y.shape[0])))[:, None, None]
    ),
    "a_true_int": lambda: after_linear(lambda y: y * int.bit_length(y.shape[0])),
    "is_an_int": lambda: after_linear(lambda y: y * (2 if isinstance(y.shape[0], int) else 3)),
    "torchscript": lambda: after_linear(
        torch.jit.CompilationUnit("def f(y):\n return y / y.size(0)\n").f
    ),
    "filled_through_views": lambda: after_linear(through_an_earlier_view),
    "filled_zeros": lambda: filled(lambda y: torch.zeros(y.shape, dtype=y.dtype)),
    "filled_empty_like": lambda: filled(torch.empty_like),
    "filled_full": lambda: filled(lambda y: torch.full(y.shape, 1.0, dtype=y.dtype)),
    "filled_variable": lambda: filled(lambda y: torch.autograd.Variable(y.new_zeros(y.shape))),
    "added_to_a_detached_tensor": lambda: after_linear(
        lambda y: y.new_ones(y.shape).detach().add_(y)
    ),
    "compiled_part": lambda: after_linear(torch.compile(lambda y: y / y.size(0), backend="eager")),
    "lstm_cell_loop": lambda: Net(cell_loop, cell=nn.LSTMCell(4, 4)),
    "gru_cell_loop": lambda: Net(cell_loop, cell=nn.GRUCell(4, 4)),
    "rnn_cell_loop": lambda: Net(cell_loop, cell=nn.RNNCell(4, 4, bias=False)),
    "layer_step_by_step": lambda: Net(
        step_by_step, layer=nn.LSTM(4, 5, 2, proj_size=2, bidirectional=True)
    ),
    "batch_norm": lambda: channels(nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(True)),
    "frozen_statistics": lambda: channels(nn.BatchNorm1d(4).eval()),
    "batch_norm_twice": lambda: Net(twice_normed, norm=nn.BatchNorm1d(4), linear=nn.Linear(4, 4)),
    "instance_norm": lambda: channels(
        nn.InstanceNorm1d(4, 0.5, affine=True, track_running_stats=True)
    ),
    "weight_norm": lambda: channels(parametrizations.weight_norm(nn.Conv1d(4, 4, 1))),
    "spectral_norm": lambda: channels(parametrizations.spectral_norm(nn.Conv1d(4, 4, 1))),
    "pruned": pruned,
    "forward_hook": hooked,
    "buffers_written": lambda: Net(
        moving_mean,
        linear=nn.Linear(4, 4),
        mean=nn.Buffer(torch.zeros(4)),
        calls=nn.Buffer(torch.tensor(0)),
    ),
    "transformer": attending,
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_it_follows_pytorch(make):
    twins = Twins(make()).run(*SHAPES)
    x = randn(4, 2, 4)
    with torch.no_grad():
        assert_same(twins.trainer.predict(x), twins.twin.eval()(x))
    assert twins.net.training


@pytest.mark.parametrize("layer", ["LSTM", "GRU", "projected"])
@pytest.mark.parametrize("as_list", [False, True])
def test_packed_sequences(layer, as_list):
    def forward(net, x, lengths):
        packed, state = net.first(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        packed = net.second(packed._replace(data=packed.data.tanh()))[0]
        y, found = pad_packed_sequence(packed, True, 0.5, x.size(1))
        unpacked = pad_packed_sequence(net.second(packed)[0])[0]
        return y + state[0].sum() / found[0] + unpacked.mean(0)[:, None]

    options = {"hidden_size": 3, "proj_size": 2} if layer == "projected" else {"hidden_size": 2}
    kind = nn.GRU if layer == "GRU" else nn.LSTM
    twins = Twins(Net(forward, first=kind(4, bidirectional=True, **options), second=nn.GRU(4, 4)))
    for lengths in [[2, 5, 3], [5, 1, 1], [3, 3, 4], [6, 2, 7], [2, 2, 1], [1, 8, 4]]:
        shape = 3, max(*lengths, 5), 4
        twins.step((randn(*shape), lengths if as_list else torch.tensor(lengths)), randn(*shape))
    assert len(twins.net.runs) <= 3


def test_a_packed_sequence_as_the_argument():
    twins = Twins(
        Net(lambda net, rows: net.gru(rows)[0].data, gru=nn.GRU(4, 3, bidirectional=True))
    )
    for lengths in [(2, 5, 3), (4, 4, 2), (1, 7), (3, 1, 2, 6)]:
        rows = pack_sequence([randn(length, 4) for length in lengths], enforce_sorted=False)
        twins.step(rows, randn(sum(lengths), 6))


@pytest.mark.parametrize("joined", [False, True])
def test_ctc(joined):
    def loss(scores, target):
        return F.ctc_loss(scores.log_softmax(2), *target)

    twins = Twins(after_linear(torch.tanh), loss)
    for steps, counts in [(6, [2, 1]), (6, [1, 3]), (8, [3, 3])]:
        labels = torch.randint(1, 4, [sum(counts)] if joined else [2, 3])
        twins.step(randn(steps, 2, 4), (labels, torch.tensor([steps, 5]), torch.tensor(counts)))


@dataclasses.dataclass
class Forecast:
    mean: torch.Tensor
    rest: dict


def test_nested_arguments_keywords_and_results():
    def forward(net, pair, *, scale, note=None):
        y = net.linear(pair[0] + pair[1]["b"]) * scale
        return Forecast(y, {"steps": y.size(0), "note": note, "low": [y - 1]})

    def loss(forecast, target):
        return F.huber_loss(forecast.mean, target["y"]) + forecast.rest["low"][0].square().mean()

    twins = Twins(Net(forward, linear=nn.Linear(4, 4)), loss)
    for steps, scale in [(2, 1), (3, 2), (5, 3), (4, 0.5)]:
        feeds = {"pair": [randn(steps, 4), {"b": randn(4)}], "scale": scale, "note": "text"}
        got, wanted = twins.trainer.predict(feeds), twins.net(**feeds)
        assert_same(vars(got), vars(wanted))
        target = {"y": randn(steps, 4)}
        assert twins.trainer.evaluate(feeds, target) == pytest.approx(loss(wanted, target).item())


@pytest.mark.parametrize("home", ["attribute", "buffer", "list"])
def test_state_that_forward_keeps_in_the_module(home):
    def forward(net, x):
        y, h = net.gru(x, net.h[0] if home == "list" else net.h)
        net.last = y
        if home == "list":
            net.h[0] = h.detach()
        else:
            net.h = h.detach()
        return y

    def start():
        return {"attribute": None, "buffer": randn(1, 3, 4) * 0, "list": [None]}[home]

    twins = Twins(
        Net(forward, gru=nn.GRU(4, 4), h=nn.Buffer(start()) if home == "buffer" else start())
    )
    for _ in range(3):
        twins.run(*[(5, 3, 4)] * 3)
        assert_same(twins.net.last, twins.twin.last)
        for net in twins:
            net.h = start()
    assert len(twins.net.runs) <= 4  # Each new list is looked at anew.


GAIN = 1.0
SETTINGS = argparse.Namespace(gain=1.0)


def set_global(value):
    global GAIN
    GAIN = value


CHANGES = {
    "attribute": (lambda net: net.gain, lambda net, value: setattr(net, "gain", value)),
    "dict": (lambda net: net.options["gain"], lambda net, value: net.options.update(gain=value)),
    "array": (lambda net: torch.tensor(net.array), lambda net, value: net.array.fill(value)),
    "tensor": (lambda net: net.tensor, lambda net, value: net.tensor.fill_(value)),
    "new_tensor": (
        lambda net: net.tensor,
        lambda net, value: setattr(net, "tensor", randn(4) * 0 + value),
    ),
    "layer": (
        lambda net: net.act(-torch.ones(4)),
        lambda net, value: setattr(net.act, "negative_slope", value),
    ),
    "global": (lambda net: GAIN, lambda net, value: set_global(value)),
    "object": (lambda net: SETTINGS.gain, lambda net, value: setattr(SETTINGS, "gain", value)),
    "mode": (lambda net: 1 + net.act.training, lambda net, value: net.act.train(value > 1)),
    "requires_grad": (
        lambda net: 1,
        lambda net, value: net.linear.weight.requires_grad_(value > 1),
    ),
    "new_data": (
        lambda net: 1,
        lambda net, value: setattr(net.linear.bias, "data", net.linear.bias.data * value),
    ),
    "clipped": (lambda net: 1, lambda net, value: net.linear.weight.data.clamp_(max=value / 9)),
}


@pytest.mark.parametrize(("read", "change"), CHANGES.values(), ids=CHANGES)
def test_what_changes_between_steps_is_never_stale(read, change):
    parts = {"gain": 1.0, "options": {"gain": 1.0}, "array": np.ones(4), "tensor": randn(4)}
    forward = lambda net, x: net.linear(x) * read(net)  # noqa: E731
    twins = Twins(Net(forward, linear=nn.Linear(4, 4), act=nn.LeakyReLU(), **parts))
    for value in (0.5, 2.0, 0.25, 2.0):
        for net in twins:
            change(net, value)
        twins.run((3, 4), (3, 4))


def test_a_loss_may_close_over_a_number_or_the_trainer():
    def loss(y, target):
        return beta * F.mse_loss(y, target) + min(twins.trainer.steps, 2) * y.mean()

    twins = Twins(after_linear(torch.tanh), loss)
    for beta in (1.0, 0.5, 0.5, 0.5, 2.0):  # noqa: B007
        twins.run((3, 4))


def test_a_loss_may_read_an_iterator_a_scheduler_or_a_mapping():
    def by_iterator(y, _):
        return y.mean() * next(counts)

    def by_scheduler(y, _):
        return y.mean() * scheduler.get_last_lr()[0]

    def by_mapping(y, _):
        return y.mean() * options["gain"]

    for loss in (by_iterator, by_scheduler, by_mapping):
        counts, options = itertools.count(1), collections.UserDict()
        sgd = torch.optim.SGD([torch.ones(1)], 1)
        scheduler = torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: step + 1)
        trainer, x = recurra.Trainer(net := nn.Linear(2, 2), loss), torch.ones(2)
        for gain in (1, 2, 3):
            options["gain"], wanted = gain, gain * net(x).mean().item()
            assert trainer.step(x) == pytest.approx(wanted)
            sgd.step()
            scheduler.step()


def test_a_count_in_forward_goes_on_and_warns_if_it_is_read():
    def counting(net, x):
        net.count += 1
        return net.linear(x)

    twins = Twins(Net(counting, linear=nn.Linear(4, 4), count=0)).run(*[(3, 4)] * 4)
    assert (twins.net.count, len(twins.net.runs)) == (4, 1)
    for net in twins:
        net.function = lambda net, x: counting(net, x) / net.count
    with pytest.warns(RuntimeWarning, match="captured anew.*'count'"):
        twins.run(*[(3, 4)] * 10)


def test_an_assertion_on_the_data_is_checked_on_each_step():
    def checked(y):
        assert y.abs().max() < 50
        return y

    assert len(Reach([checked]).places) == 0, "pytest's own objects are not the module's"
    twins = Twins(after_linear(checked)).run((3, 4), (3, 4))
    with pytest.raises(AssertionError):
        twins.trainer.step(1e4 * randn(3, 4), randn(3, 4))


@pytest.mark.parametrize("word", [-1, 4])
def test_an_index_out_of_range_raises_as_in_pytorch(word):
    trainer = recurra.Trainer(nn.Embedding(4, 2))
    trainer.step(torch.tensor([0, 3]), torch.ones(2, 2))
    with pytest.raises(IndexError):
        trainer.step(torch.tensor([0, word]), torch.ones(2, 2))


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, gradient: -gradient)


REFUSED = {
    "Python value .__bool__": lambda net, y: y if y.sum() > 0 else -y,
    "Python value .item": lambda net, y: y / y.max().item(),
    "Python value .__int__": lambda net, y: y * int(y.argmax()),
    "Python value .int": lambda net, y: sum(y for _ in range(1 + y.argmax().item())),
    "Python value .a comparison": lambda net, y: y * (y.argmax().item() > 1),
    "Python value .numpy": lambda net, y: y + torch.from_numpy(y.detach().numpy()),
    "Python value .tolist": lambda net, y: y * y.tolist()[0][0],
    "Python value .__float__": lambda net, y: y * torch.Tensor([y.detach().sum()]),
    "random number in Python, which": lambda net, y: y if random.random() < 0.5 else -y,
    "draws a random number in Python": lambda net, y: y * np.random.rand(),
    "draws a random number": lambda net, y: y * net.generator.random(),
    "Reversed is an autograd.Function": lambda net, y: Reversed.apply(y),
    "register_hook": lambda net, y: (y.register_hook(torch.neg), y)[1],
    "grad calls Python": lambda net, y: torch.autograd.grad(y.sum(), y)[0],
    "under another name": lambda net, y: (y.data.round_(), y + 1)[1],
    "changed in place under": lambda net, y: y * net.linear.bias.data.clamp_(min=0),
    "being trained": lambda net, y: y * torch.no_grad()(net.linear.bias.mul_)(2),
    "sets a tensor's data": lambda net, y: (setattr(y, "data", y.sign()), y)[1],
    "lacks PyTorch's .*svd": lambda net, y: y * torch.linalg.svdvals(y)[0],
    "no torch.bfloat16": lambda net, y: y.bfloat16().float(),
    "Leave out the generator": lambda net, y: y + torch.randn(4, generator=torch.Generator()),
    "torch.func": lambda net, y: torch.vmap(torch.sin)(y),
}


@pytest.mark.parametrize(("message", "tail"), REFUSED.items(), ids=REFUSED)
def test_what_a_capture_would_get_wrong_is_refused_at_its_line(message, tail):
    parts = {"linear": nn.Linear(4, 4), "generator": np.random.default_rng(0)}
    net = Net(lambda net, x: tail(net, net.linear(x)), **parts)
    before, line = copy.deepcopy(net.state_dict()), inspect.getsourcelines(tail)[1]
    with pytest.raises(recurra.Error, match=f"test_module_idioms.py:{line}: .*{message}"):
        recurra.Trainer(net).step(torch.randn(3, 4), torch.randn(3, 4))
    assert_same(net.state_dict(), before, 0)


@pytest.mark.parametrize("on_module", [False, True])
def test_a_hook_on_a_gradient_is_refused(on_module):
    trainer = recurra.Trainer(net := nn.Linear(4, 4))
    trainer.step(torch.randn(3, 4), torch.randn(3, 4))
    net.register_full_backward_hook(print) if on_module else net.bias.register_hook(torch.neg)
    with pytest.raises(recurra.Error, match="hook on its gradient"):
        trainer.step(torch.randn(3, 4), torch.randn(3, 4))


def test_a_parameter_outside_the_module_is_reported():
    outside = nn.Parameter(torch.ones(4))
    trainer = recurra.Trainer(nn.Linear(4, 4), lambda y, _: (y * outside).mean())
    with pytest.warns(UserWarning, match="nothing trains it"):
        trainer.step(torch.randn(3, 4))
