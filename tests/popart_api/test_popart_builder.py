"""popart.Builder: ids, ops from the schemas, attributes, queries and subgraphs."""

import numpy as np
import onnx
import pytest

import popart
from recurra import _core
from support.oracles import assert_close, run_onnxruntime
from support.popart_runs import GRADIENT, device_weight, open_session, step, uniform


def with_input(*shape, **arguments):
    builder = popart.Builder(**arguments)
    return builder, builder.addInputTensor(popart.TensorInfo("FLOAT", shape), "x")


def parsed(builder):
    return onnx.load_model_from_string(builder.getModelProto())


def test_ids_are_unique_and_follow_name_scopes():
    builder = popart.Builder()
    info = popart.TensorInfo("FLOAT", [2])
    assert [builder.addInputTensor(info) for _ in range(3)] == ["input", "input/1", "input/2"]
    with builder.nameScope("a"), builder.nameScope("b"):
        assert builder.addInitializedInputTensor(uniform(2), "w") == "a/b/w"
        assert builder.aiOnnx.relu(["input"], "act") == "a/b/Relu:0"
        assert builder.aiOnnx.relu(["input"]) == "a/b/Relu:0/1"
    assert builder.addInputTensor("INT32", [3], "n") == "n"
    assert parsed(builder).graph.node[0].name == "a/b/act"
    assert builder.isInitializer("a/b/w") and not builder.isInitializer("n")


def test_every_onnx_op_of_the_engine_has_a_method():
    keywords = {"And", "If", "Not", "Or", "Xor"}
    opset = popart.Builder().aiOnnx
    for op in _core.op_table():
        if not op.internal:
            assert callable(getattr(opset, "logical_" * (op.type in keywords) + op.type.lower()))


def indices(opset, *values):
    return opset.constant(np.array(values, np.int64))


# Each takes the opset and x of [2, 4, 6]; attributes go in PopART's order where they go by place.
CALLS = {
    "split_by_place": (10, lambda op, x: op.split([x], 2, 2, [2, 4])[1]),
    "concat": (10, lambda op, x: op.concat([x, x], 1)),
    "cast_by_name": (10, lambda op, x: op.cast([op.mul([x, x])], "DOUBLE")),
    "slice_9": (9, lambda op, x: op.slice([x], [3], [1], [1])),
    "slice_10": (10, lambda op, x: op.slice([x, indices(op, 1), indices(op, 2)])),
    "reduce_attribute": (11, lambda op, x: op.reducesum([x], [1], 0)),
    "reduce_input": (13, lambda op, x: op.reducesum([x, indices(op, 1)], keepdims=0)),
    "old_softmax": (11, lambda op, x: op.softmax([x])),
    "new_softmax": (13, lambda op, x: op.softmax([x])),
    "int_for_float": (10, lambda op, x: op.leakyrelu([x], alpha=2)),
    "pool": (10, lambda op, x: op.maxpool([x], 1, [2], strides=np.array([2]))[0]),
    "conv": (10, lambda op, x: op.conv([x, op.constant(uniform(3, 4, 2))], [1], 1, [2], [1, 0])),
    "topk": (11, lambda op, x: op.topk([x, indices(op, 2)], axis=1)[0]),
    "keyword_op": (10, lambda op, x: op.logical_not([op.less([x, op.neg([x])])])),
    "tensor_attribute": (10, lambda op, x: op.constantofshape([op.shape([x])], uniform(1))),
    "newer_than_the_opset": (10, lambda op, x: op.einsum([op.relu([x]), x], "abc,abd->cd")),
}


@pytest.mark.parametrize(("version", "call"), CALLS.values(), ids=CALLS.keys())
def test_ops_match_onnxruntime(version, call):
    builder, x = with_input(2, 4, 6)
    y = call(getattr(builder, f"aiOnnxOpset{version}"), x)
    builder.addOutputTensor(y)
    feeds = {x: uniform(2, 4, 6)}
    onnx.checker.check_model(parsed(builder), full_check=True)
    (wanted,) = run_onnxruntime(builder.getModelProto(), feeds)
    assert builder.getTensorShape(y) == list(wanted.shape)
    assert builder.getTensorDtypeString(y) == wanted.dtype.name
    assert_close(step(open_session(builder, [y]), feeds)[y], wanted, 1e-6)


