"""Checkpoints of every format version stay readable.

Running this file writes the sample of the newest version. Never write over a released one.
"""

from pathlib import Path

import onnx
import pytest

import recurra
from support import merged_biases
from support.merged_biases import STRAY_INPUTS
from support.oracles import assert_close, run_onnxruntime
from support.training import recurrent_model, sequences


def data(version):
    feeds, target = sequences(dtype="f2")
    return feeds, target if version < 3 else {"y": target, "z": target}


def sample(version):
    return Path(__file__).with_name(f"checkpoint_v{version}.onnx")


def train_sample(version):
    """A run with every kind of stored state: moments, exact weights, carried state, Dropout; and
    from version 2 on, groups and a sum of gradients that waits for its update; and in version 3,
    a list of losses and a tie."""
    model = recurrent_model(hidden=2, dtype="f2", dropout=0.25)
    options = {"optimizer": recurra.optim.AdamW(0.02, amsgrad=True)}
    if version >= 2:
        groups = [{"params": ["head*"], "lr": 0.005, "centered": True}]
        optimizer = recurra.optim.RMSprop(alpha=0.9, eps=1e-3, momentum=0.5, groups=groups)
        options = {"optimizer": optimizer, "accumulate": 2}
    if version >= 3:
        bias = next(tensor for tensor in model.graph.initializer if tensor.name == "head_bias")
        model.graph.initializer.add().CopyFrom(bias)
        model.graph.initializer[-1].name = "again"
        model.graph.node.append(onnx.helper.make_node("Add", ["y", "again"], ["z"]))
        options |= {"loss": {"y": "huber", "z": "quantile"}, "loss_weights": {"z": 0.5}}
        options |= {"loss_options": {"y": {"delta": 0.1}, "z": {"quantiles": 0.9}}}
        options |= {"tied": [["head_bias", "again"]]}
    trainer = recurra.Trainer(model, clip_norm=0.5, seed=9, frozen=["B"], state=True, **options)
    for _ in range(3):
        trainer.step(*data(version))
    return trainer


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_run_is_written_in_the_oldest_version_that_holds_it(version, tmp_path):
    train_sample(version).checkpoint(tmp_path / "now.onnx")
    now, then = (onnx.load(path) for path in (tmp_path / "now.onnx", sample(version)))
    assert now.metadata_props == then.metadata_props
    assert {(p.key, p.value) for p in now.metadata_props} >= {
        ("recurra.checkpoint/version", str(version))
    }


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_version_goes_on_as_the_run_that_wrote_it(version):
    resumed, repeated = recurra.Trainer.resume(sample(version)), train_sample(version)
    assert (resumed.steps, resumed.epochs) == (3, 0)
    assert (resumed.optimizer, resumed.trainable) == (repeated.optimizer, repeated.trainable)
    # The sample may come from a CPU that rounds differently.
    for _ in range(3):
        assert_close(resumed.step(*data(version)), repeated.step(*data(version)), 1e-5)
    for name, weight in repeated.get_weights().items():
        assert_close(resumed.get_weights()[name], weight, 1e-5, name)


def test_a_file_with_stray_inputs_runs_resumes_and_is_saved_without_them():
    feeds = {"x": merged_biases.X}
    # All is float64, so only the order of sums differs.
    (stored,) = recurra.Session(STRAY_INPUTS).run(None, feeds)
    assert_close(stored, merged_biases.output_after(2), 1e-10)
    trainer = recurra.Trainer.resume(STRAY_INPUTS)
    trainer.step(feeds, merged_biases.TARGET)
    onnx.checker.check_model(trainer.serialize())
    (saved,) = run_onnxruntime(trainer.serialize(), feeds)
    assert_close(saved, merged_biases.output_after(3), 1e-10)


@pytest.mark.parametrize("name", ["b", "x", "A~2"])
def test_any_other_input_too_many_is_refused(name):
    model = onnx.load(STRAY_INPUTS)
    model.graph.initializer.append(onnx.helper.make_tensor("A~2", onnx.TensorProto.DOUBLE, [], [0]))
    model.graph.node[-1].input[-1] = name
    with pytest.raises(recurra.Error, match="the condition must be the only input"):
        recurra.Session(model).run(None, {"x": merged_biases.X})


if __name__ == "__main__":
    train_sample(3).checkpoint(sample(3))
