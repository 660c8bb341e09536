import resource
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import recurra
from recurra import optim
from support.oracles import assert_close, run_onnxruntime
from support.training import assert_same_weights, recurrent_model, sequences

GROUPS = [{"params": ["head*"], "momentum": 0.5}, {"params": ["B", "head_bias"], "lr": 1 / 7}]
LAMB_GROUPS = [{"params": ["R"], "betas": (0.5, 0.6), "max_weight_norm": 0.1}]
SETTINGS = {
    "adam": ("f4", {"clip_norm": 0.1, "seed": 2**63 + 5}),
    "momentum": ("f8", {"optimizer": optim.SGD(0.1, 0.9, dampening=0.5), "loss": "l1"}),
    "float16": ("f2", {"optimizer": optim.AdamW(1e-4, amsgrad=True), "frozen": ["R"]}),
    "carried": ("f4", {"state": True, "loss_options": {"reduction": "sum"}, "recompute": True}),
    "classes": ("f4", {"loss": "cross_entropy", "loss_options": {"weight": [0.1, 1 / 3]}}),
    "rmsprop": ("f2", {"optimizer": optim.RMSprop(alpha=0.9, momentum=0.5, centered=True)}),
    "lamb": ("f4", {"optimizer": optim.LAMB(0.1, bias_correction=False, groups=LAMB_GROUPS)}),
    "groups": ("f8", {"optimizer": optim.SGD(0.1, groups=GROUPS)}),
    "accumulating": ("f4", {"accumulate": 4, "clip_norm": 0.1, "state": True}),
    "accumulating_sums": ("f2", {"accumulate": 2, "loss_options": {"reduction": "sum"}}),
}


@pytest.mark.parametrize("first_steps", [0, 3])
@pytest.mark.parametrize(("dtype", "options"), SETTINGS.values(), ids=SETTINGS)
def test_a_resumed_run_equals_the_unbroken_one(dtype, options, first_steps, tmp_path):
    path, data = tmp_path / "last.onnx", sequences(dtype=dtype)
    unbroken = recurra.Trainer(recurrent_model(dtype=dtype, dropout=0.3), **options)
    for _ in range(first_steps):
        unbroken.step(*data)
    unbroken.lr /= 3
    unbroken.checkpoint(path)
    for _ in range(3):
        resumed = recurra.Trainer.resume(path)
        assert resumed.optimizer == unbroken.optimizer
        assert resumed.step(*data) == unbroken.step(*data)
        resumed.checkpoint(path)
    assert_same_weights(resumed, unbroken)
    assert resumed.serialize() == unbroken.serialize()


def test_fit_resumes_its_order_and_its_patience(tmp_path):
    def start():
        return recurra.Trainer(recurrent_model(), optimizer=optim.Adam(0.02))

    feeds, target = sequences()
    options = {"batch_size": 3, "validation": (feeds, 0.3 * target), "patience": 4}
    unbroken = start()
    whole = unbroken.fit(feeds, target, 100, **options)
    first = start().fit(feeds, target, unbroken.epochs - 2, checkpoint=tmp_path / "c", **options)
    resumed = recurra.Trainer.resume(tmp_path / "c")
    rest = resumed.fit(feeds, target, 100, **options)
    assert (whole.stopped, rest.stopped) == ("early", "early")
    assert first["loss"] + rest["loss"] == whole["loss"]
    assert_same_weights(resumed, unbroken)


@pytest.fixture
def checkpoint(tmp_path):
    trainer = recurra.Trainer(recurrent_model(hidden=200))
    trainer.step(*sequences())
    trainer.checkpoint(tmp_path / "last.onnx")
    return tmp_path / "last.onnx"


