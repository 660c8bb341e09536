import signal
import threading

import numpy as np
import pytest
import torch

import recurra
from support.models import parse_model
from support.oracles import assert_close, run_onnxruntime
from support.training import assert_same_weights, export, recurrent_model, sequences


def fit(trainer, *data, **options):
    return trainer.fit(*data, progress=False, **options)


class Classifier(torch.nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.cell = torch.nn.GRU(6, 4, batch_first=batch_first)
        self.head = torch.nn.Linear(4, 6)

    def forward(self, x, h):
        return self.head(self.cell(x, h)[1][0])


def test_an_epoch_is_its_batches_in_order_with_the_short_one_last():
    fitted, stepped = (recurra.Trainer(recurrent_model()) for _ in range(2))
    (feeds, target), held_out = sequences(samples=10), sequences(samples=7, seed=1)
    history = fit(fitted, feeds, target, batch_size=4, validation=held_out, shuffle=False)
    spans = [slice(0, 4), slice(4, 8), slice(8, 10)]
    losses = [stepped.step({"x": feeds["x"][:, span]}, target[:, span]) for span in spans]
    assert_same_weights(fitted, stepped)
    assert history["loss"] == [pytest.approx(np.average(losses, weights=[4, 4, 2]))]
    assert history["val_loss"] == [pytest.approx(stepped.evaluate(*held_out))]
    assert (history["lr"], history.stopped, fitted.epochs) == ([1e-3], "finished", 1)


def test_shuffling_sees_each_sample_once_in_an_order_that_the_seed_decides():
    feeds, target = sequences()
    still = recurra.Trainer(recurrent_model(), optimizer=recurra.optim.SGD(lr=0))
    losses = fit(still, feeds, target, epochs=2, batch_size=3)["loss"]
    assert losses == pytest.approx([still.evaluate(feeds, target)] * 2)
    runs = [
        fit(recurra.Trainer(recurrent_model(), seed=seed), feeds, target, batch_size=3)["loss"]
        for seed in (0, 0, 1)
    ]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("open_axes", [True, False], ids=["open_batch", "fixed_batch"])
def test_the_batch_axis_is_found_though_every_axis_has_the_same_size(batch_first, open_axes):
    torch.manual_seed(0)
    axis, net = 1 - batch_first, Classifier(batch_first)
    x, h, labels = torch.randn(6, 6, 6), torch.randn(1, 6, 4), torch.randint(6, (6,))
    args = (x.narrow(axis, 0, 4), h[:, :4])
    axes = {"x": {0: "a", 1: "b"}, "h": {1: "ab"[axis]}}
    model = export(net, args, ["x", "h"], dynamic_axes=axes if open_axes else None)
    trainer = recurra.Trainer(model, "cross_entropy", recurra.optim.SGD(0.5))
    history = fit(trainer, {"x": x, "h": h}, labels, epochs=2, batch_size=4, shuffle=False)

    optimizer, wanted = torch.optim.SGD(net.double().parameters(), 0.5), [0.0, 0.0]
    for epoch in range(2):
        for parts in zip(x.split(4, axis), h.split(4, 1), labels.split(4), strict=True):
            optimizer.zero_grad()
            output = net(parts[0].double(), parts[1].double())
            loss = torch.nn.functional.cross_entropy(output, parts[2])
            loss.backward()
            optimizer.step()
            wanted[epoch] += loss.item() * len(parts[2]) / 6
    assert_close(history["loss"], wanted, 1e-5)


def test_a_given_batch_axis_is_used():
    fitted, stepped = (recurra.Trainer(recurrent_model()) for _ in range(2))
    feeds, target = sequences(samples=6, steps=6)
    fit(fitted, feeds, target, batch_size=3, batch_axis=np.int64(0), shuffle=False)
    for x, y in zip(np.split(feeds["x"], 2), np.split(target, 2), strict=True):
        stepped.step({"x": x}, y)
    assert_same_weights(fitted, stepped)


class FinalState(torch.nn.GRU):
    def forward(self, x):
        return super().forward(x)[1]


def test_a_square_target_that_leaves_out_an_axis_of_size_one():
    torch.manual_seed(0)
    net, x, target = FinalState(3, 6), torch.randn(4, 6, 3), torch.randn(6, 6)
    model = export(net, (x,), ["x"], dynamic_axes={"x": {1: "batch"}})
    history = fit(recurra.Trainer(model), {"x": x}, target)
    wanted = (net.double()(x.double())[0] - target).square().mean().item()
    assert_close(history["loss"], [wanted], 1e-5)


def test_a_mask_of_time_steps_is_not_taken_for_one_of_samples():
    feeds, target = sequences(samples=6, steps=6)
    with pytest.raises(recurra.Error, match="mask has shape .6., .* along axis 1"):
        fit(recurra.Trainer(recurrent_model()), feeds, target, mask=np.arange(6) > 2)


SCAN = """
scan (float[{axes}, 2] x) => (float[?, 2] y)
  <float[2, 2] R = {{0.5, 0.1, -0.2, 0.3}}, int64 first = {{0}}> {{
  start = Gather(x, first)
  y, all = Scan(start, x) <num_scan_inputs = 1,
    body = step (float[?, 2] h, float[?, 2] row) => (float[?, 2] next, float[?, 2] copy) {{
      product = MatMul(h, R)
      next = Add(product, row)
      copy = Identity(next)
    }}>
}}"""


@pytest.mark.parametrize(("axes", "steps"), [("p, q", 3), ("T, N", 4), ("p, q", 4)])
def test_without_a_cell_the_target_the_names_or_a_scan_show_the_batch_axis(axes, steps):
    model = parse_model(SCAN.format(axes=axes))
    feeds, target = sequences(samples=4, steps=steps, features=2)
    fitted, stepped = recurra.Trainer(model), recurra.Trainer(model)
    fit(fitted, feeds, target[-1], batch_size=2, shuffle=False)
    for rows in (slice(2), slice(2, 4)):
        stepped.step({"x": feeds["x"][:, rows]}, target[-1, rows])
    assert_same_weights(fitted, stepped)


def test_a_batch_axis_that_nothing_shows_is_asked_for():
    feeds, target = sequences(samples=4, steps=4, features=2)
    model = parse_model("""g (float[p, q, 2] x) => (float[?, ?, 2] y)
        <float[2, 2] R = {0.5, 0.1, -0.2, 0.3}> { y = MatMul(x, R) }""")
    with pytest.raises(recurra.Error, match="Say which with batch_axis"):
        fit(recurra.Trainer(model), feeds, target)


def test_ctc_learns_from_rows_of_labels():
    feeds, _ = sequences(samples=5, steps=8)
    labels = [[1], [1, 2], [2, 2], [], [2, 1, 2]]
    trainer = recurra.Trainer(
        recurrent_model(hidden=16, outputs=3), "ctc", recurra.optim.Adam(0.05)
    )
    history = fit(trainer, feeds, (labels, [3, 8, 6, 2, 8], None), epochs=60, batch_size=2)
    assert history["loss"][-1] < 0.05 * history["loss"][0]


def test_early_stopping_goes_back_to_the_best_weights():
    trainer = recurra.Trainer(recurrent_model(), optimizer=recurra.optim.Adam(0.05))
    feeds, target = sequences()
    held_out = (feeds, 0.3 * target)
    history = fit(trainer, feeds, target, epochs=100, validation=held_out, patience=3)
    losses = history["val_loss"]
    assert history.stopped == "early"
    assert 0 < np.argmin(losses) == len(losses) - 4
    assert trainer.evaluate(*held_out) == pytest.approx(min(losses))


def test_early_stopping_goes_back_to_the_best_epochs_batch_statistics(tmp_path):
    model = parse_model("""
    norm (float[n, 2] x) => (float[n, 2] y)
      <float[2] gain = {1, 2}, float[2] shift = {0, 1}, float[2] m = {0, 0}, float[2] v = {1, 1}> {
      y, next_m, next_v = BatchNormalization<training_mode = 1>(x, gain, shift, m, v)
    }""")
    x = np.random.default_rng(0).normal(5, 1, (20, 2)).astype(np.float32)
    # The statistics move away from those that this target asks for, so the first epoch is best.
    data = {"x": x}, x * [1, 2] + [0, 1]
    first = recurra.Trainer(model, optimizer=recurra.optim.SGD(0))
    fit(first, *data, 2, validation=data, patience=3, checkpoint=tmp_path / "last.onnx")
    trainer = recurra.Trainer.resume(tmp_path / "last.onnx")
    assert fit(trainer, *data, 9, validation=data, patience=3).stopped == "early"
    mean, variance = 0.1 * x.mean(0), 0.9 + 0.1 * x.var(0)
    wanted = (x - mean) / np.sqrt(variance + 1e-5) * [1, 2] + [0, 1]
    assert_close(run_onnxruntime(trainer.serialize(), {"x": x})[0], wanted, 1e-5)


def test_a_callback_can_set_the_learning_rate():
    trainer = recurra.Trainer(recurrent_model(), optimizer=recurra.optim.SGD(1.0))
    halve = lambda history: setattr(trainer, "lr", 0.5 ** len(history["loss"]))  # noqa: E731
    assert fit(trainer, *sequences(), epochs=3, on_epoch=halve)["lr"] == [1, 0.5, 0.25]


def test_samples_that_are_not_finite_are_skipped_with_one_warning():
    trainer, (feeds, target) = recurra.Trainer(recurrent_model()), sequences()
    target[0, 3] = np.nan
    with pytest.warns(RuntimeWarning, match="2 steps were skipped") as caught:
        history = fit(trainer, feeds, target, epochs=2, batch_size=1)
    assert len(caught) == 1 and np.isfinite(history["loss"]).all()


@pytest.mark.parametrize("truncate", [None, 2])
def test_ctrl_c_keeps_the_work_and_the_rest_equals_an_unbroken_run(truncate, tmp_path):
    def start():
        return recurra.Trainer(recurrent_model(dropout=0.2), state=truncate is not None, seed=3)

    data = sequences(samples=300)
    options = {"batch_size": 2, "truncate": truncate, "validation": sequences(seed=1)}
    trainer = start()

    def press_in_the_first_epoch():
        while trainer.steps < 20:
            pass
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=press_in_the_first_epoch, daemon=True).start()
    broken = fit(trainer, *data, epochs=10**6, checkpoint=tmp_path / "last.onnx", **options)
    assert broken.stopped == "interrupted"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    resumed, unbroken = recurra.Trainer.resume(tmp_path / "last.onnx"), start()
    assert resumed.steps == trainer.steps >= 20
    rest = fit(resumed, *data, epochs=2, **options)
    whole = fit(unbroken, *data, epochs=resumed.epochs, **options)
    assert_same_weights(resumed, unbroken)
    assert whole == {key: broken[key] + rest[key] for key in whole}


