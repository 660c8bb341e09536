"""What `fit` does between steps: metrics, schedules, the best epoch, and stopping."""

import copy
import shutil
import signal

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import recurra
from recurra import optim
from support.oracles import assert_close, run_onnxruntime
from support.training import assert_same_weights, recurrent_model, sequences

FEEDS, TARGET = sequences()
MASK = np.arange(6)[:, None] < np.arange(10) % 6 + 1


def fit(trainer, *data, **options):
    return trainer.fit(*data, progress=False, **options)


def worst(output, target):
    return abs(output - target).max()


CLASSES = np.where(TARGET[..., 0] > 0.5, -100, TARGET.argmax(-1))
METRICS = {
    "mae": ("mse", TARGET, "mae", lambda y: abs(y - TARGET)[MASK].mean()),
    "classes": (
        "cross_entropy",
        CLASSES,
        "accuracy",
        lambda y: (y.argmax(-1) == CLASSES)[MASK & (CLASSES >= 0)].mean(),
    ),
    "one_hot": (
        "cross_entropy",
        np.eye(2)[TARGET.argmax(-1)],
        "accuracy",
        lambda y: (y.argmax(-1) == TARGET.argmax(-1))[MASK].mean(),
    ),
    "logits": (
        "bce_with_logits",
        1.0 * (TARGET > 0),
        "accuracy",
        lambda y: (y * TARGET > 0)[MASK].mean(),
    ),
    "function": (
        "mse",
        TARGET,
        lambda y, target: (y * target).mean(),
        lambda y: (y * TARGET)[MASK].mean(),
    ),
}


@pytest.mark.parametrize(("loss", "target", "metric", "oracle"), METRICS.values(), ids=METRICS)
def test_a_metric_is_a_mean_over_the_terms_that_count(loss, target, metric, oracle):
    trainer = recurra.Trainer(recurrent_model(), loss, optim.SGD(0))
    options = {"mask": MASK, "metrics": {"m": metric}}
    history = fit(trainer, FEEDS, target, 1, 3, (FEEDS, target, MASK), **options)
    wanted = oracle(run_onnxruntime(recurrent_model(), FEEDS)[0])
    assert_close([*history["m"], *history["val_m"]], [wanted, wanted], 1e-5)


def test_metrics_change_no_step():
    watched, plain = (recurra.Trainer(recurrent_model(dropout=0.3)) for _ in range(2))
    history = fit(watched, FEEDS, TARGET, 2, 4, metrics=["mae", worst])
    assert list(history) == ["loss", "mae", "worst", "lr"]
    assert_close(history["loss"], fit(plain, FEEDS, TARGET, 2, 4)["loss"], 1e-6)


@pytest.mark.parametrize("loss", ["cross_entropy", nn.CrossEntropyLoss(), nn.BCEWithLogitsLoss()])
def test_a_modules_metrics_see_the_outputs_of_each_step(loss):
    torch.manual_seed(0)
    net, x, y = nn.Linear(3, 4).double(), torch.randn(30, 3).double(), torch.randint(4, (30,))
    before = net(x).detach()
    wanted = (before.argmax(1) == y).double().mean()
    if isinstance(loss, nn.BCEWithLogitsLoss):
        y = torch.rand(30, 4).round().double()
        wanted = ((before > 0) == y).double().mean()
    metrics = {"accuracy": "accuracy", "norm": lambda output, _: torch.linalg.norm(output)}
    history = fit(recurra.Trainer(net, loss, optim.SGD(1)), [(x, y)], metrics=metrics)
    assert_close([*history["accuracy"], *history["norm"]], [wanted, before.norm()], 1e-12)


SCHEDULES = {
    "cosine": (optim.Cosine(), lambda sgd: lr_scheduler.CosineAnnealingLR(sgd, 12)),
    "warmup": (
        optim.Cosine(warmup=1),
        lambda sgd: lr_scheduler.SequentialLR(
            sgd,
            [lr_scheduler.LinearLR(sgd, 0.1, 1, 3), lr_scheduler.CosineAnnealingLR(sgd, 9)],
            [3],
        ),
    ),
    "steps": (optim.StepDecay(2, 0.5), lambda sgd: lr_scheduler.StepLR(sgd, 6, 0.5)),
    "function": (
        lambda epochs: 0.5**epochs,
        lambda s: lr_scheduler.ExponentialLR(s, 2 ** (-1 / 3)),
    ),
}


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize(("schedule", "make_theirs"), SCHEDULES.values(), ids=SCHEDULES)
def test_a_schedule_scales_each_steps_rates_as_pytorchs_does(schedule, make_theirs):
    net, batches = nn.Linear(2, 2).double(), [tuple(b) for b in torch.randn(3, 2, 5, 2).double()]
    twin = copy.deepcopy(net)
    trainer = recurra.Trainer(net, "mse", optim.SGD(0.1, groups=[{"params": "bias", "lr": 0.3}]))
    history = fit(trainer, batches, epochs=4, schedule=schedule)
    sgd = torch.optim.SGD([{"params": twin.weight}, {"params": twin.bias, "lr": 0.3}], 0.1)
    theirs, rates = make_theirs(sgd), []
    for x, y in batches * 4:
        rates.append(sgd.param_groups[0]["lr"])
        sgd.zero_grad()
        nn.functional.mse_loss(twin(x), y).backward()
        sgd.step()
        theirs.step()
    assert_close(history["lr"], rates[::3], 1e-12)
    for ours, wanted in zip(net.parameters(), twin.parameters(), strict=True):
        assert_close(ours.detach(), wanted.detach(), 1e-12)
    assert trainer.lr == 0.1


