"""If, Loop and Scan, against ONNX Runtime and finite differences."""

import time

import numpy as np
import pytest

import recurra
from support.models import parse_model
from support.oracles import (
    assert_close,
    check_gradients,
    engine_gradients,
    run_onnxruntime,
    run_recurra,
    run_unoptimized,
)

BRANCH = """
g (bool flag, REAL[N] x, REAL[N] w) => (REAL[M] y, REAL[N] z) {
  square = Mul(x, x)
  picked, z = If(flag) <
    then_branch = a () => (REAL[N] p, REAL[N] q) { p = Mul(square, w) q = Identity(x) },
    else_branch = b () => (REAL[M] p, REAL[N] q) { p = Concat<axis=0>(w, w) q = Tanh(square) }>
  y = Tanh(picked)
}"""

RECURRENCE = """
g (int64 trips, REAL[T, 2] x, REAL[2] h0, REAL[2, 2] w) => (REAL[2] h, REAL[T, 2] ys) {
  h, ys = Loop(trips, "", h0) <
    body = b (int64 i, bool going, REAL[2] old) => (bool next, REAL[2] new, REAL[2] y) {
      next = Identity(going)
      row = Gather(x, i)
      mixed = MatMul(old, w)
      sum = Add(row, mixed)
      new = Tanh(sum)
      y = Mul(new, old)
    }>
}"""

# The carried value doubles in length until the data says to stop.
GROWING = """
g (bool start, REAL[N] x, REAL gain, int64 longest) => (REAL[M] y, REAL[T] sums) {
  y, sums = Loop("", start, x) <
    body = b (int64 i, bool going, REAL[A] old) => (bool next, REAL[B] new, REAL sum) {
      scaled = Mul(old, gain)
      new = Concat<axis=0>(old, scaled)
      size = Size(new)
      next = Less(size, longest)
      sum = ReduceSum<keepdims=0>(new)
    }>
}"""

SWAP = """
g (int64 trips, REAL[2] a0, REAL[2] b0) => (REAL[2] a, REAL[2] b) {
  a, b = Loop(trips, "", a0, b0) <
    body = b (int64 i, bool going, REAL[2] p, REAL[2] q) => (bool next, REAL[2] r, REAL[2] s) {
      next = Identity(going) r = Identity(q) s = Identity(p)
    }>
}"""

# As TensorFlow writes loops: the sequence and the weights are carried along unchanged.
INVARIANTS = """
g (int64 trips, REAL[2, T] x, REAL[2] h0, REAL[2] w) => (REAL[2] same, REAL[2] h, REAL[T, 2, 3] ys)
  <int32[3] picks = {-1, 0, -1}> {
  unused, same, h, ys = Loop(trips, "", x, w, h0) <
    body = b (int64 i, bool going, REAL[2, T] all, REAL[2] gain, REAL[2] old)
        => (bool next, REAL[2, T] all2, REAL[2] gain2, REAL[2] new, REAL[2, 3] y) {
      next = Identity(going) all2 = Identity(all) gain2 = Identity(gain)
      column = Gather<axis=1>(all, i)
      outer_column = Gather<axis=-1>(x, i)
      y = Gather<axis=1>(x, picks)
      scaled = Mul(old, gain)
      sum = Sum(scaled, column, outer_column)
      new = Tanh(sum)
    }>
}"""

WINDOWS = """
g (int64 trips, REAL[T] x) => (REAL[N, 3] windows) <int64[1] zero = {0}, int64[1] width = {3}> {
  windows = Loop(trips, "") <
    body = b (int64 i, bool going) => (bool next, REAL[3] window) {
      next = Identity(going)
      start = Unsqueeze(i, zero)
      end = Add(start, width)
      window = Slice(x, start, end)
    }>
}"""

