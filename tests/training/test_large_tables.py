"""A large embedding, of which a step sweeps only the rows in use, against torch.optim."""

import numpy as np
import pytest
import torch
from onnx import helper

import recurra
from recurra import optim
from support.models import make_model
from support.oracles import assert_close

ROWS, WIDTH = 3001, 7
RULES = {
    "sgd": ("SGD", {"lr": 0.5}),
    "decay": ("SGD", {"lr": 0.5, "weight_decay": 0.1}),
    "momentum": ("SGD", {"lr": 0.5, "momentum": 0.9}),
    "adam": ("Adam", {"lr": 0.1, "amsgrad": True}),
    "adamw": ("AdamW", {"lr": 0.1}),
    "rmsprop": ("RMSprop", {"centered": True, "momentum": 0.5}),
}


def model_and_table(is_tied=False):
    """Two lookups. If `is_tied`, a sum reads the whole table too."""
    table = np.random.default_rng(0).standard_normal((ROWS, WIDTH))
    nodes = [
        helper.make_node("Gather", ["table", "a"], ["first"]),
        helper.make_node("Gather", ["table", "b"], ["second"], axis=-2),
        helper.make_node("ReduceMean", ["table"], ["mean"]),
        helper.make_node("Mul", ["first", "second"], ["product"]),
        helper.make_node("Add", ["product", "mean" if is_tied else "first"], ["y"]),
    ]
    inputs = {"a": np.zeros((1, 1), np.int64), "b": np.zeros((1, 1), np.int32)}
    return make_model(nodes, inputs, {"y": np.float64}, {"table": table}), table


def batches(count):
    """Other rows each time, with repeats, both ends, and indices from the end."""
    rng = np.random.default_rng(1)
    for _ in range(count):
        a, b = rng.integers(-ROWS, ROWS, (2, 3, 4))
        a[0] = 0, ROWS - 1, a[1, 0], b[0, 0]
        yield {"a": a, "b": b.astype(np.int32)}, rng.standard_normal((3, 4, WIDTH))


@pytest.mark.parametrize(("accumulate", "is_tied"), [(1, False), (2, False), (1, True)])
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_updates_match_pytorch(rule, accumulate, is_tied):
    (model, table), (kind, options) = model_and_table(is_tied), rule
    trainer = recurra.Trainer(
        model, "mse", getattr(optim, kind)(**options), 0.5, ["table"], accumulate=accumulate
    )
    leaf = torch.tensor(table, requires_grad=True)
    oracle = getattr(torch.optim, kind)([leaf], **options)
    for step, (feeds, target) in enumerate(batches(6), 1):
        first, second = (leaf[torch.tensor(indices)] for indices in feeds.values())
        y = first * second + (leaf.mean() if is_tied else first)
        loss = (y - torch.tensor(target)).square().mean()
        (loss / accumulate).backward()
        if accumulate == 1:
            assert_close(trainer.gradients(feeds, target)["table"], leaf.grad.numpy(), 1e-12)
        assert_close(trainer.step(feeds, target), loss.item(), 1e-10)
        if step % accumulate == 0:
            torch.nn.utils.clip_grad_norm_([leaf], 0.5)
            oracle.step()
            oracle.zero_grad()
    assert_close(trainer.get_weights()["table"], leaf.detach().numpy(), 1e-10)


def test_a_run_that_is_resumed_inside_an_update_has_the_same_bits(tmp_path):
    trainer = recurra.Trainer(model_and_table()[0], "mse", optim.Adam(), 0.01, accumulate=2)
    data = list(batches(8))
    for batch in data[:3]:
        trainer.step(*batch)
    trainer.checkpoint(tmp_path / "run.ckpt")
    resumed = recurra.Trainer.resume(tmp_path / "run.ckpt")
    for batch in data[3:]:
        assert trainer.step(*batch) == resumed.step(*batch)
    np.testing.assert_array_equal(trainer.get_weights()["table"], resumed.get_weights()["table"])


def test_sgd_does_not_sweep_the_rows_that_are_not_in_use():
    model, _ = model_and_table()
    feeds, target = next(batches(1))
    trainer = recurra.Trainer(model, "mse", optim.SGD(lr=0.5))
    # A sweep would flush these to zero, as the engine does with all such numbers that it reads.
    tiny = np.full((ROWS, WIDTH), 1e-310)
    trainer.set_weights({"table": tiny})
    trainer.step(feeds, target)
    assert np.mean(trainer.get_weights()["table"] == tiny) > 0.6
