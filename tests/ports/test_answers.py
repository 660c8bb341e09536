"""Another build gives the native answers. RECURRA_RUNNER is its command; see cases.py."""

import os
import warnings

import numpy as np
import pytest
from cases import PUBLISHED, Case, published_case, read_outputs, run_cases
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import recurra
from recurra import backend
from support.oracles import assert_close
from support.sequence_models import cell, sequence_model

# What is left of float32 rounding after dozens of layers and steps; and two units of float16's.
TOLERANCE = 2e-4
HALF_TOLERANCE = 2e-3

STREAMS = {
    "lstm": cell("LSTM", 4),
    "gru": cell("GRU", 3),
    "causal_conv": "c = Conv<pads=[4,0],dilations=[2]>(x, w21x4x3) y = Tanh(c)",
    "running_sum": "y = CumSum(x, {{2}})",
}


def own_streams():
    rng = np.random.default_rng(0)
    for name, body in STREAMS.items():
        steps = [{"x": rng.normal(size=(2, 4, 5)).astype("f")} for _ in range(4)]
        yield name, Case(sequence_model(body).SerializeToString(), steps, time_axes={"x": 2})


def node_cases():
    """The onnx package's, whose inputs are all tensors of the model's types."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow, or divide by zero, on purpose.
        cases = load_model_tests(kind="node")
    for case in cases:
        ports = [*case.model.graph.input, *case.model.graph.output]
        if backend.is_compatible(case.model) and all(p.type.HasField("tensor_type") for p in ports):
            arrays = (
                numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)
                for x in case.data_sets[0][0]
            )
            feeds = dict(zip((port.name for port in case.model.graph.input), arrays, strict=True))
            yield case.name.removeprefix("test_"), Case(case.model.SerializeToString(), [feeds])


CASES = dict([*own_streams(), *node_cases()])
if os.environ.get("RECURRA_SHARED"):
    CASES |= {name: published_case(name, 50) for name in PUBLISHED}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    parent = tmp_path_factory.mktemp("cases")
    folders = {name: parent / str(index) for index, name in enumerate(CASES)}
    for name, case in CASES.items():
        case.write(folders[name])
    run_cases(os.environ["RECURRA_RUNNER"], parent, len(CASES))
    return folders


@pytest.mark.parametrize("name", CASES)
def test_outputs_are_the_native_ones(name, folders):
    outputs, native = read_outputs(folders[name]), CASES[name].native_outputs()
    for got, wanted in zip(outputs, native, strict=True):
        assert got.dtype == wanted.dtype
        assert_close(got, wanted, HALF_TOLERANCE if wanted.dtype == np.float16 else TOLERANCE)


def test_an_error_crosses_with_its_message(tmp_path):
    case = Case(sequence_model("y = Relu(x)").SerializeToString(), [{"x": np.zeros(3, "f")}])
    case.write(tmp_path / "0")
    run_cases(os.environ["RECURRA_RUNNER"], tmp_path, 1)
    with pytest.raises(recurra.Error) as native:
        case.native_outputs()
    assert (tmp_path / "0" / "error.txt").read_text() == str(native.value)