# Windows that overlap, run backwards and skip columns, beside other readers of the same tensor.
SLICES = """
g (int64 trips, REAL[2, T, 3] x) => (REAL[N, 2, 2, 3] a, REAL[N, 2, M, 2] b, REAL[N, 2, 3] c)
  <int32[1] zero = {0}, int32[1] one = {1}, int32[1] two = {2}, int32[2] axes = {1, -1},
   int32[2] ends = {-99, 3}, int32[2] steps = {-9, 2}> {
  a, b, c = Loop(trips, "") <
    body = b (int64 i, bool going)
        => (bool next, REAL[2, 2, 3] p, REAL[2, M, 2] q, REAL[2, 3] r) {
      next = Identity(going)
      narrow = Cast<to=6>(i)
      start = Add(narrow, zero)
      end = Add(start, two)
      window = Slice(x, start, end, one)
      all = Slice(x, zero, two, "", one)
      mean = ReduceMean(all)
      p = Mul(window, mean)
      r = Gather<axis=1>(x, i)
      starts = Concat<axis=0>(start, zero)
      strided = Slice(x, starts, ends, axes, steps)
      q = Tanh(strided)
    }>
}"""

# A Scan, in a branch on the trip number, in a Loop; the innermost body reads the outermost scope.
NESTED = """
g (int64 trips, REAL[T, 2] x, REAL[2] h0, REAL[2] w) => (REAL[2] h)
  <int64 two = {2}, int64 zero = {0}> {
  h = Loop(trips, "", h0) <
    body = outer (int64 i, bool going, REAL[2] old) => (bool next, REAL[2] new) {
      next = Identity(going)
      parity = Mod(i, two)
      even = Equal(parity, zero)
      new = If(even) <
        then_branch = a () => (REAL[2] scanned) {
          scanned = Scan(old, x) <num_scan_inputs = 1,
            body = inner (REAL[2] s, REAL[2] row) => (REAL[2] t) {
              weighted = Mul(s, w) sum = Add(weighted, row) t = Tanh(sum)
            }>
        },
        else_branch = b () => (REAL[2] shifted) { shifted = Sub(old, h0) }>
    }>
}"""

SCAN_AXES = """
g (REAL[2] s0, REAL[2, T] x, REAL[T, 2] z) => (REAL[2] s, REAL[2, T] ys, REAL[T, 2] zs) {
  s, ys, zs = Scan(s0, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
    scan_input_directions = [1, 0], scan_output_axes = [1, 0], scan_output_directions = [0, 1],
    body = b (REAL[2] old, REAL[2] p, REAL[2] q) => (REAL[2] new, REAL[2] y, REAL[2] v) {
      product = Mul(old, p) new = Add(product, q) y = Tanh(new) v = Mul(p, q)
    }>
}"""

BATCHED_SCAN = """
g (int64[B] lengths, REAL[B, 2] s0, REAL[B, T, 2] x) => (REAL[B, 2] s, REAL[B, T, 2] ys) {
  s, ys = Scan(lengths, s0, x, x) <num_scan_inputs = 2, directions = [0, 1],
    body = b (REAL[2] old, REAL[2] p, REAL[2] q) => (REAL[2] new, REAL[2] y) {
      product = Mul(old, p) new = Add(product, q) y = Tanh(new)
    }>
}"""

# A tuple stands for random numbers of that shape.
CASES = {
    "if_true": (BRANCH, {"flag": True, "x": (3,), "w": (3,)}),
    "if_false": (BRANCH, {"flag": False, "x": (3,), "w": (3,)}),
    "loop": (RECURRENCE, {"trips": 5, "x": (5, 2), "h0": (2,), "w": (2, 2)}),
    "loop_of_one_trip": (RECURRENCE, {"trips": 1, "x": (5, 2), "h0": (2,), "w": (2, 2)}),
    "loop_of_no_trips": (RECURRENCE, {"trips": 0, "x": (0, 2), "h0": (2,), "w": (2, 2)}),
    "while_with_growing_state": (GROWING, {"start": True, "x": (1,), "gain": (), "longest": 7}),
    "while_that_never_starts": (GROWING, {"start": False, "x": (2,), "gain": (), "longest": 7}),
    "carried_values_swap": (SWAP, {"trips": 3, "a0": (2,), "b0": (2,)}),
    "carried_unchanged": (INVARIANTS, {"trips": 3, "x": (2, 3), "h0": (2,), "w": (2,)}),
    "moving_window": (WINDOWS, {"trips": 4, "x": (6,)}),
    "moving_slices": (SLICES, {"trips": 3, "x": (2, 4, 3)}),
    "slices_after_another_reader": (
        SLICES.replace('Slice(x, zero, two, "", one)', "Tanh(x)"),
        {"trips": 3, "x": (2, 4, 3)},
    ),
    "nested": (NESTED, {"trips": 3, "x": (4, 2), "h0": (2,), "w": (2,)}),
    "scan_axes_and_directions": (SCAN_AXES, {"s0": (2,), "x": (2, 4), "z": (4, 2)}),
    "scan_of_opset_8": (BATCHED_SCAN, {"lengths": [4, 4], "s0": (2, 2), "x": (2, 4, 2)}),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())


