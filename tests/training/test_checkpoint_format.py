"""Checkpoints of every format version stay readable.

Running this file writes the sample of the current version. Never write over a released one.
"""

from pathlib import Path

import recurra
from support.oracles import assert_close
from support.training import recurrent_model, sequences

SAMPLE = Path(__file__).with_name("checkpoint_v1.onnx")
DATA = sequences(dtype="f2")


def train_sample():
    """A run with every kind of stored state: moments, exact weights, carried state, Dropout."""
    model = recurrent_model(hidden=2, dtype="f2", dropout=0.25)
    optimizer = recurra.optim.AdamW(0.02, amsgrad=True)
    trainer = recurra.Trainer(model, "mse", optimizer, 0.5, seed=9, frozen=["B"], state=True)
    for _ in range(3):
        trainer.step(*DATA)
    return trainer


def test_version_1_goes_on_as_the_run_that_wrote_it():
    resumed, repeated = recurra.Trainer.resume(SAMPLE), train_sample()
    assert (resumed.steps, resumed.epochs) == (3, 0)
    assert (resumed.optimizer, resumed.trainable) == (repeated.optimizer, repeated.trainable)
    # The sample may come from a CPU that rounds differently.
    for _ in range(3):
        assert_close(resumed.step(*DATA), repeated.step(*DATA), 1e-5)
    for name, weight in repeated.get_weights().items():
        assert_close(resumed.get_weights()[name], weight, 1e-5, name)


if __name__ == "__main__":
    train_sample().checkpoint(SAMPLE)
