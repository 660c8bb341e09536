"""Few rows of a cell with few constant weights, whose whole time loop is one kernel."""

import numpy as np
import pytest
import torch

from support.cells import CellCase, torch_outputs
from support.oracles import run_onnxruntime, run_recurra

KINDS = {
    "lstm": ("LSTM", {}),
    "gru": ("GRU", {"linear_before_reset": 1}),
    "gru_resets_first": ("GRU", {}),
    "rnn": ("RNN", {}),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def case_of(kind, **sizes):
    return CellCase(KINDS[kind][0], attributes=KINDS[kind][1], **sizes)


def by_name(run, model, feeds):
    return dict(zip([output.name for output in model.graph.output], run(model, feeds), strict=True))


def assert_right(case, arrays, outputs=None):
    model, feeds = case.model(arrays, outputs=outputs)
    if case.kind == "GRU" and not case.attributes:  # PyTorch has no such cell.
        wanted = by_name(run_onnxruntime, model, feeds)
    else:
        wanted = torch_outputs(case, {n: torch.tensor(x).double() for n, x in arrays.items()})
    for name, got in by_name(run_recurra, model, feeds).items():
        # A few units in the last place of states near 1.
        np.testing.assert_allclose(got, wanted[name], rtol=1e-6, atol=1.5e-6, err_msg=name)


@each_kind
def test_every_way_that_units_fall_into_vectors(kind):
    for hidden in [*range(1, 42), 47, 48, 49, 63, 64, 65, 80, 81, 96, 97]:
        case = case_of(kind, hidden=hidden, inputs=1 + hidden % 6, batch=1 + hidden % 4, steps=4)
        assert_right(case, case.arrays(seed=hidden))


@each_kind
@pytest.mark.parametrize(
    "options",
    [{"direction": "reverse"}, {"direction": "bidirectional"}, {"bias": False, "state": False}],
    ids=["reverse", "bidirectional", "bare"],
)
@pytest.mark.parametrize("outputs", [["Y"], ["Y_h"], None], ids=str)
def test_options(kind, options, outputs):
    case = case_of(kind, hidden=21, batch=2, **options)
    assert_right(case, case.arrays(), outputs)


@pytest.mark.parametrize("hidden", [3, 21, 56])
def test_each_direction_of_an_rnn_has_its_own_activation(hidden):
    attributes = {"activations": ["Relu", "Tanh"]}
    case = CellCase("RNN", hidden=hidden, direction="bidirectional", attributes=attributes)
    model, feeds = case.model(case.arrays())
    for got, wanted in zip(run_recurra(model, feeds), run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1.5e-6)


def test_batch_first():
    case = case_of("lstm", hidden=21, batch=3, layout=1, direction="bidirectional")
    assert_right(case, case.arrays())


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_sequence_longer_than_the_time_between_interrupts(direction):
    case = case_of("lstm", hidden=5, inputs=1, batch=2, steps=17000, direction=direction)
    model, feeds = case.model(case.arrays(), outputs=["Y"])
    wanted = run_onnxruntime(model, feeds)[0]
    np.testing.assert_allclose(run_recurra(model, feeds)[0], wanted, rtol=0, atol=1e-5)


@each_kind
def test_infinity_saturates_and_nan_stays_in_its_row(kind):
    case = case_of(kind, hidden=5, inputs=1, batch=3, steps=3)
    model, feeds = case.model(case.arrays())
    feeds["X"][1, :, 0] = [1e6, -1e6, 0]
    wanted = run_onnxruntime(model, feeds)[0]
    feeds["X"][1, :, 0] = [np.inf, -np.inf, np.nan]
    wanted[1:, :, 2] = np.nan
    np.testing.assert_allclose(run_recurra(model, feeds)[0], wanted, rtol=0, atol=1e-5)


def test_a_latched_cell_does_not_drift():
    case = case_of("lstm", hidden=9, inputs=1, batch=1, steps=5000)
    arrays = case.arrays()
    arrays["B"][0, :9], arrays["B"][0, 18:27] = -100, 100  # The input and the forget gate.
    got = run_recurra(*case.model(arrays))[2]
    np.testing.assert_array_equal(got, arrays["initial_c"])


@pytest.mark.parametrize("function", ["tanh", "sigmoid"])
def test_activations_are_within_4_ulp(function):
    """The input's weight, once the kernel has scaled it, is 1: the sum is then exact."""
    scale = {"tanh": 2, "sigmoid": -1}[function] / np.log(2)
    sizes = np.arange(0x0D000000, 0x42F00000, 9001, dtype=np.uint32).view(np.float32)
    x = np.concatenate([sizes, -sizes, np.linspace(-30, 30, 200_001, dtype=np.float32)])
    case = case_of("lstm" if function == "sigmoid" else "rnn", hidden=1, inputs=1, batch=1)
    arrays = {name: np.zeros_like(array) for name, array in case.arrays().items()}
    arrays["X"], arrays["W"][0, 0] = x.reshape(-1, 1, 1), 1 / scale
    if function == "sigmoid":  # A saturated cell state leaves the output gate alone in h.
        arrays["W"], arrays["initial_c"][:] = np.roll(arrays["W"], 1, axis=1), 50
        arrays["B"][0, 2] = 100
    got = run_recurra(*case.model(arrays))[0].ravel()
    exact = getattr(torch, function)(torch.tensor(x).double() / scale).numpy()
    assert (np.abs(got - exact) / np.spacing(np.abs(exact).astype(np.float32))).max() <= 4
