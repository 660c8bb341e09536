"""What ONNX Runtime's quantisers write, and what it saves of that, against its own answers."""

import functools

import numpy as np
import pytest

import recurra
from support.oracles import assert_close, run_onnxruntime, run_recurra
from support.quantized import (
    FORMS,
    MODELS,
    float_model,
    integer_steps,
    optimized_by_onnxruntime,
    quantized_by_onnxruntime,
)
from support.sequence_models import sequence_model

# A value that lies halfway between two steps of a grid may take either, and a cell's state has a
# grid for each row here. Both move a result by a step or two, each 1/255 of the outputs' range.
TOLERANCE = 2e-2
INTEGER_STEPS = {
    "causal": {"IntegerConv", "IntegerMatMul"},
    "image": {"IntegerConv", "IntegerMatMul"},
    "text": {"IntegerMatMul"},
}


@functools.cache
def quantized(name, form):
    model, feeds = float_model(name)
    return quantized_by_onnxruntime(model, feeds, **FORMS[form]), feeds


@pytest.mark.parametrize("level", [None, "EXTENDED", "ALL"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", MODELS)
def test_a_file_gives_onnxruntimes_answer_on_the_int8_kernels(name, form, level):
    model, feeds = quantized(name, form)
    model = optimized_by_onnxruntime(model, level) if level else model
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], TOLERANCE)
    has_cell = any(node.op_type == "DynamicQuantizeLSTM" for node in model.graph.node)
    wanted = INTEGER_STEPS[name] | ({"IntegerLSTM"} if has_cell else set())
    assert integer_steps(model, feeds) == (set() if "16" in form else wanted)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_streams_in_chunks_of_any_length(form):
    model, feeds = quantized("causal", form)
    session = recurra.Session(model, threads=1)

    def streamed(cuts):
        stream = session.stream(time_axes={"x": 2})
        parts = [stream.step({"x": chunk})["y"] for chunk in np.split(feeds["x"], cuts, axis=2)]
        return np.concatenate(parts, axis=2)

    assert_close(streamed([1, 2, 9]), run_onnxruntime(model, feeds)[0], 2 * TOLERANCE)
    assert_close(streamed([1, 2, 9]), streamed([]), TOLERANCE / 2)


@pytest.mark.parametrize("form", ["dynamic_signed", "qdq_signed", "operators_unsigned"])
def test_the_rows_of_a_stream_stay_apart(form):
    model, feeds = quantized("causal", form)
    session = recurra.Session(model, threads=1)
    quiet, loud = (session.stream(time_axes={"x": 2}) for _ in range(2))
    first = quiet.step(feeds)["y"]
    np.testing.assert_array_equal(loud.step({"x": feeds["x"] * [[[1]], [[9]]]})["y"][0], first[0])
    quiet.reset([1])
    np.testing.assert_array_equal(quiet.step(feeds)["y"][1], first[1])


def test_cells_in_the_qdq_format_keep_their_integers():
    model, feeds = float_model("causal")
    options = FORMS["qdq_unsigned"] | {"op_types_to_quantize": ["LSTM", "GRU"]}
    model = quantized_by_onnxruntime(model, feeds, **options)
    assert integer_steps(model, feeds) == {"IntegerLSTM", "IntegerGRU"}
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], TOLERANCE)


@pytest.mark.parametrize("form", ["dynamic_unsigned", "qdq_unsigned"])
def test_an_unrolled_cell_keeps_its_integers(form):
    steps = "".join(
        f"""f{t} = Gather<axis=2>(x, {{{{{t}}}}})  a{t} = MatMul(f{t}, w4x32)
        b{t} = MatMul(h{t}, u32x32)  s{t} = Add(a{t}, b{t})  h{t + 1} = Tanh(s{t})
        r{t} = Unsqueeze(h{t + 1}, {{2}}) """
        for t in range(8)
    )
    parts = ", ".join(f"r{t}" for t in range(8))
    body = f"{steps} y = Concat<axis=2>({parts})"
    model = sequence_model(body, inputs="float[2,4,8] x, float[2,32] h0", opset=19)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    feeds = {"x": float_model("causal")[1]["x"][..., :8].copy(), "h0": np.zeros((2, 32), "f")}
    model = quantized_by_onnxruntime(model, feeds, **FORMS[form])
    assert integer_steps(model, feeds) == {"IntegerMatMul"}
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], TOLERANCE)


@pytest.mark.parametrize("form", ["dynamic_unsigned", "qdq_per_channel", "operators_signed"])
def test_threads_change_no_bit(form):
    model, _ = quantized("causal", form)
    feeds = {"x": np.random.default_rng(0).standard_normal((3, 4, 900), "f")}
    np.testing.assert_array_equal(*(run_recurra(model, feeds, threads=n)[0] for n in (1, 3)))


@pytest.mark.parametrize("form", ["dynamic_signed", "qdq_signed", "operators_unsigned"])
def test_a_pool_gives_each_stream_its_own_answer(form):
    model, feeds = quantized("causal", form)
    session = recurra.Session(model, threads=1)
    x = np.concatenate([feeds["x"], 3 * feeds["x"][:1]])
    pool = session.stream_pool(time_axes={"x": 2})
    ids = [pool.open() for _ in x]
    got = np.concatenate([pool.step(ids, {"x": chunk})["y"] for chunk in np.split(x, 2, 2)], 2)
    for row, together in zip(x, got, strict=True):
        alone = session.stream(time_axes={"x": 2}).step({"x": row[None]})["y"][0]
        assert_close(together, alone, TOLERANCE / 2)


@pytest.mark.parametrize("form", ["dynamic_signed", "qdq_signed", "operators_unsigned"])
def test_a_file_that_looks_ahead_streams_with_a_delay(form):
    body = """a = Conv<pads=[1,1]>(x, w16x4x3)  b = Sigmoid(a)  c = Conv<pads=[1,1]>(b, w8x16x3)
        t = Transpose<perm=[2,0,1]>(c)  y = LSTM<hidden_size=32>(t, w1x128x8, u1x128x32)"""
    model, feeds = sequence_model(body, opset=19), float_model("causal")[1]
    model.graph.output[0].type.tensor_type.ClearField("shape")
    small = quantized_by_onnxruntime(model, feeds, **FORMS[form])
    stream = recurra.Session(small, threads=1).stream(time_axes={"x": 2}, delay=True)
    parts = [stream.step({"x": chunk})["y"] for chunk in np.split(feeds["x"], [1, 7], axis=2)]
    got, wanted = np.concatenate([*parts, stream.flush()["y"]]), run_onnxruntime(small, feeds)[0]
    # It is no further from the whole run than that is from the float model.
    noise = np.abs(wanted - run_onnxruntime(model, feeds)[0]).max()
    assert got.shape == wanted.shape
    assert np.abs(got - wanted).max() < noise
