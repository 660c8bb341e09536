"""The commands `recurra run` and `recurra inspect`."""

import io
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from recurra import _cli
from support.models import make_model, parse_model
from support.sequence_models import cell, sequence_model

A = np.arange(12, dtype=np.float32).reshape(3, 4)
B = np.ones((3, 4), np.float32)


@pytest.fixture
def recurra_command(tmp_path, monkeypatch, capsys):
    """Runs in a folder with a model of a - b and a + b. Gives the output, or raises SystemExit."""
    monkeypatch.chdir(tmp_path)
    nodes = [
        helper.make_node("Sub", ["a", "b"], ["file"]),
        helper.make_node("Add", ["a", "b"], ["x/sum:0"]),
    ]
    onnx.save(make_model(nodes, {"a": A, "b": B}, ["file", "x/sum:0"]), "m.onnx")
    np.save("a.npy", A)
    np.save("b.npy", B)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["recurra", *line.split()])
        try:
            _cli.main()
        except SystemExit as ending:
            if ending.code:
                raise
        return capsys.readouterr().out

    return command


@pytest.mark.parametrize(
    "inputs", ["both.npz", "a.npy b.npy", "b=b.npy a=a.npy", "b.npy a=a.npy", "b.npy other.npz"]
)
def test_run_takes_inputs_in_every_form(recurra_command, inputs):
    np.savez("both.npz", b=B, a=A)
    np.savez_compressed("other.npz", a=np.asfortranarray(A.astype(">f8")))
    printed = recurra_command(f"run m.onnx {inputs} -o out.npz")
    assert re.search(r"file +float32 +\[3, 4\] +min -1, mean 4.5, max 10", printed)
    with np.load("out.npz") as outputs:
        np.testing.assert_array_equal(outputs["file"], A - B, strict=True)
        np.testing.assert_array_equal(outputs["x/sum:0"], A + B, strict=True)


