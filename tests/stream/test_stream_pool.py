"""Pools of streams, against ONNX Runtime on each stream alone."""

import pickle

import numpy as np
import pytest

import recurra
from support.oracles import assert_close, onnxruntime_session
from support.processes import in_fresh_process, status
from support.sequence_models import CAUSAL, sequence_model, signal

# Only the order of sums and the activations' last bits differ.
TOLERANCE = 2e-5
STATE = {"h": "h0"}


def alone(model, x):
    oracle = onnxruntime_session(model)
    return np.concatenate([oracle.run(["y"], {"x": row[None]})[0] for row in x])


@pytest.mark.parametrize("batch", ["B", "1"])
@pytest.mark.parametrize("name", CAUSAL)
def test_streams_at_different_places_step_together(name, batch):
    model = sequence_model(CAUSAL[name], inputs=f"float[{batch},4,T] x")
    rng = np.random.default_rng(0)
    x = signal(rng, 21, 24)
    pool = recurra.Session(model, threads=2).stream_pool(time_axes={"x": 2})
    ids, places, parts = [pool.open() for _ in x], np.zeros(len(x), int), [[] for _ in x]
    for share, frames in [(0.9, 1), (0.5, 3), (0.1, 2), (1, 0), (1, 5), (0.7, 1), (1, 4)]:
        ready = [row for row in rng.permutation(len(x)) if rng.random() < share]
        chunks = np.array([x[row, :, places[row] : places[row] + frames] for row in ready], "f")
        chunks = chunks.reshape(len(ready), 4, frames)
        y = pool.step([ids[row] for row in ready], {"x": chunks})["y"]
        for row, part in zip(ready, y, strict=True):
            parts[row].append(part)
        places[ready] += frames
    for row, wanted in enumerate(alone(model, x)):
        got = np.concatenate(parts[row], -1)
        assert_close(got, wanted[..., : wanted.shape[-1] // 24 * places[row]], TOLERANCE)


GRU = """t = Unsqueeze(x, {0}) s, h = GRU<hidden_size=3>(t, w1x9x4, u1x9x3, "", "", h0)
    y = Squeeze(s, {0,1})"""
SMOOTH = "h = Add(h0, x) y = Tanh(h)"
CHOICE = """h = If<then_branch = a () => (float[] p) { p = Add(h0, x) },
    else_branch = b () => (float[] q) { q = Sub(x, h0) }>(c) y = Tanh(h)"""

# A body, its inputs, and for each feed and for y one stream's shape and the axis of the rows: None
# if it is shared, and "new" for one more axis in front.
LAYOUTS = {
    "open_batch": (GRU, "float[B,4] x, float[1,B,3] h0", {"x": ((1, 4), 0)}, 0),
    "unnamed_batch": (GRU, "float[?,4] x, float[1,?,3] h0", {"x": ((1, 4), 0)}, 0),
    "one_row": (GRU, "float[1,4] x, float[1,1,3] h0", {"x": ((1, 4), 0)}, 0),
    "open_but_fixed_inside": (
        "r = Reshape(x, {1,4}) h = Add(h0, r) y = Tanh(h)",
        "float[B,4] x, float[1,4] h0",
        {"x": ((1, 4), 0)},
        0,
    ),
    "time_before_the_batch": (
        'y, h = GRU<hidden_size=3>(x, w1x9x4, u1x9x3, "", "", h0)',
        "float[?,?,4] x, float[1,?,3] h0",
        {"x": ((1, 1, 4), 1)},
        2,
    ),
    "open_time_before_one_row": (
        's, h = GRU<hidden_size=3>(x, w1x9x4, u1x9x3, "", "", h0) y = Squeeze(s, {1})',
        "float[T,1,4] x, float[1,1,3] h0",
        {"x": ((1, 1, 4), 1)},
        1,
    ),
    "no_axis_for_rows": (SMOOTH, "float[4] x, float[4] h0", {"x": ((4,), "new")}, "new"),
    "rows_would_mix": (
        "m = ReduceMax(x) d = Sub(x, m) h = Add(h0, d) y = Tanh(h)",
        "float[B,4] x, float[B,4] h0",
        {"x": ((1, 4), 0)},
        0,
    ),
    "shared_gain_and_table": (
        "a = Mul(x, gain) h = Add(h0, a) y = MatMul(h, table)",
        "float[B,4] x, float[B,4] h0, float gain, float[4,K] table",
        {"x": ((1, 4), 0), "gain": ((), None), "table": ((4, 2), None)},
        0,
    ),
    "batches_named_apart": (
        "a = Mul(x, gain) h = Add(h0, a) y = Tanh(h)",
        "float[B,4] x, float[C,4] h0, float[D,4] gain",
        {"x": ((1, 4), 0), "gain": ((1, 4), 0)},
        0,
    ),
    "shared_input_chooses_a_branch": (
        f"c = Greater(mode, {{{{0.0}}}}) {CHOICE}",
        "float[B,4] x, float[B,4] h0, float mode",
        {"x": ((1, 4), 0), "mode": ((), None)},
        0,
    ),
    "own_data_chooses_a_branch": (
        f"m = ReduceSum<keepdims=0>(x) c = Greater(m, {{{{0.0}}}}) {CHOICE}",
        "float[1,4] x, float[1,4] h0",
        {"x": ((1, 4), 0)},
        0,
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("first", [1, 2])
def test_rows_lie_where_the_model_has_them(name, first):
    body, inputs, layout, output_axis = LAYOUTS[name]
    model, rng = sequence_model(body, "y;h", inputs=inputs), np.random.default_rng(1)
    session, oracle = recurra.Session(model, threads=2), onnxruntime_session(model)
    declared = next(each.shape for each in session.get_inputs() if each.name == "h0")
    states = np.zeros([9, *(size if isinstance(size, int) else 1 for size in declared)], "f")
    pool = session.stream_pool(state=STATE)
    ids = np.array([pool.open() for _ in states])

    def join(parts, axis):
        return np.stack(parts) if axis == "new" else np.concatenate(parts, axis)

    for count in [first, 9, 3, 9, 1, 5]:
        ready, feeds, each = rng.permutation(9)[:count], {}, {}
        for key, (shape, axis) in layout.items():
            rows = rng.standard_normal((count, *shape)).astype("f")
            each[key] = [rows[0, ...]] * count if axis is None else list(rows)
            feeds[key] = each[key][0] if axis is None else join(each[key], axis)
        wanted = []
        for at, row in enumerate(ready):
            own = {key: rows[at] for key, rows in each.items()}
            y, states[row] = oracle.run(["y", "h"], own | {"h0": states[row]})
            wanted.append(y)
        assert_close(pool.step(ids[ready], feeds)["y"], join(wanted, output_axis), TOLERANCE)


@pytest.mark.parametrize("threads", [1, 2])
def test_more_streams_than_one_group_takes(threads):
    model, x = sequence_model(CAUSAL["dual_path"]), signal(np.random.default_rng(2), 613, 4)
    pool = recurra.Session(model, threads=threads).stream_pool(time_axes={"x": 2})
    ids = [pool.open() for _ in x]
    first = pool.step(ids, {"x": x[..., :2]})["y"]
    rest = pool.step(ids[::-1], {"x": x[::-1, :, 2:]})["y"][::-1]
    wanted = onnxruntime_session(model).run(None, {"x": x})[0]
    assert_close(np.concatenate([first, rest], -1), wanted, TOLERANCE)


def test_state_moves_between_pools_and_streams():
    model = sequence_model(CAUSAL["pad_with_the_edge"])
    x = signal(np.random.default_rng(3), 2, 9)

    def opened(kind):
        return getattr(recurra.Session(model), kind)(time_axes={"x": 2})

    pool, stream, other = opened("stream_pool"), opened("stream"), opened("stream_pool")
    moved = pool.open()
    assert pool.get_state(moved) == {}
    parts = [pool.step([moved], {"x": x[:1, :, :3]})["y"]]
    stream.set_state(pickle.loads(pickle.dumps(pool.get_state(moved))))
    parts.append(stream.step({"x": x[:1, :, 3:6]})["y"])
    # Before the pool's first step, and passed on without one.
    again = other.open(other.get_state(other.open(stream.get_state())))
    last = other.step([other.open({}), again], {"x": np.stack([x[1, :, :3], x[0, :, 6:]])})["y"]
    wanted = alone(model, x)
    assert_close(np.concatenate([*parts, last[1:]], -1), wanted[:1], TOLERANCE)
    assert_close(last[0], wanted[1, :, :3], TOLERANCE)
    assert len(other) == 3


def test_a_wrong_call_changes_no_stream():
    body = "e = Gather(w5x4, x) h = Add(h0, e) y = Tanh(h)"
    model = sequence_model(body, "y;h", inputs="int64[B] x, float[B,4] h0")
    pool = recurra.Session(model, threads=2).stream_pool(state=STATE)
    ids, gone = [pool.open() for _ in range(500)], pool.open()
    pool.close(gone)
    x = np.arange(500) % 5
    with pytest.raises(recurra.Error, match="shape"):
        pool.step(ids, {"x": x[:, None, None]})
    pool.step(ids, {"x": x})
    before = [pool.get_state(stream)["h0"] for stream in ids]
    for streams, feeds, cause in [
        (ids, {"x": np.append(x[1:], 5)}, f"Stream {ids[-1]}: Gather"),
        ([ids[0], gone], {"x": x[:2]}, f"Stream {gone} is closed"),
        ([ids[0], -1], {"x": x[:2]}, "Stream -1 is not of this pool"),
        ([ids[0], ids[0]], {"x": x[:2]}, "comes twice"),
        ([0.5], {"x": x[:1]}, "id is 0.5"),
        ([True], {"x": x[:1]}, "id is True"),
        (ids[0], {"x": x[:1]}, "list of ids"),
        (set(ids), {"x": x}, "order of the rows"),
        (ids[:3], {"x": x[:2]}, r"has shape \[2\], but a step of 3 streams takes \[3\]"),
        (ids[:1], {"x": [0.5]}, "cannot hold"),
        (ids[:1], {}, "missing"),
        (ids[:1], {"x": x[:1], "h0": before[0]}, "give it to open"),
    ]:
        with pytest.raises(recurra.Error, match=cause):
            pool.step(streams, feeds)
    for saved, cause in [
        ({"h0": np.zeros((2, 4))}, "does not fit"),
        ({"other": before[0]}, "no state named"),
        ([before[0]], "Give a dict"),
    ]:
        with pytest.raises(recurra.Error, match=cause):
            pool.open(saved)
    for call in (pool.close, pool.get_state):
        with pytest.raises(recurra.Error, match="is closed"):
            call(gone)
    assert len(pool) == len(ids)
    np.testing.assert_array_equal([pool.get_state(stream)["h0"] for stream in ids], before)
    assert pool.step([], {"x": x[:0]})["y"].shape == (0, 4)


def test_a_saved_state_that_does_not_fit_is_named_at_the_first_step():
    model = sequence_model(GRU, "y;h", inputs="float[?,4] x, float[1,?,3] h0")
    pool = recurra.Session(model).stream_pool(state=STATE)
    good, bad = pool.open(), pool.open({"h0": np.ones((1, 2, 3))})
    with pytest.raises(recurra.Error, match=f"Stream {bad}: The saved state does not fit"):
        pool.step([good, bad], {"x": np.ones((2, 4))})
    assert pool.get_state(good) == {}
    assert pool.step([good], {"x": np.ones((1, 4))})["y"].shape == (1, 3)


def test_each_stream_draws_its_own_random_numbers():
    body = "r = RandomUniform<shape=[1,4]>() h = Add(h0, x) y = Add(h, r)"
    model = sequence_model(body, "y;h", inputs="float[1,4] x, float[1,4] h0")
    pool = recurra.Session(model).stream_pool(state=STATE)
    ids = [pool.open() for _ in range(400)]
    draws = np.concatenate([pool.step(ids, {"x": np.zeros((400, 4))})["y"] for _ in range(2)])
    assert len(np.unique(draws, axis=0)) == 800


@in_fresh_process
def test_ten_thousand_streams_cost_their_state_and_leave_memory_flat():
    width, count = 1024, 10_000
    body = "h = Add(h0, x) y = ReduceSum(h, {1})"
    model = sequence_model(body, "y;h", inputs=f"float[1,1] x, float[1,{width}] h0")
    pool, rng = recurra.Session(model, threads=2).stream_pool(state=STATE), np.random.default_rng(4)
    x, start = np.ones((count, 1), "f"), status("VmRSS")
    ids = np.array([pool.open() for _ in range(count)])
    pool.step(ids, {"x": x})
    assert status("VmRSS") - start < 1.2 * count * width * 4 / 1024

    def churn():
        for _ in range(40):
            ready = rng.permutation(count)[: rng.integers(1, 600)]
            for place in ready:
                pool.close(ids[place])
                ids[place] = pool.open()
            assert np.all(pool.step(ids[ready], {"x": x[: len(ready)]})["y"] == width)
        return status("VmRSS")

    warm = churn()
    assert churn() - warm < 1024


def test_one_row_for_all_streams_is_refused_where_each_has_its_own():
    body, inputs, *_ = LAYOUTS["batches_named_apart"]
    pool = recurra.Session(sequence_model(body, "y;h", inputs=inputs)).stream_pool(state=STATE)
    with pytest.raises(recurra.Error, match=r'"gain" has shape \[1, 4\], but .* takes \[2, 4\]'):
        pool.step([pool.open(), pool.open()], {"x": np.ones((2, 4)), "gain": np.ones((1, 4))})
