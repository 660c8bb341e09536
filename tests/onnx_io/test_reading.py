"""Every form in which a model may be written gives the same graph."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import recurra
from recurra import _core
from support.function_models import FUNCTIONS
from support.models import make_model, parse_model
from support.oracles import run_onnxruntime, run_recurra
from support.sequence_models import signal

X = np.array([1, -2, 3], np.float32)
DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


def extremes(dtype):
    if dtype == "?":
        return np.array([[True, False], [False, True]])
    info = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    return np.array([[info.min, info.max], [0, 1]], dtype)


def output_of_initializer(tensor):
    model = make_model([], {}, [tensor.name])
    model.graph.initializer.append(tensor)
    return run_recurra(model, {})[0]


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
def test_tensor_encodings(dtype, raw):
    array = extremes(dtype)
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor("w", element, array.shape, array.tobytes() if raw else array, raw)
    np.testing.assert_array_equal(output_of_initializer(tensor), array, strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors(shape):
    array = np.full(shape, 7, np.float32)
    got = output_of_initializer(numpy_helper.from_array(array, "w"))
    np.testing.assert_array_equal(got, array, strict=True)


def test_unpacked_elements_and_a_graph_in_two_parts():
    floats = b"".join(b"\x25" + x.tobytes() for x in X)
    tensor = (
        TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3]).SerializeToString() + floats
    )
    graph = bytes([0x2A, len(tensor)]) + tensor
    data = make_model([], {}, ["w"]).SerializeToString() + bytes([0x3A, len(graph)]) + graph
    np.testing.assert_array_equal(run_recurra(data, {})[0], X)


def sparse(indices):
    values = numpy_helper.from_array(np.array([5, 6], np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])


DENSE = np.array([[0, 5, 0], [0, 0, 6]], np.float32)
CONSTANTS = {
    "value_float": (1.5, np.float32(1.5)),
    "value_floats": ([1.5, 2.0], np.array([1.5, 2], np.float32)),
    "value_int": (2**62 + 1, np.int64(2**62 + 1)),
    "value_ints": ([-1, 2], np.array([-1, 2])),
    "sparse_value": (sparse([[0, 1], [1, 2]]), DENSE),
}


@pytest.mark.parametrize("form", CONSTANTS)
def test_forms_of_constant(form):
    value, wanted = CONSTANTS[form]
    model = make_model([helper.make_node("Constant", [], ["y"], **{form: value})], {}, ["y"])
    np.testing.assert_array_equal(run_recurra(model, {})[0], wanted, strict=True)


def test_sparse_initializer():
    model = make_model([], {}, ["w"])
    model.graph.sparse_initializer.append(sparse([1, 5]))
    np.testing.assert_array_equal(run_recurra(model, {})[0], DENSE)


def test_a_long_chain_of_nodes_in_reverse_order():
    count = 50_001
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in range(count)]
    model = make_model(nodes[::-1], {"v0": X}, [f"v{count}"])
    np.testing.assert_array_equal(run_recurra(model, {"v0": X})[0], -X)


def test_a_node_is_sorted_after_what_its_subgraphs_capture():
    model = parse_model("""g (float[3] x, bool c) => (float[3] y) {
        y = If<then_branch = t () => (float[3] p) {
                   p = If<then_branch = tt () => (float[3] late) {},
                          else_branch = te () => (float[3] r) { r = Abs(x) }>(c) },
               else_branch = e () => (float[3] late) { late = Add(x, x) }>(c)
        late = Neg(x) }""")
    for condition, wanted in [(True, -X), (False, 2 * X)]:
        np.testing.assert_array_equal(run_recurra(model, {"x": X, "c": condition})[0], wanted)


def test_outputs_that_are_inputs_constants_or_repeated():
    nodes = [helper.make_node("Neg", ["x"], ["y"], domain="ai.onnx")]
    model = make_model(nodes, {"x": X, "w": X}, ["y", "x", "w", "y"], {"w": 2 * X})
    model.opset_import[0].domain = "ai.onnx"
    session = recurra.Session(model)
    assert [info.name for info in session.get_inputs()] == ["x"]
    np.testing.assert_array_equal(session.run(None, {"x": X}), [-X, X, 2 * X, -X])


@pytest.mark.parametrize(("model", "function"), FUNCTIONS.values(), ids=FUNCTIONS.keys())
def test_local_functions(model, function):
    x = signal(np.random.default_rng(0), 2, 3)
    np.testing.assert_allclose(run_recurra(model, {"x": x})[0], function(x), rtol=1e-6)


@pytest.mark.parametrize("opset", [6, _core.NEWEST_OPSET + 1])
def test_other_opsets_are_refused(opset):
    with pytest.raises(recurra.Error, match=f"opset {opset}, and opsets 7 to {_core.NEWEST_OPSET}"):
        recurra.Session(parse_model("g (float x) => (float y) { y = Relu(x) }", opset))


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(tmp_path, monkeypatch, one_file):
    nodes = [
        helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(3 * X, "k")),
        helper.make_node("Sum", ["x", "a", "b", "k"], ["y"]),
    ]
    model = make_model(nodes, {"x": X}, {"y": "f4"}, {"a": X * X, "b": 5 * X})
    (wanted,) = run_onnxruntime(model, {"x": X})
    onnx.save(
        model,
        tmp_path / "m.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        location="m.onnx.data",
        size_threshold=0,
        convert_attribute=True,
    )
    monkeypatch.chdir(tmp_path)
    for path in (tmp_path / "m.onnx", "m.onnx"):
        np.testing.assert_array_equal(run_recurra(path, {"x": X})[0], wanted)
