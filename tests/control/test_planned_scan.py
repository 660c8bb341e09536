"""What planning a Scan promises beside right answers, and the bodies at its edges."""

import numpy as np
import pytest
import torch

import recurra
from recurra import _core
from support.models import parse_model
from support.oracles import assert_close, check_gradients, run_onnxruntime, run_recurra

CELL = """g (float[B, H] first, float[T, B, H] xs, float[H, H] W, float[H, H] R)
    => (float[T, B, H] ys) {
    last, ys = Scan<num_scan_inputs = 1, body = step (h, x) => (next, y) {
        [input] a = MatMul(x, W)  [recurrent] b = MatMul(h, R)  c = Add(a, b)
        [squash] next = Tanh(c)  y = Identity(next) }>(first, xs) }"""

SELECTIVE = """g (float[B, H, N] first, float[T, B, H] xs, float[H, N] A) => (float[T, B, H] ys) {
    last, ys = Scan<num_scan_inputs = 1, body = step (s, x) => (next, y) {
        axis = Constant<value_ints = [2]>()  u = Unsqueeze(x, axis)  rate = Mul(u, A)
        decay = Sigmoid(rate)  kept = Mul(decay, s)  next = Add(kept, u)
        y = ReduceSum<keepdims = 0>(next, axis) }>(first, xs) }"""


def normal(dtype=np.float32, **shapes):
    rng = np.random.default_rng(0)
    return {name: np.asarray(rng.normal(0, 0.3, shape), dtype) for name, shape in shapes.items()}


def gradient_session(text, wanted):
    options = _core.Options()
    options.threads = 1
    return _core.Session.of_gradients(parse_model(text).SerializeToString(), options, wanted)


def products(session, feeds):
    """The shapes of the matrices that each node's products make. Packing makes flat ones."""
    steps = session.profile(feeds)
    return [(op, node, shape) for op, node, _, shape, _ in steps if "MatMul" in op and shape[1:]]


def test_the_profile_shows_the_input_projected_for_all_trips_at_once():
    feeds = normal(first=(2, 24), xs=(10, 2, 24), W=(24, 24), R=(24, 24))
    session = recurra.Session(parse_model(CELL), threads=1)._engine
    assert [shape for *_, shape in products(session, feeds)] == [[20, 24], [2, 24]]


@pytest.mark.parametrize("wanted", [["W", "R"], ["R"]])
def test_gradients_run_the_body_once_and_skip_what_is_frozen(wanted):
    feeds = normal(first=(2, 24), xs=(10, 2, 24), W=(24, 24), R=(24, 24))
    feeds["d:ys"] = feeds["xs"]
    steps = products(gradient_session(CELL, wanted), feeds)
    assert [node for op, node, _ in steps if op == "MatMul"] == ["input", "recurrent"]
    backward = [shape for op, _, shape in steps if op == "MatMulGrad"]
    assert backward == [[2, 24]] + [[24, 24]] * len(wanted)


def test_a_large_state_is_not_stored_for_each_trip():
    def arena_bytes(steps):
        feeds = normal(first=(4, 64, 32), xs=(steps, 4, 64), A=(64, 32))
        return gradient_session(SELECTIVE, ["A", "xs"]).arena_bytes(feeds | {"d:ys": feeds["xs"]})

    state_bytes = 4 * 64 * 32 * 4
    assert (arena_bytes(2000) - arena_bytes(1000)) / 1000 < state_bytes / 4


def test_a_long_tape_holds_no_elementwise_results():
    text = CELL.replace(
        "[squash] next = Tanh(c)", "d = Sin(c)  e = Sin(d)  f = Sin(e)  next = Sin(f)"
    )
    feeds = normal(first=(16, 64), xs=(1500, 16, 64), W=(64, 64), R=(64, 64))
    feeds["R"] /= 4
    session = gradient_session(text, ["W", "R"])
    seeded = feeds | {"d:ys": feeds["xs"]}
    # The state and the sum before the sines, of the five values that the gradient reads.
    assert session.arena_bytes(seeded) < 2.5 * feeds["xs"].nbytes

    h, xs, w, r = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in feeds.values())
    total = 0
    for x in xs.detach():
        h = (x @ w + h @ r).sin().sin().sin().sin()
        total += (h * x).sum()
    for got, wanted in zip(
        session.run(None, seeded), torch.autograd.grad(total, [w, r]), strict=True
    ):
        assert_close(got, wanted.numpy(), 1e-4)


def test_the_input_leaves_a_product_that_it_shares_with_the_state():
    model = parse_model("""g (float[2, 24] first, float[T, 2, 16] xs, float[40, 24] W)
        => (float[T, 2, 24] ys) {
        last, ys = Scan<num_scan_inputs = 1, body = step (h, x) => (next, y) {
            both = Concat<axis = 1>(x, h)  a = MatMul(both, W)  next = Sin(a)
            y = Identity(next) }>(first, xs) }""")
    feeds = normal(first=(2, 24), xs=(10, 2, 16), W=(40, 24))
    session = recurra.Session(model, threads=1)._engine
    assert [shape for *_, shape in products(session, feeds)] == [[20, 24], [2, 24]]


