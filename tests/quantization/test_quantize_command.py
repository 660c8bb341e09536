"""The command `recurra quantize`."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import recurra
from recurra import _cli
from support.oracles import assert_close, run_onnxruntime, run_recurra
from support.quantized import float_model, integer_steps
from support.sequence_models import sequence_model

# Each factor has 8 bits, and the error of a few layers adds up.
TOLERANCE = 3e-2


@pytest.fixture
def quantize(tmp_path, monkeypatch, capsys):
    """Quantises a model. Gives the report and the model written, or raises SystemExit."""
    monkeypatch.chdir(tmp_path)

    def command(model, feeds, line="feeds.npz"):
        onnx.save(model, "m.onnx")
        np.savez("feeds.npz", **feeds)
        monkeypatch.setattr(sys, "argv", ["recurra", "quantize", "m.onnx", *line.split()])
        try:
            _cli.main()
        except SystemExit as ending:
            if ending.code:
                raise
        return capsys.readouterr().out, onnx.load("m.int8.onnx")

    return command


@pytest.mark.parametrize(
    ("name", "steps"),
    [("causal", "Conv LSTM GRU MatMul"), ("image", "Conv LSTM MatMul"), ("text", "RNN MatMul")],
)
def test_the_file_runs_on_integers_with_the_error_reported(quantize, name, steps):
    model, feeds = float_model(name)
    report, small = quantize(model, feeds, "feeds.npz --convolutions")
    onnx.checker.check_model(small)
    assert integer_steps(small, feeds) == {f"Integer{op}" for op in steps.split()}
    got, wanted = run_recurra(small, feeds)[0], run_onnxruntime(model, feeds)[0]
    assert_close(got, wanted, TOLERANCE)
    reported = float(re.search(r"largest error ([^,]+),", report)[1])
    assert reported == pytest.approx(np.abs(got - wanted).max(), rel=0.06)  # It has two digits.
    assert small.ByteSize() < 0.8 * model.ByteSize()
    assert "Made up" not in report


@pytest.mark.parametrize("name", ["causal", "image", "text"])
def test_onnxruntime_runs_the_file_too(quantize, name):
    model, feeds = float_model(name)
    _, small = quantize(model, feeds, "feeds.npz --convolutions --reduce-range")
    assert_close(run_recurra(small, feeds)[0], run_onnxruntime(small, feeds)[0], TOLERANCE)


def test_the_file_streams(quantize):
    model, feeds = float_model("causal")
    report, small = quantize(model, feeds, "--shape 2,4,9")
    assert 'Made up: "x"' in report
    stream = recurra.Session(small).stream(time_axes={"x": 2})
    parts = [stream.step({"x": chunk})["y"] for chunk in np.split(feeds["x"], [1, 5], axis=2)]
    assert_close(np.concatenate(parts, axis=2), run_onnxruntime(model, feeds)[0], TOLERANCE)


def test_a_kept_node_stays_float(quantize):
    model, feeds = float_model("causal")
    _, small = quantize(model, feeds, "feeds.npz --keep s --keep m")
    assert integer_steps(small, feeds) == {"IntegerGRU"}


GRU = "t = Transpose<perm=[2,0,1]>(x)  {} = GRU<hidden_size=32>(t, w1x96x4, {})"
FORMS = {
    "weights_in_pieces": (
        "r = Concat<axis=1>(u1x32x32, w1x64x32) " + GRU.format("y", "r"),
        21,
    ),
    "in_branches": (
        f"""s = ReduceMax<keepdims=0>(x)  c = Greater(s, {{{{0.}}}})
        y = If<then_branch = a () => (float[] p) {{ {GRU.format("p", "u1x96x32")} }},
               else_branch = b () => (float[] q) {{ {GRU.format("q", "u1x96x32")} }}>(c)""",
        21,
    ),
    "before_scales_per_axis": (GRU.format("y", "u1x96x32"), 12),
    "before_dynamic_rounding": (GRU.format("y", "u1x96x32"), 9),
}


@pytest.mark.parametrize(("body", "opset"), FORMS.values(), ids=FORMS.keys())
def test_a_cell_is_found_and_stored_once(quantize, body, opset):
    model = sequence_model(body, opset=opset)
    feeds = {"x": np.random.default_rng(0).standard_normal((1, 4, 2), "f")}
    _, small = quantize(model, feeds)
    assert integer_steps(small, feeds) == {"IntegerGRU"}
    assert small.ByteSize() < 0.5 * model.ByteSize()
    assert_close(run_onnxruntime(small, feeds)[0], run_onnxruntime(model, feeds)[0], TOLERANCE)


def test_weights_that_a_loop_hands_on_are_found(quantize):
    model = sequence_model(
        """t = Transpose<perm=[2,0,1]>(x)  first = Mul(v1x32, {{0.}})
        y, kept = Loop<body = step (int64 i, bool go, float[] h, float[] r)
                                => (bool on, float[] next, float[] same) {
            on = Identity(go)  frame = Gather(t, i)  a = MatMul(frame, w4x32)
            b = MatMul(h, r)  c = Mul(b, {{.3}})  s = Add(a, c)  next = Tanh(s)  same = Identity(r)
        }>({{5}}, "", first, u32x32)"""
    )
    feeds = {"x": np.random.default_rng(0).standard_normal((1, 4, 5), "f")}
    _, small = quantize(model, feeds)
    assert integer_steps(small, feeds) == {"IntegerMatMul"}
    assert "u32x32" not in [tensor.name for tensor in small.graph.initializer]
    wanted = run_onnxruntime(model, feeds)[0]
    assert_close(run_recurra(small, feeds)[0], wanted, TOLERANCE)
    # Without VNNI, ONNX Runtime's own sums saturate on weights of 8 bits.
    _, small = quantize(model, feeds, "feeds.npz --reduce-range")
    assert_close(run_onnxruntime(small, feeds)[0], wanted, TOLERANCE)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--keep nothing", "'nothing' is no cell or product"),
        ("--keep s --keep r --keep m", "nothing to quantise.*--convolutions"),
        ("-o m.onnx", "is the model itself"),
        ("-o absent/m.onnx", "a folder that exists"),
    ],
)
def test_a_refusal_writes_nothing(quantize, line, words):
    model, feeds = float_model("causal")
    with pytest.raises(SystemExit, match=words):
        quantize(model, feeds, line)
    assert sorted(path.name for path in Path().iterdir()) == ["feeds.npz", "m.onnx"]
    assert onnx.load("m.onnx") == model
