"""The front ends select activations that round as libm does."""

import numpy as np

import popart
from support.popart_runs import open_session, step

SIZES = np.concatenate([np.geomspace(1e-30, 80, 500), np.linspace(0, 12, 500), [1e30, np.nan]])
X = np.concatenate([SIZES, -SIZES]).astype(np.float32)


def activated(name):
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [1, len(X), 1])
    w, r = (builder.addInitializedInputTensor(np.full((1, 1, 1), n, np.float32)) for n in (1, 0))
    (y,) = builder.aiOnnx.rnn([x, w, r], 1, activations=[name])
    return step(open_session(builder, [y]), {x: X})[y].reshape(-1)


def test_tanh_is_correctly_rounded():
    np.testing.assert_array_equal(activated("Tanh"), np.tanh(X.astype(float)).astype(np.float32))


def test_sigmoid_rounds_after_each_operation():
    with np.errstate(over="ignore"):
        power = np.exp(-X.astype(float)).astype(np.float32)
    np.testing.assert_array_equal(activated("Sigmoid"), 1 / (1 + power))
