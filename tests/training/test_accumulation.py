"""Several steps that make one update, against PyTorch and against one step on the joined batch."""

import numpy as np
import pytest
import torch

import recurra
from recurra import optim
from support.oracles import assert_close
from support.sequence_models import sequence_model
from support.training import assert_same_weights, linear_model, recurrent_model, sequences

FEEDS, TARGET = sequences(outputs=3, dtype="f8")
CLASSES = TARGET.argmax(-1)
CLASSES[2:, :3] = -100
LABELS = np.array([[1, 2], [2, -100]] * 5)
MASK = np.random.default_rng(2).random(TARGET.shape[:2])
# Trainer's arguments, and the target and the mask of some rows.
LOSSES = {
    "mean": ({}, lambda rows: (TARGET[:, rows], None)),
    "sum": ({"loss_options": {"reduction": "sum"}}, lambda rows: (TARGET[:, rows], None)),
    "masked": ({"loss": "l1"}, lambda rows: (TARGET[:, rows], MASK[:, rows])),
    "ignored_classes": ({"loss": "cross_entropy"}, lambda rows: (CLASSES[:, rows], None)),
    "ctc": ({"loss": "ctc"}, lambda rows: (LABELS[rows], None)),
}


def make_trainer(accumulate, **options):
    # With SGD a wrong scale of the gradients shows, which Adam would hide.
    options = {"optimizer": optim.SGD(0.1, momentum=0.9)} | options
    return recurra.Trainer(recurrent_model(outputs=3, dtype="f8"), accumulate=accumulate, **options)


def step_on(trainer, rows, judge=LOSSES["mean"][1]):
    target, mask = judge(rows)
    return trainer.step({"x": FEEDS["x"][:, rows]}, target, mask=mask)


def assert_close_weights(trainer, other):
    """All is float64, so only the order of sums differs."""
    for name, weight in other.get_weights().items():
        assert_close(trainer.get_weights()[name], weight, 1e-12, name)


@pytest.mark.parametrize("clip_norm", [None, 0.2])
@pytest.mark.parametrize("kind", ["SGD", "AdamW", "RMSprop"])
def test_equal_batches_match_the_usual_loop_of_pytorch(kind, clip_norm):
    model, weights = linear_model(7, 5, np.float64)
    trainer = recurra.Trainer(model, "mse", getattr(optim, kind)(0.05), clip_norm, accumulate=3)
    w, b = (torch.tensor(weights[name], requires_grad=True) for name in "Wb")
    oracle = getattr(torch.optim, kind)([w, b], 0.05)
    rng = np.random.default_rng(0)
    for step in range(1, 11):
        x, y = rng.standard_normal((4, 7)), rng.standard_normal((4, 5))
        loss = (torch.tensor(x) @ w + b - torch.tensor(y)).square().mean()
        (loss / 3).backward()
        if step % 3 == 0:
            if clip_norm is not None:
                torch.nn.utils.clip_grad_norm_([w, b], clip_norm)
            oracle.step()
            oracle.zero_grad()
        assert_close(trainer.step({"x": x}, y), loss.item(), 1e-12)
        assert (trainer.steps, trainer.pending_steps) == (step, step % 3)
        assert_close(trainer.get_weights()["W"], w.detach(), 1e-12)


@pytest.mark.parametrize(("options", "judge"), LOSSES.values(), ids=LOSSES)
def test_uneven_batches_make_the_update_of_their_join(options, judge):
    parts, whole = make_trainer(3, **options), make_trainer(1, **options)
    for _ in range(2):
        for rows in (slice(1), slice(1, 7), slice(7, None)):
            step_on(parts, rows, judge)
        step_on(whole, slice(None), judge)
    assert_close_weights(parts, whole)


def test_flush_updates_from_the_steps_so_far():
    parts, whole = make_trainer(5), make_trainer(1)
    assert not parts.flush()
    step_on(parts, slice(3))
    step_on(parts, slice(3, None))
    assert_same_weights(parts, whole)
    parts.lr = whole.lr = 0.3
    assert parts.flush() and not parts.flush() and parts.pending_steps == 0
    step_on(whole, slice(None))
    assert_close_weights(parts, whole)


