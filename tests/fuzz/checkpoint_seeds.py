"""Checkpoints as seeds, which between them hold every kind of loss, moment and carried state."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import recurra
from recurra import optim
from support import merged_biases
from support.training import recurrent_model, sequences

STEPS, ROWS, CLASSES = 6, 3, 4


def _settings():
    """Trainer's arguments, the model's element type, and the feeds that make the target."""
    rng = np.random.default_rng(0)
    numbers = {"target": rng.random((STEPS, ROWS, CLASSES), np.float32)}
    mask = {"mask": rng.random((STEPS, ROWS), np.float32)}
    classes = {"target": rng.integers(CLASSES, size=(STEPS, ROWS))}
    labels = {
        "target": rng.integers(1, CLASSES, (ROWS, 2)),
        "input_lengths": np.array([6, 5, 4]),
        "target_lengths": np.array([2, 1, 2]),
    }
    weighted = {"weight": [1, 2, 3, 4], "label_smoothing": 0.1}
    groups = [{"params": ["head*"], "lr": 0.1, "centered": True}]
    return [
        ({"loss": "mse", "optimizer": optim.Adam(amsgrad=True), "state": True}, "f4", numbers),
        ({"loss": "l1", "optimizer": optim.SGD(0.1, momentum=0.9)}, "f2", numbers | mask),
        ({"loss": "bce_with_logits", "recompute": True, "clip_norm": 1}, "f8", numbers | mask),
        ({"loss": "cross_entropy", "loss_options": weighted, "outline": True}, "f4", classes),
        ({"loss": "ctc", "optimizer": optim.AdamW()}, "f4", labels),
        ({"loss": "mse", "optimizer": optim.RMSprop(groups=groups)}, "f8", numbers),
        ({"loss": "mse", "optimizer": optim.LAMB(), "accumulate": 2}, "f4", numbers),
        ({"loss": "huber", "loss_options": {"delta": 0.1}}, "f4", numbers | mask),
        ({"loss": "quantile", "loss_options": {"quantiles": 0.9}}, "f4", numbers),
    ]


def checkpoint_models():
    """Yields each checkpoint, or model to train, with the feeds and the target of its next step."""
    for options, dtype, judged in _settings():
        model = recurrent_model(outputs=CLASSES, dtype=dtype, dropout=0.25)
        feeds, _ = sequences(ROWS, STEPS, dtype=dtype)
        trainer = recurra.Trainer(model, **options)
        target = tuple(judged.values()) if options["loss"] == "ctc" else judged["target"]
        trainer.step(feeds, target, mask=judged.get("mask"))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "checkpoint.onnx")
            trainer.checkpoint(path)
            yield onnx.load(path), feeds | judged
    # Splitting weights in subgraphs, and mending a file on loading, edit the model's bytes.
    feeds = {"x": merged_biases.X, "target": merged_biases.TARGET}
    yield merged_biases.merged_model(), feeds
    yield onnx.load(merged_biases.STRAY_INPUTS), feeds
