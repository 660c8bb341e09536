"""Whole-sequence models fed in chunks, against ONNX Runtime on the whole sequence."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import recurra
from support.oracles import assert_close, run_onnxruntime
from support.sequence_models import (
    CAUSAL,
    END,
    NOT_CAUSAL,
    cell,
    chunk_bounds,
    loop,
    sequence_model,
    signal,
    stream_through,
)

# Only the order of sums and the activations' last bits differ.
TOLERANCE = 1e-5


def open_stream(model, **options):
    return recurra.Session(model, threads=1).stream(**{"time_axes": {"x": 2}, **options})


def check_chunks(model, *, rows=3, frames=36, multiple=1, seed=0):
    rng = np.random.default_rng(seed)
    x = signal(rng, rows, frames)
    got = stream_through(open_stream(model), x, chunk_bounds(rng, frames, multiple))
    assert_close(got, run_onnxruntime(model, {"x": x})[0], TOLERANCE)


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("body", CAUSAL.values(), ids=CAUSAL.keys())
def test_chunks_equal_the_whole_sequence(body, rows):
    check_chunks(sequence_model(body), rows=rows)


@pytest.mark.parametrize("declared", ["B", "4"])
@pytest.mark.parametrize("body", CAUSAL.values(), ids=CAUSAL.keys())
def test_a_row_that_is_reset_starts_afresh_and_the_others_go_on(body, declared):
    model = sequence_model(body, inputs=f"float[{declared},4,T] x")
    rng = np.random.default_rng(1)
    x = signal(rng, 4, 16)
    stream = open_stream(model)
    stream.step({"x": x[..., :6]})
    stream.reset([1, 3])
    got = stream_through(stream, x[..., 6:], chunk_bounds(rng, 10))
    wanted = run_onnxruntime(model, {"x": x})[0][..., -got.shape[-1] :]
    wanted[[1, 3]] = run_onnxruntime(model, {"x": x[..., 6:]})[0][[1, 3]]
    assert_close(got, wanted, TOLERANCE)


@pytest.mark.parametrize("body", CAUSAL.values(), ids=CAUSAL.keys())
def test_saved_state_goes_on_in_another_session(body, tmp_path):
    model = sequence_model(body)
    x = signal(np.random.default_rng(2), 2, 9)
    first, second = open_stream(model), open_stream(model)
    first.step({"x": x[..., :5]})
    np.savez(tmp_path / "state.npz", **first.get_state())
    with np.load(tmp_path / "state.npz") as state:
        second.set_state(state)
    rest = {"x": x[..., 5:]}
    np.testing.assert_array_equal(second.step(rest)["y"], first.step(rest)["y"])


@pytest.mark.parametrize("body", NOT_CAUSAL.values(), ids=NOT_CAUSAL.keys())
def test_a_model_that_is_not_causal_is_refused_naming_the_node(body):
    session = recurra.Session(sequence_model(body))
    with pytest.raises(recurra.Error, match='node "culprit" cannot stream'):
        session.stream(time_axes={"x": 2})


CROP = 'Resize<coordinate_transformation_mode="tf_crop_and_resize", axes=[2,1]>'
# Each doubles the channels. At @ goes a number that leaves time alone, or one that does not.
RESIZES = {
    "scales": ('Resize(x, "", {1.,2.,@})', 21, "1.", "1.05"),
    "listed_axes": ('Resize<axes=[-1,1]>(x, "", {@,2.})', 21, "1.", "1.05"),
    "old_resize": ("Resize(x, {1.,2.,@})", 10, "1.", "1.05"),
    "old_upsample": ("Upsample<scales=[1.,2.,@]>(x)", 7, "1.", "1.05"),
    "crop": (CROP + "(x, {@,0.,1.,1.}, {1.,2.})", 21, "0.", ".5"),
}


@pytest.mark.parametrize(("call", "opset", "still", "moved"), RESIZES.values(), ids=RESIZES.keys())
def test_time_cannot_be_resampled_even_if_short_chunks_keep_their_size(call, opset, still, moved):
    body = f"[culprit] y = {call}"
    check_chunks(sequence_model(body.replace("@", still), opset=opset))
    with pytest.raises(recurra.Error, match='node "culprit" cannot stream'):
        open_stream(sequence_model(body.replace("@", moved), opset=opset))


def layer(kind, size, dilation):
    """From {i} to {o}, both [B, 4, T]; {o} also starts the names in between."""
    reach = (size - 1) * dilation
    conv = f"dilations=[{dilation}]>"
    return (
        {
            "conv": f"@o = Conv<pads=[{reach},0], {conv}(@i, w4x4x{size})",
            "pad": f"""@op = Pad(@i, {{0,0,{reach},0,0,0}}, {{{{.25}}}})
            @o = Conv<{conv}(@op, u4x4x{size})""",
            "chomp": f"""@oc = Conv<pads=[{reach},{reach + 1}], {conv}(@i, v4x4x{size})
            @o = Slice(@oc, {{0}}, {{{-reach - 1}}}, {{2}})""",
            "pool": f"@o = MaxPool<kernel_shape=[{size}], pads=[{size - 1},0]>(@i)",
            "skip": "@ot = Tanh(@i) @o = Add(@ot, x)",
            "flat": """@ot = Transpose<perm=[2,0,1]>(@i) @of = Flatten<axis=2>(@ot)
            @om = MatMul(@of, w4x4)
            @os = Shape(@ot) @or = Reshape(@om, @os) @o = Transpose<perm=[1,2,0]>(@or)""",
        }.get(kind)
        or f"""@ot = Transpose<perm=[2,0,1]>(@i)
        @os = {kind}<hidden_size=4>(@ot, w1x{GATES[kind] * 4}x4, u1x{GATES[kind] * 4}x4)
        @oq = Squeeze(@os, {{1}}) @o = Transpose<perm=[1,2,0]>(@oq)"""
    )


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
KINDS = st.sampled_from(["conv", "pad", "chomp", "pool", "skip", "flat", *GATES])


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    layers=st.lists(st.tuples(KINDS, st.integers(1, 5), st.integers(1, 3)), min_size=1, max_size=6),
    rows=st.integers(1, 5),
    seed=st.integers(0, 1000),
)
def test_random_causal_stacks(layers, rows, seed):
    names = ["x", *(f"n{i}" for i in range(len(layers) - 1)), "y"]
    body = "\n".join(
        layer(*drawn).replace("@i", names[i]).replace("@o", names[i + 1])
        for i, drawn in enumerate(layers)
    )
    check_chunks(sequence_model(body, seed=seed), rows=rows, seed=seed)


STRIDED = """a = Conv<strides=[2], pads=[2,0]>(x, w4x4x4)
    b = Conv<strides=[3], pads=[4,0]>(a, u4x4x5)
    c = ConvTranspose<strides=[6]>(b, w4x4x12) d = Slice(c, {0}, {-6}, {2}) y = Add(d, x)"""


def test_strides_in_time_take_chunks_that_they_divide():
    model = sequence_model(STRIDED)
    check_chunks(model, frames=120, multiple=6)
    with pytest.raises(recurra.Error, match="multiple of 6 frames"):
        open_stream(model).step({"x": np.zeros((1, 4, 4), np.float32)})


def test_old_opsets_keep_their_arguments_in_attributes():
    body = """p = Pad<pads=[0,0,3,0,0,1], value=0.5>(x) c = Conv(p, w4x4x3)
        y = Slice<starts=[1], ends=[-1], axes=[2]>(c)"""
    check_chunks(sequence_model(body, opset=9))
    with pytest.raises(recurra.Error, match="Softmax"):
        open_stream(sequence_model("y = Softmax<axis=1>(x)", opset=11))


def test_an_export_for_one_length_takes_any():
    body = cell("GRU", 3).replace("Squeeze(s, {1})", "Reshape(s, {36,-1,3})")
    check_chunks(sequence_model(body, inputs="float[B,4,36] x"), rows=2)


def test_sizes_that_the_model_leaves_open_come_from_the_first_chunk():
    check_chunks(sequence_model(CAUSAL["lstm"], inputs="float[?,?,?] x"))


@pytest.mark.parametrize("rows", [1, 2])
def test_a_squeeze_of_every_unit_axis_keeps_a_single_frame(rows):
    check_chunks(sequence_model("c = Conv<pads=[1,0]>(x, w1x4x2) y = Squeeze(c)"), rows=rows)


@pytest.mark.parametrize("squeeze", ["Squeeze(s)", "Squeeze(s, none)"])
def test_such_a_squeeze_in_a_first_chunk_of_one_frame(squeeze):
    model = sequence_model(cell("GRU", 3).replace("Squeeze(s, {1})", squeeze))
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(0, np.int64), "none"))
    x = signal(np.random.default_rng(0), 2, 4)
    got = stream_through(open_stream(model), x, [slice(0, 1), slice(1, 4)])
    assert_close(got, run_onnxruntime(sequence_model(cell("GRU", 3)), {"x": x})[0], TOLERANCE)


def test_an_output_that_merges_rows_and_time_streams_only_one_row():
    model = sequence_model("c = Conv<pads=[1,0]>(x, w1x4x2) [culprit] y = Reshape(c, {-1})")
    check_chunks(model, rows=1)
    with pytest.raises(recurra.Error, match=r'"culprit" cannot stream: .* interleaves time'):
        check_chunks(model, rows=2)


def test_outputs_without_time_are_those_of_the_sequence_so_far():
    body = f"{cell('GRU', 3)} last = Gather<axis=2>(y, {{{{-1}}}}) score = MatMul(last, w3x2)"
    model = sequence_model(body, "h;score")
    x = signal(np.random.default_rng(3), 2, 9)
    stream = open_stream(model)
    for start, end in [(0, 1), (1, 5), (5, 9)]:
        got = stream.step({"x": x[..., start:end]})
        wanted = run_onnxruntime(model, {"x": x[..., :end]})
        assert_close(got["h"], wanted[0], TOLERANCE)
        assert_close(got["score"], wanted[1], TOLERANCE)


def test_a_loop_that_gives_only_its_last_state():
    body = loop().replace(", all =", " =").replace(", float[] out)", ")").rpartition("y =")[0]
    model = sequence_model(body, "h")
    x = signal(np.random.default_rng(9), 2, 7)
    stream = open_stream(model)
    stream.step({"x": x[..., :3]})
    assert_close(
        stream.step({"x": x[..., 3:]})["h"], run_onnxruntime(model, {"x": x})[0], TOLERANCE
    )


def test_an_empty_chunk_changes_nothing():
    model = sequence_model(
        f"c = Conv<pads=[2,0]>(x, w4x4x3) {cell('LSTM', 4).replace('(x)', '(c)')}"
    )
    x = signal(np.random.default_rng(4), 2, 6)
    got = stream_through(
        open_stream(model), x, [slice(0, 0), slice(0, 3), slice(3, 3), slice(3, 6)]
    )
    assert_close(got, run_onnxruntime(model, {"x": x})[0], TOLERANCE)


def test_a_cell_with_the_batch_first():
    body = """t = Transpose<perm=[0,2,1]>(x)
        s = GRU<hidden_size=3, layout=1>(t, w1x9x4, u1x9x3, v1x18)
        q = Squeeze(s, {2}) y = Transpose<perm=[0,2,1]>(q)"""
    x = signal(np.random.default_rng(5), 2, 6)
    stream = open_stream(sequence_model(body))
    stream.step({"x": x})
    stream.reset([1])
    got = stream_through(stream, x, [slice(0, 2), slice(2, 6)])
    wanted = run_onnxruntime(sequence_model(cell("GRU", 3)), {"x": x})[0]
    assert_close(got[1], wanted[1], TOLERANCE)


def test_a_fed_initial_state_counts_for_rows_that_start():
    model = sequence_model(cell("GRU", 3, ', "", h0'), inputs="float[B,4,T] x, float[1,B,3] h0")
    rng = np.random.default_rng(6)
    x, h0 = signal(rng, 2, 8), rng.standard_normal((1, 2, 3)).astype(np.float32)
    stream = open_stream(model)
    stream.step({"x": x[..., :4], "h0": h0})
    stream.reset([0])
    got = stream.step({"x": x[..., 4:], "h0": -h0})["y"]
    assert_close(got[0], run_onnxruntime(model, {"x": x[..., 4:], "h0": -h0})[0][0], TOLERANCE)
    assert_close(got[1], run_onnxruntime(model, {"x": x, "h0": h0})[0][1, :, 4:], TOLERANCE)


def test_fed_lengths_count_each_chunks_frames_so_a_row_can_idle():
    model = sequence_model(cell("GRU", 3, ", lens"), "h", inputs="float[B,4,T] x, int32[B] lens")
    x = signal(np.random.default_rng(7), 2, 6)
    stream = open_stream(model)
    stream.step({"x": x[..., :3], "lens": [3, 2]})
    got = stream.step({"x": x[..., 3:], "lens": [3, 0]})["h"]
    wanted = run_onnxruntime(model, {"x": x, "lens": np.array([6, 2], np.int32)})[0]
    assert_close(got, wanted, TOLERANCE)


def test_state_and_time_axes_together():
    """The model carries one history and the cell's state; the stream adds a second history."""
    body = f"""j = Concat<axis=2>(cache, x) next = Slice(j, {{-2}}, {{{END}}}, {{2}})
        a = Conv(j, w4x4x3) c = Conv<pads=[1,0]>(a, w4x4x2)
        {cell("GRU", 3, ', "", h0').replace("(x)", "(c)")}"""
    inputs = "float[B,4,T] x, float[B,4,2] cache, float[1,B,3] h0"
    model = sequence_model(body, "y;next;h", inputs=inputs)
    rng = np.random.default_rng(8)
    x = signal(rng, 2, 20)
    stream = open_stream(model, state={"next": "cache", "h": "h0"})
    got = stream_through(stream, x, chunk_bounds(rng, 20))
    zeros = {"cache": np.zeros((2, 4, 2), np.float32), "h0": np.zeros((1, 2, 3), np.float32)}
    assert_close(got, run_onnxruntime(model, {"x": x} | zeros)[0], TOLERANCE)
    assert set(stream.get_state()) == {"cache", "h0", "c:history"}


