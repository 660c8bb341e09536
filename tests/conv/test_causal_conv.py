"""CausalConvWithState, against the ONNX reference and finite differences."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import recurra
from support.models import op_model
from support.oracles import assert_close, check_gradients, engine_gradients, run_recurra
from support.sequence_models import sequence_model, signal, stream_through

# Only the order of sums and the activation's last bits differ.
TOLERANCE = 1e-5
CASES = {
    "plain": {"activation": "none", "bias": False, "past": False},
    "silu": {},
    "dilated": {"dilation": 3, "activation": "swish"},
    "fewer_frames_than_history": {"frames": 1},
    "one_tap": {"taps": 1},
    "one_channel": {"channels": 1},
    "channels_leave_a_vector_tail": {"channels": 19},
}


def build(dtype=np.float32, channels=3, frames=6, taps=4, bias=True, past=True, **attributes):
    rng = np.random.default_rng(0)
    history = (taps - 1) * attributes.get("dilation", 1)
    shapes = [
        (2, channels, frames),
        (channels, 1, taps),
        (channels,) if bias else None,
        (2, channels, history) if past else None,
    ]
    inputs = [shape and rng.standard_normal(shape).astype(dtype) for shape in shapes]
    attributes = {"activation": "silu", **attributes}
    return op_model("CausalConvWithState", inputs, outputs=2, opset=29, **attributes)


@pytest.mark.parametrize("case", [*CASES.values(), {"frames": 0}], ids=[*CASES, "no_frames"])
def test_results_match_the_reference(case):
    model, feeds = build(**case)
    wanted = ReferenceEvaluator(model).run(None, feeds)
    for got, reference in zip(run_recurra(model, feeds), wanted, strict=True):
        assert_close(got, reference, TOLERANCE)


@pytest.mark.parametrize("case", [*CASES.values(), {"frames": 0}], ids=[*CASES, "no_frames"])
def test_gradients_match_finite_differences(case):
    check_gradients(*build(np.float64, **case))


def test_the_gradient_of_the_state_alone_reaches_the_last_frames():
    model, feeds = build(frames=2)
    seed = np.random.default_rng(1).standard_normal((2, 3, 3)).astype("f")
    got = engine_gradients(model, feeds, {"y1": seed})
    np.testing.assert_array_equal(got["x0"], seed[..., 1:])
    np.testing.assert_array_equal(got["x3"], np.pad(seed[..., :1], [(0, 0), (0, 0), (2, 0)]))
    assert not got["x1"].any()


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("x1", (3, 2, 4), r"weight has shape \[3, 2, 4\]"),
        ("x2", (4,), r"bias .* Give it shape \[3\]"),
        ("x3", (2, 3, 4), r"past_state .* Give it shape \[2, 3, 3\]"),
    ],
)
def test_a_wrong_input_is_named(name, shape, cause):
    model, feeds = build()
    with pytest.raises(recurra.Error, match=cause):
        run_recurra(model, feeds | {name: np.zeros(shape, "f")})


@pytest.mark.parametrize(
    "body",
    [
        "y, s = CausalConvWithState<dilation=2>(x, w4x1x3)",
        "y, s = CausalConvWithState(x, w4x1x1, v4)",
        """n = Shape<end=1>(x) size = Concat<axis=0>(n, {4,2}) past = Expand(w4x2, size)
        y, s = CausalConvWithState<activation="silu">(x, w4x1x3, v4, past)""",
    ],
    ids=["dilated", "one_tap", "learned_past"],
)
def test_chunks_equal_the_whole_sequence(body):
    model, x = sequence_model(body, opset=29), signal(np.random.default_rng(0), 3, 12)
    stream = recurra.Session(model).stream(time_axes={"x": 2})
    wanted = ReferenceEvaluator(model).run(None, {"x": x})[0]
    assert_close(stream_through(stream, x, np.s_[:1, 1:2, 2:9, 9:]), wanted, TOLERANCE)
