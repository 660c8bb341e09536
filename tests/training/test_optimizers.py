"""Updates, against torch.optim in float64."""

import numpy as np
import pytest
import torch

import recurra
from recurra import optim
from support.oracles import assert_close
from support.training import assert_same_weights, linear_model

RULES = {
    "sgd": ("SGD", {"lr": 0.1}),
    "sgd_defaults": ("SGD", {}),
    "momentum": ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    "nesterov": ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
    "adam_defaults": ("Adam", {}),
    "adam": ("Adam", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.2}),
    "amsgrad": ("Adam", {"lr": 0.3, "betas": (0.5, 0.5), "amsgrad": True}),
    "adamw_defaults": ("AdamW", {}),
    "adamw": ("AdamW", {"lr": 0.05, "weight_decay": 0.5}),
    "rmsprop_defaults": ("RMSprop", {}),
    "rmsprop": ("RMSprop", {"lr": 0.05, "alpha": 0.8, "eps": 1e-3, "weight_decay": 0.2}),
    "centered": ("RMSprop", {"alpha": 0.9, "momentum": 0.7, "centered": True}),
    "lamb_defaults": ("LAMB", {}),
    "lamb": ("LAMB", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.3}),
    "lamb_bounded": ("LAMB", {"lr": 0.05, "bias_correction": False, "max_weight_norm": 3}),
    "lamb_unscaled": ("LAMB", {"lr": 0.05, "max_weight_norm": 0}),
}


class Lamb(torch.optim.Optimizer):
    """PyTorch has no LAMB. This scales the step that its AdamW would take at a rate of 1."""

    def __init__(self, params, lr=1e-3, bias_correction=True, max_weight_norm=np.inf, **adamw):
        own = {"lr": lr, "bias_correction": bias_correction, "max_weight_norm": max_weight_norm}
        super().__init__(params, own | adamw)

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            adamw = {key: group[key] for key in ("betas", "eps", "weight_decay") if key in group}
            for weight in group["params"]:
                if weight not in self.state:
                    self.state[weight] = torch.optim.AdamW([weight], 1, **adamw)
                    if not group["bias_correction"]:
                        # After so many steps nothing is left to correct.
                        zeros = {k: torch.zeros_like(weight) for k in ("exp_avg", "exp_avg_sq")}
                        self.state[weight].state[weight] = zeros | {"step": torch.tensor(1e6)}
                before = weight.clone()
                self.state[weight].step()
                change, size = weight - before, min(before.norm(), group["max_weight_norm"])
                trust = size / change.norm() if size > 0 else 1
                weight.copy_(before + group["lr"] * trust * change)


def problem(dtype, features=7, outputs=5):
    model, weights = linear_model(features, outputs, dtype)
    rng = np.random.default_rng(1)
    x, y = rng.standard_normal((6, features)), rng.standard_normal((6, outputs))
    return model, weights, {"x": x.astype(dtype)}, y.astype(dtype)


def compare(rule, dtype, tolerance, clip_norm=None, rates=(None,) * 8, threads=1, own=(), **sizes):
    """`own` has the settings that the weight b has for itself."""
    kind, options = rule
    model, weights, feeds, y = problem(dtype, **sizes)
    groups = [{"params": ["b"], **own}] if own else []
    trainer = recurra.Trainer(
        model, "mse", getattr(optim, kind)(**options, groups=groups), clip_norm, None, threads
    )
    leaves = {name: torch.tensor(w).double().requires_grad_() for name, w in weights.items()}
    params = [{"params": [leaves["W"]]}, {"params": [leaves["b"]], **dict(own)}]
    oracle = (Lamb if kind == "LAMB" else getattr(torch.optim, kind))(params, **options)
    for rate in rates:
        if rate is not None:
            trainer.lr = oracle.param_groups[0]["lr"] = rate
            oracle.param_groups[1]["lr"] = dict(own).get("lr", rate)
        oracle.zero_grad()
        output = torch.tensor(feeds["x"]).double() @ leaves["W"] + leaves["b"]
        loss = (output - torch.tensor(y)).square().mean()
        loss.backward()
        if clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(leaves.values(), clip_norm)
        oracle.step()
        assert_close(trainer.step(feeds, y), loss.item(), tolerance)
    for name, got in trainer.get_weights().items():
        assert_close(got, leaves[name].detach().numpy(), tolerance, name)


# A float16 model trains in float32, so it is held to the same bound.
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 3e-6), (np.float32, 3e-6), (np.float64, 1e-12)]
)
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_updates_match_pytorch(rule, dtype, tolerance):
    compare(rule, dtype, tolerance)


@pytest.mark.parametrize("clip_norm", [0.1, 1e3])
@pytest.mark.parametrize("rule", ["momentum", "adam", "rmsprop", "lamb"])
def test_clipping_comes_before_weight_decay(rule, clip_norm):
    compare(RULES[rule], np.float64, 1e-12, clip_norm)


@pytest.mark.parametrize("rule", ["adam", "centered", "lamb"])
def test_a_large_update_is_shared_among_threads(rule):
    compare(RULES[rule], np.float64, 1e-11, 0.5, (None,) * 2, threads=3, features=701, outputs=501)


def test_the_learning_rate_can_change_between_steps():
    compare(RULES["adamw"], np.float64, 1e-12, rates=(0.1, 0.0, 0.02, None))


