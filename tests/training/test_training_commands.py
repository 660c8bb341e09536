"""`recurra train` and `recurra demo`."""

import re
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import recurra
from support.training import assert_same_weights, recurrent_model, sequences

COMMAND = [sys.executable, "-m", "recurra"]


def run(folder, arguments, command=COMMAND):
    return subprocess.run(
        [*command, *arguments.split()], cwd=folder, capture_output=True, text=True, timeout=120
    )


@pytest.fixture
def folder(tmp_path):
    feeds, target = sequences()
    onnx.save(recurrent_model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **feeds, y=target)
    np.save(tmp_path / "x.npy", feeds["x"])
    np.save(tmp_path / "y.npy", target)
    return tmp_path


def test_train_does_what_fit_does(folder):
    result = run(
        folder,
        "train model.onnx x.npy y.npy --loss l1 --optimizer sgd --lr 0.1 --momentum 0.9 --epochs 3 "
        "--batch-size 4 --clip-norm 0.5 --freeze R --seed 7 --validation data.npz --plot loss.svg",
    )
    assert result.returncode == 0, result.stderr
    optimizer = recurra.optim.SGD(0.1, momentum=0.9)
    wanted = recurra.Trainer(recurrent_model(), "l1", optimizer, 0.5, seed=7, frozen=["R"])
    wanted.fit(*sequences(), epochs=3, batch_size=4)
    assert (folder / "model.trained.onnx").read_bytes() == wanted.serialize()
    assert "epoch 3/3" in result.stderr and "<svg" in (folder / "loss.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "kind", "options"),
    [
        ("rmsprop --momentum 0.5 --group B:centered=true", "RMSprop", {"centered": True}),
        ("lamb --group B:betas=[0.5,0.6],lr=1e-2", "LAMB", {"betas": (0.5, 0.6), "lr": 0.01}),
    ],
)
def test_train_takes_groups_and_accumulation_and_resumes_them(folder, flags, kind, options):
    for arguments in (
        f"model.onnx --optimizer {flags} --group head*:weight_decay=0.5 --accumulate 2 --epochs 1",
        "last.onnx --resume --epochs 3",
    ):
        result = run(folder, f"train {arguments} data.npz --batch-size 2 --checkpoint last.onnx")
        assert result.returncode == 0, result.stderr
    groups = [{"params": ["B"], **options}, {"params": ["head*"], "weight_decay": 0.5}]
    common = {"momentum": 0.5} if kind == "RMSprop" else {}
    optimizer = getattr(recurra.optim, kind)(**common, groups=groups)
    wanted = recurra.Trainer(recurrent_model(), optimizer=optimizer, accumulate=2)
    wanted.fit(*sequences(), epochs=3, batch_size=2)
    assert_same_weights(recurra.Trainer(folder / "last.trained.onnx"), wanted)


@pytest.mark.parametrize("group", ["B", "B:lr", "lr=1", "B:lr=fast", "B:lr=1=2"])
def test_a_malformed_group_is_refused(folder, group):
    result = run(folder, f"train model.onnx data.npz --group {group}")
    assert result.returncode == 1 and "a colon and its settings" in result.stderr


@pytest.mark.parametrize(
    ("option", "checkpoint"), [("", "out.checkpoint.onnx"), ("--checkpoint out.onnx", "out.onnx")]
)
def test_ctrl_c_saves_the_model_and_a_checkpoint_to_resume(folder, option, checkpoint):
    arguments = f"train model.onnx data.npz -o out.onnx --batch-size 3 --epochs 99999999 {option}"
    command = [*COMMAND, *arguments.split()]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as process:
        assert b"epoch 1/" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 130
    kept = recurra.Trainer.resume(folder / checkpoint)
    assert_same_weights(kept, recurra.Trainer(folder / "out.onnx"))

    epochs = kept.epochs + 2
    options = f"--resume -o out.onnx --batch-size 3 --epochs {epochs}"
    assert run(folder, f"train {checkpoint} data.npz {options}").returncode == 0
    unbroken = recurra.Trainer(recurrent_model())
    unbroken.fit(*sequences(), epochs=epochs, batch_size=3, progress=False)
    assert_same_weights(unbroken, recurra.Trainer(folder / "out.onnx"))


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("x.npy", "one more array, the target"),
        ("data.npz -o nowhere/out.onnx", "folder that exists"),
        ("data.npz --plot loss.xyz", "png"),
        ("data.npz --resume", "not a checkpoint"),
        ("data.npz --resume --loss l1", "only --lr"),
        ("data.npz --momentum 0.9", "for sgd"),
    ],
)
def test_train_explains_a_mistake(folder, arguments, text):
    result = run(folder, f"train model.onnx {arguments}")
    assert result.returncode == 1
    assert text in result.stderr and "Traceback" not in result.stderr


def test_the_demo_learns_and_agrees_with_onnxruntime(tmp_path):
    result = run(tmp_path, "demo --steps 100")
    assert result.returncode == 0, result.stderr
    # Guessing by the letters' frequencies alone has a loss above 3.
    assert float(re.search(r"loss ([\d.]+)", result.stderr)[1]) < 2.5
    assert "The class " in result.stdout and "ONNX Runtime gives the same" in result.stdout
    onnx.checker.check_model(tmp_path / "recurra-demo.onnx", full_check=True)


def test_the_demo_checks_its_output_path_before_it_trains(tmp_path):
    result = run(tmp_path, "demo --steps 2 -o nowhere/m.onnx")
    assert "folder that exists" in result.stderr and not result.stdout


def test_the_demo_needs_neither_pytorch_nor_onnxruntime(tmp_path):
    program = (
        "import sys; sys.modules.update(torch=None, onnxruntime=None); "
        "from recurra._cli import main; main()"
    )
    result = run(tmp_path, "demo --steps 2 -o m.onnx", [sys.executable, "-c", program])
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "m.onnx").exists()
