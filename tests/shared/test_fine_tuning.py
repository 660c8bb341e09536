"""Published models can be fine-tuned, and the training examples reach their accuracy."""

import re
import subprocess
import sys

import numpy as np
import pytest
from published import DATA, MODELS, load

import recurra
from support.audio import EXAMPLES
from support.oracles import assert_close, run_onnxruntime


@pytest.mark.parametrize("name", MODELS)
def test_gradients_predict_what_onnxruntime_sees_of_the_saved_model(name):
    model, feeds = load(name)
    output = run_onnxruntime(model, feeds)[0].astype(np.float64)
    target = 0.5 * output + 0.1 * output.std() + 0.2 * np.abs(output).mean()

    def loss_of(saved):
        return np.mean((run_onnxruntime(saved, feeds)[0] - target) ** 2)

    trainer = recurra.Trainer(model, threads=1)
    loss, weights = trainer.evaluate(feeds, target), trainer.get_weights()
    assert_close(loss, loss_of(model), 1e-3)
    gradients = trainer.gradients(feeds, target)
    # Each weight moves so as to account for an equal part of a change of 0.2% in the loss: far
    # above float32's noise, and small enough for the loss to be nearly linear.
    squares = {name: np.sum(g.astype(np.float64) ** 2) for name, g in gradients.items()}
    moving = [name for name, square in squares.items() if square > 1e-4 * max(squares.values())]
    moves = {n: 2e-3 * loss / len(moving) / squares[n] * gradients[n] for n in moving}
    seen = predicted = 0
    for sign in (1, -1):
        # The prediction is for the weights as float32 rounds them.
        moved = {n: (weights[n] + sign * move).astype(np.float32) for n, move in moves.items()}
        predicted += sign * sum(np.sum((moved[n] - weights[n]) * gradients[n]) for n in moved)
        trainer.set_weights(moved)
        seen += sign * loss_of(trainer.serialize())
    assert predicted > 3e-3 * loss
    assert seen == pytest.approx(predicted, rel=0.02)


def test_an_ocr_model_learns_a_new_reading_with_ctc():
    model, feeds = load("ppocr_en_number_rec")
    options = {"probabilities": True, "batch_first": True}
    trainer = recurra.Trainer(model, "ctc", recurra.optim.Adam(1e-3), 5, loss_options=options)
    assert not [name for name in trainer.trainable if re.search("mean|variance", name)]
    rows = len(feeds["x"])
    for _ in range(40):
        trainer.step(feeds, [[5, 12, 12, 30]] * rows)
    for best in run_onnxruntime(trainer.serialize(), feeds)[0].argmax(-1):
        runs = best[np.diff(best, prepend=-1) != 0]
        assert runs[runs != 0].tolist() == [5, 12, 12, 30]


def test_a_voice_detector_learns_with_its_state_carried():
    model, feeds = load("silero_vad_v6")
    state = MODELS["silero_vad_v6"]["state"]
    trainer = recurra.Trainer(model, "bce", recurra.optim.Adam(1e-4), state=state)
    later = {name: feed for name, feed in feeds.items() if name not in state.values()}
    speech = np.ones((len(feeds["input"]), 1))
    before = trainer.step(feeds, speech)
    losses = [trainer.step(later, speech) for _ in range(30)]
    assert losses[-1] < 0.2 * before


@pytest.mark.parametrize(
    ("script", "options", "least"),
    [
        ("vowels.py", [], 95),
        ("tagger.py", ["--epochs", "1"], 80),
        ("mamba.py", ["--epochs", "1"], 35),
    ],
)
def test_an_example_reaches_its_accuracy(script, options, least):
    command = [sys.executable, EXAMPLES / "training" / script, DATA, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"Recurra: ([\d.]+)%", result.stdout)[1]) >= least
