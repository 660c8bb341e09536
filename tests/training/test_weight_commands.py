"""Losses and the choice of weights on the command line."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import recurra
from recurra._cli.loss_arguments import loss_arguments
from support.models import parse_model

RNG = np.random.default_rng(0)
X = RNG.standard_normal((12, 3)).astype("f")
TARGETS = {"y": X[:, :2].cumsum(1), "c": (X[:, :2] > 0).astype("f")}


def run(folder, *arguments):
    command = [sys.executable, "-m", "recurra", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def folder(tmp_path):
    model = parse_model("""g (float[n,3] x) => (float[n,2] y, float[n,2] c) {
        scaled = Mul(x, g) h = MatMul(scaled, W) y = MatMul(h, A) c = MatMul(h, B) }""")
    head = RNG.standard_normal((4, 2))
    constants = {"g": RNG.uniform(1, 2, 3), "W": RNG.standard_normal((3, 4)), "A": head, "B": head}
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype("f"), name))
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path


def test_inspect_and_train_show_what_is_trained_and_what_was_guessed(folder):
    np.savez(folder / "d.npz", x=X, y=TARGETS["y"])
    for text in (run(folder, "inspect", "m.onnx"), run(folder, "train", "m.onnx", "d.npz")):
        assert "Trained: 20 values in 2 tensors" in text
        assert "Not trained: 11 values in 2 tensors" in text and "does not reach the loss" in text
        assert text.count('may be parameters: "g"') == 1
    assert "--train NAME" in text


def test_train_takes_several_losses_and_ties_and_keeps_one_output(folder):
    mask = np.arange(12) % 3 > 0
    np.savez(folder / "d.npz", x=X, **TARGETS, **{"mask.c": mask})
    options = "--loss y=huber:delta=0.5 --loss c=0.3*bce_with_logits:pos_weight=[2,3] --tie A,B"
    options += " --train * --train g --keep-output c --batch-size 5 --epochs 2 --metric mae"
    assert "warning" not in run(folder, "train", "m.onnx", "d.npz", *options.split())
    wanted = recurra.Trainer(
        folder / "m.onnx",
        {"y": "huber", "c": "bce_with_logits"},
        trainable=["*", "g"],
        loss_options={"y": {"delta": 0.5}, "c": {"pos_weight": [2, 3]}},
        loss_weights={"c": 0.3},
        tied=[["A", "B"]],
    )
    wanted.fit(X, TARGETS, 2, 5, mask={"c": mask}, progress=False)
    assert wanted.trainable == ["A", "W", "g"]
    assert (folder / "m.trained.onnx").read_bytes() == wanted.serialize(outputs=["c"])


@pytest.mark.parametrize(
    ("text", "output", "name", "options"),
    [
        ("bce_with_logits", None, "bce_with_logits", {}),
        ("huber:delta=1", None, "huber", {"delta": 1}),
        ("Identity:0=l1:reduction=sum", "Identity:0", "l1", {"reduction": "sum"}),
        ("quantile:quantiles=[0.1, 0.9]", None, "quantile", {"quantiles": [0.1, 0.9]}),
        (
            "gaussian_nll:variance=v,full=true",
            None,
            "gaussian_nll",
            {"variance": "v", "full": True},
        ),
        ("mean:0=mse", "mean:0", "mse", {}),
    ],
)
def test_the_forms_of_one_loss(text, output, name, options):
    assert loss_arguments([text]) == {"loss": name, "loss_options": options, "output": output}


@pytest.mark.parametrize("texts", [["huber:"], ["huber:delta=x"], ["mse", "l1"], ["y=mse", "y=l1"]])
def test_a_loss_that_cannot_be_read_is_refused(texts):
    with pytest.raises(recurra.Error, match="OUTPUT="):
        loss_arguments(texts)
