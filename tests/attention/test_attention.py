"""Attention, RotaryEmbedding and TensorScatter. ONNX's node tests check their results too."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import recurra
from support.models import op_model
from support.oracles import assert_close, check_gradients, run_recurra


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


QKV = [noise(2, 4, 3, 2), noise(2, 2, 5, 2), noise(2, 2, 5, 3)]
FLAT = [noise(2, 3, 8), noise(2, 5, 4), noise(2, 5, 6)]
PAST = [noise(2, 2, 2, 2), noise(2, 2, 2, 3)]
HEADS = {"q_num_heads": 4, "kv_num_heads": 2}
BLIND_ROW = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], bool)
TABLES = [noise(6, 2), noise(6, 2, seed=1), np.array([[0, 5, 5], [2, 1, 0]])]
CACHE = [noise(2, 2, 5, 2), noise(2, 2, 3, 2)]
CASES = {
    "shared_keys": ("Attention", QKV, {"scale": 0.25}),
    "causal_with_a_past": ("Attention", [*FLAT, None, *PAST], {"is_causal": 1, **HEADS}),
    "a_query_that_sees_nothing": ("Attention", [*QKV, BLIND_ROW], {}),
    "a_short_mask": ("Attention", [*QKV, noise(2, 1, 3, 4)], {}),
    "padded_keys": ("Attention", [*QKV, None, None, None, np.array([2, 4])], {"is_causal": 1}),
    "a_window": ("Attention", QKV, {"left_window_size": 1, "right_window_size": 2}),
    **{
        f"scores_of_stage_{mode}": (
            "Attention",
            [*FLAT, noise(3, 7), *PAST],
            {"outputs": 4, "qk_matmul_output_mode": mode, "softcap": 0.5 * mode, **HEADS},
        )
        for mode in range(4)
    },
    "rotary": ("RotaryEmbedding", [noise(2, 2, 3, 4), *TABLES], {}),
    "rotary_in_part": (
        "RotaryEmbedding",
        [noise(2, 3, 12), *TABLES],
        {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": 1},
    ),
    "rotary_by_step": ("RotaryEmbedding", [noise(2, 2, 3, 4), noise(2, 3, 2), noise(1, 3, 2)], {}),
    "scatter": ("TensorScatter", CACHE, {}),
    "scatter_around": ("TensorScatter", [*CACHE, np.array([4, 6])], {"mode": "circular"}),
}


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES.values(), ids=CASES.keys())
def test_results_and_gradients(op, inputs, attributes):
    model, feeds = op_model(op, inputs, opset=25, **attributes)
    for got, wanted in zip(run_recurra(model, feeds), reference(model, feeds), strict=True):
        assert_close(got, wanted, 1e-14)
    check_gradients(model, feeds)


def test_queries_stream_past_a_fixed_memory():
    model, feeds = op_model("Attention", FLAT, opset=25, constant=(1, 2), **HEADS)
    stream = recurra.Session(model).stream(time_axes={"x0": 1})
    chunks = [stream.step({"x0": x})["y0"] for x in np.split(feeds["x0"], [1], 1)]
    assert_close(np.concatenate(chunks, 1), reference(model, feeds)[0], 1e-14)
    causal = op_model("Attention", FLAT, opset=25, constant=(1, 2), is_causal=1, **HEADS)[0]
    with pytest.raises(recurra.Error, match="Attention.*cannot stream"):
        recurra.Session(causal).stream(time_axes={"x0": 1}).step(feeds)


REFUSED = {
    "number of heads": ("Attention", FLAT),
    "whose heads divide theirs": ("Attention", [noise(2, 3, 3, 2), *QKV[1:]]),
    "past_key with past_value": ("Attention", [*QKV, None, PAST[0]]),
    "broadcast": ("Attention", [*QKV, noise(4, 5)]),
    "turns 3 features": ("RotaryEmbedding", [noise(2, 2, 3, 3), *TABLES]),
    "a column for each of the 3 pairs": ("RotaryEmbedding", [noise(2, 2, 3, 6), *TABLES]),
    "out of range": ("TensorScatter", [*CACHE, np.array([0, 3])]),
    "shorter in that one alone": ("TensorScatter", CACHE[::-1]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(cause):
    with pytest.raises(recurra.Error, match=cause):
        run_recurra(*op_model(*REFUSED[cause], opset=25))
