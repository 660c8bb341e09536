"""GridSample against PyTorch, in float64."""

import numpy as np
import pytest
import torch

import recurra
from support.models import op_model
from support.oracles import assert_close, engine_gradients, run_recurra

MODES = {"linear": "bilinear", "nearest": "nearest", "cubic": "bicubic"}


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "image"), [*((mode, (4, 5)) for mode in MODES), ("linear", (3, 1, 4))]
)
def test_results_and_gradients(mode, image, padding_mode, align_corners):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 3, *image))
    grid = rng.standard_normal((2, *[4] * len(image), len(image))) * 1.5
    settings = {"padding_mode": padding_mode, "align_corners": align_corners}
    model, feeds = op_model("GridSample", [x, grid], mode=mode, **settings)
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, grid)]
    y = torch.nn.functional.grid_sample(*tensors, MODES[mode], padding_mode, bool(align_corners))
    assert_close(run_recurra(model, feeds)[0], y.detach().numpy(), 1e-13)
    dy = rng.standard_normal(y.shape)
    y.backward(torch.tensor(dy))
    for got, tensor in zip(
        engine_gradients(model, feeds, {"y0": dy}).values(), tensors, strict=True
    ):
        np.testing.assert_allclose(got, tensor.grad, 0, 1e-12)


def test_points_far_outside_read_nothing_and_nan_passes():
    grid = np.float32([[[[1e30, 0], [-1e30, 0], [np.nan, 0]]]])
    [y] = run_recurra(*op_model("GridSample", [np.ones((1, 1, 2, 2), "f"), grid]))
    np.testing.assert_array_equal(y.ravel(), [0, 0, np.nan])


def test_a_grid_of_other_coordinates_is_refused():
    with pytest.raises(recurra.Error, match="a coordinate for each axis"):
        run_recurra(*op_model("GridSample", [np.ones((1, 1, 2, 2)), np.ones((1, 2, 2, 3))]))
