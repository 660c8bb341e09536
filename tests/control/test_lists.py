"""ONNX's Sequence ops, against ONNX Runtime."""

import numpy as np
import pytest

import recurra
from recurra import _core
from support.oracles import assert_close, check_gradients, run_onnxruntime, run_recurra
from support.sequence_models import sequence_model

INPUTS = "double[3,4,6] x, int64 at"
PARTS = "a = Sin(x) b = Cos(x) s = SequenceConstruct(x, a, b)"
CUT = "s = SplitToSequence<axis=2>(x)"
CASES = {
    "stack": f"{PARTS} y = ConcatFromSequence<axis=-2, new_axis=1>(s)",
    "constant_position": f"{PARTS} y = SequenceAt(s, {{{{-2}}}})",
    "fed_position": f"{PARTS} y = SequenceAt(s, at)",
    "insert": f"{PARTS} t = SequenceInsert(s, b, at) y = ConcatFromSequence<axis=1>(t)",
    "erase": f"{PARTS} t = SequenceErase(s, at) y = ConcatFromSequence<axis=0>(t)",
    "erase_the_last": f"{CUT} t = SequenceErase(s) y = ConcatFromSequence<axis=2>(t)",
    "length": f"{CUT} n = SequenceLength(s) f = Cast<to=11>(n) y = Mul(x, f)",
    "frames": "s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, at)",
    "unbind": "s = SplitToSequence<axis=1, keepdims=0>(x, {{1}}) y = SequenceAt(s, at)",
    "equal_parts": "s = SplitToSequence<axis=-1>(x, {{2}}) y = ConcatFromSequence<axis=0>(s)",
    "a_short_last_part": "s = SplitToSequence<axis=2>(x, {{4}}) y = SequenceAt(s, {{1}})",
    "parts_of_their_own_sizes": """s = SplitToSequence<axis=2>(x, {1,3,2})
        t = SequenceErase(s, {{0}}) u = SequenceInsert(t, x) y = ConcatFromSequence<axis=2>(u)""",
    "map_over_frames": """s = SplitToSequence<axis=2>(x) w = Cos(x)
        t, u = SequenceMap<body = f (double[] e, double[] all, double[] twin)
            => (double[] p, double[] q) { m = Mul(e, all) p = Add(m, x) q = Sin(twin) }>(s, w, s)
        a = ConcatFromSequence<axis=2>(t) b = ConcatFromSequence<axis=2>(u)
        y = Concat<axis=2>(a, b)""",
    "map_over_parts_of_their_own_sizes": """s = SplitToSequence<axis=2>(x, {1,3,2})
        t = SequenceMap<body = f (double[] e) => (double[] p) { p = Softmax<axis=2>(e) }>(s)
        y = ConcatFromSequence<axis=2>(t)""",
    "from_nothing": """e = SequenceEmpty<dtype=11>() s = SequenceInsert(e, x)
        y = ConcatFromSequence<axis=0, new_axis=1>(s)""",
}


def case(body):
    x = np.random.default_rng(0).standard_normal((3, 4, 6))
    return sequence_model(body, "double[] y", inputs=INPUTS), {"x": x, "at": np.array(-2)}


@pytest.mark.parametrize("body", CASES.values(), ids=CASES.keys())
def test_a_list_gives_what_onnxruntime_gives_and_has_gradients(body):
    model, feeds = case(body)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-12)
    check_gradients(model, feeds)


def test_the_cases_reach_every_list_op():
    reached = {node.op_type for body in CASES.values() for node in case(body)[0].graph.node}
    assert {op for op in _core.lowered_ops() if "Sequence" in op} <= reached


FAULTS = {
    "out_of_range": (f"{PARTS} y = SequenceAt(s, {{{{3}}}})", "position 3 is out of range"),
    "as_a_tensor": (f"{PARTS} y = Neg(s)", "Neg node.*it is given a list"),
    "as_an_output": ("y = SequenceConstruct(x)", '"y": it is a sequence'),
    "ragged": (
        "s = SplitToSequence<axis=2>(x, {{4}}) y = SequenceAt(s, at)",
        "SplitToSequence node.*Give all the tensors of a list one shape",
    ),
}


@pytest.mark.parametrize(("body", "message"), FAULTS.values(), ids=FAULTS.keys())
def test_a_fault_is_named(body, message):
    with pytest.raises(recurra.Error, match=message):
        run_recurra(*case(body))
