"""What the planner does with memory, and with shapes that depend on data."""

import numpy as np
import pytest
from onnx import helper

import recurra
from support.models import make_model, op_model

X = np.arange(4096, dtype=np.float32).reshape(64, 64)


def node(op_type, inputs, output, **attributes):
    return helper.make_node(op_type, inputs.split(), [output], name=output, **attributes)


def session_of(nodes, feeds, outputs, weights=None, **options):
    return recurra.Session(make_model(nodes, feeds, outputs, weights), threads=1, **options)


def test_the_arena_is_reused_along_a_chain():
    nodes = [node("Softmax", f"v{i}", f"v{i + 1}") for i in range(50)]
    assert session_of(nodes, {"v0": X}, ["v50"])._engine.arena_bytes({"v0": X}) == 2 * X.nbytes


def test_views_and_concatenation_take_no_steps():
    nodes = [
        node("Transpose", "x", "t"),
        node("Transpose", "t", "u"),
        node("Neg", "u", "a"),
        node("Abs", "x", "b"),
        node("Concat", "a b", "c", axis=0),
        node("Flatten", "c", "y", axis=0),
    ]
    session = session_of(nodes, {"x": X}, ["y"])
    assert [step[0] for step in session._engine.profile({"x": X})] == ["Neg", "Abs"]
    np.testing.assert_array_equal(
        session.run(None, {"x": X})[0], np.concatenate([-X, X]).reshape(1, -1)
    )


def test_an_update_in_place_spares_a_value_that_is_read_later():
    nodes = [
        node("Neg", "x", "a"),
        node("Concat", "a x", "b", axis=0),
        node("ScatterND", "b at row", "c"),
        node("Softmax", "a", "d"),
    ]
    weights = {"at": np.array([[1]]), "row": np.ones((1, 64), np.float32)}
    c, d = session_of(nodes, {"x": X}, ["c", "d"], weights).run(None, {"x": X})
    wanted = np.concatenate([-X, X])
    wanted[1] = 1
    np.testing.assert_array_equal(c, wanted)
    np.testing.assert_allclose(d[1], d[0])


def test_shapes_from_data_outlast_the_cache_of_plans():
    nodes = [
        node("Neg", "x", "kept"),
        node("Abs", "n", "end"),
        node("Slice", "kept zero end", "head"),
        node("NonZero", "head", "where"),
        node("Size", "where", "count"),
    ]
    x = np.arange(300, dtype=np.float32) % 3
    session = session_of(nodes, {"x": x, "n": [0]}, ["head", "count", "kept"], {"zero": [0]})
    for n in [*range(300), *range(299, -1, -7)]:
        head, count, kept = session.run(None, {"x": x * (n + 1), "n": [n]})
        np.testing.assert_array_equal(kept, -x * (n + 1))
        np.testing.assert_array_equal(head, kept[:n])
        assert count == np.count_nonzero(x[:n])


def test_a_session_works_after_an_error():
    model, feeds = op_model("Gather", [X, np.array([3])])
    session = recurra.Session(model)
    with pytest.raises(recurra.Error, match=r'Gather node "node": .*64'):
        session.run(None, feeds | {"x1": [64]})
    np.testing.assert_array_equal(session.run(None, feeds)[0], X[[3]])
