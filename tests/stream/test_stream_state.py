"""Streams of models that take and give their own state."""

import ctypes
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import recurra
from support.oracles import assert_close, run_onnxruntime
from support.sequence_models import CAUSAL, cell, sequence_model, signal, stream_through

STATE = {"h": "h0"}
STATEFUL = cell("GRU", 3, ', "", h0')
# The model's own description of its rows, and how many are fed.
DECLARATIONS = {
    "named": ("float[B,4,T] x, float[1,B,3] h0", 2),
    "unnamed": ("float[?,4,?] x, float[1,?,3] h0", 2),
    "named_apart": ("float[rows,4,T] x, float[1,batch,3] h0", 4),
    "fixed_and_equal_to_the_hidden_size": ("float[3,4,T] x, float[1,3,3] h0", 3),
    "fixed_at_one": ("float[1,4,T] x, float[1,1,3] h0", 1),
}


def stateful_model(inputs=DECLARATIONS["named"][0]):
    return sequence_model(STATEFUL, "y;h", inputs=inputs)


def whole(model, x):
    return run_onnxruntime(model, {"x": x, "h0": np.zeros((1, len(x), 3), np.float32)})[0]


@pytest.fixture
def stream():
    return recurra.Session(stateful_model(), threads=1).stream(state=STATE)


@pytest.mark.parametrize("first", [1, 2, 3])
@pytest.mark.parametrize(("inputs", "rows"), DECLARATIONS.values(), ids=DECLARATIONS.keys())
def test_state_is_carried_and_reset_by_row(inputs, rows, first):
    model = stateful_model(inputs)
    x = signal(np.random.default_rng(0), rows, 10)
    stream = recurra.Session(model).stream(state=STATE)
    outputs = stream.step({"x": x[..., :first]})
    assert list(outputs) == ["y"]
    assert_close(outputs["y"], whole(model, x)[..., :first], 1e-5)
    stream.reset([rows - 1])
    got = stream_through(stream, x, [slice(first, 5), slice(5, 10)])
    wanted = whole(model, x)[..., first:]
    wanted[-1] = whole(model, x[..., first:])[-1]
    assert_close(got, wanted, 1e-5)


def test_rows_are_found_behind_a_branch_on_data():
    body = """s = If<then_branch = a () => (float[] p) { p = Add(s0, x) },
                     else_branch = b () => (float[] q) { q = Sub(s0, x) }>(add) y = Identity(s)"""
    model = sequence_model(body, "y;s", inputs="float[?,2] x, float[2,?,2] s0, bool add")
    stream = recurra.Session(model).stream(state={"s": "s0"})
    feeds = {"x": np.ones((2, 2)), "add": True}
    stream.step(feeds)
    stream.reset(1)
    np.testing.assert_array_equal(stream.step(feeds)["y"], [[[2, 2], [1, 1]]] * 2)


def test_rows_that_share_state_cannot_be_reset_apart():
    body = "m = ReduceSum<keepdims=0>(x) s = Add(s0, m) y = Add(x, s)"
    stream = recurra.Session(sequence_model(body, "y;s", inputs="float[B,4] x, float s0")).stream(
        state={"s": "s0"}
    )
    stream.step({"x": np.ones((2, 4))})
    with pytest.raises(recurra.Error, match="cannot be reset one by one"):
        stream.reset([0])


@pytest.mark.parametrize("rows", [(1, 3), (3, 1), (2, 3)])
@pytest.mark.parametrize("options", [{"state": STATE}, {"state": STATE, "time_axes": {"x": 2}}])
def test_the_batch_size_changes_only_after_a_reset(options, rows):
    model = stateful_model()
    stream = recurra.Session(model).stream(**options)
    before, after = (signal(np.random.default_rng(1), count, 2) for count in rows)
    stream.step({"x": before})
    with pytest.raises(recurra.Error, match=r"call reset\(\)"):
        stream.step({"x": after})
    stream.reset()
    assert_close(stream.step({"x": after})["y"], whole(model, after), 1e-5)


