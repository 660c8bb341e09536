"""What a step does, and does not do."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch

import recurra
from support.oracles import assert_close, run_onnxruntime, run_recurra
from support.training import assert_same_weights, export, recurrent_model, sequences


class Cell(torch.nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.cell = getattr(torch.nn, kind)(3, 2, **options)

    def forward(self, x, *state):
        y, state = self.cell(x, (state if len(state) == 2 else state[0]) if state else None)
        return y, *(state if isinstance(state, tuple) else (state,))


def test_gradients_match_pytorch_and_change_nothing():
    torch.manual_seed(0)
    net, (feeds, target) = Cell("GRU"), sequences()
    model = export(net, (torch.tensor(feeds["x"]),), ["x"], do_constant_folding=False)
    trainer = recurra.Trainer(model)
    x = torch.tensor(feeds["x"]).double().requires_grad_()
    (net.double()(x)[0] - torch.tensor(target)).square().mean().backward()
    wanted = {name: weight.grad for name, weight in net.named_parameters()}
    assert trainer.gradients(feeds, target).keys() == wanted.keys()
    gradients = trainer.gradients(feeds, target, inputs=["x"])
    for name, gradient in (wanted | {"x": x.grad}).items():
        assert_close(gradients[name], gradient.numpy(), 1e-5, name)
    assert trainer.steps == 0
    assert_same_weights(trainer, recurra.Trainer(model))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 5e-3), ("f4", 1e-6), ("f8", 1e-12)])
def test_a_saved_model_keeps_its_type_and_has_the_trained_weights(dtype, tolerance, tmp_path):
    trainer = recurra.Trainer(recurrent_model(dtype=dtype), optimizer=recurra.optim.Adam(0.02))
    feeds, target = sequences(dtype=dtype)
    losses = [trainer.step(feeds, target) for _ in range(60)]
    assert losses[-1] < 0.3 * losses[0]
    trainer.save(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    (y,) = run_recurra(tmp_path / "model.onnx", feeds)
    assert y.dtype == dtype
    error = np.mean((y.astype(np.float64) - target) ** 2)
    assert_close(error, trainer.evaluate(feeds, target), tolerance)


@pytest.mark.parametrize("options", [{"recompute": True}, {"outline": True}])
def test_recomputing_or_outlining_changes_no_result(options):
    torch.manual_seed(0)
    feeds, target = sequences(samples=16, steps=50)
    model = export(Cell("LSTM", num_layers=9), (torch.tensor(feeds["x"]),), ["x"])
    plain, changed = recurra.Trainer(model), recurra.Trainer(model, **options)
    for _ in range(2):
        assert changed.step(feeds, target) == plain.step(feeds, target)
    assert_same_weights(changed, plain)
    if "recompute" in options:
        assert changed.arena_bytes < 0.7 * plain.arena_bytes


@pytest.mark.parametrize("poisoned", ["x", "target"])
@pytest.mark.parametrize("poison", [np.nan, 3e38])
def test_a_step_that_is_not_finite_changes_nothing_and_says_so(poisoned, poison):
    trainer, untouched = (recurra.Trainer(recurrent_model(), state=True) for _ in range(2))
    feeds, target = sequences()
    bad = {"x": feeds["x"].copy(), "target": target.copy()}
    bad[poisoned][2, 1] = np.inf if poisoned == "x" and poison > 0 else poison
    trainer.step(feeds, target)
    with pytest.warns(RuntimeWarning, match="step 2 was skipped.*not finite"):
        trainer.step({"x": bad["x"]}, bad["target"])
    untouched.step(feeds, target)
    assert trainer.step(feeds, target) == untouched.step(feeds, target)
    assert_same_weights(trainer, untouched)
    assert (trainer.steps, trainer.skipped_steps) == (3, 1)


@pytest.mark.parametrize("named", [True, False], ids=["named_state", "state_inside_the_model"])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_truncated_backpropagation_matches_pytorch(kind, named):
    torch.manual_seed(0)
    net, (feeds, target) = Cell(kind, num_layers=2), sequences(steps=12)
    states = ["h", "c"][: 1 + (kind == "LSTM")]
    inputs = ["x", *states] if named else ["x"]
    model = export(
        net,
        (torch.zeros(4, 1, 3), *(torch.zeros(2, 1, 2) for _ in inputs[1:])),
        inputs,
        output_names=["y", *(f"{name}_next" for name in states)],
        dynamic_axes={name: {1: "batch"} for name in inputs},
    )
    state = {f"{name}_next": name for name in states} if named else True
    trainer = recurra.Trainer(model, optimizer=recurra.optim.SGD(0.5), state=state)
    fitted = recurra.Trainer(model, optimizer=recurra.optim.SGD(0.5), state=state)
    optimizer = torch.optim.SGD(net.double().parameters(), 0.5)
    for _ in range(2):
        trainer.reset_state()
        carried = []
        for x, y in zip(np.split(feeds["x"], 3), np.split(target, 3), strict=True):
            output, *carried = net(torch.tensor(x).double(), *(s.detach() for s in carried))
            loss = (output - torch.tensor(y)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            assert_close(trainer.evaluate({"x": x}, y), loss.item(), 1e-5)
            assert_close(trainer.step({"x": x}, y), loss.item(), 1e-5)
    fitted.fit(feeds, target, epochs=2, truncate=4, shuffle=False, progress=False)
    assert_same_weights(fitted, trainer)
    run_onnxruntime(
        trainer.serialize(), {"x": x} | dict.fromkeys(inputs[1:], np.zeros((2, 10, 2), "f"))
    )


def test_state_cannot_be_carried_through_a_cell_that_looks_ahead():
    model = export(Cell("GRU", bidirectional=True), (torch.zeros(4, 1, 3),), ["x"])
    with pytest.raises(recurra.Error, match="GRU node.*backwards in time"):
        recurra.Trainer(model, state=True)


def test_threads_take_turns():
    shared, alone = (recurra.Trainer(recurrent_model(dropout=0.2)) for _ in range(2))
    feeds, target = sequences(steps=40)
    with ThreadPoolExecutor(4) as pool:
        losses = list(pool.map(lambda _: shared.step(feeds, target), range(200)))
    assert sorted(losses) == sorted(alone.step(feeds, target) for _ in range(200))
    assert_same_weights(shared, alone)


def test_a_signal_handler_can_checkpoint_and_end_a_step(tmp_path):
    """Another thread sends the signal, which it could not do if the step held the GIL."""
    model = recurrent_model(hidden=256)
    trainer = recurra.Trainer(model, threads=1)
    feeds, target = sequences(samples=8, steps=4000)

    def on_signal(*_):
        with pytest.raises(recurra.Error, match="inside its own step"):
            trainer.step(feeds, target)
        trainer.checkpoint(tmp_path / "last.onnx")
        raise TimeoutError

    def send_once_running():
        while not trainer._engine.is_running():
            pass
        signal.raise_signal(signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, on_signal)
    threading.Thread(target=send_once_running, daemon=True).start()
    try:
        with pytest.raises(TimeoutError):
            trainer.step(feeds, target)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert trainer.steps == 0
    assert_same_weights(recurra.Trainer.resume(tmp_path / "last.onnx"), recurra.Trainer(model))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"loss": "hinge"}, "one of: mse, l1"),
        ({"loss": torch.nn.MSELoss()}, "Give its name"),
        ({"optimizer": "adam"}, "recurra.optim"),
        ({"optimizer": recurra.optim.Adam}, "recurra.optim"),
        ({"clip_norm": 0}, "clip_norm is 0"),
        ({"clip_norm": "1"}, "clip_norm"),
        ({"seed": -1}, "seed"),
        ({"comm": 2}, "mpi4py"),
        ({"output": "z"}, 'no tensor "z"'),
        ({"trainable": [1]}, "list of tensor names"),
        ({"state": {"y": "h"}}, '"h"'),
        ({"loss_options": {"blank": 1}}, "does not take the option blank"),
        ({"loss_options": {"margin": 1}}, "no loss option"),
        ({"loss_options": {"reduction": "none"}}, "'mean' or 'sum'"),
    ],
)
def test_bad_arguments_are_refused(options, text):
    with pytest.raises(recurra.Error, match=text):
        recurra.Trainer(recurrent_model(), **options)


@pytest.mark.parametrize(
    ("feeds", "text"),
    [
        ({}, '"x" is missing'),
        ({"z": 0}, '"z"'),
        ({"x": np.zeros((6, 10, 4))}, '"x"'),
        ([], "has shape .0."),
    ],
)
def test_bad_feeds_are_refused_and_the_trainer_still_works(feeds, text):
    trainer, (good, target) = recurra.Trainer(recurrent_model()), sequences()
    with pytest.raises(recurra.Error, match=text):
        trainer.step(feeds, target)
    assert trainer.step(good, target) == recurra.Trainer(recurrent_model()).step(good, target)