def test_opsets_mix_only_where_their_ops_agree():
    builder, x = with_input(1, 3)
    builder.aiOnnx.squeeze([builder.aiOnnxOpset11.relu([x])], axes=[0])
    assert parsed(builder).opset_import[0].version == 11
    with pytest.raises(popart.popart_exception, match="Invalid opset 13 used to add Squeeze"):
        builder.aiOnnxOpset13.squeeze([x])
    assert parsed(popart.Builder(opsets={"ai.onnx": 17})).opset_import[0].version == 17


@pytest.mark.parametrize("value", [3, 0.5, "text", [1, 2], [0.5, 1.5], ["a", "b"], []], ids=repr)
def test_node_attributes_are_added_read_and_removed(value):
    builder, x = with_input(2)
    y = {builder.aiOnnx.relu([x])}
    builder.addNodeAttribute("note", value, y)
    assert builder.getAllNodeAttributeNames(y) == ["note"]
    assert popart.Builder(builder.getModelProto()).getNodeAttribute("note", y) == value
    with pytest.raises(popart.popart_exception, match="already has attribute note"):
        builder.addNodeAttribute("note", value, y)
    with pytest.raises(popart.popart_exception, match="note"):
        open_session(builder, y)
    builder.removeNodeAttribute("note", y)
    assert not builder.nodeHasAttribute("note", y)


def test_shape_queries_follow_a_later_attribute_and_computed_shapes():
    builder, x = with_input(20, 3, 4)
    y = builder.aiOnnx.transpose([x])
    assert builder.getTensorShape(y) == [4, 3, 20]
    builder.addNodeAttribute("perm", [1, 0, 2], {y})
    z = builder.aiOnnx.reshape([x, builder.aiOnnx.shape([y])])
    assert builder.getTensorShape(z) == [3, 20, 4]
    assert builder.getTensorShape(builder.reshape_const(builder.aiOnnx, [z], [-1, 2])) == [120, 2]


def test_a_loaded_model_with_an_open_size_is_extended(tmp_path):
    builder, x = with_input(-1, 3)
    builder.addOutputTensor(builder.aiOnnx.relu([x]))
    builder.saveModelProto(tmp_path / "model.onnx")
    loaded = popart.Builder(str(tmp_path / "model.onnx"))
    y = loaded.aiOnnx.relu(loaded.getOutputTensorIds())
    assert (y, loaded.getTensorShape(y)) == ("Relu:0/1", [-1, 3])
    with pytest.raises(popart.popart_exception, match="'x' has no fixed.*InputShapeInfo"):
        open_session(loaded, [y])
    shapes = popart.InputShapeInfo()
    shapes.add(x, popart.TensorInfo("FLOAT", [5, 3]))
    result = step(open_session(loaded, [y], shapes=shapes), {x: uniform(5, 3)})
    np.testing.assert_array_equal(result[y], np.maximum(uniform(5, 3), 0))


def test_a_called_subgraph_trains_the_weight_that_it_captures():
    builder, x = with_input(3)
    w = builder.addInitializedInputTensor(uniform(3, seed=1))
    body = builder.createSubgraphBuilder()
    body.addInputTensorFromParentGraph(w)
    body.addOutputTensor(body.aiOnnx.mul([body.addUntypedInputTensor(), w]))
    y = builder.aiGraphcore.call(builder.aiGraphcore.call([x], 1, body), 1, body)
    loss = builder.aiGraphcore.identityloss(y, popart.ReductionType.Sum)
    result = step(open_session(builder, [GRADIENT + w], loss=loss), {x: uniform(3)})
    assert_close(result[GRADIENT + w], 2 * uniform(3) * uniform(3, seed=1), 1e-6)