def test_a_step_that_fails_leaves_the_state():
    body = "s = Add(s0, x) y = Gather(s, i)"
    model = sequence_model(body, "s;y", inputs="float[2] x, float[2] s0, int64 i")
    stream = recurra.Session(model).stream(state={"s": "s0"})
    assert stream.step({"x": [1, 2], "i": 1})["y"] == 2
    with pytest.raises(recurra.Error, match="Gather"):
        stream.step({"x": [1, 2], "i": 7})
    assert stream.step({"x": [1, 2], "i": 1})["y"] == 4


def test_state_is_restored_as_a_copy(stream):
    feeds = {"x": signal(np.random.default_rng(2), 2, 3)}
    fresh = stream.get_state()
    first = stream.step(feeds)["y"]
    saved = stream.get_state()
    second = stream.step(feeds)["y"]
    assert not np.array_equal(first, second)
    for state, wanted in [(saved, second), (fresh, first), (saved, second)]:
        stream.set_state(state)
        np.testing.assert_array_equal(stream.step(feeds)["y"], wanted)


def test_a_row_of_restored_state_is_reset_before_the_first_step(stream):
    x = signal(np.random.default_rng(3), 2, 3)
    h0 = np.ones((1, 2, 3), np.float32)
    stream.set_state({"h0": h0})
    stream.reset([0])
    h0[:, 0] = 0
    wanted = run_onnxruntime(stateful_model(), {"x": x, "h0": h0})[0]
    assert_close(stream.step({"x": x})["y"], wanted, 1e-5)


MISUSES = {
    "row_out_of_range": (lambda s: s.reset([2]), "Row 2 is out of range for a batch of 2"),
    "negative_row": (lambda s: s.reset([-1]), "Row -1"),
    "mask_for_rows": (lambda s: s.reset([True, False]), "flatnonzero"),
    "state_fed": (
        lambda s: s.step({"x": np.ones((2, 4, 1)), "h0": np.ones((1, 2, 3))}),
        "is state",
    ),
    "missing_feed": (lambda s: s.step({}), '"x" is missing'),
    "unknown_state": (lambda s: s.set_state({"c0": np.ones(1)}), 'no state named "c0"'),
    "misshapen_state": (lambda s: s.set_state({"h0": np.ones((1, 2, 5))}), r"\[1, 2, 5\]"),
}


@pytest.mark.parametrize(("misuse", "cause"), MISUSES.values(), ids=MISUSES.keys())
def test_misuse_is_an_error_that_loses_nothing(stream, misuse, cause):
    stream.step({"x": np.ones((2, 4, 1))})
    before = stream.get_state()["h0"]
    with pytest.raises(recurra.Error, match=cause):
        misuse(stream)
    np.testing.assert_array_equal(stream.get_state()["h0"], before)


BAD_OPTIONS = {
    "nothing": ({}, "needs something to carry"),
    "swapped": ({"state": {"h0": "h"}}, "Swap them"),
    "unknown_output": ({"state": {"c": "h0"}}, 'no output named "c"'),
    "one_input_twice": ({"state": {"h": "h0", "y": "h0"}}, "two outputs"),
    "list": ({"state": ["h"]}, "Give a dict"),
    "axis_out_of_range": ({"time_axes": {"x": 3}}, "has 3 axes"),
    "state_with_time": ({"state": STATE, "time_axes": {"h0": 0}}, "both state and time_axes"),
}


@pytest.mark.parametrize(("options", "cause"), BAD_OPTIONS.values(), ids=BAD_OPTIONS.keys())
def test_bad_options(options, cause):
    with pytest.raises(recurra.Error, match=cause):
        recurra.Session(stateful_model()).stream(**options)


def test_state_must_keep_its_shape():
    stream = recurra.Session(stateful_model()).stream(state={"y": "h0"})
    with pytest.raises(
        recurra.Error, match=r'State "h0" is float32 \[1, 2, 3\], but the output "y"'
    ):
        stream.step({"x": np.ones((2, 4, 1))})