def build(graph, inputs, dtype=np.float32):
    rng = np.random.default_rng(0)
    real = {np.float32: "float", np.float64: "double", np.float16: "float16"}[dtype]
    feeds = {
        name: np.array(rng.standard_normal(x).astype(np.float16), dtype)
        if isinstance(x, tuple)
        else np.array(x)
        for name, x in inputs.items()
    }
    return parse_model(graph.replace("REAL", real), 8 if graph is BATCHED_SCAN else 21), feeds


@each_case
@pytest.mark.parametrize("run", [run_recurra, run_unoptimized])
def test_outputs_match_onnxruntime(case, run):
    model, feeds = build(*case)
    for got, wanted in zip(run(model, feeds), run_onnxruntime(model, feeds), strict=True):
        assert_close(got, wanted, 1e-5)


@each_case
def test_gradients_match_finite_differences(case):
    check_gradients(*build(*case, np.float64))


@pytest.mark.parametrize(
    ("case", "output", "shape"), [("loop", "ys", (5, 2)), ("moving_slices", "b", (3, 2, 1, 2))]
)
def test_float16_loop_has_float16_gradients(case, output, shape):
    gradients = {}
    for dtype in (np.float16, np.float64):
        model, feeds = build(*CASES[case], dtype)
        gradients[dtype] = engine_gradients(model, feeds, {output: np.ones(shape, dtype)})
    for name, got in gradients[np.float16].items():
        assert got.dtype == np.float16
        assert_close(got, gradients[np.float64][name], 1e-2)  # Some 20 roundings to 11 bits.


def test_gradient_of_a_moving_slice_is_linear_in_the_length():
    graph = WINDOWS.replace("[T]", "[T, W]").replace("3] window", "3, W] window")

    def seconds(trips):
        model, feeds = build(graph, {"trips": trips, "x": (trips + 2, 256)})
        seeds = {"windows": np.ones((trips, 3, 256), np.float32)}
        start = time.thread_time()
        gradient = engine_gradients(model, feeds, seeds)["x"]
        spent = time.thread_time() - start
        np.testing.assert_array_equal(gradient[:, 0], np.convolve(np.ones(trips), np.ones(3)))
        return spent

    # Ten times the length: a quadratic cost would grow a hundred times.
    assert min(seconds(5000) for _ in range(3)) < 40 * min(seconds(500) for _ in range(3))


def test_rows_of_opset_8_scan_end_at_their_own_lengths():
    inputs = {"lengths": [0, 4, 2], "s0": (3, 2), "x": (3, 4, 2)}
    model, feeds = build(BATCHED_SCAN, inputs, np.float64)
    states, ys = feeds["s0"].copy(), np.zeros((3, 4, 2))
    for row, length in enumerate(inputs["lengths"]):
        for step in range(length):
            x = feeds["x"][row]
            states[row] = states[row] * x[step] + x[length - 1 - step]
            ys[row, step] = np.tanh(states[row])
    for got, wanted in zip(run_recurra(model, feeds), (states, ys), strict=True):
        assert_close(got, wanted, 1e-12)
    check_gradients(model, feeds)


def test_empty_scan_gives_the_shapes_that_its_body_would():
    graph = SCAN_AXES.replace("REAL[2] y, REAL[2] v", "REAL[A] y, REAL[9] v")
    model, feeds = build(graph, {"s0": (2,), "x": (2, 0), "z": (0, 2)})
    state, ys, zs = run_recurra(model, feeds)
    np.testing.assert_array_equal(state, feeds["s0"])
    assert (ys.shape, zs.shape) == ((2, 0), (0, 2))


def test_one_session_follows_changing_trips_and_branches():
    model, feeds = build(*CASES["nested"])
    session = recurra.Session(model)
    for trips in (2, 7, 0, 2):
        feeds["trips"] = np.array(trips)
        assert_close(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-5)


