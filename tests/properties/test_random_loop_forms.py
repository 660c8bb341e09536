"""Random cells in every form: against ONNX Runtime on the Scan, the same graph without any pass,
and central differences."""

import copy

import numpy as np
import pytest
from graph_builder import magnitude
from random_cells import random_cell
from random_graphs import GRAPHS, widened
from test_random_scans import check_slopes

import recurra
from support.loop_forms import FORMS, in_form, untyped
from support.models import value_info
from support.oracles import run_onnxruntime, run_unoptimized

LONGEST = 21
CASES = pytest.mark.parametrize("seed", range(2 * GRAPHS))


def random_form(seed, *, wide=False):
    """The form's name, the model in that form and as a Scan, and their feeds."""
    model, feeds = random_cell(seed)
    scan = model.graph.node[0]
    axis = next(each.ints[0] for each in scan.attribute if each.name == "scan_input_axes")
    steps = min(len(feeds["keeps"]), LONGEST)
    feeds["xs"] = np.take(feeds["xs"], range(steps), axis)
    feeds |= {name: feeds[name][:steps] for name in ("keeps", "tokens")}
    if wide:
        model, feeds = widened(model, feeds)
    del model.graph.input[:]
    model.graph.input.extend(value_info(name, x, fixed=True) for name, x in feeds.items())

    bare = copy.deepcopy(model)
    del bare.graph.output[:]
    bare.graph.output.extend(map(untyped, scan.output[len(scan.input) - 3 :]))
    name = list(FORMS)[seed % len(FORMS)]
    return name, in_form(name, model, steps, run_unoptimized(bare, feeds)), model, feeds


@CASES
def test_a_form_matches_the_scan_and_itself_without_passes(seed):
    name, model, as_scan, feeds = random_form(seed)
    session = recurra.Session(model, threads=1)
    got = session.run(None, feeds)
    for wanted in (run_onnxruntime(as_scan, feeds), run_unoptimized(model, feeds)):
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, 0, 1e-4 * magnitude(theirs), strict=True)
    if not name.startswith("while"):
        assert "Loop" not in {op for op, *_ in session._engine.profile(feeds)}


@pytest.mark.parametrize("form", [name for name in FORMS if name.startswith("unrolled")])
def test_most_unrolled_cells_are_rolled_up(form):
    """The rest have no state that takes the input, or results that are all the same."""
    cases = [random_form(seed) for seed in range(list(FORMS).index(form), 400, len(FORMS))]
    rolled = [
        any(op == "Scan" for op, *_ in recurra.Session(model)._engine.profile(feeds))
        for _, model, _, feeds in cases
        if len(feeds["keeps"]) >= 16
    ]
    assert np.mean(rolled) > 0.8


@CASES
def test_a_form_has_the_gradients_that_differences_give(seed):
    _, model, _, feeds = random_form(seed, wide=True)
    check_slopes(model, feeds, [name for name, x in feeds.items() if x.dtype.kind == "f"], seed)
