"""Ops that stream, or are refused, by what they say of themselves."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import recurra
from support.oracles import assert_close
from support.sequence_models import chunk_bounds, sequence_model, signal, stream_through

STREAMING = {
    "running_product": "y = CumProd(x, {{2}})",
    "running_log_sum": "y = LogCumSumExp<axis=2>(x)",
    "gemm_of_three_axes": """t = Transpose<perm=[0,2,1]>(x) g = Gemm(t, w4x5, v5)
        y = Transpose<perm=[0,2,1]>(g)""",
}


@pytest.mark.parametrize("body", STREAMING.values(), ids=STREAMING.keys())
def test_chunks_equal_the_reference_on_the_whole_sequence(body):
    rng = np.random.default_rng(0)
    model, x = sequence_model(body, opset=29), signal(rng, 3, 11)
    stream = recurra.Session(model).stream(time_axes={"x": 2})
    wanted = ReferenceEvaluator(model).run(None, {"x": x})[0]
    assert_close(stream_through(stream, x, chunk_bounds(rng, 11)), wanted, 1e-5)


def test_a_pools_indices_are_refused_but_not_called_a_look_ahead():
    model = sequence_model("y, i = MaxPool<kernel_shape=[3], pads=[2,0]>(x)", "y;int64[] i")
    with pytest.raises(recurra.Error, match="indices count from the sequence's start") as refusal:
        recurra.Session(model).stream(time_axes={"x": 2})
    assert "causal" not in str(refusal.value)