@pytest.mark.parametrize("width", [1, 7, 16, 100, 261])
def test_stacked_linear_states_leave_no_product_in_the_trips(width):
    model = parse_model("""g (float[B, H] first, float[T, B, H] xs, float[H, H] W)
        => (float[T, B, H] ys) {
        a, b, c, ys = Scan<num_scan_inputs = 1, body = step (last, g, h, x) => (now, g1, h1, y) {
            now = Identity(x)  z = Sigmoid(last)  kept = Mul(z, g)  g1 = Add(kept, x)
            fresh = MatMul(g1, W)  gap = Sub(fresh, h)  move = Mul(z, gap)  h1 = Add(h, move)
            y = Identity(h1) }>(first, first, first, xs) }""")
    feeds = normal(first=(3, width), xs=(20, 3, width), W=(width, width))
    session = recurra.Session(model, threads=1)
    assert_close(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-5)
    assert all(20 in shape or 60 in shape for *_, shape in products(session._engine, feeds))


EDGES = {
    "no_state": "ys = Scan<num_scan_inputs = 1, body = b (x) => (y) { y = Mul(x, w) }>(xs)",
    "outputs_repeat": """a, b, c = Scan<num_scan_inputs = 1, body = b (h, x) => (n, p, q) {
        m = Mul(h, w)  n = Add(m, x)  p = Identity(n)  q = Identity(n) }>(w, xs)
        ys = Sum(a, b, c)""",
    "outputs_are_inputs": """a, b, c = Scan<num_scan_inputs = 1, body = b (h, x) => (n, p, q) {
        n = Identity(x)  p = Identity(h)  q = Identity(w) }>(w, xs)
        ys = Sum(a, b, c)""",
    "states_swap": """a, b, c = Scan<num_scan_inputs = 1, body = b (g, h, x) => (m, n, y) {
        m = Identity(h)  n = Identity(g)  y = Mul(g, x) }>(w, v, xs)
        ys = Sum(a, b, c)""",
    "a_counter_reads_the_sequence": """zero = Constant<value_int = 0>()
        ends = Constant<value_ints = [0]>()  axes = Constant<value_ints = [1]>()
        none = Slice(xs, ends, ends, axes)
        i, a, ys = Scan<num_scan_inputs = 1, body = b (t, h, unread) => (later, n, y) {
        one = Constant<value_int = 1>()  later = Add(t, one)  x = Gather(xs, t)
        m = Mul(h, v)  n = Add(m, x)  y = Tanh(n) }>(zero, w, none)""",
    "data_decides_a_branch": """a, ys = Scan<num_scan_inputs = 1, body = b (h, x) => (n, y) {
        top = ReduceMax<keepdims = 0>(x)  low = ReduceMax<keepdims = 0>(h)  up = Greater(top, low)
        n = If<then_branch = p () => (double[] s) { s = Add(h, x) },
               else_branch = q () => (double[] d) { d = Mul(h, v) }>(up)
        y = Tanh(n) }>(w, xs)""",
}


@pytest.mark.parametrize("steps", [1, 2, 7])
@pytest.mark.parametrize("nodes", EDGES.values(), ids=EDGES.keys())
def test_an_unusual_body_runs_and_has_gradients(nodes, steps):
    model = parse_model(
        f"g (double[T, 3] xs, double[3] w, double[3] v) => (double[T, 3] ys) {{ {nodes} }}"
    )
    feeds = normal(np.float64, xs=(steps, 3), w=3, v=3)
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-12)
    check_gradients(model, feeds)


def test_a_sequence_of_no_steps_gives_no_frames_and_zero_gradients():
    feeds = normal(first=(2, 5), xs=(0, 2, 5), W=(5, 5), R=(5, 5))
    assert run_recurra(parse_model(CELL), feeds)[0].shape == (0, 2, 5)
    wanted = ["first", "xs", "R"]
    got = gradient_session(CELL, wanted).run(None, feeds | {"d:ys": feeds["xs"]})
    for name, gradient in zip(wanted, got, strict=True):
        np.testing.assert_array_equal(gradient, np.zeros_like(feeds[name]), strict=True)


def test_a_state_that_changes_its_rank_runs_and_streams_beside_a_carried_one():
    model = parse_model("""g (float[4, B, 3] xs, float[4, B, 3] old)
        => (float[4, B, 3] ys, float[4, B, 3] new)
        <float[1] first = {1}, int64[1] flat = {-1}, int64[2] front = {0, 1}> {
        last, ys = Scan<num_scan_inputs = 1, body = step (h, x) => (next, y) {
            all = Reshape(h, flat)  total = ReduceSum(all)  y = Add(x, total)
            next = Unsqueeze(x, front) }>(first, xs)
        new = Add(old, xs) }""")
    feeds = normal(xs=(4, 2, 3))
    totals = np.concatenate([[1], feeds["xs"][:-1].sum((1, 2))])
    stream = recurra.Session(model, threads=1).stream(state={"new": "old"})
    assert_close(stream.step(feeds)["ys"], feeds["xs"] + totals[:, None, None], 1e-6)