def called(builder, x, make):
    body = builder.createSubgraphBuilder()
    body.addOutputTensor(make(body, body.addUntypedInputTensor()))
    return builder.aiGraphcore.call([x], 1, body)[0]


def test_a_loss_finds_the_softmax_in_a_call():
    builder = popart.Builder()
    logits = builder.addInitializedInputTensor(np.float32([[200, 0]]))
    label = builder.addInputTensor("INT32", [1])
    p = called(builder, logits, lambda body, x: body.aiOnnx.softmax([x]))
    loss = builder.aiGraphcore.nllloss([p, label])
    got = step(open_session(builder, [GRADIENT + logits], loss=loss), {label: np.int32([1])})
    assert got[GRADIENT + logits].tolist() == [[1, -1]]


def test_each_call_prints_and_moves_the_running_mean(capsys):
    builder, x = with_input(2, 1)
    weights = [builder.addInitializedInputTensor(np.float32([n])) for n in (1, 0, 0, 1)]

    def normalized(body, x):
        shown = body.aiGraphcore.printtensor([x], print_gradient=0, title="seen")
        return body.aiOnnx.batchnormalization([shown, *weights], 5, momentum=0.5)[0]

    loss = builder.aiGraphcore.l1loss([called(builder, x, normalized) for _ in range(2)][-1:], 1)
    session = open_session(builder, [loss], loss=loss)
    step(session, {x: np.float32([[2], [6]])})
    assert device_weight(session, weights[2]) == 0.5 * (0.5 * 4) + 0.5 * 4
    assert capsys.readouterr().err.count("seen: ") == 2


def test_a_callee_may_give_back_its_input_or_its_callers_tensor():
    builder, x = with_input(3)
    doubled = builder.aiGraphcore.scale([x], 2)
    body = builder.createSubgraphBuilder()
    body.addOutputTensor(body.addUntypedInputTensor())
    body.addOutputTensor(doubled)
    same, outer = builder.aiGraphcore.call([x], 2, body)
    got = step(open_session(builder, [same, outer]), {x: uniform(3)})
    np.testing.assert_array_equal([got[same], got[outer]], [uniform(3), 2 * uniform(3)])


def with_functions(text):
    header = '<ir_version: 8, opset_import: ["": 13, "own": 1]>'
    return popart.Builder(onnx.parser.parse_model(header + text).SerializeToString())


FUNCTION = '<domain: "own", opset_import: ["": 13, "own": 1]>'


