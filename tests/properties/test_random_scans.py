"""Planned loops: random bodies against ONNX Runtime, the interpreter and central differences."""

import numpy as np
import pytest
from graph_builder import magnitude
from onnx import helper
from random_cells import random_cell
from random_graphs import GRAPHS, differentiable_feeds, random_graph, widened

import recurra
from support.models import feeding, make_model
from support.oracles import (
    engine_gradients,
    run_onnxruntime,
    run_recurra,
    run_unoptimized,
)

STEP = 1e-7


def is_planned(model, feeds):
    """An interpreted loop's step has no shape, since that is known only once it has run."""
    steps = recurra.Session(model, threads=1)._engine.profile(feeds)
    return not any(
        op == "Scan" and name == "outer" and not (shape or is_copy)
        for op, name, is_copy, shape, _ in steps
    )


def check_slopes(model, feeds, variables, seed, threads=1):
    """Holds each gradient of a float64 model against the interpreter's slope along a random
    direction. Gives the gradients of the outputs that it used, and the results."""
    rng = np.random.default_rng(seed)
    names = [output.name for output in model.graph.output]
    outputs = dict(zip(names, run_unoptimized(model, feeds), strict=True))
    seeds = {
        name: rng.standard_normal(y.shape) for name, y in outputs.items() if y.dtype.kind == "f"
    }

    def objective(changed):
        outputs = dict(zip(names, run_unoptimized(model, feeds | changed), strict=True))
        return sum((outputs[name] * weight).sum() for name, weight in seeds.items())

    gradients = engine_gradients(model, feeds, seeds, variables, threads)
    ways = {name: rng.standard_normal(feeds[name].shape) for name in variables}
    above, below = (
        objective({name: feeds[name] + distance * way for name, way in ways.items()})
        for distance in (STEP, -STEP)
    )
    terms = [(gradients[name] * way).sum() for name, way in ways.items()]
    # Rounding leaves about 1e-9 times the size of the objective's terms.
    slack = 1e-5 * (1 + np.abs(terms).sum())
    assert sum(terms) == pytest.approx((above - below) / (2 * STEP), abs=slack)
    return seeds, gradients


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_cell_matches_onnxruntime_and_the_interpreter(seed):
    model, feeds = random_cell(seed)
    session = recurra.Session(model, threads=1 + seed % 3)
    got = session.run(None, feeds)
    for wanted in (run_onnxruntime(model, feeds), run_unoptimized(model, feeds)):
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, 0, 1e-4 * magnitude(theirs), strict=True)
    for again, first in zip(session.run(None, feeds), got, strict=True):
        np.testing.assert_array_equal(again, first)
    assert is_planned(model, feeds)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_cell_has_the_gradients_that_differences_give(seed):
    model, feeds = random_cell(seed)
    floats = [name for name, x in feeds.items() if x.dtype.kind == "f"]
    # The others are frozen.
    rng = np.random.default_rng(seed)
    variables = [name for name in floats if rng.random() < 0.8] or floats
    seeds, exact = check_slopes(*widened(model, feeds), variables, seed, threads=1 + seed % 2)
    seeds = {name: np.float32(gradient) for name, gradient in seeds.items()}
    single = engine_gradients(model, feeds, seeds, variables, threads=1 + seed % 3)
    for name, wanted in exact.items():
        np.testing.assert_allclose(single[name], wanted, 0, 2e-4 * magnitude(wanted), err_msg=name)


def as_a_scan(seed):
    """A random graph over the whole op table as a body, in float64. Each of its inputs is captured,
    scanned, or moved a little by a state that the outputs feed."""
    model, feeds, outputs = random_graph(seed, least_opset=9)
    model, feeds = widened(model, feeds)
    model, feeds = feeding(model, feeds, [tensor.name for tensor in model.graph.initializer[::3]])
    body, rng, steps = model.graph, np.random.default_rng(seed), 3 + seed % 3
    variables = differentiable_feeds(model, feeds)
    roles = {name: rng.choice(["captured", "scanned", "moved"]) for name in variables}
    scanned = [name for name, role in roles.items() if role == "scanned"]
    moved = [name for name, role in roles.items() if role == "moved"]

    outer = {name: x for name, x in feeds.items() if name not in scanned + moved}
    outer |= {
        f"all_{name}": feeds[name] * rng.uniform(0.999, 1, (steps, *feeds[name].shape))
        for name in scanned
    }
    outer |= {f"plain_{name}": feeds[name] for name in moved}
    outer |= {"first": np.float64(0.3), "clock": rng.standard_normal(steps)}
    before = [
        helper.make_node("Mul", ["state", "small"], ["shift"]),
        helper.make_node("Exp", ["shift"], ["gain"]),
        *(helper.make_node("Mul", [f"plain_{name}", "gain"], [name]) for name in moved),
    ]
    names = [output.name for output in body.output]
    fed_back = [name for name, y in zip(names, outputs, strict=True) if y.dtype.kind == "f"][::2]
    after = [
        *(
            helper.make_node("ReduceMean", [name], [f"mean_{name}"], keepdims=0)
            for name in fed_back
        ),
        helper.make_node("Sum", ["state", "tick", *(f"mean_{name}" for name in fed_back)], ["sum"]),
        helper.make_node("Atan", ["sum"], ["next"]),
    ]
    untyped = helper.make_empty_tensor_value_info
    inputs = [untyped(name) for name in ("state", "tick", *scanned)]
    graph = helper.make_graph(
        [*before, *body.node, *after],
        "step",
        inputs,
        [untyped("next"), *body.output],
        body.initializer,
    )
    results = {"last": np.float64} | {
        f"all_{name}": np.float64 if y.dtype.kind == "f" else y.dtype
        for name, y in zip(names, outputs, strict=True)
    }
    sequences = ["clock", *(f"all_{name}" for name in scanned)]
    scan = helper.make_node(
        "Scan", ["first", *sequences], list(results), body=graph, num_scan_inputs=len(sequences)
    )
    wanted = [name for name, role in roles.items() if role == "captured"]
    wanted += ["first", *sequences, *(f"plain_{name}" for name in moved)]
    # A fed shape or axis would leave the loop to the interpreter.
    constants = {name: x for name, x in outer.items() if name not in wanted} | {
        "small": np.float64(1e-4)
    }
    outer = {name: outer[name] for name in wanted}
    opset = model.opset_import[0].version
    return make_model([scan], outer, results, constants, opset=opset), outer


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_any_op_in_a_body_runs_as_interpreted_and_has_its_gradient(seed):
    model, feeds = as_a_scan(seed)
    for ours, theirs in zip(run_recurra(model, feeds), run_unoptimized(model, feeds), strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
    check_slopes(model, feeds, list(feeds), seed)