def test_what_comes_between_the_steps_leaves_their_sum_alone():
    disturbed, quiet = make_trainer(2), make_trainer(2)
    for trainer in (disturbed, quiet):
        step_on(trainer, slice(4))
    wanted = make_trainer(1).gradients(FEEDS, TARGET)
    np.testing.assert_array_equal(disturbed.gradients(FEEDS, TARGET)["W"], wanted["W"])
    disturbed.evaluate(FEEDS, TARGET)
    with pytest.warns(RuntimeWarning, match="skipped"):
        disturbed.step(FEEDS, TARGET * np.nan)
    with pytest.raises(recurra.Error):
        disturbed.step(FEEDS, TARGET[1:])
    assert (disturbed.pending_steps, disturbed.skipped_steps) == (1, 1)
    for trainer in (disturbed, quiet):
        step_on(trainer, slice(4, None))
    assert disturbed.pending_steps == 0
    assert_same_weights(disturbed, quiet)


def test_a_batch_whose_gradient_alone_is_not_finite_is_left_out():
    model = sequence_model("p = Mul(x, w3) y = Sqrt(p)", inputs="float[B,3] x")
    trainer = recurra.Trainer(model, trainable=["w3"], accumulate=2)
    with pytest.warns(RuntimeWarning, match="a loss of 1.0 with a gradient norm of nan"):
        trainer.step({"x": np.zeros((2, 3))}, np.ones((2, 3)))
    assert trainer.pending_steps == 0


def test_statistics_and_carried_state_move_on_with_every_step():
    body = "y, m, v = BatchNormalization<training_mode=1>(x, w3, v3, u3, {1.,2.,.5})"
    x = np.random.default_rng(0).standard_normal((6, 3))
    cases = [
        (sequence_model(body, inputs="float[B,3] x"), {}, ({"x": x}, x)),
        (recurrent_model(), {"state": True}, sequences()),
    ]
    for model, options, batch in cases:
        waiting = recurra.Trainer(model, accumulate=9, **options)
        still = recurra.Trainer(model, optimizer=optim.SGD(0), **options)
        before = waiting.evaluate(*batch)
        for _ in range(2):
            assert waiting.step(*batch) == still.step(*batch)
        assert before != waiting.evaluate(*batch) == still.evaluate(*batch)


def test_fit_equals_fit_with_larger_batches_though_an_epoch_ends_early():
    parts, whole = make_trainer(3), make_trainer(1)
    history = parts.fit(FEEDS, TARGET, 3, batch_size=2, progress=False)
    wanted = whole.fit(FEEDS, TARGET, 3, batch_size=6, progress=False)
    assert_close(history["loss"], wanted["loss"], 1e-12)
    assert (parts.steps, parts.pending_steps) == (15, 0)
    assert_close_weights(parts, whole)


def test_fit_resumes_between_the_steps_of_an_update(tmp_path, monkeypatch):
    options = {"epochs": 2, "batch_size": 2, "progress": False}
    broken, unbroken = make_trainer(3), make_trainer(3)
    unbroken.fit(FEEDS, TARGET, **options)
    step = broken._run

    def ctrl_c_at_the_fifth(*batch):
        if broken.steps == 4:
            raise KeyboardInterrupt
        return step(*batch)

    monkeypatch.setattr(broken, "_run", ctrl_c_at_the_fifth)
    history = broken.fit(FEEDS, TARGET, checkpoint=tmp_path / "last.onnx", **options)
    resumed = recurra.Trainer.resume(tmp_path / "last.onnx")
    assert (history.stopped, resumed.pending_steps) == ("interrupted", 1)
    resumed.fit(FEEDS, TARGET, **options)
    assert_same_weights(resumed, unbroken)


@pytest.mark.parametrize("count", [0, -1, 1.5, True, None])
def test_a_bad_count_is_refused(count):
    with pytest.raises(recurra.Error, match="accumulate is .* Give a whole number from 1"):
        make_trainer(count)