def test_branch_on_a_shape_leaves_no_step():
    model = parse_model("""
    g (float[N] x) => (float[N] y) <int64 two = {2}> {
      size = Size(x)
      long = Greater(size, two)
      y = If(long) <then_branch = a () => (float[N] p) { p = Tanh(x) },
                    else_branch = b () => (float[N] q) { q = Neg(x) }>
    }""")
    session = recurra.Session(model)
    for x, wanted in ((np.float32([1, 2, 3]), np.tanh), (np.float32([1]), np.negative)):
        assert_close(session.run(None, {"x": x})[0], wanted(x), 1e-6)
        assert len(session._engine.profile({"x": x})) == 1


def test_nested_loops_share_the_limit_on_trips():
    model, feeds = build(*CASES["nested"])  # 3 trips of the Loop, and twice 4 of the Scan.
    run_recurra(model, feeds, limits=recurra.Limits(max_loop_trips=11))
    with pytest.raises(recurra.Error, match="more than 10 trips.*max_loop_trips"):
        run_recurra(model, feeds, limits=recurra.Limits(max_loop_trips=10))


def test_rows_without_steps_count_against_the_limit_on_trips():
    graph = """g (float[B, T, 2] x) => (float[B, T, 2] ys) {
      ys = Scan("", x) <num_scan_inputs = 1, body = b (float[2] p) => (float[2] y) { y = Tanh(p) }>
    }"""
    model, limits = parse_model(graph, 8), recurra.Limits(max_loop_trips=100)
    (ys,) = run_recurra(model, {"x": np.ones((100, 0, 2), np.float32)}, limits=limits)
    assert ys.shape == (100, 0, 2)
    with pytest.raises(recurra.Error, match="more than 100 trips"):
        run_recurra(model, {"x": np.ones((2**24, 0, 2), np.float32)}, limits=limits)


@pytest.mark.parametrize("op", ["CellStack", "Elementwise"])
def test_ops_that_trust_their_body_are_refused_from_a_file(op):
    model = parse_model(f"""g (float[2] x) => (float[2] y) {{
      y = recurra.{op}(x) <body = b (float[2] p) => (float[2] q) {{ q = Tanh(p) }}>
    }}""")
    with pytest.raises(recurra.Error, match=f"{op} node.*captures"):
        recurra.Session(model)


def test_stacked_output_keeps_to_the_size_limit():
    model, feeds = build(WINDOWS, {"trips": 90, "x": (100,)})
    with pytest.raises(recurra.Error, match="max_tensor_bytes"):
        run_recurra(model, feeds, limits=recurra.Limits(max_tensor_bytes=1000))


FAULTS = {
    "slices_change_shape": (WINDOWS, {"trips": 5, "x": (6,)}, r"\[3\] on the first trip and \[2\]"),
    "index_in_body": (
        RECURRENCE,
        {"trips": 6, "x": (5, 2), "h0": (2,), "w": (2, 2)},
        "Gather node.*index 5",
    ),
    "scanned_lengths_differ": (
        SCAN_AXES.replace("REAL[T, 2] z)", "REAL[U, 2] z)"),
        {"s0": (2,), "x": (2, 4), "z": (3, 2)},
        '"z" has 3 steps',
    ),
    "row_too_long": (BATCHED_SCAN, {"lengths": [5], "s0": (1, 2), "x": (1, 4, 2)}, "length 5"),
    "condition_is_a_list": (
        BRANCH.replace("bool flag", "bool[2] flag"),
        {"flag": [True, False], "x": (3,), "w": (3,)},
        "Give a single element",
    ),
    "body_lacks_an_input": (
        SWAP.replace("a0, b0) <", "a0, b0, b0) <"),
        {"trips": 3, "a0": (2,), "b0": (2,)},
        "does not fit a node",
    ),
    "branch_lacks_an_output": (
        BRANCH.replace("(REAL[N] p, REAL[N] q)", "(REAL[N] p)"),
        {"flag": False, "x": (3,), "w": (3,)},
        "a branch has 1 outputs",
    ),
}


@pytest.mark.parametrize(("graph", "inputs", "cause"), FAULTS.values(), ids=FAULTS.keys())
def test_fault_is_named(graph, inputs, cause):
    with pytest.raises(recurra.Error, match=cause):
        run_recurra(*build(graph, inputs))
