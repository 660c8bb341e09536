"""What the ONNX and protobuf specifications allow, however seldom exporters write it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import recurra
from support.models import make_model, op_model, parse_model
from support.oracles import run_onnxruntime, run_recurra

X = np.float32([1, -2, 3])
WORDS = helper.make_tensor("words", TensorProto.STRING, [1], [b"a"])
BFLOAT = helper.make_tensor("narrow", TensorProto.BFLOAT16, [1], [1.0])


def negation():
    return make_model([helper.make_node("Neg", ["x"], ["y"])], {"x": X}, {"y": "f"})


def branch(*nodes):
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "branch", [], [output])


def choice(output, *nodes):
    both = {"then_branch": branch(*nodes), "else_branch": branch(*nodes)}
    true = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.array(True)))
    return [true, helper.make_node("If", ["c"], [output], **both)]


JOIN = helper.make_node("StringConcat", ["words", "words"], ["joined"])
UNREAD = {
    "strings": {"initializer": [WORDS]},
    "bfloat16": {"initializer": [BFLOAT], "node": [helper.make_node("Shape", ["narrow"], ["z"])]},
    "constants": {
        "node": [
            helper.make_node("Constant", [], ["a"], value=WORDS),
            helper.make_node("Constant", [], ["b"], value_strings=["b"]),
        ]
    },
    "an_op_that_the_engine_lacks": {
        "node": [helper.make_node("Unique", ["x"], ["u"]), helper.make_node("Abs", ["u"], ["v"])]
    },
    "a_branch": {
        "node": choice("z", helper.make_node("Unique", ["x"], ["u"])),
    },
    "a_default_input": {
        "initializer": [WORDS],
        "input": [helper.make_tensor_value_info("words", TensorProto.STRING, [1])],
    },
}


@pytest.mark.parametrize("parts", UNREAD.values(), ids=UNREAD.keys())
def test_what_no_output_needs_is_no_reason_to_refuse(parts):
    model = negation()
    for field, items in parts.items():
        getattr(model.graph, field).extend(items)
    np.testing.assert_array_equal(run_recurra(model, {"x": X}), run_onnxruntime(model, {"x": X}))


def test_a_dead_node_in_a_branch_that_runs():
    nodes = choice("y", JOIN, helper.make_node("Neg", ["x"], ["z"]))
    model = make_model(nodes, {"x": X}, {"y": "f"})
    model.graph.initializer.append(WORDS)
    np.testing.assert_array_equal(run_recurra(model, {"x": X})[0], -X)


def test_an_unread_input_of_another_type_is_left_out():
    model = negation()
    model.graph.input.append(helper.make_tensor_value_info("text", TensorProto.STRING, [1]))
    assert [info.name for info in recurra.Session(model).get_inputs()] == ["x"]


def test_what_an_output_needs_is_still_refused():
    model = negation()
    model.graph.initializer.append(WORDS)
    model.graph.output.append(helper.make_empty_tensor_value_info("words"))
    with pytest.raises(recurra.Error, match='initializer "words".*string'):
        recurra.Session(model)


def test_training_keeps_what_is_unread():
    model, feeds = op_model("MatMul", [X[None], np.ones((3, 2), "f")], constant=(1,))
    model.graph.initializer.append(WORDS)
    trainer = recurra.Trainer(model, loss="mse")
    trainer.step(feeds, np.zeros((1, 2), "f"))
    assert WORDS in onnx.load_from_string(trainer.serialize()).graph.initializer


def test_a_trainer_can_name_a_call_that_no_output_needs():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "own": 1]>
        g (float[1, 3] x) => (float[1] y) <float[3] w = {1, 1, 1}> {
            y = MatMul(x, w)  cost = own.Total(y) }
        <domain: "own", opset_import: ["": 21]> Total (a) => (b) { b = ReduceSum(a) }""")
    assert recurra.Trainer(model, loss="mean", output="cost").step({"x": X[None]}) == X.sum()