@pytest.mark.parametrize(
    ("rule", "own"),
    [
        ("sgd", {"momentum": 0.9, "nesterov": True}),
        ("momentum", {"momentum": 0, "dampening": 0, "lr": 0.3}),
        ("adam", {"amsgrad": True, "betas": (0.5, 0.5), "eps": 0.1}),
        ("adamw", {"weight_decay": 0}),
        ("rmsprop", {"lr": 0.001, "centered": True, "alpha": 0.5}),
        ("lamb", {"max_weight_norm": 0, "bias_correction": False}),
    ],
)
def test_a_group_has_its_own_settings_and_follows_the_rest(rule, own):
    compare(RULES[rule], np.float64, 1e-12, 0.5, (None, 0.1, None, 0.02, None), own=own)


def test_groups_may_overlap_and_change_between_steps():
    model, _, feeds, y = problem(np.float64)
    groups = [{"params": "*", "weight_decay": 2}, {"params": iter(["W"]), "lr": 0}]
    trainer = recurra.Trainer(model, optimizer=optim.SGD(0.1, groups=groups))
    for rate in (0, 0.25):
        before, gradients = trainer.get_weights(), trainer.gradients(feeds, y)
        trainer.optimizer.groups[1]["lr"] = rate
        trainer.step(feeds, y)
        for name, lr in {"W": rate, "b": 0.1}.items():
            wanted = before[name] - lr * (gradients[name] + 2 * before[name])
            assert_close(trainer.get_weights()[name], wanted, 1e-12, name)


@pytest.mark.parametrize(
    ("groups", "text"),
    [
        ({"params": ["b"]}, "Give a list of dicts"),
        ([{"lr": 1}], 'dicts that have "params"'),
        ([{"params": []}], "a group has no weights"),
        ([{"params": [torch.zeros(2)]}], "hold a Tensor. Give names"),
        ([{"params": ["b"], "momentum": 0.9}], "Adam has no momentum"),
        ([{"params": ["b"], "lr": -1}], "learning rate is -1"),
        ([{"params": ["bias*"], "lr": 1}], 'names "bias.", which matches no.*"W", "b"'),
        ([{"params": ["*"], "lr": 1}, {"params": ["b"], "lr": 2}], '"b" different values'),
    ],
)
def test_bad_groups_are_refused_and_change_nothing(groups, text):
    model, _, feeds, y = problem(np.float32)
    with pytest.raises(recurra.Error, match=text):
        recurra.Trainer(model, optimizer=optim.Adam(groups=groups))
    trainer, untouched = recurra.Trainer(model), recurra.Trainer(model)
    for each in (trainer, untouched):
        each.step(feeds, y)
    trainer.optimizer.groups = groups
    with pytest.raises(recurra.Error, match=text):
        trainer.step(feeds, y)
    trainer.optimizer.groups = []
    for each in (trainer, untouched):
        each.step(feeds, y)
    assert_same_weights(trainer, untouched)


def test_another_kind_of_optimizer_starts_afresh():
    model, _, feeds, y = problem(np.float64)
    trainer = recurra.Trainer(model)
    trainer.step(feeds, y)
    fresh = recurra.Trainer(trainer.serialize(), optimizer=optim.RMSprop(momentum=0.5))
    trainer.optimizer = fresh.optimizer
    for each in (trainer, fresh):
        each.step(feeds, y)
    assert_same_weights(trainer, fresh)


def test_an_optimizers_attributes_apply_from_the_next_step():
    model, _, feeds, y = problem(np.float32)
    shared = optim.SGD(lr=0.1)
    first, second, slow = (recurra.Trainer(model, optimizer=shared) for _ in range(3))
    slow.lr = 0.0
    shared.lr = 0.2
    second.optimizer = optim.SGD(lr=0.2)
    for trainer in (first, second, slow):
        trainer.step(feeds, y)
    assert_same_weights(first, second)
    assert_same_weights(slow, recurra.Trainer(model))


def test_gradients_too_large_to_square_are_clipped_not_skipped():
    model, weights, feeds, y = problem(np.float32)
    trainer = recurra.Trainer(model, "l1", optim.SGD(lr=1), clip_norm=1)
    trainer.step({"x": feeds["x"] * 1e25}, y)
    assert np.linalg.norm(trainer.get_weights()["W"] - weights["W"]) == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "options", "text"),
    [
        (optim.SGD, {"lr": -1}, "learning rate is -1"),
        (optim.SGD, {"lr": "fast"}, "lr is 'fast'"),
        (optim.SGD, {"nesterov": True}, "needs momentum"),
        (optim.Adam, {"lr": float("nan")}, "learning rate"),
        (optim.Adam, {"betas": (0.9, 1)}, "beta2 is 1"),
        (optim.AdamW, {"betas": 0.9}, "pair"),
        (optim.RMSprop, {"alpha": 1}, "alpha is 1"),
        (optim.LAMB, {"max_weight_norm": -1}, "max_weight_norm is -1"),
        (optim.Optimizer, {}, "SGD, Adam or AdamW"),
    ],
)
def test_bad_hyperparameters_are_refused(kind, options, text):
    with pytest.raises(recurra.Error, match=text):
        kind(**options)


def test_a_misspelt_hyperparameter_is_refused():
    model, _, feeds, y = problem(np.float32)
    trainer = recurra.Trainer(model)
    trainer.optimizer.learning_rate = 0.1
    with pytest.raises(recurra.Error, match="no learning_rate"):
        trainer.step(feeds, y)
