"""The gradients of random graphs, against central differences in float64."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from random_graphs import GRAPHS, random_graph

import recurra
from support.models import feeding
from support.oracles import engine_gradients

STEP = 1e-7
# From this input on, an op has no gradient by design; nor has the exponent of a negative number.
FIXED_FROM = {"BatchNormalization": 3, "OneHot": 0, "Pow": 1, "Resize": 1, "Upsample": 1}


def widen_tensor(tensor):
    if tensor.data_type == TensorProto.FLOAT:
        tensor.CopyFrom(
            numpy_helper.from_array(np.float64(numpy_helper.to_array(tensor)), tensor.name)
        )


def widen(graph):
    """Makes every float32 of the graph a float64."""
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
    for tensor in graph.initializer:
        widen_tensor(tensor)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            widen(attribute.g)
        elif attribute.HasField("t"):
            widen_tensor(attribute.t)
        elif attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_gradients_give_the_slope_along_a_random_direction(seed):
    model, feeds, _ = random_graph(seed)
    widen(model.graph)
    feeds = {
        name: np.asarray(x, np.float64) if x.dtype.kind == "f" else x for name, x in feeds.items()
    }
    model, feeds = feeding(model, feeds, [tensor.name for tensor in model.graph.initializer[::2]])
    fixed = {
        name
        for node in model.graph.node
        for name in node.input[FIXED_FROM.get(node.op_type, len(node.input)) :]
    }
    variables = [name for name, x in feeds.items() if x.dtype.kind == "f" and name not in fixed]

    rng = np.random.default_rng(seed)
    session = recurra.Session(model, threads=1)
    outputs = zip(model.graph.output, session.run(None, feeds), strict=True)
    weights = {
        output.name: rng.standard_normal(y.shape) for output, y in outputs if y.dtype.kind == "f"
    }
    direction = {name: rng.standard_normal(feeds[name].shape) for name in variables}

    def objective(distance):
        moved = {name: feeds[name] + distance * direction[name] for name in variables}
        results = session.run(list(weights), feeds | moved)
        return sum((y * weight).sum() for y, weight in zip(results, weights.values(), strict=True))

    gradients = engine_gradients(model, feeds, weights, variables)
    terms = [(gradients[name] * direction[name]).sum() for name in variables]
    slope = (objective(STEP) - objective(-STEP)) / (2 * STEP)
    # Rounding leaves about 1e-9 times the size of the objective's terms.
    assert sum(terms) == pytest.approx(slope, abs=1e-5 * (1 + np.abs(terms).sum()))