def test_streams_run_side_by_side_and_outlive_their_session():
    model = sequence_model(CAUSAL["lstm"])
    session = recurra.Session(model, threads=1)
    signals = [signal(np.random.default_rng(seed), 1, 200) for seed in range(4)]
    streams = [session.stream(time_axes={"x": 2}) for _ in signals]
    del session
    gc.collect()
    barrier = threading.Barrier(len(streams))

    def feed(stream, x):
        barrier.wait()
        return stream_through(stream, x, [slice(t, t + 1) for t in range(200)])

    with ThreadPoolExecutor(len(streams)) as pool:
        for x, got in zip(signals, pool.map(feed, streams, signals), strict=True):
            assert_close(got, run_onnxruntime(model, {"x": x})[0], 1e-5)


def test_state_decays_to_zero_without_denormals_and_the_callers_mode_survives():
    """In silence this cell halves its state, which would pass through every denormal exponent."""
    body = """t = Transpose<perm=[2,0,1]>(x) r = Mul(u1x9x3, {{0.}})
        y, h = GRU<hidden_size=3>(t, w1x9x4, r, "", "", h0)"""
    model = sequence_model(body, "y;h", inputs=DECLARATIONS["named"][0])
    stream = recurra.Session(model).stream(state=STATE)
    stream.step({"x": signal(np.random.default_rng(4), 1, 10)})
    silence = {"x": np.zeros((1, 4, 1), np.float32)}
    sizes = np.abs([stream.step(silence)["y"] for _ in range(200)])
    tiny = np.finfo(np.float32).tiny
    assert tiny <= sizes[sizes > 0].min() < 4 * tiny
    assert not stream.get_state()["h0"].any()
    assert tiny / np.float32(4) > 0


def allocated_bytes():
    """By the allocators' own counts: resident memory also moves as the kernel reclaims pages."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    fields = [("counts", ctypes.c_size_t * 10)]
    mallinfo2.restype = type("Mallinfo", (ctypes.Structure,), {"_fields_": fields})
    counts = mallinfo2().counts
    mapped, in_use = counts[4], counts[7]
    return mapped + in_use + 16 * sys.getallocatedblocks()


def test_memory_stays_flat_over_a_million_steps():
    body = f"c = Conv<pads=[2,0]>(x, w4x4x3) {cell('GRU', 3).replace('(x)', '(c)')}"
    step = recurra.Session(sequence_model(body), threads=1).stream(time_axes={"x": 2}).step
    feeds = {"x": np.ones((1, 4, 1), np.float32)}
    for _ in range(1000):
        step(feeds)
    before = allocated_bytes()
    for _ in range(1_000_000):
        step(feeds)
    # A leak of the smallest block on every step would be 16 MB.
    assert allocated_bytes() - before < 1 << 20


def test_streams_share_one_copy_of_the_weights():
    body = "t = Transpose<perm=[2,0,1]>(x) y = LSTM<hidden_size=512>(t, w1x2048x4, u1x2048x512)"
    session = recurra.Session(sequence_model(body), threads=1)
    streams = []

    def add_stream(rows):
        streams.append(session.stream(time_axes={"x": 2}))
        streams[-1].step({"x": np.ones((rows, 4, 1), np.float32)})

    for _ in range(3):
        add_stream(1)
    before = allocated_bytes()
    for index in range(40):
        add_stream(1 + index % 2)
    # Forty copies of the weights would be 168 MB.
    assert allocated_bytes() - before < 20 << 20


@pytest.mark.parametrize("name", ["lstm", "pad_with_a_value", "scan"])
def test_a_restored_stream_gives_its_state_with_a_row_reset_before_any_step(name):
    session = recurra.Session(sequence_model(CAUSAL[name]))
    old, new = (session.stream(time_axes={"x": 2}) for _ in range(2))
    old.step({"x": signal(np.random.default_rng(0), 3, 5)})
    new.set_state(old.get_state())
    for stream in (old, new):
        stream.reset([1])
    np.testing.assert_equal(new.get_state(), old.get_state())
