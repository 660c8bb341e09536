"""Ten times the nodes, or ten times the sequence, costs about ten times the time and memory.

Steps and bytes are counted. Processor time has a wide margin: it may grow 40 times, where a
quadratic cost would grow 100 times.
"""

import math
import time

import numpy as np
import pytest
from onnx import helper

import recurra
from recurra import _core
from support.models import make_model, parse_model, value_info

node = helper.make_node
WIDTH = 16


def ones(*shape):
    return np.full(shape, 0.01, np.float32)


def chained(count, link, feeds, weights=None):
    """Nodes link(i, "h{i}", "h{i+1}") from the input h0 on."""
    nodes = [each for i in range(count) for each in link(i, f"h{i}", f"h{i + 1}")]
    return make_model(nodes, feeds, {f"h{count}": np.float32}, weights), feeds


def elementwise_chain(count):
    def link(i, old, new):
        return [node("Mul", [old, "w"], [f"p{i}"]), node("Tanh", [f"p{i}"], [new])]

    return chained(count, link, {"h0": ones(WIDTH), "w": ones(WIDTH)})


def layers_with_own_weights(count):
    def link(i, old, new):
        return [
            node("Transpose", [f"w{i}"], [f"t{i}"]),
            node("MatMul", [old, f"t{i}"], [f"p{i}"]),
            node("Add", [f"p{i}", old], [new]),
        ]

    weights = {f"w{i}": ones(4, 4) / (1 + i) for i in range(count)}
    return chained(count, link, {"h0": ones(1, 4)}, weights)


def unrolled_recurrence(count):
    def link(i, old, new):
        return [
            node("Gather", ["x", f"i{i}"], [f"row{i}"]),
            node("Add", [f"row{i}", old], [f"sum{i}"]),
            node("Tanh", [f"sum{i}"], [new]),
        ]

    feeds = {"h0": ones(WIDTH), "x": ones(count, WIDTH)}
    return chained(count, link, feeds, {f"i{i}": np.int64(i) for i in range(count)})


def wide_concat(count):
    nodes = [node("Split", ["x"], [f"a{i}" for i in range(count)], num_outputs=count)]
    nodes += [node("Tanh", [f"a{i}"], [f"b{i}"]) for i in range(count)]
    nodes.append(node("Concat", [f"b{i}" for i in range(count)], ["y"], axis=1))
    feeds = {"x": ones(count, WIDTH)}
    return make_model(nodes, feeds, {"y": np.float32}), feeds


def branches_on_shapes(count):
    def link(i, old, new):
        def branch(op):
            output = helper.make_empty_tensor_value_info(f"{op}{i}")
            return helper.make_graph([node(op, [old], [output.name])], op, [], [output])

        return [
            node("Size", [old], [f"size{i}"]),
            node("Greater", [f"size{i}", "one"], [f"long{i}"]),
            node("If", [f"long{i}"], [new], then_branch=branch("Tanh"), else_branch=branch("Neg")),
        ]

    return chained(count, link, {"h0": ones(WIDTH)}, {"one": np.int64(1)})


def cell(op, gates):
    def build(steps):
        feeds = {"x": ones(steps, 2, WIDTH), **dict.fromkeys("wr", ones(1, gates * WIDTH, WIDTH))}
        nodes = [node(op, ["x", "w", "r"], ["y"], hidden_size=WIDTH)]
        return make_model(nodes, feeds, {"y": np.float32}), feeds

    return build


def loop_over_a_capture(steps):
    model = parse_model("""
    g (float[T, W] x, float[W] h0, int64 trips) => (float[T, W] ys) {
      h, ys = Loop(trips, "", h0) <body = b (int64 i, bool go, float[W] old)
          => (bool on, float[W] new, float[W] y) {
        on = Identity(go) row = Gather(x, i) y = Add(row, old) new = Tanh(y)
      }>
    }""")
    return model, {"x": ones(steps, WIDTH), "h0": ones(WIDTH), "trips": np.array(steps)}


def scan(steps):
    model = parse_model("""
    g (float[T, W] x, float[W] h0) => (float[T, W] ys) {
      h, ys = Scan(h0, x) <num_scan_inputs = 1, body = b (float[W] old, float[W] row)
          => (float[W] new, float[W] y) { y = Add(row, old) new = Tanh(y) }>
    }""")
    return model, {"x": ones(steps, WIDTH), "h0": ones(WIDTH)}


