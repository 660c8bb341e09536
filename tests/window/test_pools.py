import functools

import numpy as np
import pytest
import torch
from onnx import helper
from torch.nn import functional

import recurra
from support.models import make_model, op_model
from support.oracles import (
    assert_close,
    check_gradients,
    engine_gradients,
    run_onnxruntime,
    run_recurra,
)
from support.windows import check_against_pytorch

POOLS = ["MaxPool", "AveragePool", "LpPool"]


def random_pool(rng, op_type, widest):
    """The shape of an input, and attributes under which every window meets it."""
    rank = int(rng.integers(1, 4))
    kernel = rng.integers(1, 4, rank)
    dilations = rng.choice([1, 1, 2], rank)
    size = (kernel - 1) * dilations + 1 + rng.integers(0, 3, rank)
    size[-1] += rng.integers(widest)
    attributes = {
        "kernel_shape": kernel.tolist(),
        "dilations": dilations.tolist(),
        "strides": rng.integers(1, 4, rank).tolist(),
        "pads": rng.integers(np.tile(kernel, 2)).tolist(),
        "ceil_mode": int(rng.integers(2)),
    }
    if op_type == "AveragePool":
        # ONNX Runtime and ONNX's own tests disagree on a dilated window that overhangs.
        disputed = attributes["ceil_mode"] and dilations.max() > 1
        attributes["count_include_pad"] = 0 if disputed else int(rng.integers(2))
    if op_type == "LpPool":
        attributes["p"] = int(rng.integers(1, 4))
    return (int(rng.integers(1, 3)), 2, *size), attributes


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("op_type", POOLS)
def test_random_pools_match_onnxruntime(op_type, seed):
    rng = np.random.default_rng(seed)
    for _ in range(30):
        shape, attributes = random_pool(rng, op_type, 50)
        model, feeds = op_model(op_type, [rng.standard_normal(shape, np.float32)], **attributes)
        wanted = run_onnxruntime(model, feeds)[0]
        assert_close(run_recurra(model, feeds)[0], wanted, 1e-5, f"{shape} {attributes}")


@pytest.mark.parametrize("op_type", POOLS)
def test_random_pool_gradients(op_type):
    rng = np.random.default_rng(0)
    for _ in range(15):
        shape, attributes = random_pool(rng, op_type, 12)
        check_gradients(*op_model(op_type, [rng.standard_normal(shape)], **attributes))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_pick_the_first_of_equal_maxima(storage_order, dtype):
    rng = np.random.default_rng(0)
    for _ in range(20):
        shape, attributes = random_pool(rng, "MaxPool", 9)
        x = rng.integers(1, 4, shape).astype(dtype)
        model, feeds = op_model(
            "MaxPool", [x], outputs=2, storage_order=storage_order, **attributes
        )
        for got, wanted in zip(
            run_recurra(model, feeds), run_onnxruntime(model, feeds), strict=True
        ):
            np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("kernel", [2, 20])
@pytest.mark.parametrize("position", [0, 1, 17, 39])
def test_nan_wins_its_window(position, kernel, outputs):
    x = np.arange(40, dtype=np.float32).reshape(1, 1, 40)
    x[..., position] = np.nan
    model, feeds = op_model(
        "MaxPool", [x], outputs=outputs, kernel_shape=[kernel], strides=[kernel]
    )
    np.testing.assert_array_equal(run_recurra(model, feeds)[0], x.reshape(1, 1, -1, kernel).max(-1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [60, 61, 300])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 3), (4, 4), (2, 4), (6, 4), (5, 5), (20, 20)])