def test_a_loss_finds_the_softmax_in_a_function(tmp_path):
    builder = with_functions(f"""
        net (bool flag) => (float[1, 2] p) <float[1, 2] w = {{100, 0}}> {{
            p = own.Head <along = 1, by = 2.0> (w, flag)
        }}
        {FUNCTION} Head <along, by> (x, c) => (y) {{
            z = If (c) <
                then_branch = yes () => (a) {{
                    k = Constant <value_float: float = @by> ()
                    a = Mul (x, k)
                }},
                else_branch = no () => (b) {{ b = Neg (x) }}>
            y = own.Normalize <axis: int = @along> (z)
        }}
        {FUNCTION} Normalize <axis> (x) => (y) {{ y = Softmax <axis: int = @axis> (x) }}""")
    label = builder.addInputTensor("INT32", [1])
    loss = builder.aiGraphcore.nllloss(["p", label])
    session = open_session(builder, [GRADIENT + "w"], loss=loss)
    got = step(session, {label: np.int32([1]), "flag": np.array(True)})
    assert got[GRADIENT + "w"].tolist() == [[2, -2]]
    session.modelToHost(tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx").graph.node[0].op_type == "Head"


def test_functions_that_call_each_other_are_refused():
    builder = with_functions(f"""
        net (float[1] x) => (float[1] y) {{ y = own.A (x) }}
        {FUNCTION} A (x) => (y) {{ y = own.B (x) }}
        {FUNCTION} B (x) => (y) {{ y = own.A (x) }}""")
    with pytest.raises(popart.popart_exception, match="calls itself"):
        open_session(builder, ["y"])


def test_a_loss_follows_a_loop_whose_trips_are_fed():
    builder = popart.Builder(opsets={"ai.onnx": 11, "ai.graphcore": 1})
    w = builder.addInitializedInputTensor(np.float32([1, -2, 3]))
    trips = builder.addInputTensor("INT64", [])
    body = builder.createSubgraphBuilder()
    body.addInputTensor("INT64", [])
    body.addOutputTensor(body.addInputTensor("BOOL", []))
    body.addOutputTensor(body.aiGraphcore.scale([body.addUntypedInputTensor()], 2))
    (y,) = builder.aiOnnx.loop([trips, builder.aiOnnx.constant(np.array(True)), w], 1, body)
    wide = builder.aiOnnx.concat([y, y], 0)
    assert builder.getTensorShape(wide) == [6]
    loss = builder.aiGraphcore.l1loss([wide], 1, popart.ReductionType.Sum)
    got = step(open_session(builder, [GRADIENT + w], loss=loss), {trips: np.array(3)})
    assert got[GRADIENT + w].tolist() == [16, -16, 16]


def test_a_size_that_the_data_decides_is_open():
    builder, x = with_input(2, 3)
    places = builder.aiOnnx.nonzero([x])
    assert builder.getTensorShape(places) == [2, -1]
    assert builder.getTensorDtypeString(places) == "int64"


def test_a_loop_with_a_graphcore_op_in_its_body(tmp_path):
    builder, x = with_input(3, opsets={"ai.onnx": 11, "ai.graphcore": 1})
    trips = builder.addInputTensor("INT64", [])
    body = builder.createSubgraphBuilder()
    body.addInputTensor("INT64", [])
    body.addOutputTensor(body.addInputTensor("BOOL", []))
    doubled = body.aiGraphcore.scale([body.addInputTensor("FLOAT", [3])], 2)
    assert body.getTensorShape(doubled) == [3]
    body.addOutputTensor(doubled)
    (y,) = builder.aiOnnx.loop([trips, builder.aiOnnx.constant(np.array(True)), x], 1, body)
    builder.addOutputTensor(y)
    session, feeds = open_session(builder, [y]), {x: uniform(3), trips: np.array(4)}
    np.testing.assert_array_equal(step(session, feeds)[y], 16 * uniform(3))
    session.modelToHost(tmp_path / "saved.onnx")
    (saved,) = run_onnxruntime(tmp_path / "saved.onnx", feeds)
    np.testing.assert_array_equal(saved, 16 * uniform(3))


MISTAKES = {
    "Unknown tensor 'nothing'": lambda b, x: b.aiOnnx.relu(["nothing"]),
    "takes a list of inputs": lambda b, x: b.aiOnnx.relu(x),
    "invalid number of inputs 1": lambda b, x: b.aiOnnx.add([x]),
    "invalid number of outputs 4": lambda b, x: b.aiOnnx.lstm([x, x, x], 4),
    "needs the attribute axis": lambda b, x: b.aiOnnx.concat([x]),
    "unexpected keyword argument 'axes'": lambda b, x: b.aiOnnx.relu([x], axes=[0]),
    "perm cannot be 'ab'": lambda b, x: b.aiOnnx.transpose([x], perm="ab"),
    "Did you mean softmax": lambda b, x: b.aiOnnx.sofmax,
    "Did you mean multiconv": lambda b, x: b.aiGraphcore.multconv,
    "Could not find a node": lambda b, x: b.addNodeAttribute("a", 1, {x}),
    "element type 'FLOAT8'": lambda b, x: popart.TensorInfo("FLOAT8", [1]),
    "opset 3": lambda b, x: popart.Builder(opsets={"ai.onnx": 3}),
    "Failed to load.*missing.onnx": lambda b, x: popart.Builder("missing.onnx"),
    "Failed to load.*bytes": lambda b, x: popart.Builder(b"not a model"),
}


@pytest.mark.parametrize(("message", "mistake"), MISTAKES.items(), ids=MISTAKES.keys())
def test_mistakes_are_named(message, mistake):
    with pytest.raises(popart.popart_exception, match=message):
        mistake(*with_input(2))
