"""The gradients of random graphs, against central differences in float64."""

import numpy as np
import pytest
from random_graphs import GRAPHS, differentiable_feeds, random_graph, widened

import recurra
from support.models import feeding
from support.oracles import engine_gradients

STEP = 1e-7


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_gradients_give_the_slope_along_a_random_direction(seed):
    model, feeds, _ = random_graph(seed)
    model, feeds = widened(model, feeds)
    model, feeds = feeding(model, feeds, [tensor.name for tensor in model.graph.initializer[::2]])
    variables = differentiable_feeds(model, feeds)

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
