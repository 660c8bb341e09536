"""Stacked layers that run side by side on threads."""

import io

import numpy as np
import pytest
import torch
from onnx import helper

import recurra
from support.cells import GATES, CellCase
from support.models import make_model
from support.oracles import assert_close, run_onnxruntime

WIDE = 97  # Smaller cells have a kernel of their own, and no pipeline.


def ops_run(session, feeds):
    return [step[0] for step in session._engine.profile(feeds) if not step[2]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layers", "threads", "steps", "opset"), [(2, 2, 16, 17), (3, 2, 101, 11), (4, 3, 900, 17)]
)
@pytest.mark.parametrize("kind", GATES)
def test_pipelined_layers_match_torch(kind, layers, threads, steps, opset):
    torch.manual_seed(0)
    net = getattr(torch.nn, kind)(5, WIDE, layers)
    x, states = (
        torch.randn(steps, 1, 5),
        [torch.randn(layers, 1, WIDE) for _ in range(1 + (kind == "LSTM"))],
    )
    names, file = ["x", "h", "c"][: 1 + len(states)], io.BytesIO()
    pack = tuple if kind == "LSTM" else lambda values: values[0]
    torch.onnx.export(
        net, (x, pack(states)), file, input_names=names, opset_version=opset, dynamo=False
    )
    feeds = {name: value.numpy() for name, value in zip(names, [x, *states], strict=True)}
    y, last = net.double()(x.double(), pack([state.double() for state in states]))

    session = recurra.Session(file.getvalue(), threads=threads)
    assert ops_run(session, feeds) == ["CellStack"]
    for got, wanted in zip(
        session.run(None, feeds), [y, *(last if kind == "LSTM" else [last])], strict=True
    ):
        assert_close(got, wanted.detach().numpy(), 1e-5)


def two_layers(shape, top_state=""):
    arrays = CellCase("GRU", steps=40, batch=1, inputs=WIDE, hidden=WIDE).arrays()
    nodes = [
        helper.make_node("GRU", ["X", "W", "R"], ["y", "h"], name="bottom", hidden_size=WIDE),
        helper.make_node("Reshape", ["y", "shape"], ["between"]),
        helper.make_node(
            "GRU", ["between", "W", "R", "B", "", top_state], ["z"], name="top", hidden_size=WIDE
        ),
    ]
    weights = {name: arrays[name] for name in "WRB"} | {"shape": np.array(shape)}
    feeds = {"X": arrays["X"]}
    return make_model(nodes, feeds, {"z": np.float32, "h": np.float32}, weights), feeds


@pytest.mark.parametrize(
    ("shape", "top_state", "pipelined"),
    [((40, 1, WIDE), "", True), ((20, 2, WIDE), "", False), ((40, 1, WIDE), "h", False)],
    ids=["in_step", "steps_regrouped", "top_starts_from_the_bottoms_end"],
)
def test_layers_overlap_only_where_they_may(shape, top_state, pipelined):
    model, feeds = two_layers(shape, top_state)
    session = recurra.Session(model, threads=2)
    assert ("CellStack" in ops_run(session, feeds)) == pipelined
    for got, wanted in zip(session.run(None, feeds), run_onnxruntime(model, feeds), strict=True):
        assert_close(got, wanted, 1e-5)


def test_an_error_names_the_layer():
    model, feeds = two_layers((20, 1, 2 * WIDE))
    with pytest.raises(recurra.Error, match=r'^GRU node "top": X has 194 features'):
        recurra.Session(model, threads=2).run(None, feeds)


def test_outlining_comes_before_stacking():
    arrays = CellCase("RNN", steps=40, batch=1, inputs=WIDE, hidden=WIDE).arrays()
    nodes = []
    for i in range(4):
        nodes.append(helper.make_node("RNN", [f"x{i}", "W", "R"], [f"y{i}"]))
        nodes.append(helper.make_node("Squeeze", [f"y{i}", "axis"], [f"x{i + 1}"]))
    feeds = {"x0": arrays["X"]}
    model = make_model(nodes, feeds, ["x4"], {"W": arrays["W"], "R": arrays["R"], "axis": [1]})
    outlined = recurra.Session(model, threads=2, outline=True)
    assert set(ops_run(outlined, feeds)) == {"Call", "RNN"}
