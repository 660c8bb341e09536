"""Absurd but well-formed windows give the right answer or an error."""

import numpy as np
import pytest
from onnx import helper

import recurra
from recurra import _core
from support.models import op_model

HUGE = [2**10, 2**20, 2**30]


def extreme_attributes(rng, rank):
    def values(count, least):
        choices = [least] * 6 + [least + 1] * 3 + HUGE
        return [int(rng.choice(choices)) for _ in range(count)]

    return {"strides": values(rank, 1), "dilations": values(rank, 1), "pads": values(2 * rank, 0)}


def taps_inside(op_type, size, kernel, attributes, axis, positions):
    """For each output along an axis, how many pairs of an input and a tap reach it."""
    stride, dilation, pad = (attributes[name][axis] for name in ("strides", "dilations", "pads"))
    taps = np.arange(kernel)[:, None] * dilation - pad
    if op_type == "ConvTranspose":
        reached = (taps + np.arange(size) * stride).ravel()
        return np.bincount(reached[(reached >= 0) & (reached < positions)], minlength=positions)
    read = taps + np.arange(positions) * stride
    return ((read >= 0) & (read < size)).sum(0)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose", "LpPool"])
@pytest.mark.parametrize("seed", range(3))
def test_sums_of_ones_count_the_taps(op_type, seed):
    rng = np.random.default_rng(seed)
    options = _core.Options()
    options.max_tensor_bytes = 1 << 21
    answered = 0
    for _ in range(300):
        rank = int(rng.integers(1, 4))
        size = rng.choice([0, 1, 1, 2, 3, 5, 20], rank).tolist()
        kernel = rng.integers(1, 4, rank).tolist()
        channels, groups = (int(rng.choice(c)) for c in ([1, 1, 3, 17], [1, 2]))
        attributes = extreme_attributes(rng, rank)
        inputs = [np.ones((1, groups * channels, *size), np.float32)]
        if op_type == "LpPool":
            attributes |= {"p": 1, "kernel_shape": kernel, "ceil_mode": int(rng.integers(2))}
        else:
            attributes["group"] = groups
            inputs.append(np.ones((groups * channels, channels, *kernel), np.float32))
        model, feeds = op_model(op_type, inputs, **attributes)
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y0", 1, None))
        source = model.SerializeToString()
        try:
            y = _core.Session(source, options).run(None, feeds)[0]
            backward = _core.Session.of_gradients(source, options, ["x0", "x1"][: len(inputs)])
            gradients = backward.run(None, feeds | {"d:y0": np.ones_like(y)})
        except recurra.Error:
            continue
        if y.size == 0:
            continue
        answered += 1
        wanted = np.ones(y.shape[:2]) * (1 if op_type == "LpPool" else channels)
        for axis in range(rank):
            counts = taps_inside(
                op_type, size[axis], kernel[axis], attributes, axis, y.shape[axis + 2]
            )
            wanted = wanted[..., None] * counts
        np.testing.assert_allclose(y, wanted, atol=1e-3, err_msg=f"{size} {kernel} {attributes}")
        # The op is linear in each input, and the inputs are ones.
        for gradient in gradients:
            np.testing.assert_allclose(gradient.sum(dtype=float), wanted.sum(), rtol=1e-5)
    assert answered > 10