def test_a_checkpoint_is_a_valid_model_and_a_save_sheds_its_extras(checkpoint):
    onnx.checker.check_model(checkpoint, full_check=True)
    feeds, target = sequences()
    (y,) = run_onnxruntime(checkpoint.read_bytes(), feeds)
    for trainer in (recurra.Trainer.resume(checkpoint), recurra.Trainer(checkpoint)):
        assert_close(trainer.evaluate(feeds, target), np.mean((y - target) ** 2), 1e-5)
        assert b"recurra.checkpoint" not in trainer.serialize()


def rewrite(path, key, value):
    model = onnx.load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    metadata[f"recurra.checkpoint/{key}"] = value
    onnx.helper.set_model_props(model, {k: v for k, v in metadata.items() if v is not None})
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("version", None, "plain model, not a checkpoint"),
        ("version", "4", "format version 4.*Upgrade"),
        ("version", "2", "damaged"),
        ("optimizer", "3", "damaged"),
        ("steps", "-1", "damaged"),
        ("seed", "1x", "damaged"),
        ("optimizer", "9", "damaged"),
        ("moments", "3", "damaged"),
        ("trainable", "1000000000000", "damaged"),
        ("trainable/0", "head_bias", "damaged"),
        ("optimizer/beta1", "7", "beta1"),
    ],
)
def test_a_file_that_cannot_be_resumed_is_refused(checkpoint, key, value, text):
    rewrite(checkpoint, key, value)
    with pytest.raises(recurra.Error, match=text):
        recurra.Trainer.resume(checkpoint)


@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("accumulate", "0", "accumulate is 0"),
        ("pending/steps", None, "damaged"),
        ("pending/steps", "1", "pending/sum/0.* is missing"),
        ("pending/terms", "nan", "damaged"),
        ("moments/0", "1", "damaged"),
        ("optimizer/groups", "3", "damaged"),
        ("optimizer/groups/0/weights/0", "nothing", "matches no trained tensor"),
    ],
)
def test_damage_to_what_version_2_adds_is_refused(tmp_path, key, value, text):
    trainer = recurra.Trainer(recurrent_model(), optimizer=optim.SGD(groups=GROUPS), accumulate=2)
    trainer.checkpoint(path := tmp_path / "last.onnx")
    rewrite(path, key, value)
    with pytest.raises(recurra.Error, match=text):
        recurra.Trainer.resume(path)


def test_the_moments_of_a_group_outlast_it(tmp_path):
    unbroken = recurra.Trainer(recurrent_model(), optimizer=optim.SGD(0.1, groups=GROUPS))
    unbroken.step(*sequences())
    unbroken.optimizer = optim.SGD(0.1, momentum=0.9, dampening=0.5)
    unbroken.checkpoint(tmp_path / "last.onnx")
    resumed = recurra.Trainer.resume(tmp_path / "last.onnx")
    for trainer in (resumed, unbroken):
        trainer.step(*sequences())
    assert_same_weights(resumed, unbroken)


def test_a_write_that_runs_out_of_room_leaves_the_last_file_whole(checkpoint):
    before, trainer = checkpoint.read_bytes(), recurra.Trainer.resume(checkpoint)
    trainer.step(*sequences())
    # To a writer, this limit is a disk that fills up: a short write, then an error.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(recurra.Error, match="last.onnx"):
            trainer.checkpoint(checkpoint)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoint.read_bytes() == before
    assert list(checkpoint.parent.iterdir()) == [checkpoint]
    trainer.checkpoint(checkpoint)
    assert recurra.Trainer.resume(checkpoint).steps == 2


WRITE_FOR_EVER = """
import sys, recurra
trainer = recurra.Trainer.resume(sys.argv[1])
print(flush=True)
while True:
    trainer.checkpoint(sys.argv[1])
"""


def test_a_kill_during_a_write_leaves_the_last_file_whole(checkpoint):
    before = checkpoint.read_bytes()
    for seconds in (0.002, 0.011, 0.023, 0.05):
        command = [sys.executable, "-c", WRITE_FOR_EVER, checkpoint]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            time.sleep(seconds)
            writer.kill()
        assert writer.returncode == -signal.SIGKILL
        assert checkpoint.read_bytes() == before