def test_a_plateau_lowers_the_rate_as_in_pytorch():
    trainer = recurra.Trainer(recurrent_model(), optimizer=optim.Adam(0.05))
    history = fit(trainer, FEEDS, TARGET, 12, 4, (FEEDS, -TARGET), schedule=optim.Plateau(0.5, 1))
    sgd = torch.optim.SGD([torch.zeros(1)], 0.05)
    theirs, rates = lr_scheduler.ReduceLROnPlateau(sgd, factor=0.5, patience=1), []
    for loss in history["val_loss"]:
        rates.append(sgd.param_groups[0]["lr"])
        theirs.step(loss)
    assert history["lr"] == pytest.approx(rates) and rates[-1] < 0.01


@pytest.mark.parametrize("schedule", [optim.Cosine(1), optim.Plateau(0.5, 0)], ids=repr)
def test_a_run_that_sigterm_ends_goes_on_with_its_schedule_and_metrics(schedule, tmp_path):
    broken, unbroken = (recurra.Trainer(recurrent_model()) for _ in range(2))

    def ends(*_):
        if broken.steps == 10:
            signal.raise_signal(signal.SIGTERM)
        return 0

    options = {"batch_size": 3, "validation": (FEEDS, -TARGET), "schedule": schedule}
    options["metrics"] = ["mae", ends]
    whole = fit(unbroken, FEEDS, TARGET, 5, **options)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        first = fit(broken, FEEDS, TARGET, 5, checkpoint=tmp_path / "last.onnx", **options)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (first.stopped, broken.steps) == ("interrupted", 10)
    broken = recurra.Trainer.resume(tmp_path / "last.onnx")
    rest = fit(broken, FEEDS, TARGET, 3, **options)
    assert whole == {key: first[key] + rest[key] for key in whole}
    assert_same_weights(broken, unbroken)


def test_ctrl_c_ends_the_capture_of_a_module():
    class Slow(nn.Linear):
        def forward(self, x):
            signal.raise_signal(signal.SIGINT)
            pytest.fail("The capture went on.")

    trainer = recurra.Trainer(Slow(3, 2))
    assert (fit(trainer, FEEDS["x"], TARGET).stopped, trainer.steps) == ("interrupted", 0)


def test_on_epoch_stops_the_run_by_asking_and_not_by_what_it_returns():
    def on_epoch(history):
        if len(history["loss"]) == 3:
            history.stop()
        return len(history["loss"]) == 1

    history = fit(recurra.Trainer(recurrent_model()), FEEDS, TARGET, 9, on_epoch=on_epoch)
    assert (history.stopped, len(history["loss"])) == ("requested", 3)


def test_keep_best_goes_back_while_the_checkpoint_holds_the_last_epoch(tmp_path):
    trainer, held_out = recurra.Trainer(recurrent_model(), "mse", optim.Adam(0.05)), 0.3 * TARGET
    options = {"validation": (FEEDS, held_out), "checkpoint": tmp_path / "last.onnx"}
    history = fit(trainer, FEEDS, TARGET, 30, keep_best=True, **options)
    losses = history["val_loss"]
    assert history.stopped == "finished" and 0 < np.argmin(losses) < 25
    assert trainer.evaluate(FEEDS, held_out) == pytest.approx(min(losses))
    last = recurra.Trainer.resume(tmp_path / "last.onnx")
    assert last.evaluate(FEEDS, held_out) == pytest.approx(losses[-1])


def test_a_validation_loss_that_is_not_finite_is_said_and_is_no_plateau():
    trainer, held_out = recurra.Trainer(recurrent_model()), (FEEDS, np.nan * TARGET)
    options = {"patience": 1, "keep_best": True, "schedule": optim.Plateau(patience=0)}
    with pytest.warns(RuntimeWarning, match="validation loss of epoch 1 is nan") as caught:
        history = fit(trainer, FEEDS, TARGET, 4, validation=held_out, **options)
    assert (len(caught), history.stopped, history["lr"]) == (1, "finished", [1e-3] * 4)


def test_a_checkpoint_that_fails_stops_nothing(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    options = {"checkpoint": folder / "c.onnx", "on_epoch": lambda _: shutil.rmtree(folder, True)}
    with pytest.warns(RuntimeWarning, match="no checkpoint was written"):
        history = fit(recurra.Trainer(recurrent_model()), FEEDS, TARGET, 3, **options)
    assert len(history["loss"]) == 3


def test_an_exception_leaves_a_checkpoint_of_the_steps_before_it(tmp_path):
    def batches():
        yield from [(FEEDS, TARGET)] * 2
        raise FileNotFoundError

    with pytest.raises(FileNotFoundError):
        fit(recurra.Trainer(recurrent_model()), batches, checkpoint=tmp_path / "last.onnx")
    assert recurra.Trainer.resume(tmp_path / "last.onnx").steps == 2