def test_maxima_at_wide_strides_and_their_ties_match_pytorch(kernel, stride, length, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(5, size=(2, 5, length)).astype(dtype)
    model, feeds = op_model("MaxPool", [x], kernel_shape=[kernel], strides=[stride])
    wanted = functional.max_pool1d(leaf := torch.tensor(x, requires_grad=True), kernel, stride)
    wanted.backward(dy := torch.tensor(rng.integers(9, size=wanted.shape).astype(dtype)))
    np.testing.assert_array_equal(run_recurra(model, feeds)[0], wanted.detach())
    (got,) = engine_gradients(model, feeds, {model.graph.output[0].name: dy.numpy()}).values()
    np.testing.assert_array_equal(got, leaf.grad)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "shape", [(2, 19, 9, 5), (1, 2, 101, 4), (37, 1, 6, 7), (1, 40, 5, 70), (2, 3, 4, 150)], ids=str
)
def test_any_axis_in_the_lanes_matches_pytorch(shape, op_type, channels_last, dtype):
    """Few distinct values, so that most maxima are ties."""
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=shape).astype(dtype)
    for kernel, stride, pad in [(2, 2, 0), (3, 1, 1), (3, 2, 1), (3, 3, 0), (4, 4, 2)]:
        attributes = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
        back = np.argsort(order).tolist()
        nodes = [
            helper.make_node("Transpose", ["x"], ["t"], perm=back),
            helper.make_node(op_type, ["t"], ["p"], **attributes),
            helper.make_node("Transpose", ["p"], ["y"], perm=order),
        ]
        function = functional.max_pool2d
        if op_type == "AveragePool":
            function = functools.partial(functional.avg_pool2d, count_include_pad=False)

        def pytorch(x, function=function, window=(kernel, stride, pad), order=order, back=back):
            return function(x.permute(back).contiguous(), *window).permute(order)

        feeds = {"x": np.ascontiguousarray(x.transpose(order))}
        check_against_pytorch(
            make_model(nodes, feeds, ["y"]), feeds, pytorch, rng, label=str(kernel)
        )


LARGE = {
    "MaxPool": ({"kernel_shape": [2, 2], "strides": [2, 2]}, lambda x: functional.max_pool2d(x, 2)),
    "AveragePool": (
        {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1},
        lambda x: functional.avg_pool2d(x, 3, 1, 1),
    ),
    "GlobalMaxPool": ({}, lambda x: x.amax((2, 3), keepdim=True)),
    "GlobalAveragePool": ({}, lambda x: x.mean((2, 3), keepdim=True)),
    "GlobalLpPool": ({"p": 3}, lambda x: x.norm(3, (2, 3), keepdim=True)),
    "LRN": (
        {"size": 5, "alpha": 0.5, "beta": 0.75, "bias": 2.0},
        lambda x: functional.local_response_norm(x, 5, 0.5, 0.75, 2.0),
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op_type", LARGE)
def test_large_pools_match_pytorch(op_type, dtype):
    rng = np.random.default_rng(0)
    attributes, function = LARGE[op_type]
    model, feeds = op_model(op_type, [rng.standard_normal((3, 23, 18, 77), dtype)], **attributes)
    check_against_pytorch(model, feeds, function, rng, threads=3)


def test_lrn_of_even_size_reaches_further_up():
    x = np.array([[1.0, 2.0, 3.0]]).reshape(1, 3, 1)
    model, feeds = op_model("LRN", [x], size=2, alpha=2.0, beta=1.0, bias=0.0)
    assert_close(run_recurra(model, feeds)[0].ravel(), np.array([1 / 5, 2 / 13, 3 / 9]), 1e-12)
    check_gradients(model, feeds)


@pytest.mark.parametrize("op_type", POOLS)
def test_an_empty_batch_is_pooled(op_type):
    model, feeds = op_model(op_type, [np.ones((0, 2, 6), np.float32)], kernel_shape=[3])
    assert run_recurra(model, feeds)[0].shape == (0, 2, 4)


@pytest.mark.parametrize(
    ("op_type", "shape", "attributes", "text"),
    [
        ("MaxPool", (1, 1, 4), {}, "kernel_shape is missing"),
        ("MaxPool", (1, 1, 4), {"kernel_shape": [2, 2]}, "kernel_shape has 2 values"),
        ("MaxPool", (1, 1, 4), {"kernel_shape": [5]}, "longer input"),
        ("AveragePool", (1, 1, 4), {"kernel_shape": [0]}, "kernel_shape holds 0"),
        ("AveragePool", (1, 1, 4), {"kernel_shape": [2], "pads": [-1, 0]}, "pads holds -1"),
        ("LpPool", (1, 1, 4), {"kernel_shape": [2], "p": 0}, "p is 0"),
        ("GlobalAveragePool", (4,), {}, "batch axis"),
        ("LRN", (1, 2, 4), {"size": 0}, "size is 0"),
    ],
)
def test_bad_pools_are_refused(op_type, shape, attributes, text):
    with pytest.raises(recurra.Error, match=text):
        run_recurra(*op_model(op_type, [np.ones(shape, np.float32)], **attributes))


def test_the_gradient_of_equal_maxima_goes_to_the_first():
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=(2, 3, 9, 41)).astype(np.float32)
    model, feeds = op_model("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    check_against_pytorch(model, feeds, lambda x: functional.max_pool2d(x, 3, 2, 1), rng)
