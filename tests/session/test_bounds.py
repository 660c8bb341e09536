"""The limits on a whole session: its memory, the work of loading it, and the time of a call."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import recurra
from support.models import make_model, op_model, parse_model
from support.oracles import assert_close, run_onnxruntime
from support.processes import feeds_of, lstm_model

MIB = 1 << 20


def limited(model, **limits):
    return recurra.Session(model, threads=1, limits=recurra.Limits(**limits))


def copies_model(count):
    """Gives `count` outputs, each of `size` floats."""
    feeds = {"x": np.float32([7]), "size": np.int64([3])}
    nodes = [helper.make_node("Expand", ["x", "size"], [f"y{i}"]) for i in range(count)]
    return make_model(nodes, feeds, [f"y{i}" for i in range(count)]), feeds


def test_working_memory_counts_and_the_session_survives():
    model, small = lstm_model(64), feeds_of(5, 3)
    session = limited(model, max_memory_bytes=4 * MIB)
    for _ in range(2):
        with pytest.raises(recurra.Error, match="max_memory_bytes is 4194304"):
            session.run(None, feeds_of(300, 100))
        assert_close(session.run(None, small)[0], run_onnxruntime(model, small)[0], 1e-5)


def test_weights_count():
    with pytest.raises(recurra.Error, match="max_memory_bytes"):
        limited(lstm_model(512), max_memory_bytes=4 * MIB)


def test_outputs_count_together_and_only_during_their_call():
    model, feeds = copies_model(3)
    session = limited(model, max_memory_bytes=4 * MIB)
    kept = [session.run(None, feeds | {"size": [MIB // 4]}) for _ in range(5)]
    assert sum(y.nbytes for outputs in kept for y in outputs) == 15 * MIB
    with pytest.raises(recurra.Error, match="max_memory_bytes"):
        session.run(None, feeds | {"size": [MIB // 2]})


def test_a_stream_counts_in_its_session():
    stream = limited(lstm_model(64), max_memory_bytes=4 * MIB).stream(time_axes={"x": 0})
    stream.step(feeds_of(3, 100))
    with pytest.raises(recurra.Error, match="max_memory_bytes"):
        stream.step(feeds_of(300, 100))


def test_by_default_memory_ends_where_the_machines_does():
    # The system would grant each of these 2 TiB, and end the process that fills them.
    model, feeds = copies_model(1024)
    with pytest.raises(recurra.Error, match="out of memory.*the process may use"):
        recurra.Session(model).run(None, feeds | {"size": [512 * MIB]})


def ones(name, *shape):
    sizes = ",".join(map(str, shape))
    return f"""{name}_shape = Constant<value_ints = [{sizes}]>()
        {name} = ConstantOfShape<value = float[1] {{1}}>({name}_shape)"""


PRODUCT = f"{ones('a', 2000, 2000)} a2 = MatMul(a, a) a4 = MatMul(a2, a2) c = MatMul(a4, a4)"
HUGE_CONSTANTS = {
    "product": PRODUCT,
    "convolution": f"{ones('a', 1, 1, 2000, 2000)} {ones('w', 1, 1, 300, 300)} c = Conv(a, w)",
    "pool": f"{ones('a', 1, 1, 3_000_000)} c = AveragePool<kernel_shape = [100000]>(a)",
    "cell": f"""{ones("a", 20_000, 1, 1)} {ones("w", 1, 4096, 1)} {ones("r", 1, 4096, 1024)}
        "", c = LSTM<hidden_size = 1024>(a, w, r)""",
    "branch": f"""go = Cast<to = 9>(x) c = If(go) <
        then_branch = yes () => (p) {{ {PRODUCT.replace("c =", "p =")} }},
        else_branch = no () => (q) {{ q = Neg(x) }}>""",
}


@pytest.mark.parametrize("work", HUGE_CONSTANTS.values(), ids=HUGE_CONSTANTS.keys())
def test_loading_is_bounded(work):
    model = parse_model(f"g (float x) => (y) {{ {work} y = Add(x, c) }}")
    with pytest.raises(
        recurra.Error, match="more than 0.15 s, which is the limit max_load_seconds"
    ):
        limited(model, max_load_seconds=0.15)


def test_a_huge_constant_is_refused_before_it_is_made():
    model = parse_model(f"g (float x) => (y) {{ {ones('a', 10**9)} c = Sin(a) y = Add(x, c) }}")
    with pytest.raises(recurra.Error, match="max_load_seconds"):
        limited(model, max_memory_bytes=MIB)


def test_a_trainer_has_the_same_bounds():
    model = parse_model(f"g (float x) => (y) {{ {HUGE_CONSTANTS['pool']} y = Add(x, c) }}")
    model.graph.node.append(helper.make_node("Mul", ["y", "gain"], ["z"]))
    model.graph.initializer.append(numpy_helper.from_array(np.float32([2]), "gain"))
    model.graph.output[0].name = "z"
    with pytest.raises(recurra.Error, match="max_load_seconds"):
        recurra.Trainer(
            model, "mse", trainable=["gain"], limits=recurra.Limits(max_load_seconds=0.15)
        )
    trainer = recurra.Trainer(
        lstm_model(64), "mse", limits=recurra.Limits(max_memory_bytes=4 * MIB)
    )
    with pytest.raises(recurra.Error, match="max_memory_bytes"):
        trainer.step(feeds_of(300, 100), np.zeros((300, 1, 100, 3), "f"))


def test_loading_is_bounded_by_default():
    model = parse_model(f"g (float x) => (y) {{ {HUGE_CONSTANTS['pool']} y = Add(x, c) }}")
    with pytest.raises(recurra.Error, match="more than 2 s, which is the limit max_load_seconds"):
        recurra.Session(model, threads=1)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_call_ends_at_its_deadline_and_the_next_has_its_own(threads):
    model, short = lstm_model(1024), feeds_of(2, 1)
    session = recurra.Session(model, threads, limits=recurra.Limits(max_call_seconds=0.5))
    with pytest.raises(recurra.Error, match="more than 0.5 s, which is the limit max_call_seconds"):
        session.run(None, feeds_of(50_000, 1))
    assert_close(session.run(None, short)[0], run_onnxruntime(model, short)[0], 1e-5)


def test_a_step_that_passes_its_deadline_leaves_the_state():
    stream = limited(lstm_model(512), max_call_seconds=0.3).stream(time_axes={"x": 0})
    stream.step(feeds_of(2, 1))
    before = stream.get_state()
    with pytest.raises(recurra.Error, match="max_call_seconds"):
        stream.step(feeds_of(200_000, 1))
    np.testing.assert_equal(stream.get_state(), before)


def test_a_loop_that_its_data_stops_ends_at_the_deadline():
    model = parse_model("""g (float x) => (y) {
        go = Constant<value = bool {1}>()
        y = Loop("", go, x) <body = b (int64 i, bool c, float a) => (more, next) {
            next = Cos(a)  more = Less(next, x) }> }""")
    session = limited(model, max_call_seconds=0.02, max_loop_trips=2**62)
    with pytest.raises(recurra.Error, match="max_call_seconds"):
        session.run(None, {"x": 2})


def test_a_calls_deadline_does_not_bind_loading():
    model, _ = op_model("Exp", [np.zeros(MIB, np.float32)], constant=[0])
    assert limited(model, max_call_seconds=1e-9).get_inputs() == []


@pytest.mark.parametrize("name", ["max_memory_bytes", "max_load_seconds", "max_call_seconds"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), "1", True])
def test_bad_limits_are_named(name, value):
    with pytest.raises(recurra.Error, match=name):
        limited(lstm_model(4), **{name: value})
