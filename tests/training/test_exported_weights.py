"""What exporters hide of a module's parameters: each is found, or the guess is told."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import recurra
from support.oracles import assert_close, run_onnxruntime
from support.training import export, train_in_torch

pytestmark = pytest.mark.filterwarnings("error:the file does not show")


class Parts(nn.Module):
    """A plain tensor among the parts is a buffer."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def linear():
    return nn.Linear(4, 4)


def sinusoids():
    angles = torch.arange(9.0)[:, None] * torch.tensor([1, 0.1])
    return torch.stack([angles.sin(), angles.cos()], -1).reshape(9, 1, 4)


def layers():
    """Shared layers and equal ones, and buffers that say what they are."""

    def run(m, x):
        x = m.norm(m.twice((x - m.x_mean) / m.x_std)) + m.pe[: x.shape[0]]
        x = m.other_norm(m.copy(m.first(m.norm(m.twice(x))).tanh()))
        return m.gru_copy(m.gru(m.gru(x)[0])[0])[0] * m.y_std

    gru, first = nn.GRU(4, 4, 2), linear()
    for bias in (gru.bias_ih_l0, gru.bias_hh_l0, gru.bias_ih_l1, gru.bias_hh_l1):
        nn.init.zeros_(bias)
    norms = {"norm": nn.LayerNorm(4), "other_norm": nn.LayerNorm(4)}
    copies = {"gru_copy": copy.deepcopy(gru), "copy": copy.deepcopy(first)}
    scales = {name: torch.rand(4) + 1 for name in ("x_mean", "x_std", "y_std")}
    return Parts(
        run, gru=gru, first=first, twice=linear(), pe=sinusoids(), **norms, **copies, **scales
    )


def free_tensors():
    """Parameters outside any layer."""

    def run(m, x):
        rows = x.shape[1]
        x = torch.cat([m.token.expand(1, rows, 4), m.first(x) + m.positions[: x.shape[0]]])
        y = m.gru(x, m.h0.expand(1, rows, 4).contiguous())[0][1:]
        return y * ((y * m.attention).sum(-1, keepdim=True) / m.temperature).softmax(0)

    starts = {"token": torch.randn(1, 1, 4), "positions": torch.zeros(9, 1, 4)}
    starts |= {"h0": torch.zeros(1, 1, 4), "attention": torch.randn(4)}
    starts |= {"temperature": torch.tensor(1.5)}
    free = {name: nn.Parameter(start) for name, start in starts.items()}
    return Parts(run, first=linear(), gru=nn.GRU(4, 4), **free)


def tied_embedding():
    words, head = nn.Embedding(4, 4), linear()
    head.weight = words.weight
    return Parts(lambda m, x: m.head(m.words(x.argmax(-1)).tanh()), words=words, head=head)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    made = {}

    def get(make, how):
        if (make, how) not in made:
            torch.manual_seed(0)
            net, x = make().eval(), torch.randn(5, 3, 4)
            if how == "dynamo":
                model = export(net, (x,), ["x"], tmp_path_factory.mktemp("net") / "net.onnx")
            elif how == "recurra":
                model = recurra.Trainer(net).serialize(x)
            else:
                model = export(net, (x,), ["x"], do_constant_folding=how == "folded")
            made[make, how] = net, x, model
        return made[make, how]

    return get


def check_training(net, x, model, tmp_path, **options):
    y = torch.randn(x.shape)
    wanted, _ = train_in_torch(
        net,
        lambda weights: torch.optim.SGD(weights, 0.5),
        lambda net: nn.functional.mse_loss(net(x.double()), y.double()),
        steps=3,
    )
    trainer, feeds = (
        recurra.Trainer(model, "mse", recurra.optim.SGD(0.5), **options),
        {"x": x.numpy()},
    )
    for _ in range(3):
        trainer.checkpoint(tmp_path / "last.onnx")
        trainer = recurra.Trainer.resume(tmp_path / "last.onnx")
        trainer.step(feeds, y.numpy())
    onnx.checker.check_model(trainer.serialize())
    assert_close(run_onnxruntime(trainer.serialize(), feeds)[0], wanted(x.double()).detach(), 2e-5)


EXPORTS = ["folded", "unfolded", "dynamo", "recurra"]


@pytest.mark.parametrize("how", EXPORTS)
def test_shared_layers_stay_one_and_copies_stay_apart(how, exported, tmp_path):
    check_training(*exported(layers, how), tmp_path)


@pytest.mark.parametrize("how", EXPORTS)
@pytest.mark.parametrize("frozen", ["norm", "other_norm", "first", "copy", "gru", "gru_copy"])
def test_a_frozen_layer_is_that_layer_whole_and_no_other(frozen, how, exported, tmp_path):
    net, x, model = exported(layers, how)
    net = copy.deepcopy(net)
    getattr(net, frozen).requires_grad_(False)
    check_training(net, x, model, tmp_path, frozen=[f"{frozen}.*"])


@pytest.mark.parametrize("how", ["dynamo", "recurra"])
def test_free_parameters_that_the_file_lists(how, exported, tmp_path):
    check_training(*exported(free_tensors, how), tmp_path)


@pytest.mark.parametrize("how", ["folded", "unfolded"])
def test_free_parameters_that_could_be_buffers_are_trained_with_one_warning(
    how, exported, tmp_path
):
    net, x, model = exported(free_tensors, how)
    with pytest.warns(
        UserWarning, match='may be fixed buffers: "attention", "h0", .*frozen'
    ) as told:
        check_training(net, x, model, tmp_path)
    assert len(told) == 1
    check_training(net, x, model, tmp_path, trainable=["*"])
    with pytest.warns(UserWarning, match='buffers: "h0"'):
        assert "attention" not in recurra.Trainer(model, frozen=["attention"]).trainable