# Each with its usual size.
FAMILIES = {
    "elementwise_chain": (elementwise_chain, 400),
    "layers_with_own_weights": (layers_with_own_weights, 300),
    "unrolled_recurrence": (unrolled_recurrence, 300),
    "wide_concat": (wide_concat, 500),
    "branches_on_shapes": (branches_on_shapes, 200),
    "lstm": (cell("LSTM", 4), 1000),
    "gru": (cell("GRU", 3), 1000),
    "loop_over_a_capture": (loop_over_a_capture, 1000),
    "scan": (scan, 1000),
}


def measure(model, feeds, backward):
    """The costs of loading the model, planning it and running it once."""
    source, options = model.SerializeToString(), _core.Options()
    options.threads = 1
    wanted = [name for name, x in feeds.items() if x.dtype.kind == "f"]
    if backward:
        (y,) = _core.Session(source, options).run(None, feeds)
        feeds = feeds | {f"d:{model.graph.output[0].name}": y}
    seconds = math.inf
    for _ in range(3):
        start = time.thread_time()
        session = (
            _core.Session.of_gradients(source, options, wanted)
            if backward
            else _core.Session(source, options)
        )
        session.run(None, feeds)
        seconds = min(seconds, time.thread_time() - start)
    shapes = [shape for _, _, _, shape, _ in session.profile(feeds)]
    counts = {
        "steps": len(shapes),
        "elements written": sum(map(math.prod, shapes)),
        "arena bytes": session.arena_bytes(feeds),
    }
    return counts, seconds


@pytest.mark.parametrize(("build", "size"), FAMILIES.values(), ids=FAMILIES.keys())
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_costs_grow_linearly(build, size, backward):
    usual, usual_seconds = measure(*build(size), backward)
    tenfold, tenfold_seconds = measure(*build(10 * size), backward)
    for name, count in usual.items():
        assert tenfold[name] <= 11 * count, name
    assert tenfold_seconds < 40 * usual_seconds


def causal_convolutions(count):
    def link(i, old, new):
        return [node("Conv", [old, "w"], [new], pads=[1, 0])]

    return chained(count, link, {"h0": ones(1, 2, 1)}, {"w": ones(2, 2, 2)})


def branches_on_the_width(count):
    model, _ = branches_on_shapes(count)
    for size in model.graph.node[::3]:
        size.op_type = "Shape"
        size.attribute.append(helper.make_attribute("end", 1))
    model.graph.input[0].CopyFrom(value_info("h0", ones(WIDTH, 1)))
    return model, {"h0": ones(WIDTH, 1)}


@pytest.mark.parametrize("build", [causal_convolutions, branches_on_the_width])
def test_opening_a_stream_takes_linear_time(build):
    def seconds(model, feeds):
        session = recurra.Session(model, threads=1)
        start = time.thread_time()
        session.stream(time_axes={"h0": -1}).step(feeds)
        return time.thread_time() - start

    usual, tenfold = (min(seconds(*build(size)) for _ in range(3)) for size in (200, 2000))
    assert tenfold < 40 * usual


def test_loop_that_carries_its_input_trains_without_a_copy_per_trip():
    model = parse_model("""
    g (float[T, 2] x, float[2] h0, int64 trips) => (float[2] h) <float[2] w = {0.5, 0.25}> {
      same, h = Loop(trips, "", x, h0) <body = b (int64 i, bool go, float[T, 2] all, float[2] old)
          => (bool on, float[T, 2] kept, float[2] new) {
        on = Identity(go) kept = Identity(all)
        row = Gather(all, i) scaled = Mul(old, w) new = Add(row, scaled)
      }>
    }""")
    x = np.ones((10_000, 2), np.float32)
    limits = recurra.Limits(max_tensor_bytes=2 * x.nbytes)
    trainer = recurra.Trainer(model, loss="l1", trainable=["w"], limits=limits)
    feeds = {"x": x, "h0": x[0], "trips": len(x)}
    # The state settles at 1 / (1 - w), and the loss is its mean.
    wanted = 0.5 / (1 - np.array([0.5, 0.25])) ** 2
    np.testing.assert_allclose(trainer.gradients(feeds, 0 * x[0])["w"], wanted, rtol=1e-4)
