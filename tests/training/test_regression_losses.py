"""Huber, quantile, Gaussian and pos_weight losses, and sums of losses, against PyTorch."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import recurra
from support.models import parse_model
from support.oracles import assert_close, run_onnxruntime
from support.training import assert_same_weights, export, train_in_torch

RNG = np.random.default_rng(0)
# All is float64, so only the order of sums differs.
TOLERANCE = 1e-11
QUANTILES = [0.1, 0.3, 0.5, 0.9]


def pinball(x, y, quantiles, reduction):
    q, error = torch.tensor(quantiles, dtype=x.dtype), y - x
    terms = torch.maximum(q * error, (q - 1) * error)
    return terms if reduction == "none" else getattr(terms, reduction)()


def gaussian(x, y, link=lambda v: v, **options):
    return functional.gaussian_nll_loss(x[..., :2], y, link(x[..., 2:]), **options)


# The loss, its options, the target's last axis, and the same in PyTorch.
CASES = {
    "huber": ("huber", {}, 4, functional.huber_loss),
    "narrow": (
        "huber",
        {"delta": 0.3},
        4,
        lambda *a, **k: functional.huber_loss(*a, delta=0.3, **k),
    ),
    "median": ("quantile", {}, 4, lambda x, y, **k: pinball(x, y, 0.5, **k)),
    "decile": ("quantile", {"quantiles": 0.9}, 4, lambda x, y, **k: pinball(x, y, 0.9, **k)),
    "bands": ("quantile", {"quantiles": QUANTILES}, 1, lambda *a, **k: pinball(*a, QUANTILES, **k)),
    "gaussian": ("gaussian_nll", {}, 2, gaussian),
    "floored": (
        "gaussian_nll",
        {"eps": 0.7, "full": True},
        2,
        lambda *a, **k: gaussian(*a, eps=0.7, full=True, **k),
    ),
    "log": (
        "gaussian_nll",
        {"log_variance": True},
        2,
        lambda *a, **k: gaussian(*a, torch.exp, **k),
    ),
    **{
        name: (
            "bce_with_logits",
            {"pos_weight": weight},
            4,
            lambda *a, w=weight, **k: functional.binary_cross_entropy_with_logits(
                *a, pos_weight=w, **k
            ),
        )
        for name, weight in (("rare", torch.tensor(3.0)), ("each", torch.tensor([0.5, 1, 0, 4])))
    },
}
each_case = pytest.mark.parametrize(
    ("loss", "options", "width", "oracle"), CASES.values(), ids=CASES
)
SAME = parse_model("g (double[t,n,f] x) => (double[t,n,f] y) { y = Identity(x) }")


@each_case
@pytest.mark.parametrize("reduction", ["mean", "sum", "masked"])
def test_value_and_gradient(loss, options, width, oracle, reduction):
    x, y = RNG.uniform(0.1, 3, (5, 3, 4)), RNG.uniform(0, 1, (5, 3, width))
    x[0, 0, 0] = y[0, 0, 0]
    leaf, mask = torch.tensor(x, requires_grad=True), None
    if reduction == "masked":
        mask, reduction = np.arange(15).reshape(5, 3) % 4 < 3, "mean"
        wanted = oracle(leaf[mask], torch.tensor(y[mask]), reduction=reduction)
        x[~mask] = y[~mask] = np.nan
    else:
        wanted = oracle(leaf, torch.tensor(y), reduction=reduction)
    wanted.backward()
    trainer = recurra.Trainer(SAME, loss, loss_options=options | {"reduction": reduction})
    assert_close(trainer.evaluate({"x": x}, y, mask=mask), wanted.item(), TOLERANCE)
    assert_close(trainer.gradients({"x": x}, y, mask=mask, inputs=True)["x"], leaf.grad, TOLERANCE)


@each_case
@pytest.mark.parametrize("is_file", [False, True], ids=["module", "file"])
def test_fit_and_a_checkpoint(loss, options, width, oracle, is_file, tmp_path):
    torch.manual_seed(0)
    net, x, y = (
        nn.Sequential(nn.Linear(3, 4), nn.Softplus()),
        torch.randn(8, 3),
        torch.rand(8, width),
    )
    _, wanted = train_in_torch(
        net,
        lambda weights: torch.optim.SGD(weights, 0.1),
        lambda net: oracle(net(x.double()), y.double(), reduction="mean"),
        steps=4,
    )
    model, feeds = (export(net, (x,), ["x"]), {"x": x.numpy()}) if is_file else (net, x)
    trainer = recurra.Trainer(model, loss, recurra.optim.SGD(0.1), loss_options=options)
    losses = trainer.fit(feeds, y.numpy(), 2, progress=False)["loss"]
    trainer.checkpoint(tmp_path / "last.onnx")
    trainer = recurra.Trainer.resume(tmp_path / "last.onnx", None if is_file else net)
    losses += [trainer.step(feeds, y.numpy()) for _ in range(2)]
    assert_close(losses, wanted, 1e-5)


@pytest.mark.parametrize("shape", [(3, 3, 3), (3, 3, 1), (3, 3)])
def test_variances_in_a_tensor_of_their_own(shape):
    axes = ",".join("abc"[: len(shape)])
    model = parse_model(
        f"g (double[t,n,f] x, double[{axes}] s) => (double[t,n,f] y)"
        "{ y = Identity(x) v = Exp(s) }"
    )
    feeds = {"x": RNG.standard_normal((3, 3, 3)), "s": RNG.standard_normal(shape)}
    y = RNG.standard_normal((3, 3, 3))
    x, s = (torch.tensor(array, requires_grad=True) for array in feeds.values())
    functional.gaussian_nll_loss(x, torch.tensor(y), s.exp()).backward()
    trainer = recurra.Trainer(model, "gaussian_nll", loss_options={"variance": "v"})
    gradients = trainer.gradients(feeds, y, inputs=True)
    assert_close(gradients["x"], x.grad, TOLERANCE)
    assert_close(gradients["s"], s.grad, TOLERANCE)


@pytest.mark.parametrize(
    ("loss", "options", "widths", "message"),
    [
        ("huber", {"delta": 0}, (2, 2), "delta is 0"),
        ("mse", {"delta": 2}, (2, 2), "does not take the option delta"),
        ("quantile", {"quantiles": [10, 90]}, (2, 1), "a quantile is 10"),
        ("quantile", {"quantiles": [0.1, 0.9]}, (3, 1), "quantiles has 2 numbers"),
        ("quantile", {"quantiles": [0.1, 0.9]}, (2, 2), "without the last axis"),
        ("bce_with_logits", {"pos_weight": [1, 2]}, (3, 3), "pos_weight has 2 numbers"),
        ("bce_with_logits", {"pos_weight": -1}, (3, 3), "pos_weight is -1"),
        ("gaussian_nll", {}, (3, 3), "name it in the loss option variance"),
        ("gaussian_nll", {}, (2, 2), "the half of means in"),
        ("gaussian_nll", {}, (2, 1), "a variance is -1.*log_variance"),
        ("gaussian_nll", {"variance": "v"}, (2, 2), 'no tensor "v"'),
    ],
)
def test_what_does_not_fit_is_refused(loss, options, widths, message):
    x, y = (-np.ones((4, 5, width)) for width in widths)
    with pytest.raises(recurra.Error, match=message):
        recurra.Trainer(SAME, loss, loss_options=options).evaluate({"x": x}, y)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 5, batch_first=True)
        self.level, self.spread, self.kind = nn.Linear(5, 2), nn.Linear(5, 2), nn.Linear(5, 4)

    def forward(self, x):
        h = self.gru(x)[0]
        return {"level": self.level(h), "spread": self.spread(h), "kind": self.kind(h[:, -1])}


def heads_trainer(net, x, is_file, **options):
    names = {"output_names": ["level", "spread", "kind"], "dynamic_axes": {"x": {0: "n"}}}
    trainer = recurra.Trainer(
        export(net, (x,), ["x"], **names) if is_file else net,
        {"level": "gaussian_nll", "kind": "cross_entropy"},
        recurra.optim.SGD(0.1),
        loss_options={"level": {"variance": "spread", "log_variance": True}},
        loss_weights={"kind": 0.3},
        **options,
    )
    return trainer, {"x": x.numpy()}


def heads_data():
    torch.manual_seed(0)
    targets = {"level": torch.randn(8, 6, 2).numpy(), "kind": torch.randint(4, (8,)).numpy()}
    return Heads(), torch.randn(8, 6, 3), targets


def heads_losses(net, x, targets):
    got, level = net(x.double()), torch.tensor(targets["level"]).double()
    return (
        functional.gaussian_nll_loss(got["level"], level, got["spread"].exp(), reduction="none"),
        0.3 * functional.cross_entropy(got["kind"], torch.tensor(targets["kind"])),
    )


@pytest.mark.parametrize("is_file", [False, True], ids=["module", "file"])
def test_a_weighted_sum_through_step_fit_and_a_checkpoint(is_file, tmp_path):
    net, x, targets = heads_data()
    _, wanted = train_in_torch(
        net,
        lambda weights: torch.optim.SGD(weights, 0.1),
        lambda net: sum(each.mean() for each in heads_losses(net, x, targets)),
        steps=4,
    )
    trainer, feeds = heads_trainer(net, x, is_file, accumulate=2)
    losses = trainer.fit(feeds, targets, 2, batch_size=5, progress=False)["loss"]
    trainer.checkpoint(tmp_path / "last.onnx")
    trainer = recurra.Trainer.resume(tmp_path / "last.onnx", None if is_file else net)
    losses += trainer.fit([(feeds, targets)], epochs=1, progress=False)["loss"]
    assert_close([*losses, trainer.step(feeds, targets)], wanted, 1e-5)


@pytest.mark.parametrize("is_file", [False, True], ids=["module", "file"])
def test_each_loss_has_its_mask_and_one_without_terms_adds_nothing(is_file):
    net, x, targets = heads_data()
    trainer, feeds = heads_trainer(net, x, is_file)
    level, kind = heads_losses(heads_data()[0].double(), x, targets)
    steps, nothing = np.arange(48).reshape(8, 6) % 5 > 0, np.zeros(8)
    masked = trainer.evaluate(feeds, targets, mask={"level": steps})
    assert_close(masked, (level[steps].mean() + kind).item(), 1e-5)
    assert_close(trainer.step(feeds, targets, mask={"kind": nothing}), level.mean().item(), 1e-5)
    assert trainer.skipped_steps == 0 and np.isnan(trainer.evaluate(feeds, targets, mask=nothing))


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ({"loss": {"y": "mse", "z": "l1"}}, None, 'no tensor "z"'),
        ({"loss": {"y": "mse"}}, np.ones(1), "dict by output"),
        ({"loss": {"y": "mse"}}, {}, 'mse of "y" needs a target'),
        ({"loss": {"y": "mse"}}, {"z": np.ones(1)}, "no loss judges 'z'"),
        ({"loss": {"y": "mse"}, "output": "y"}, None, "Leave out those for one loss"),
        ({"loss": {"y": "mse"}, "loss_weights": {"z": 1}}, None, "loss_weights is"),
        ({"loss": {"y": "mse"}, "loss_weights": {"y": -1}}, None, "is -1"),
        ({"loss": {"y": "huber"}, "loss_options": {"delta": 1}}, None, "dict by output"),
        (
            {"loss": {"y": "l1", "x": "l1"}, "loss_options": {"x": {"reduction": "sum"}}},
            0,
            "same red",
        ),
        ({"loss_weights": {"y": 1}}, None, "several losses"),
        ({}, {"y": np.ones(1)}, "there is one loss"),
    ],
)
def test_several_losses_that_do_not_fit_are_refused(options, target, message):
    with pytest.raises(recurra.Error, match=message):
        recurra.Trainer(SAME, **options).evaluate({"x": np.ones((1, 1, 1))}, target)


class Judged(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.noise = nn.GRU(3, 2), nn.Linear(2, 2)

    def forward(self, x, y):
        guess = self.gru(x)[0].tanh()
        return (self.noise(guess) - y).square().mean(), guess


@pytest.mark.parametrize("form", ["module", "output", "inner"])
def test_a_model_is_saved_without_its_own_loss(form, tmp_path):
    net, x, y = Judged(), torch.randn(4, 5, 3), torch.randn(4, 5, 2)
    model, name, feeds = net, "output.1", {"x": x.numpy(), "y": y.numpy()}
    if form != "module":
        model = onnx.load_from_string(export(net, (x, y), ["x", "y"]))
        name = model.graph.output[1].name
    if form == "inner":
        model.graph.output.pop()
    trainer = recurra.Trainer(model, "mean")
    trainer.step(feeds)
    trainer.save(tmp_path / "net.onnx", outputs=[name])
    saved = onnx.load(tmp_path / "net.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert [port.name for port in (*saved.graph.input, *saved.graph.output)] == ["x", name]
    assert not any("noise" in tensor.name for tensor in saved.graph.initializer)

    whole = onnx.load_from_string(trainer.serialize())
    if form == "inner":
        whole.graph.output.add().name = name
    wanted = run_onnxruntime(whole, feeds)[1]
    assert_close(run_onnxruntime(saved, {"x": feeds["x"]})[0], wanted, 1e-6)
    if form != "module":
        assert_close(trainer.predict({"x": feeds["x"]}, outputs=[name])[0], wanted, 1e-5)
        with pytest.raises(recurra.Error, match='"guess", which no node.*such as "/noise/Add'):
            trainer.serialize(outputs=["guess"])


def test_a_checkpoint_of_several_losses_goes_on_bit_for_bit(tmp_path):
    net, x, targets = heads_data()
    trainer, feeds = heads_trainer(net, x, is_file=True, threads=1)
    trainer.checkpoint(tmp_path / "last.onnx")
    resumed = recurra.Trainer.resume(tmp_path / "last.onnx", threads=1)
    assert resumed.step(feeds, targets) == trainer.step(feeds, targets)
    assert_same_weights(resumed, trainer)
