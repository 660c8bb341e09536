"""Random graphs and cells for several streams of a pool at once, against each stream alone."""

import numpy as np
import pytest
from graph_builder import STABLE, magnitude
from random_cells import random_cell
from random_graphs import GRAPHS, random_graph

import recurra
from support.oracles import run_unoptimized


def join(first, second):
    """Along the first axis of size 1, or else a new one."""
    parts = [first, second, first]
    return np.concatenate(parts, first.shape.index(1)) if 1 in first.shape else np.stack(parts)


@pytest.mark.parametrize("seed", range(GRAPHS))
@pytest.mark.parametrize("draw", [random_graph, random_cell])
def test_each_stream_gets_its_own_answer(draw, seed):
    model, feeds, *_ = draw(seed)
    for each in model.graph.input:
        for dim, size in zip(each.type.tensor_type.shape.dim, feeds[each.name].shape, strict=True):
            dim.dim_value = size
    wanted = run_unoptimized(model, feeds)
    other = feeds | {name: x / 2 for name, x in feeds.items() if x.dtype.kind == "f" and x.ndim}
    try:
        others = run_unoptimized(model, other)
    except recurra.Error:
        others = []
    # The floats may be scales, which decide a shape.
    if [y.shape for y in others] != [y.shape for y in wanted]:
        other, others = feeds, wanted

    pool = recurra.Session(model, threads=1 + seed % 2).stream_pool(state={})
    joined = {name: join(x, other[name]) if x.ndim else x for name, x in feeds.items()}
    got = pool.step([pool.open() for _ in range(3)], joined)
    for ours, *alone in zip(got.values(), wanted, others, strict=True):
        theirs = join(*alone)
        if theirs.dtype.kind == "f":
            # The models are such that noise well above rounding moves no result this far.
            np.testing.assert_allclose(ours, theirs, 0, STABLE * magnitude(theirs), strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