def test_every_input_with_time_must_be_listed_and_in_step():
    model = sequence_model("y = Add(x, z)", inputs="float[B,4,T] x, float[B,4,T] z")
    with pytest.raises(recurra.Error, match=r'"z" has the time axis "T" too'):
        open_stream(model)
    stream = open_stream(model, time_axes={"x": 2, "z": -1})
    with pytest.raises(recurra.Error, match='"z" has 1 frames but "x" has 2'):
        stream.step({"x": np.zeros((1, 4, 2)), "z": np.zeros((1, 4, 1))})


BURNT_IN = {
    "a_kernel_as_long_as_the_input": "[culprit] y = Conv<pads=[11,0]>(x, w4x4x12)",
    "a_cap_past_the_length": "[culprit] y = Slice(x, {0}, {16}, {2})",
    "a_table_of_positions": "[culprit] y = Add(x, w4x12)",
    "the_last_frame_by_its_number": "[culprit] y = Gather<axis=2>(x, {{11}})",
    "a_loop_that_reads_its_trips_number": """t = Transpose<perm=[2,0,1]>(x)
        [culprit] y = Loop<body = b (int64 i, bool go) => (bool on, float[] out) {
            on = Identity(go) last = Equal(i, {{11}}) e = Gather(t, i) out = Where(last, w4, e)
        }>({{12}}, "")""",
}


