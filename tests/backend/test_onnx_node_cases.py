"""The onnx package's node tests: all those whose ops and element types the engine has."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

from recurra import _core, backend

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Making the cases overflows and divides by zero on purpose.
    CASES = [case for case in load_model_tests(kind="node") if backend.is_compatible(case.model)]

# ONNX leaves their draws to each engine. test_random_ops.py checks the distributions.
RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
# Their stored answers have a float32 FFT's rounding where the true value is 0, and more of it than
# their own tolerance allows. The reference in float64 gives them again.
NOISY = {"test_dft_inverse", "test_dft_inverse_opset19"}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def reference_in_float64(model, inputs):
    feeds = {
        info.name: np.float64(x) if x.dtype == np.float32 else x
        for info, x in zip(model.graph.input, inputs, strict=True)
    }
    return [np.float32(y) for y in ReferenceEvaluator(model).run(None, feeds)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.removeprefix("test_"))
def test_node_case(case):
    prepared = backend.prepare(case.model, threads=1)
    for inputs, outputs in case.data_sets:
        inputs = [as_array(value) for value in inputs]
        results = prepared.run(inputs)
        if case.name in NOISY:
            outputs = reference_in_float64(case.model, inputs)
        for got, wanted in zip(results, map(as_array, outputs), strict=True):
            if any(node.op_type in RANDOM for node in case.model.graph.node):
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            elif wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, case.rtol, case.atol, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)


def test_the_cases_reach_every_op():
    reached = {node.op_type for case in CASES for node in case.model.graph.node}
    assert {op.type for op in _core.op_table() if not op.internal} <= reached | RANDOM
