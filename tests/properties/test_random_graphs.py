"""Random graphs against ONNX Runtime, and their optimised plans against unoptimised ones."""

import numpy as np
import onnx
import pytest
from graph_builder import STABLE, magnitude
from op_recipes import RECIPES
from random_graphs import GRAPHS, OPS, random_graph

import recurra
from support.oracles import run_unoptimized


def assert_agree(model, got, wanted):
    for output, ours, theirs in zip(model.graph.output, got, wanted, strict=True):
        label = f"{output.name} of {onnx.printer.to_text(model.graph)[:6000]}"
        if theirs.dtype.kind == "f":
            # The graphs are such that noise well above rounding moves no result this far.
            tolerance = STABLE * magnitude(theirs)
            np.testing.assert_allclose(ours, theirs, 0, tolerance, err_msg=label, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=label, strict=True)


def test_every_op_has_a_recipe():
    assert set(OPS) <= set(RECIPES)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_graph_matches_onnxruntime_with_and_without_passes(seed):
    model, feeds, wanted = random_graph(seed)
    session = recurra.Session(model, threads=1 + seed % 2)
    optimized = session.run(None, feeds)
    plain = run_unoptimized(model, feeds)
    assert_agree(model, plain, wanted)
    assert_agree(model, optimized, wanted)
    assert_agree(model, optimized, plain)
    # A warm call finds the arena as the last one left it.
    for again, first in zip(session.run(None, feeds), optimized, strict=True):
        np.testing.assert_array_equal(again, first)