def test_attributes_with_two_underscores_are_notes():
    model, feeds = op_model("Neg", [X], __marker=1)
    np.testing.assert_array_equal(run_recurra(model, feeds)[0], -X)


def test_empty_names_at_the_end_are_absent():
    model = negation()
    model.graph.node[0].input.append("")
    model.graph.node[0].output.extend(["", ""])
    np.testing.assert_array_equal(run_recurra(model, {"x": X})[0], -X)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_clip_without_a_bound_stops_at_the_largest_number(dtype):
    x, largest = np.array([np.inf, -np.inf, 1], dtype), np.finfo(dtype).max
    assert run_recurra(*op_model("Clip", [x, dtype(0)]))[0].tolist() == [largest, 0, 1]
    assert run_recurra(*op_model("Clip", [x, None, dtype(0)]))[0].tolist() == [0, -largest, 0]


def test_so_does_a_clip_that_joins_a_convolution():
    model = parse_model("""g (float[1, 1, 2] x) => (y) <float[1, 1, 1] w = {1}, float low = {0}> {
        c = Conv(x, w)  y = Clip(c, low) }""")
    [y] = run_recurra(model, {"x": np.float32([[[np.inf, -1]]])})
    assert y.ravel().tolist() == [np.finfo(np.float32).max, 0]


def test_a_function_may_import_an_opset_older_than_the_models():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 12, "own": 1]>
        g (float[3] x) => (float[3] y) { y = own.Flip(x) }
        <domain: "own", opset_import: ["": 6]> Flip (a) => (b) { b = Neg(a) }""")
    onnx.checker.check_model(model)
    np.testing.assert_array_equal(run_recurra(model, {"x": X})[0], -X)


def field(number, payload):
    """A field of bytes, of fewer than 16384."""
    return bytes([number << 3 | 2, len(payload) & 127 | 128, len(payload) >> 7]) + payload


def serialized(message):
    return message.SerializeToString()


def with_node(node):
    """A file of y = x + w, with the serialized node that makes w."""
    model = make_model([helper.make_node("Add", ["x", "w"], ["y"])], {"x": X}, {"y": "f"})
    return serialized(model) + field(7, field(1, node))


def with_attribute(node, attribute, *fields):
    return serialized(node) + field(5, serialized(attribute) + b"".join(fields))


def split_tensor():
    return with_node(
        with_attribute(
            helper.make_node("Constant", [], ["w"]),
            onnx.AttributeProto(name="value", type=onnx.AttributeProto.TENSOR),
            field(5, serialized(TensorProto(dims=[3], float_data=[10]))),
            field(5, serialized(TensorProto(data_type=TensorProto.FLOAT, float_data=[20, 30]))),
        )
    )


def split_subgraph():
    true, node = choice("w", helper.make_node("Exp", ["x"], ["e"]))
    last = node.attribute.pop()
    rest = onnx.GraphProto(node=last.g.node)
    del last.g.node[:]
    file = with_node(with_attribute(node, last, field(6, serialized(rest))))
    return file + field(7, field(1, serialized(true)))


def unknown_groups():
    # Field 13 holds a number, and another group with bytes that look like its end.
    group = bytes([13 << 3 | 3, 8, 1, 2 << 3 | 3]) + field(1, b"\x6c") + bytes([2 << 3 | 4, 0x6C])
    node = serialized(helper.make_node("Exp", ["x"], ["w"]))
    return group + with_node(group + node) + group


@pytest.mark.parametrize("make", [split_tensor, split_subgraph, unknown_groups])
def test_protobuf_in_forms_that_writers_seldom_use(make):
    file = make()
    clean = serialized(onnx.load_from_string(file))
    [got] = run_recurra(file, {"x": X})
    np.testing.assert_allclose(got, run_onnxruntime(clean, {"x": X})[0], 1e-6)


@pytest.mark.parametrize("tail", [b"\x6b", b"\x6c", b"\x6b\x74"])
def test_a_group_that_does_not_close_is_damage(tail):
    with pytest.raises(recurra.Error, match="truncated, damaged"):
        recurra.Session(serialized(negation()) + tail)
