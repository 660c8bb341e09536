"""Weights that a loop carries, as those of a Keras cell are after tf2onnx."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import recurra
from support.models import parse_model
from support.oracles import assert_close, run_onnxruntime
from support.pages import ROOT, code_blocks

pytestmark = pytest.mark.filterwarnings("error:the file does not show")

RNG = np.random.default_rng(0)
X, TARGET = RNG.standard_normal((2, 5, 2, 3))
STATES = "double[2,3] h, double[3,3] w, double[3,3] r, double[3] b"
RESULTS = "double[2,3] next, double[3,3] w, double[3,3] same, double[3] b, double[2,3] out"
CELL = """p = MatMul(frame, w) q = MatMul(h, r) s = Add(p, q) a = Add(s, b) next = Tanh(a)
    same = Identity(r) out = Identity(next)"""
LOOPS = {
    "loop": """Loop(steps, yes, {start}, {weights}) <body = g (int64 t, bool go, {states})
        => (bool on, {results}) {{ on = Identity(go) frame = Gather({x}, t) {cell} }}>""",
    "scan": """Scan({start}, {weights}, {x}) <num_scan_inputs = 1,
        body = g ({states}, double[2,3] frame) => ({results}) {{ {cell} }}>""",
}


def run_reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def two_layers(form, start):
    """Their biases are zeros, and so one tensor, under the second layer's name."""
    constants = {name: RNG.standard_normal((3, 3)) for name in ("W1", "R1", "W2", "R2")}
    constants |= {"B": np.zeros(3), "h0": start, "steps": np.array(5), "yes": np.array(True)}
    body = " ".join(
        f"h{n}, w{n}, r{n}, b{n}, {y} = "
        + LOOPS[form].format(
            start="h0", weights=f"W{n}, R{n}, B", states=STATES, results=RESULTS, cell=CELL, x=x
        )
        for n, x, y in ((1, "x", "between"), (2, "between", "y"))
    )
    model = parse_model(f"m (double[5,2,3] x) => (double[5,2,3] y) {{ {body} }}")
    names = {name: f"rnn_{name[1]}/{name[0]}" for name in ("W1", "R1", "W2", "R2")} | {
        "B": "rnn_2/B"
    }
    for n, node in enumerate(model.graph.node, 1):
        node.name = f"rnn_{n}/while_loop"
        node.input[:] = [names.get(name, name) for name in node.input]
    for name, array in constants.items():
        if form == "loop" or name not in ("steps", "yes"):
            model.graph.initializer.append(numpy_helper.from_array(array, names.get(name, name)))
    model.producer_name = "tf2onnx"
    return model, constants


@pytest.mark.parametrize("form", LOOPS)
@pytest.mark.parametrize("frozen", [None, 1, 2])
@pytest.mark.parametrize("learns_start", [False, True])
def test_each_layer_trains_its_own(form, frozen, learns_start):
    model, constants = two_layers(form, RNG.standard_normal((2, 3)) * learns_start + 0.0)
    names = [] if frozen is None else [f"rnn_{frozen}/{leaf}" for leaf in ("W", "R", "B*")]
    trainer = recurra.Trainer(model, "mse", recurra.optim.SGD(0.5), frozen=names)
    trainer.step({"x": X}, TARGET)

    start = torch.tensor(constants["h0"], requires_grad=learns_start)
    layers = [
        [
            torch.tensor(constants[name], requires_grad=n != frozen)
            for name in (f"W{n}", f"R{n}", "B")
        ]
        for n in (1, 2)
    ]

    def net():
        frames = torch.tensor(X)
        for w, r, b in layers:
            h = start
            frames = torch.stack([h := torch.tanh(x @ w + h @ r + b) for x in frames])
        return frames

    torch.nn.functional.mse_loss(net(), torch.tensor(TARGET)).backward()
    torch.optim.SGD([start, *layers[0], *layers[1]], 0.5).step()
    onnx.checker.check_model(trainer.serialize())
    # ONNX Runtime's Scan loses a state that the body gives back as it is.
    run = run_onnxruntime if form == "loop" else run_reference
    # All is float64, so only the order of sums differs.
    assert_close(run(trainer.serialize(), {"x": X})[0], net().detach(), 1e-10)


def test_the_manuals_page_runs_on_a_graph_of_tf2onnxs_form(tmp_path, monkeypatch):
    cell = CELL.replace("out = Identity(next)", "out = Identity(next) on = Identity(go)")
    model = parse_model(f"""m (float[n,t,1] x) => (float[n,t,1] y) {{
        frames = Transpose<perm = [1,0,2]>(x) sizes = Shape(x) steps = Gather(sizes, one)
        rows = Slice(sizes, start, end) shape = Concat<axis = 0>(rows, width)
        h0 = Expand(zero, shape)
        last, w2, r2, b2, all = Loop(steps, yes, h0, W, R, B) <body = g (int64 t, bool go,
            float[] h, float[] w, float[] r, float[] b) => (bool on, float[] next, float[] w,
            float[] same, float[] b, float[] out) {{ frame = Gather(frames, t) {cell} }}>
        by_row = Transpose<perm = [1,0,2]>(all) product = MatMul(by_row, head)
        y = Add(product, bias)
    }}""")
    shapes = {"W": (1, 32), "R": (32, 32), "B": (32,), "head": (32, 1), "bias": (1,)}
    constants = {name: RNG.uniform(-0.2, 0.2, shape).astype("f") for name, shape in shapes.items()}
    constants |= {
        "one": 1,
        "start": [0],
        "end": [1],
        "width": [32],
        "yes": True,
        "zero": np.float32(0),
    }
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    next(node for node in model.graph.node if node.op_type == "Loop").name = "net/gru/while_loop"
    model.producer_name = "tf2onnx"
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "forecaster.onnx")
    export, *rest = code_blocks(ROOT / "docs" / "keras.md", "py")
    assert "model.export" in export
    exec("\n".join(rest), {})


def test_a_checkpoint_keeps_the_set_that_it_had(tmp_path):
    model, _ = two_layers("loop", np.zeros((2, 3)))
    recurra.Trainer(model, trainable=["rnn_2/W"]).checkpoint(tmp_path / "last.onnx")
    assert recurra.Trainer.resume(tmp_path / "last.onnx").trainable == ["rnn_2/W"]
    assert len(recurra.Trainer(tmp_path / "last.onnx").trainable) == 6
