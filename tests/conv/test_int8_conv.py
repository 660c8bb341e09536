"""Convolutions under precision="int8"."""

import numpy as np
import pytest
import torch
from onnx import helper

from support.models import make_model
from support.oracles import assert_close, run_recurra
from support.windows import ConvCase

# Deep enough to be rounded on any CPU.
ROUNDED = {
    "pointwise": ConvCase((5, 13), (1, 1), batch=2, inputs=200, outputs=131),
    "strided": ConvCase((9, 14), (3, 3), inputs=33, outputs=100, strides=(2, 3), pads=(1, 2, 0, 1)),
    "along_time": ConvCase((41,), (5,), batch=3, inputs=70, outputs=96, strides=(2,), pads=(4, 0)),
    "dilated": ConvCase((30,), (3,), inputs=90, outputs=96, dilations=(4,), bias=False),
    "one_position": ConvCase((1,), (2,), inputs=300, outputs=128, pads=(1, 0)),
    "transposed": ConvCase((12,), (4,), inputs=128, outputs=64, strides=(2,), transposed=True),
}
LEFT_ALONE = {
    "filter_bank": ConvCase((900,), (256,), outputs=130, strides=(128,)),
    "depthwise": ConvCase((9, 20), (5, 5), groups=128),
    "few_outputs": ConvCase((40,), (1,), inputs=256, outputs=8),
}


def error_of(got, wanted):
    return np.abs(got - wanted).max() / np.abs(wanted).max()


def exact(case, arrays):
    return case.pytorch(*(torch.tensor(x, dtype=torch.float64) for x in arrays)).numpy()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("case", ROUNDED.values(), ids=ROUNDED.keys())
def test_deep_convolutions_are_close_but_not_exact(case, threads):
    arrays = case.arrays(np.random.default_rng(0), np.float32)
    (y,) = run_recurra(*case.model(arrays, constant=(1, 2)), precision="int8", threads=threads)
    # A weight is one of at least 127 levels across its channel's range.
    assert 1e-4 < error_of(y, exact(case, arrays)) < 3e-2


@pytest.mark.parametrize("case", LEFT_ALONE.values(), ids=LEFT_ALONE.keys())
def test_others_stay_float32(case):
    arrays = case.arrays(np.random.default_rng(0), np.float32)
    (y,) = run_recurra(*case.model(arrays, constant=(1, 2)), precision="int8")
    assert_close(y, exact(case, arrays), 1e-5)


def test_a_window_is_rounded_whatever_lies_beside_it():
    case = ROUNDED["along_time"]
    x, *weights = case.arrays(np.random.default_rng(0), np.float32)
    x[1:] *= 1e4
    x[..., 20:] *= 1e4
    whole, part = (
        run_recurra(*case.model([data, *weights], constant=(1, 2)), precision="int8")[0]
        for data in (x, x[:1, :, :20].copy())
    )
    np.testing.assert_array_equal(whole[:1, :, :10], part)


def test_a_residual_and_an_activation_follow():
    rng, case = np.random.default_rng(0), ROUNDED["pointwise"]
    x, w, b = case.arrays(rng, np.float32)
    sums = exact(case, [x, w, b])
    feeds = {"x": x, "r": 10 * rng.standard_normal(sums.shape, np.float32)}
    slopes = rng.random((case.outputs, 1, 1), np.float32)
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["c"]),
        helper.make_node("Add", ["c", "r"], ["s"]),
        helper.make_node("PRelu", ["s", "slopes"], ["y"]),
    ]
    model = make_model(nodes, feeds, ["y"], {"w": w, "b": b, "slopes": slopes})
    sums += feeds["r"]
    (y,) = run_recurra(model, feeds, precision="int8")
    assert 1e-4 < error_of(y, np.where(sums > 0, sums, sums * slopes)) < 3e-2