def test_progress_and_the_plot(capsys, tmp_path):
    history = recurra.Trainer(recurrent_model()).fit(*sequences(), 2, 4, sequences(seed=1))
    shown = capsys.readouterr()
    assert not shown.out
    assert f"val_loss {history['val_loss'][1]:.4g}" in shown.err and "6/6" in shown.err
    history.plot(tmp_path / "losses.png")
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")


FEEDS, TARGET = sequences()


@pytest.mark.parametrize(
    ("data", "options", "text"),
    [
        ((FEEDS, TARGET[:, :9]), {}, "feeds hold 10 samples"),
        (({"x": FEEDS["x"][..., :2]}, TARGET), {}, "cannot be cut into batches"),
        (({"x": FEEDS["x"][:, :0]}, TARGET[:, :0]), {}, "empty"),
        (({"z": FEEDS["x"]}, TARGET), {}, '"z"'),
        ((FEEDS, TARGET), {"keep_best": True}, "keep_best watches"),
        ((FEEDS, TARGET), {"metrics": ["f1"]}, "'accuracy', 'mae', or a function"),
        ((FEEDS, TARGET), {"metrics": [lambda *_: 0, lambda *_: 1]}, "with a dict"),
        ((FEEDS, TARGET), {"schedule": "cosine"}, "recurra.optim.Cosine"),
        ((FEEDS, TARGET), {"schedule": lambda _: None}, "gave None after 0 epochs"),
        ((FEEDS, TARGET), {"checkpoint": "/proc/last.onnx"}, "cannot write"),
        ((FEEDS, TARGET), {"validation": 0.01}, "validation set is empty"),
        (([(FEEDS, TARGET)], 3), {}, "Leave out targets"),
        (((FEEDS, TARGET),), {}, "Give fit.feeds, targets."),
        ((torch.utils.data.TensorDataset(torch.ones(3)),), {}, "in a DataLoader"),
        (([(FEEDS, TARGET)],), {"validation": 0.2}, "cannot be split"),
        (([FEEDS["x"][0], FEEDS["x"][0, 0]], TARGET), {}, "sample 1 of the input 'x' has shape"),
        ((list(FEEDS["x"]), list(TARGET[:5])), {}, "lists hold .5, 6. samples"),
        ((list(FEEDS["x"][..., :2]), list(TARGET)), {}, "cannot be stacked"),
        ((FEEDS, None), {}, "needs a target"),
        ((FEEDS, TARGET), {"batch_size": 0}, "batch_size is 0"),
        ((FEEDS, TARGET), {"epochs": 1.5}, "epochs"),
        ((FEEDS, TARGET), {"batch_axis": 3}, "batch axis"),
        ((FEEDS, TARGET), {"batch_axis": {"z": 0}}, "batch_axis names 'z'"),
        ((FEEDS, TARGET), {"patience": 2}, "validation"),
        ((FEEDS, TARGET), {"validation": 2}, "between 0 and 1"),
        ((FEEDS, TARGET), {"truncate": 2}, "state"),
    ],
)
def test_bad_data_or_options_are_refused_before_any_step(data, options, text):
    trainer = recurra.Trainer(recurrent_model())
    with pytest.raises(recurra.Error, match=text):
        fit(trainer, *data, **options)
    assert trainer.steps == 0
