"""Independent answers, and the comparisons against them."""

import copy

import numpy as np
import onnxruntime
from onnx import helper

import recurra
from recurra import _core


def run_recurra(model, feeds, **options):
    return recurra.Session(model, **{"threads": 1, **options}).run(None, feeds)


def run_unoptimized(model, feeds):
    """The engine's answer with no pass applied to the graph."""
    return _core.Session(model.SerializeToString(), _core.Options(), optimize=False).run(
        None, feeds
    )


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return onnxruntime.InferenceSession(source, options)


def run_onnxruntime(model, feeds):
    return onnxruntime_session(model).run(None, feeds)


def assert_close(got, wanted, tolerance, label=""):
    """Equal shapes, and errors within `tolerance` of the largest finite value wanted."""
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.shape == wanted.shape, label
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(got, wanted, err_msg=label)
        return
    scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    np.testing.assert_allclose(
        got.astype(np.float64), wanted, rtol=0, atol=tolerance * scale, err_msg=label
    )


def engine_gradients(model, feeds, output_gradients, wanted=None, threads=1):
    """The gradients of the inputs in `wanted` (all float feeds by default), by name.

    `output_gradients` maps the name of each output that has a gradient to that gradient.
    """
    if wanted is None:
        wanted = [name for name, x in feeds.items() if np.asarray(x).dtype.kind == "f"]
    model = copy.deepcopy(model)
    del model.graph.output[:]
    for name, gradient in output_gradients.items():
        element = helper.np_dtype_to_tensor_dtype(np.asarray(gradient).dtype)
        model.graph.output.append(helper.make_tensor_value_info(name, element, None))
    options = _core.Options()
    options.threads = threads
    session = _core.Session.of_gradients(model.SerializeToString(), options, list(wanted))
    seeds = {f"d:{name}": gradient for name, gradient in output_gradients.items()}
    return dict(zip(wanted, session.run(None, feeds | seeds), strict=True))


def check_gradients(model, feeds, wanted=None, *, seed=0, tolerance=1e-6, step=1e-6):
    """Holds a float64 model's gradients against central differences of its own forward pass.

    With this step, truncation and rounding each leave about 1e-10.
    """
    rng = np.random.default_rng(seed)
    session = recurra.Session(model, threads=1)
    names = [output.name for output in session.get_outputs()]
    weights = {
        name: rng.standard_normal(y.shape)
        for name, y in zip(names, session.run(None, feeds), strict=True)
        if y.dtype.kind == "f"
    }

    def objective(changed):
        outputs = session.run(list(weights), feeds | changed)
        return sum(float((y * w).sum()) for y, w in zip(outputs, weights.values(), strict=True))

    gradients = engine_gradients(model, feeds, weights, wanted)
    assert gradients
    for name, got in gradients.items():
        x = np.array(feeds[name])
        assert x.dtype == np.float64, name
        numeric = np.zeros_like(x)
        for index in np.ndindex(x.shape):
            centre = x[index]
            x[index] = centre + step
            above = objective({name: x})
            x[index] = centre - step
            numeric[index] = (above - objective({name: x})) / (2 * step)
            x[index] = centre
        assert got.shape == numeric.shape, name
        scale = max(1.0, float(np.abs(numeric).max(initial=0)))
        np.testing.assert_allclose(got, numeric, rtol=0, atol=tolerance * scale, err_msg=name)
