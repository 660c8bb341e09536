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
}


def problem(dtype, features=7, outputs=5):
    model, weights = linear_model(features, outputs, dtype)
    rng = np.random.default_rng(1)
    x, y = rng.standard_normal((6, features)), rng.standard_normal((6, outputs))
    return model, weights, {"x": x.astype(dtype)}, y.astype(dtype)


def compare(rule, dtype, tolerance, clip_norm=None, rates=(None,) * 8, threads=1, **sizes):
    kind, options = rule
    model, weights, feeds, y = problem(dtype, **sizes)
    trainer = recurra.Trainer(
        model, "mse", getattr(optim, kind)(**options), clip_norm, None, threads
    )
    leaves = {name: torch.tensor(w).double().requires_grad_() for name, w in weights.items()}
    oracle = getattr(torch.optim, kind)(leaves.values(), **options)
    for rate in rates:
        if rate is not None:
            trainer.lr = oracle.param_groups[0]["lr"] = rate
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
@pytest.mark.parametrize("rule", ["momentum", "adam"])
def test_clipping_comes_before_weight_decay(rule, clip_norm):
    compare(RULES[rule], np.float64, 1e-12, clip_norm)


def test_a_large_update_is_shared_among_threads():
    compare(
        RULES["adam"], np.float64, 1e-11, 0.5, (None,) * 2, threads=3, features=701, outputs=501
    )


def test_the_learning_rate_can_change_between_steps():
    compare(RULES["adamw"], np.float64, 1e-12, rates=(0.1, 0.0, 0.02, None))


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
