"""`recurra train` and `recurra demo`."""

import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import recurra
from recurra._cli import arrays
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
    ("ending", "option", "checkpoint"),
    [
        (signal.SIGINT, "", "out.checkpoint.onnx"),
        (signal.SIGTERM, "--checkpoint out.onnx", "out.onnx"),
        (signal.SIGHUP, "--checkpoint last.onnx", "last.onnx"),
    ],
)
def test_a_signal_saves_the_model_and_a_checkpoint_to_resume(folder, ending, option, checkpoint):
    arguments = f"train model.onnx data.npz -o out.onnx --batch-size 3 --epochs 99999999 {option}"
    command = [*COMMAND, *arguments.split()]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as process:
        assert b"epoch 1/" in process.stderr.readline()
        process.stderr.close()  # as a terminal that hangs up does
        process.send_signal(ending)
        process.wait(timeout=60)
    assert process.returncode == 128 + ending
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
        ("data.npz -o /proc/out.onnx", "cannot write"),
        ("data.npz -o ./data.npz", "is an input"),
        ("x.npy target=y.npy --checkpoint y.npy", "is an input"),
        ("data.npz -o model.onnx", "is an input"),
        ("data.npz -o m.png --plot m.png", "would overwrite"),
        ("data.npz --warmup 1", "for the cosine"),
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


def trained_for(epochs, **options):
    trainer = recurra.Trainer(recurrent_model())
    trainer.fit(*sequences(), epochs, progress=False, **options)
    return trainer


def test_train_takes_a_share_a_schedule_and_metrics(folder):
    flags = "--validation 0.3 --schedule cosine --warmup 1 --metric mae --keep-best --epochs 3"
    result = run(folder, f"train model.onnx data.npz {flags}")
    assert "val_mae" in result.stderr
    wanted = trained_for(3, validation=0.3, schedule=recurra.optim.Cosine(1), keep_best=True)
    assert (folder / "model.trained.onnx").read_bytes() == wanted.serialize()


def test_one_file_as_checkpoint_and_output_resumes(folder):
    run(folder, "train model.onnx data.npz --epochs 1 --checkpoint f.onnx -o f.onnx")
    run(folder, "train f.onnx data.npz --resume --epochs 2 -o f.onnx")
    assert_same_weights(recurra.Trainer.resume(folder / "f.onnx"), trained_for(2))


def test_a_checkpoint_that_cannot_be_written_goes_beside_the_model(folder):
    result = run(folder, "train model.onnx data.npz --checkpoint /proc/c.onnx -o out.onnx")
    assert "Checkpoints go to out.checkpoint.onnx" in result.stderr.splitlines()[0]
    assert_same_weights(recurra.Trainer(folder / "out.onnx"), trained_for(10))
    assert recurra.Trainer.resume(folder / "out.checkpoint.onnx").epochs == 10


def test_a_folder_that_goes_during_the_run_loses_no_training(folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))
    (folder / "gone").mkdir()
    arguments = "train model.onnx data.npz -o gone/out.onnx --epochs 99999999"
    command = [*COMMAND, *arguments.split()]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "epoch 1/" in line)
        shutil.rmtree(folder / "gone")
        process.terminate()
        (kept,) = re.findall('The work is kept in "(.*)"', process.stderr.read())
    assert recurra.Trainer.resume(kept).epochs > 0


def test_a_log_that_cannot_be_written_stops_nothing(folder):
    with Path("/dev/full").open("w") as full:
        command = [*COMMAND, "train", "model.onnx", "data.npz"]
        subprocess.run(command, cwd=folder, stdout=full, stderr=full, timeout=120, check=True)
    assert_same_weights(recurra.Trainer(folder / "model.trained.onnx"), trained_for(10))


def test_a_models_external_weights_are_an_input_too(folder):
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 100}
    onnx.save(recurrent_model(), folder / "model.onnx", **options)
    assert "is an input" in run(folder, "train model.onnx data.npz -o weights.bin").stderr


@pytest.mark.parametrize("names", [("X", "y"), ("audio", "labels"), ("arr_0", "arr_1"), ("a", "b")])
def test_the_one_input_may_have_another_name_if_that_leaves_no_doubt(folder, names):
    feeds, target = sequences()
    np.savez(folder / "data.npz", **{names[1]: target, names[0]: feeds["x"]})
    result = run(folder, "train model.onnx data.npz")
    if names == ("a", "b"):
        assert "one more array, the target" in result.stderr
    else:
        assert_same_weights(recurra.Trainer(folder / "model.trained.onnx"), trained_for(10))


@pytest.mark.parametrize("method", ["STORED", "DEFLATED", "BZIP2", "LZMA"])
def test_a_damaged_archive_gets_a_message(folder, method, monkeypatch):
    monkeypatch.setattr(arrays, "_MOST_LOADED_BYTES", 0)
    path = folder / "damaged.npz"
    with zipfile.ZipFile(path, "w", getattr(zipfile, f"ZIP_{method}")) as archive:
        archive.write(folder / "x.npy", "x.npy")
    contents = bytearray(path.read_bytes())
    contents[200:300] = bytes(100)
    path.write_bytes(contents)
    with pytest.raises(recurra.Error, match="damaged.npz. is damaged"):
        arrays.read_arrays(path, maps=True)


def test_large_arrays_stay_in_their_files(folder, monkeypatch):
    monkeypatch.setattr(arrays, "_MOST_LOADED_BYTES", 0)
    feeds, target = sequences()
    np.savez(folder / "data.npz", x=np.asfortranarray(feeds["x"]), y=target.astype(">f4"))
    read = arrays.read_arrays(folder / "data.npz", maps=True)
    alone = arrays.read_arrays(folder / "x.npy", maps=True)
    assert all(isinstance(array, np.memmap) for array in (alone, *read.values()))
    for x in (read["x"], alone):
        trainer = recurra.Trainer(recurrent_model())
        trainer.fit(x, read["y"], progress=False)
        assert_same_weights(trainer, trained_for(1))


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
