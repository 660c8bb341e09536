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


@pytest.mark.parametrize("form", ["dynamic_unsigned", "qdq_per_channel", "operators_signed"])
def test_threads_change_no_bit(form):
    model, _ = quantized("causal", form)
    feeds = {"x": np.random.default_rng(0).standard_normal((3, 4, 900), "f")}
    np.testing.assert_array_equal(*(run_recurra(model, feeds, threads=n)[0] for n in (1, 3)))
