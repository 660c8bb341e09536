"""The onnx package's node tests: each passes, or its model is refused when it is loaded."""

import functools
import warnings
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import recurra
from recurra import _core, backend

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Making the cases overflows and divides by zero on purpose.
    CASES = {case.name: case for case in load_model_tests(kind="node")}

# At least so many of all the cases pass. Raise it, here and in the manual, with each new op.
FLOOR = 1848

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
    if value is None:
        return None
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def reference_in_float64(model, inputs):
    feeds = {
        info.name: np.float64(x) if x.dtype == np.float32 else x
        for info, x in zip(model.graph.input, inputs, strict=True)
    }
    return [np.float32(y) for y in ReferenceEvaluator(model).run(None, feeds)]


@functools.cache
def passes(name):
    """False if the model is refused. A wrong result raises."""
    case = CASES[name]
    try:
        prepared = backend.prepare(case.model, threads=1)
    except recurra.Error:
        return False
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
    return True


@pytest.mark.parametrize("name", CASES, ids=lambda name: name.removeprefix("test_"))
def test_node_case(name):
    assert passes(name) == backend.is_compatible(CASES[name].model)


def test_enough_of_all_the_cases_pass():
    assert sum(map(passes, CASES)) >= FLOOR
    page = Path(__file__).parents[2] / "docs" / "operators.md"
    assert f"{FLOOR:,} of the" in page.read_text()


def test_the_cases_reach_every_op():
    # The only node test of Optional gives a sequence. test_optionals.py has others.
    reached = {"Optional"}
    for case in CASES.values():
        reached |= {node.op_type for node in case.model.graph.node if passes(case.name)}
    assert {op.type for op in _core.op_table() if not op.internal} <= reached | RANDOM