@pytest.mark.parametrize("body", BURNT_IN.values(), ids=BURNT_IN.keys())
def test_an_export_that_may_mean_otherwise_at_another_length_is_refused(body):
    with pytest.raises(recurra.Error, match='node "culprit" cannot stream') as refusal:
        open_stream(sequence_model(body, inputs="float[B,4,12] x"))
    assert "causal model" not in str(refusal.value)


def test_an_export_for_one_frame_is_not_taken_to_keep_the_first():
    model = sequence_model("y = Gather<axis=2>(x, {{0}})", inputs="float[B,4,1] x")
    with pytest.raises(recurra.Error, match="the only frame"):
        open_stream(model)


LOOK_AHEAD = {
    *("bidirectional", "reverse", "loop_backwards", "centred_conv", "same_upper", "unpadded_conv"),
    *("long_unpadded_conv", "too_little_padding", "centred_pool", "reflection", "advance", "mean"),
    *("instance_norm", "layer_norm", "softmax", "flip", "last_frame_fed_back", "backward_sum"),
    "encoder_and_decoder",
}


@pytest.mark.parametrize("name", NOT_CAUSAL)
def test_a_causal_model_is_advised_only_for_one_that_surely_looks_ahead(name):
    with pytest.raises(recurra.Error) as refusal:
        open_stream(sequence_model(NOT_CAUSAL[name]))
    assert ("Export a causal model" in str(refusal.value)) == (name in LOOK_AHEAD)


@pytest.mark.parametrize(
    ("reduction", "start", "streams"),
    [("ReduceSum", "w1x1", False), ("ReduceMean", "w1x1", True), ("ReduceSum", "zero", True)],
)
def test_a_smaller_first_state_is_broadcast_only_if_the_loop_cannot_tell(reduction, start, streams):
    model = sequence_model(f"""zero = Sub(w1x1, w1x1)
        [culprit] last, y = Scan<num_scan_inputs=1, scan_input_axes=[2], scan_output_axes=[2],
            body = step (float[] m, float[] e) => (float[] next, float[] out) {{
                all = {reduction}(m, {{1}}) sum = Add(all, e) next = Tanh(sum) out = Neg(next)
            }}>({start}, x)""")
    session, x = recurra.Session(model), signal(np.random.default_rng(0), 2, 6)
    if not streams:
        with pytest.raises(recurra.Error, match=r"culprit.*first state .* has shape \[1, 1\]"):
            session.stream(time_axes={"x": 2})
        return
    got = stream_through(session.stream(time_axes={"x": 2}), x, [slice(0, 1), slice(1, 6)])
    assert_close(got, session.run(None, {"x": x})[0], 1e-5)