@pytest.mark.parametrize("how", ["unfolded", "dynamo", "recurra"])
def test_a_tie_that_the_file_shows(how, exported, tmp_path):
    check_training(*exported(tied_embedding, how), tmp_path)


def test_a_tie_that_is_guessed_is_told_and_can_be_settled_both_ways(exported, tmp_path):
    net, x, model = exported(tied_embedding, "folded")
    with pytest.warns(
        UserWarning, match=r'as one.*\[\["onnx::MatMul_\d+", "words.weight"\]\].*tied'
    ):
        check_training(net, x, model, tmp_path)
    check_training(net, x, model, tmp_path, tied=[["words.weight", "head.weight"]])
    apart = copy.deepcopy(net)
    apart.head.weight = nn.Parameter(net.words.weight.detach().clone())
    check_training(apart, x, model, tmp_path, tied=[])


@pytest.mark.parametrize(
    ("tied", "message"),
    [
        ([["words.weight", "head.bias"]], "whose values differ"),
        ([["words.weight", "other"]], 'tied names "other"'),
        (["words.weight", "head.weight"], "list of lists"),
    ],
)
def test_a_tie_that_cannot_be_is_refused(tied, message, exported):
    with pytest.raises(recurra.Error, match=message):
        recurra.Trainer(exported(tied_embedding, "folded")[2], tied=tied)


def test_the_gain_of_a_norm_that_is_spelled_out_needs_no_guess(exported, tmp_path):
    def run(m, x):
        h = m.a(x)
        return h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-6) * m.g

    def make():
        return Parts(run, a=linear(), g=nn.Parameter(torch.ones(4)))

    check_training(*exported(make, "folded"), tmp_path)


def test_two_first_states_that_the_exporter_computes_once_are_told(tmp_path):
    def run(m, x):
        return m.lstm(x, tuple(s.expand(1, x.shape[1], 4).contiguous() for s in (m.h0, m.c0)))[0]

    states = {name: nn.Parameter(torch.zeros(1, 1, 4)) for name in ("h0", "c0")}
    net, x = Parts(run, lstm=nn.LSTM(4, 4), **states).eval(), torch.randn(5, 3, 4)
    model = export(net, (x,), ["x"], tmp_path / "net.onnx", dynamic_shapes=({1: "rows"},))
    with pytest.warns(UserWarning, match='merged them or folded them away: "c0"'):
        recurra.Trainer(model)


def test_a_matrix_outside_any_layer_may_be_a_buffer(exported, tmp_path):
    def make():
        return Parts(lambda m, x: m.a((x @ m.mixing).tanh()), a=linear(), mixing=torch.randn(4, 4))

    with pytest.warns(UserWarning, match='may be fixed buffers: "mixing"'):
        recurra.Trainer(exported(make, "folded")[2])
    check_training(*exported(make, "folded"), tmp_path, frozen=["mixing"])
    check_training(*exported(make, "dynamo"), tmp_path)


def test_a_first_state_of_zeros_that_is_folded_into_a_bias_is_told(exported):
    def run(m, x):
        return m.a((x[0] + m.a(m.h0.expand(3, 4))).tanh())

    def make():
        return Parts(run, a=linear(), h0=nn.Parameter(torch.zeros(4)))

    with pytest.warns(UserWarning, match='folded them away: "h0"'):
        recurra.Trainer(exported(make, "dynamo")[2])


def test_a_gain_of_the_inputs_is_left_with_a_warning(exported, tmp_path):
    def make():
        return Parts(lambda m, x: m.a(x * m.g), a=linear(), g=nn.Parameter(torch.rand(4)))

    net, x, model = exported(make, "folded")
    with pytest.warns(UserWarning, match=r'may be parameters: "g".*trainable=\["\*", "g"\]'):
        assert "g" not in recurra.Trainer(model).trainable
    assert "g" not in recurra.Trainer(model, frozen=["g"]).trainable
    check_training(net, x, model, tmp_path, trainable=["*", "g"])


def test_parameters_that_the_exporter_has_computed_with_or_dropped_are_told(exported):
    def make():
        net = Parts(
            lambda m, x: m.a(x[0]) * m.rate.exp(), a=linear(), rate=nn.Parameter(torch.rand(4))
        )
        nn.init.zeros_(net.a.bias)
        return net

    with pytest.warns(UserWarning, match='(?s)in place of.*"exp".*folded them away: "a.bias"'):
        recurra.Trainer(exported(make, "dynamo")[2])


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_the_manuals_export_keeps_dropout(dynamo, tmp_path):
    net, x = nn.Sequential(nn.Linear(4, 500), nn.Dropout(0.2)), torch.randn(1, 4)
    advice = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    model = export(net.train(), (x,), ["x"], tmp_path / "net.onnx" if dynamo else None, **advice)
    trainer, feeds = recurra.Trainer(model, "mean"), {"x": x.numpy()}
    # The standard deviation of the share is 0.018.
    assert np.mean(trainer.gradients(feeds)["0.bias"] == 0) == pytest.approx(0.2, abs=0.07)
    assert_close(run_onnxruntime(trainer.serialize(), feeds)[0], net.eval()(x).detach(), 1e-5)
