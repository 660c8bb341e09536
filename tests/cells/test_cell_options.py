"""The options that PyTorch lacks: outputs against ONNX Runtime, gradients by finite differences."""

import dataclasses

import numpy as np
import pytest

from support.cells import CellCase
from support.oracles import (
    assert_close,
    check_gradients,
    engine_gradients,
    run_onnxruntime,
    run_recurra,
)

PARAMETERS = {
    "Sigmoid": (),
    "Tanh": (),
    "Relu": (),
    "Affine": (0.4, 0.1),
    "LeakyRelu": (0.2,),
    "ThresholdedRelu": (0.3,),
    "ScaledTanh": (0.8, 1.3),
    "HardSigmoid": (0.3, 0.4),
    "Elu": (0.7,),
    "Softsign": (),
    "Softplus": (),
}


def activations(*names):
    alphas = [PARAMETERS[name][0] for name in names if PARAMETERS[name]]
    betas = [PARAMETERS[name][1] for name in names if len(PARAMETERS[name]) == 2]
    lists = {"activations": list(names), "activation_alpha": alphas, "activation_beta": betas}
    return {key: values for key, values in lists.items() if values}


RAGGED = {"direction": "bidirectional", "lengths": (2, 4, 1)}
CASES = {
    "gru_resets_first": CellCase("GRU"),
    "gru_resets_first_ragged": CellCase("GRU", **RAGGED),
    "gru_resets_first_no_bias": CellCase("GRU", bias=False, state=False),
    "peepholes": CellCase("LSTM", peepholes=True),
    "peepholes_ragged": CellCase("LSTM", peepholes=True, **RAGGED),
    "input_forget": CellCase("LSTM", attributes={"input_forget": 1}),
    "input_forget_peepholes_clip": CellCase(
        "LSTM", peepholes=True, attributes={"input_forget": 1, "clip": 0.9}
    ),
    "lstm_clip": CellCase("LSTM", attributes={"clip": 0.6}),
    "gru_clip": CellCase("GRU", attributes={"clip": 0.6}),
    "gru_linear_first_clip": CellCase("GRU", attributes={"clip": 0.6, "linear_before_reset": 1}),
    "rnn_clip": CellCase("RNN", attributes={"clip": 0.6}),
    "each_direction_its_own_activations": CellCase(
        "LSTM",
        **RAGGED,
        attributes=activations("HardSigmoid", "Elu", "Tanh", "Sigmoid", "ScaledTanh", "LeakyRelu"),
    ),
}
for _name in PARAMETERS:
    CASES[f"lstm_{_name}"] = CellCase("LSTM", attributes=activations("Sigmoid", _name, _name))
    CASES[f"gru_{_name}"] = CellCase("GRU", attributes=activations("HardSigmoid", _name))
    CASES[f"gru_gates_{_name}"] = CellCase(
        "GRU", attributes=activations(_name, "Tanh") | {"linear_before_reset": 1}
    )

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())


@each_case
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("batch", "hidden"), [(3, 19), (45, 2)], ids=["across_units", "across_batch"]
)
def test_outputs_match_onnxruntime(case, dtype, batch, hidden):
    lengths = case.lengths if batch == 3 else None
    case = dataclasses.replace(case, steps=4, batch=batch, hidden=hidden, lengths=lengths)
    arrays = case.arrays()
    wanted = run_onnxruntime(*case.model(arrays))
    arrays = {n: x.astype(dtype) if x.dtype.kind == "f" else x for n, x in arrays.items()}
    for name, got, want in zip(case.outputs, run_recurra(*case.model(arrays)), wanted, strict=True):
        assert_close(got, want, 1e-5, name)


@each_case
def test_gradients_match_finite_differences(case):
    case = dataclasses.replace(case, steps=4, inputs=2, hidden=3, layout=1)
    check_gradients(*case.model(case.arrays(np.float64), constant=()))


@each_case
@pytest.mark.parametrize(("batch", "hidden"), [(12, 35), (3, 200)], ids=["by_rows", "by_units"])
def test_float32_gradients_on_threads_match_float64(case, batch, hidden):
    lengths = case.lengths and case.lengths * (batch // 3)
    case = dataclasses.replace(
        case, steps=4, batch=batch, inputs=50, hidden=hidden, lengths=lengths
    )
    model, feeds = case.model(case.arrays(), constant=())
    seeds = {"Y": np.random.default_rng(1).standard_normal((4, case.directions, batch, hidden))}
    got = engine_gradients(model, feeds, {"Y": seeds["Y"].astype(np.float32)}, threads=3)
    wide = {n: x.astype(np.float64) if x.dtype.kind == "f" else x for n, x in feeds.items()}
    for name, wanted in engine_gradients(*case.model(wide, constant=()), seeds).items():
        assert_close(got[name], wanted, 1e-4, name)


def activate(name, x):
    """An activation alone: an RNN of one step and one unit whose W is 1."""
    case = CellCase("RNN", hidden=1, attributes={"activations": [name]})
    one = np.ones((1, 1, 1), x.dtype)
    return run_recurra(*case.model({"X": x.reshape(1, -1, 1), "W": one, "R": 0 * one}))[0].ravel()


@pytest.mark.parametrize(
    ("name", "exact"), [("Tanh", np.tanh), ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))]
)
def test_activations_are_within_four_ulp(name, exact):
    sizes = np.concatenate([np.geomspace(1e-30, 85, 200_000), np.linspace(0.01, 12, 200_000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    wanted = exact(x.astype(np.float64))
    ulps = np.abs(activate(name, x) - wanted) / np.spacing(np.abs(wanted).astype(np.float32))
    assert ulps.max() <= 4


@pytest.mark.parametrize(
    ("name", "low"), [("Tanh", -1), ("Sigmoid", 0), ("HardSigmoid", 0), ("Softsign", -1)]
)
def test_activations_saturate_and_pass_nan(name, low):
    huge = np.array([1e9, 3e38, np.inf], np.float32)
    got = activate(name, np.concatenate([huge, -huge, np.float32([np.nan])]))
    np.testing.assert_array_equal(got, [1, 1, 1, low, low, low, np.nan])


@pytest.mark.parametrize("name", ["Tanh", "Sigmoid"])
def test_float64_activations_are_within_four_ulp(name):
    sizes = np.concatenate([np.geomspace(1e-300, 700, 3000), np.linspace(0, 40, 7001)])
    x = np.concatenate([sizes, -sizes])
    wide = x.astype(np.longdouble)
    wanted = np.tanh(wide) if name == "Tanh" else 1 / (1 + np.exp(-wide))
    assert np.all(abs(activate(name, x) - wanted) <= 4 * np.spacing(abs(wanted).astype(float)))
    low = -1 if name == "Tanh" else 0
    got = activate(name, np.array([1e3, np.inf, -1e3, -np.inf, np.nan]))
    np.testing.assert_array_equal(got, [1, 1, low, low, np.nan])
