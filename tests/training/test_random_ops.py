"""ONNX's random ops, against the moments of their distributions."""

import numpy as np
import pytest

import recurra
from support.models import parse_model

N = 40_000
X = np.log(np.float32([[0.1, 0.2, 0.7]]))
# The node, its result's type, and the mean and variance of an element.
CASES = {
    "normal": (f"RandomNormal<shape=[{N}], mean=2.0, scale=3.0>()", "float32", 2, 9),
    "uniform": (f"RandomUniform<shape=[{N}], low=-1.0, high=5.0, dtype=11>()", "float64", 2, 3),
    "normal_like": ("RandomNormalLike<dtype=10>(p)", "float16", 0, 1),
    "uniform_like": ("RandomUniformLike(p)", "float32", 1 / 2, 1 / 12),
    "bernoulli": ("Bernoulli<dtype=9>(p)", "bool", 0.25, 0.25 * 0.75),
    "multinomial": (f"Multinomial<sample_size={N}>(x)", "int32", 1.6, 3.0 - 1.6**2),
}
FEEDS = {"x": X, "p": np.full(N, 0.25, np.float32)}


def session(body):
    return recurra.Session(parse_model(f"g (float[1, 3] x, float[{N}] p) => (y) {{ {body} }}"))


@pytest.mark.parametrize(("node", "dtype", "mean", "variance"), CASES.values(), ids=CASES.keys())
def test_draws_have_their_distribution_and_repeat_in_a_new_session(node, dtype, mean, variance):
    one, other = session(f"y = {node}"), session(f"y = {node}")
    draws = [one.run(None, FEEDS)[0] for _ in range(2)]
    for draw in draws:
        assert (draw.dtype, draw.size) == (dtype, N)
        # Five standard errors.
        assert abs(draw.mean(dtype=float) - mean) < 5 * (variance / N) ** 0.5
        assert draw.var(dtype=float) == pytest.approx(variance, rel=0.05)
        np.testing.assert_array_equal(other.run(None, FEEDS)[0], draw)
    assert abs(np.corrcoef([draw.ravel() for draw in draws])[0, 1]) < 5 / N**0.5


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [("", "", False), ("<seed=1.0>", "<seed=2.0>", False), ("<seed=1.0>", "<seed=1.0>", True)],
)
def test_only_nodes_with_one_seed_draw_alike(first, second, same):
    body = f"a = RandomNormalLike{first}(p) b = RandomNormalLike{second}(p) y = Equal(a, b)"
    assert session(body).run(None, FEEDS)[0].mean() == pytest.approx(int(same), abs=1e-3)


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ("RandomNormal<shape=[-2]>()", "the shape holds -2"),
        ("RandomUniformLike<dtype=6>(p)", "Make dtype a float type"),
        ("Multinomial<sample_size=0>(x)", "sample_size is 0"),
    ],
)
def test_mistakes_are_named(node, text):
    with pytest.raises(recurra.Error, match=text):
        session(f"y = {node}").run(None, FEEDS)