def test_run_writes_one_output_as_npy(recurra_command):
    recurra_command("run m.onnx a.npy b.npy --select x/sum:0 -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), A + B)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("name", ["trap.npz", "trap.npy"])
def test_nothing_is_unpickled(recurra_command, name):
    trap = np.array([Trap()], object)
    np.savez("trap.npz", a=trap)
    np.save("trap.npy", trap)
    with pytest.raises(SystemExit, match="pickled Python objects"):
        recurra_command(f"run m.onnx {name} b.npy")
    assert not Path("unpickled").exists()


MISTAKES = {
    "a.npy": '"b" is missing',
    "a.npy b.npy a.npy": "more .npy files than inputs",
    "c=a.npy": 'no input named "c"',
    "a=a.npy a=b.npy": '"a" is given twice',
    "gone.npy": "No such file",
    "table.csv": "not a .npy or .npz file",
    "cut.npy": "truncated",
    "cut.npz": "damaged",
    "claims_terabytes.npz": "truncated",
    "words.npy": "Save an array of real numbers",
    "a.npy b.npy --max-tensor-bytes 8": "max_tensor_bytes",
    "a.npy b.npy -o out.npy": "choose one with --select",
    "a.npy b.npy -o out.txt": "ends in .npz or .npy",
    "a.npy b.npy -o nowhere/out.npz": "cannot write",
}


@pytest.mark.parametrize(("arguments", "cause"), MISTAKES.items(), ids=list(MISTAKES))
def test_mistakes_are_plain_errors(recurra_command, arguments, cause):
    Path("table.csv").write_text("1,2\n")
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    np.save("words.npy", ["one"])
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
    )
    with zipfile.ZipFile("claims_terabytes.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    Path("cut.npz").write_bytes(Path("claims_terabytes.npz").read_bytes()[:-30])
    with pytest.raises(SystemExit, match=f"error: .*{re.escape(cause)}"):
        recurra_command(f"run m.onnx {arguments}")


def save_gru():
    inputs = "float[B,4,T] x, float[1,B,3] h0"
    onnx.save(
        sequence_model(cell("GRU", 3, ', "", h0'), "y;float[1,B,3] h", inputs=inputs), "gru.onnx"
    )


def test_inspect(recurra_command):
    save_gru()
    printed = " ".join(recurra_command("inspect gru.onnx").split())
    assert "Parameters 81 " in printed
    assert "Inputs x float32 [B, 4, T] h0 float32 [1, B, 3] Outputs y float32 any shape" in printed
    assert "Cells GRU forward hidden 3" in printed
    assert 'session.stream(state={"h": "h0"})' in printed
    assert "Missing ops none" in printed


def test_profile_times_each_step(recurra_command):
    save_gru()
    np.save("x.npy", np.ones((1, 4, 7)))
    printed = recurra_command("inspect gru.onnx x.npy --profile")
    steps = printed.partition("Steps of the plan")[2].partition("Time by op")[0]
    assert "[1, 4, 7]" in printed
    assert "GRU" in steps
    assert sum(map(float, re.findall(r"([\d.]+)%", steps))) == pytest.approx(100, abs=1)


def test_inspect_serves_a_model_that_cannot_run(recurra_command):
    nodes = [
        helper.make_node("Tokenizer", ["text"], ["t"], domain="com.example"),
        helper.make_node("Frobnicate", ["t"], ["y"]),
    ]
    model = make_model(nodes, {}, ["y"])
    model.graph.input.append(helper.make_tensor_value_info("text", TensorProto.STRING, [1]))
    onnx.save(model, "odd.onnx")
    printed = " ".join(recurra_command("inspect odd.onnx").split())
    assert "Missing ops Frobnicate com.example.Tokenizer" in printed
    assert 'input "text": element type string is not supported' in printed


@pytest.mark.parametrize("line", ["inspect evil.onnx --profile", "run evil.onnx a.npy -o out.npz"])
def test_names_stay_text(recurra_command, line):
    evil = "\x1b]0;title\x07[bold]\u202e\x9b\r"
    node = helper.make_node("Neg", [f"in{evil}"], [f"out{evil}"], name=evil)
    model = make_model([node], {f"in{evil}": A}, [f"out{evil}"])
    model.producer_name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = evil
    onnx.save(model, "evil.onnx")
    printed = recurra_command(line)
    assert r"out\x1b]0;title\x07[bold]\u202e\x9b\r" in printed
    assert printed.replace("\n", "").isprintable()


def save_scaler():
    text = """g (float[3, 4] a, int64 sr, float[1] gain, bool flip) => (y) {
        rate = Cast<to = 1>(sr)  b = Mul(a, gain)  c = Add(b, rate)  d = Neg(c)
        y = Where(flip, d, c) }"""
    onnx.save(parse_model(text), "scaler.onnx")


def test_numbers_are_given_inline(recurra_command):
    save_scaler()
    recurra_command("run scaler.onnx sr=16000 a.npy gain=-5e-1 flip=True -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -(A * -0.5 + 16000), strict=True)
    assert re.search(r"sr +int64 +\[\]", recurra_command("inspect scaler.onnx sr=8e3 --profile"))


INLINE_MISTAKES = {
    "sr=1.5": '"sr" is int64, which cannot hold 1.5',
    "sr=nan": "cannot hold nan",
    f"sr={2**63}": "cannot hold",
    "gain=1e60": "cannot hold",
    "flip=2": "cannot hold",
    "rate=1": 'no input named "rate"',
    "sr=1 sr=2": '"sr" is given twice',
    "a=1 a=a.npy": '"a" is given twice',
}


@pytest.mark.parametrize(("arguments", "cause"), INLINE_MISTAKES.items(), ids=list(INLINE_MISTAKES))
def test_inline_mistakes_are_plain_errors(recurra_command, arguments, cause):
    save_scaler()
    with pytest.raises(SystemExit, match=f"error: .*{re.escape(cause)}"):
        recurra_command(f"run scaler.onnx {arguments}")


def cell_over(shape, direction="forward"):
    count = 2 if direction == "bidirectional" else 1
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"], perm=[1, 0, 2]),
        helper.make_node("RNN", ["t", "w", "r"], ["y"], hidden_size=1, direction=direction),
    ]
    weights = {"w": np.ones((count, 1, 2), "f"), "r": np.ones((count, 1, 1), "f")}
    model = make_model(nodes, {}, ["y"], weights)
    model.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, shape))
    return model


STREAMS = {
    "open": (cell_over(["B", "T", 2]), 'axis 1 of "x": session.stream(time_axes={"x": 1})'),
    "fixed_length": (cell_over(["B", 9, 2]), 'session.stream(time_axes={"x": 1})'),
    "bidirectional": (
        cell_over(["B", "T", 2], "bidirectional"),
        'Not along axis 1 of "x": RNN node',
    ),
    "looks_ahead": (
        parse_model("g (float[1,1,T] x) => (y) { y = MaxPool<kernel_shape=[3]>(x) }"),
        'looking 2 ahead: session.stream(time_axes={"x": 2}, delay=True)',
    ),
    "stateless": (parse_model("g (float[T] x) => (y) { y = Neg(x) }"), "nothing to carry"),
}


@pytest.mark.parametrize(("model", "verdict"), STREAMS.values(), ids=STREAMS.keys())
def test_inspect_says_how_a_model_streams(recurra_command, model, verdict):
    onnx.save(model, "s.onnx")
    printed = " ".join(recurra_command("inspect s.onnx").partition("Streaming")[2].split())
    assert verdict in printed
    assert printed.startswith("Yes" if "session.stream" in verdict else "No.")
    assert printed.count("session.stream") == verdict.count("session.stream")
