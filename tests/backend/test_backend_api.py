import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.backend.base import Backend

import recurra
from recurra import backend
from support.models import op_model, parse_model

X = np.float32([[1, 2], [3, 4]])


@pytest.mark.parametrize("inputs", [X, [X], {"x0": X}], ids=["array", "list", "dict"])
def test_outputs_index_by_position_and_name(inputs):
    outputs = backend.prepare(op_model("Transpose", [X])[0]).run(inputs)
    np.testing.assert_array_equal(outputs[0], X.T)
    np.testing.assert_array_equal(outputs["y0"], X.T)


def test_run_model():
    assert issubclass(backend.Backend, Backend)
    np.testing.assert_array_equal(backend.run_model(op_model("Transpose", [X])[0], [X])[0], X.T)


def test_run_node_at_an_old_opset():
    node = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    np.testing.assert_array_equal(backend.run_node(node, [X], opset_version=11)[0], X[None])


def test_run_node_with_an_omitted_and_a_repeated_input():
    node = helper.make_node("Slice", ["x", "one", "two", "", "one"], ["y"])
    np.testing.assert_array_equal(backend.run_node(node, [X, [1], [2], [1]])[0], X[1:])


def test_only_the_cpu_is_a_device():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    with pytest.raises(recurra.Error, match="CPU"):
        backend.prepare(op_model("Transpose", [X])[0], "CUDA")


def test_wrong_number_of_inputs():
    with pytest.raises(recurra.Error, match="x0"):
        backend.prepare(op_model("Transpose", [X])[0]).run([X, X])


def test_compatibility_looks_at_ops_and_types():
    assert backend.is_compatible(op_model("Transpose", [X])[0])
    assert not backend.is_compatible(op_model("Det", [X])[0])
    assert not backend.is_compatible(op_model("Transpose", [np.complex64(X)])[0])
    assert not backend.is_compatible(op_model("Cast", [X], to=TensorProto.BFLOAT16)[0])
    assert not backend.is_compatible(
        parse_model("""g (bool c, float[2, 2] x) => (float y) {
          y = If(c) <then_branch = a () => (float p) { p = Det(x) },
                     else_branch = b () => (float q) { q = ReduceSum<keepdims=0>(x) }>
        }""")
    )
