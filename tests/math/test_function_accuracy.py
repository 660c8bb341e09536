"""The vectorised functions, against a wider type."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from support.math_ops import assert_same, run_op

TINY = np.finfo(np.float32).tiny

# The most units in the last place that each may be off by.
FUNCTIONS = {
    "Exp": (torch.exp, 2),
    "Expm1": (torch.expm1, 3),
    "Log": (torch.log, 2),
    "Log1p": (torch.log1p, 2),
    "Sigmoid": (torch.sigmoid, 4),
    "Tanh": (torch.tanh, 4),
    "Erf": (torch.erf, 2),
    "Sin": (torch.sin, 2.5),
    "Cos": (torch.cos, 2.5),
    "Softplus": (lambda x: torch.logaddexp(x, torch.zeros(())), 4),
    "Elu": (functional.elu, 3),
    "Sqrt": (torch.sqrt, 0.5),
    "Floor": (torch.floor, 0),
    "Ceil": (torch.ceil, 0),
    "Round": (torch.round, 0),
}


def spread_of_floats():
    """Normal floats of both signs, evenly spaced by their bits, and more where activations bend."""
    sizes = np.arange(0x00800000, 0x7F800000, 16411, dtype=np.uint32).view(np.float32)
    return np.concatenate([sizes, -sizes, np.linspace(-90, 90, 200_001, dtype=np.float32)])


@pytest.mark.parametrize("op", FUNCTIONS)
def test_error_in_ulp(op):
    function, bound = FUNCTIONS[op]
    x = spread_of_floats()
    exact = function(torch.tensor(x, dtype=torch.float64))
    rounded, exact = exact.float().numpy(), exact.numpy()
    got = run_op(op, x)
    finite = np.isfinite(rounded)
    assert_same(got[~finite], rounded[~finite])
    # The engine flushes results near the denormals to zero.
    normal = finite & (np.abs(rounded) >= 2 * TINY)
    assert np.abs(got[finite & ~normal]).max(initial=0) <= 2 * TINY
    ulp = np.spacing(np.abs(rounded[normal])).astype(np.float64)
    assert (np.abs(got[normal] - exact[normal]) / ulp).max() <= bound


def test_pow_is_rounded_from_float64():
    rng = np.random.default_rng(0)
    sizes = np.abs(spread_of_floats())
    special = np.float32([0, 1e-37, 0.5, 1, 2, 3, 9, 3e38, np.inf, np.nan])
    pairs = [grid.ravel() for grid in np.meshgrid(*[np.concatenate([special, -special])] * 2)]
    x = np.concatenate([sizes, 1 + np.float32(rng.normal(0, 1e-3, 9999)), pairs[0]])
    y = np.float32([*rng.normal(0, 2, sizes.size), *rng.normal(0, 3e4, 9999), *pairs[1]])
    with np.errstate(all="ignore"):
        exact = x.astype(np.float64) ** y
        rounded = exact.astype(np.float32)
    got = run_op("Pow", x, y)
    normal = np.isfinite(rounded) & (np.abs(rounded) >= 2 * TINY)
    np.testing.assert_allclose(got[~normal], rounded[~normal], rtol=0, atol=2 * TINY)
    ulp = np.spacing(np.abs(rounded[normal]) / 2).astype(np.float64) * 2
    assert (np.abs(got[normal] - exact[normal]) / ulp).max() <= 0.501


@pytest.mark.parametrize("op", FUNCTIONS)
def test_infinities_zeros_and_huge_inputs(op):
    x = np.array([-np.inf, -3e38, -1e10, -200, -0.0, 0, 200, 1e10, 3e38, np.inf], np.float32)
    wanted = FUNCTIONS[op][0](torch.tensor(x, dtype=torch.float64)).float().numpy()
    got = run_op(op, x)
    np.testing.assert_allclose(got, wanted, rtol=2e-7, atol=0)
    assert_same(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Gelu", {}),
        ("Gelu", {"approximate": "tanh"}),
        ("Mish", {}),
        ("Swish", {}),
        ("HardSwish", {}),
    ],
)
def test_gated_activations_become_relu_far_out(op, attributes):
    x = np.array([-3e38, -1e20, -1e4, 1e4, 1e20, 3e38], np.float32)
    # A sigmoid that stopped at the smallest float, short of 0, would show against 3e38.
    assert_same(run_op(op, x, **attributes), np.maximum(x, 0))


@pytest.mark.parametrize(
    ("op", "function"),
    [("Exp", np.exp), ("Tanh", np.tanh), ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))],
)
def test_float64_functions(op, function):
    sizes = np.concatenate([np.geomspace(1e-300, 1e300, 2001), np.linspace(0, 712, 20001)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]])
    with np.errstate(over="ignore"):
        wanted = function(x.astype(np.longdouble)).astype(np.float64)
    # Four units in the last place. Results near the denormals are flushed to zero.
    np.testing.assert_allclose(run_op(op, x), wanted, rtol=4 * 2.0**-52, atol=5e-308)
