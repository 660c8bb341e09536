"""`convert` and `revert`, and what a program does with a module afterwards."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrizations, parametrize

import recurra
from support.processes import in_fresh_process
from support.torch_layers import assert_all_close

NAMES = ["LSTM", "GRU", "RNN"]


class OwnStart(nn.LSTM):
    def __init__(self, size):
        super().__init__(5, size)

    def reset_parameters(self):
        super().reset_parameters()
        self.bias_ih_l0.data += 1


class Tagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, nn.Linear(12, 2)

    def forward(self, x):
        return self.head(self.layer(x)[0])


def twins(layer):
    net = Tagger(layer)
    return recurra.nn.convert(copy.deepcopy(net)), net


def runs_on_pytorch(net):
    with torch.profiler.profile() as profile:
        net(torch.randn(7, 3, 5))
    return any(event.name in ("aten::lstm", "aten::gru") for event in profile.events())


def test_convert_keeps_parameters_and_hooks():
    net = nn.ModuleDict({name: getattr(nn, name)(5, 12) for name in NAMES})
    parameters, calls = list(net.parameters()), []
    net["GRU"].register_forward_hook(lambda *_: calls.append("hook"))
    assert recurra.nn.convert(net) is net
    assert all(type(net[name]) is getattr(recurra.nn, name) for name in NAMES)
    assert all(a is b for a, b in zip(parameters, net.parameters(), strict=True))
    net["GRU"](torch.randn(7, 3, 5))
    assert calls == ["hook"]


def test_a_subclass_that_keeps_forward_is_converted_and_reverted():
    ours, peer = twins(OwnStart(12))
    x = torch.randn(7, 3, 5)
    assert isinstance(ours.layer, OwnStart) and isinstance(ours.layer, recurra.nn.LSTM)
    assert not isinstance(peer.layer, recurra.nn.LSTM) and not runs_on_pytorch(ours)
    assert_all_close([ours(x)], [peer(x)])
    assert recurra.nn.revert(ours) is ours and runs_on_pytorch(ours)
    assert type(ours.layer) is OwnStart and vars(ours.layer).keys() == vars(peer.layer).keys()


def test_a_parametrized_layer_is_converted_and_reverted():
    net = Tagger(parametrizations.weight_norm(nn.GRU(5, 12), "weight_hh_l0"))
    wanted = net(x := torch.randn(7, 3, 5))
    assert not runs_on_pytorch(recurra.nn.convert(net))
    assert_all_close([net(x)], [wanted])
    assert runs_on_pytorch(recurra.nn.revert(net))
    assert type(parametrize.remove_parametrizations(net.layer, "weight_hh_l0")) is nn.GRU


def test_a_subclass_with_its_own_forward_stays():
    class Custom(nn.LSTM):
        def forward(self, x):
            return super().forward(2 * x)

    with pytest.warns(UserWarning, match="0 is a Custom"):
        net = recurra.nn.convert(nn.Sequential(Custom(2, 3)))
    assert type(net[0]) is Custom


def test_convert_says_when_it_found_nothing():
    with pytest.warns(UserWarning, match="recurra.nn.scan.*recurra.Trainer"):
        recurra.nn.convert(nn.LSTMCell(2, 2))


@pytest.mark.parametrize("make", [lambda: nn.LSTM(5, 12), lambda: OwnStart(12)])
def test_a_converted_module_is_saved_as_it_was(make):
    ours, peer = twins(make())
    torch.save(ours, file := io.BytesIO())
    assert b"recurra" not in file.getvalue() and not runs_on_pytorch(ours)
    file.seek(0)
    with torch.serialization.safe_globals([Tagger, nn.Linear, type(peer.layer)]):
        loaded = torch.load(file)
    assert type(loaded.layer) is type(pickle.loads(pickle.dumps(ours)).layer) is type(peer.layer)
    assert_all_close([loaded(x := torch.randn(7, 3, 5))], [peer(x)])
    assert not runs_on_pytorch(copy.deepcopy(ours))
    assert type(copy.copy(ours.layer)) is type(ours.layer)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*quantize.*deprecated")
@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_quantize_dynamic_finds_the_layer(name):
    kind = getattr(nn, name)
    ours, peer = (torch.ao.quantization.quantize_dynamic(net, {kind}) for net in twins(kind(5, 12)))
    assert type(ours.layer) is type(peer.layer) is not kind
    assert_all_close([ours(x := torch.randn(7, 3, 5))], [peer(x)], 0)


def test_symbolic_trace_takes_the_layer_for_a_leaf():
    ours, peer = map(torch.fx.symbolic_trace, twins(nn.LSTM(5, 12)))
    assert ours.code == peer.code and not runs_on_pytorch(ours)
    assert_all_close([ours(x := torch.randn(7, 3, 5))], [peer(x)])


def test_the_lazy_negation_bit_counts():
    ours, peer = twins(nn.GRU(5, 12))
    x = torch._neg_view(torch.randn(7, 3, 5))
    assert_all_close([ours(x)], [peer(x)])


def test_dispatch_modes_see_the_standard_operator():
    layer, (x, other) = recurra.nn.GRU(4, 5), torch.randn(2, 3, 2, 4)
    with torch.no_grad():
        assert_all_close([make_fx(lambda x: layer(x)[0])(x)(other)], [layer(other)[0]])
    with FakeTensorMode():
        assert recurra.nn.LSTM(4, 5)(torch.randn(3, 2, 4))[0].shape == (3, 2, 5)


def test_a_pytorch_without_is_exporting(monkeypatch):
    """As 2.6 is."""
    ours, peer = twins(nn.GRU(5, 12))
    monkeypatch.delattr(torch.compiler, "is_exporting", raising=False)
    assert_all_close([ours(x := torch.randn(7, 3, 5))], [peer(x)])


@in_fresh_process
def test_threads_that_a_layer_starts_keep_their_denormals():
    torch.set_num_threads(2)
    with torch.no_grad():
        recurra.nn.LSTM(64, 64)(torch.from_numpy(np.ones((20, 16, 64), np.float32)))
    tiny = torch.from_numpy(np.full(1 << 20, 1e-40, np.float32))
    assert (tiny * 1.0).numpy().all()
