"""The ops that ONNX Runtime adds to ONNX's, against ONNX Runtime."""

import numpy as np
import pytest

import recurra
from recurra import backend
from support.foreign_models import CASES, CONV, GEMM, MS, SKIP, foreign_model, noise
from support.oracles import assert_close, check_gradients, run_onnxruntime, run_recurra

each_case = pytest.mark.parametrize(
    ("name", "inputs", "attributes"), CASES.values(), ids=CASES.keys()
)


@each_case
def test_results(name, inputs, attributes):
    model = foreign_model(name, inputs, **attributes)
    assert_close(run_recurra(*model)[0], run_onnxruntime(*model)[0], 2e-6)
    assert backend.is_compatible(model[0])


@each_case
def test_gradients(name, inputs, attributes):
    inputs = [np.float64(x) if x.dtype.kind == "f" else x for x in inputs]
    check_gradients(*foreign_model(name, inputs, **attributes))


def test_an_output_that_an_expansion_lacks_is_refused():
    with pytest.raises(recurra.Error, match='SkipLayerNormalization node "node": its output 1'):
        run_recurra(*foreign_model(MS + "SkipLayerNormalization", SKIP, outputs=2))


@pytest.mark.parametrize(
    ("cause", "name", "inputs", "attributes"),
    [
        ('FusedConv node "node".*"Swirl"', "FusedConv", CONV, {"activation": "Swirl"}),
        ("takes 2 parameters, and has 0", "FusedConv", CONV, {"activation": "Clip"}),
        ('FusedConv node "node".*"colour"', "FusedConv", CONV, {"colour": 1}),
        ('FusedMatMul node "node".*"colour"', "FusedMatMul", GEMM[:2], {"colour": 1}),
        ("lacks an input", "FusedMatMul", GEMM[:1], {}),
        ("com.microsoft.Inverse.*ORT_ENABLE_BASIC", "Inverse", [noise(2, 2)], {}),
    ],
)
def test_refusals(cause, name, inputs, attributes):
    with pytest.raises(recurra.Error, match=cause):
        run_recurra(*foreign_model(MS + name, inputs, **attributes))
