"""Runs single maths ops, and holds them against PyTorch in float64."""

import numpy as np
import torch
from onnx.reference import ReferenceEvaluator

from support.models import op_model
from support.oracles import assert_close, engine_gradients, run_recurra

NEWEST = 29
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, np.float32, np.float64]
# A few roundings of each type, relative to the tensor's largest value.
TOLERANCES = {np.float16: 2e-3, np.float32: 2e-6, np.float64: 1e-13}


def run_op(op, *inputs, opset=NEWEST, threads=1, **options):
    """The op's output, or a list if `outputs` asks for several."""
    results = run_recurra(*op_model(op, inputs, opset=opset, **options), threads=threads)
    return results if len(results) > 1 else results[0]


def reference_op(op, *inputs, opset=NEWEST, **options):
    model, feeds = op_model(op, inputs, opset=opset, **options)
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(model).run(None, feeds)
    return results if len(results) > 1 else results[0]


def assert_same(got, wanted):
    """Equal types, shapes and values, with NaN equal to itself."""
    np.testing.assert_array_equal(got, np.asarray(wanted), strict=True)


def check_against_torch(op, inputs, function, dtype, *, opset=NEWEST, **options):
    """Checks the first output, and the gradient of each float input that is fed."""
    inputs = [x if x is None else np.asarray(x) for x in inputs]
    inputs = [x.astype(dtype) if x is not None and x.dtype.kind == "f" else x for x in inputs]
    model, feeds = op_model(op, inputs, opset=opset, **options)
    tensors = {
        f"x{i}": torch.tensor(x.astype(np.float64), requires_grad=True)
        for i, x in enumerate(inputs)
        if x is not None and x.dtype.kind == "f"
    }
    wanted = function(*tensors.values())
    got = run_recurra(model, feeds)[0]
    assert got.dtype == dtype
    assert_close(got, wanted.detach().numpy(), TOLERANCES[dtype], "output")

    seed = np.asarray(np.random.default_rng(1).standard_normal(got.shape)).astype(dtype)
    wanted.backward(torch.tensor(seed.astype(np.float64)))
    for name, gradient in engine_gradients(model, feeds, {"y0": seed}).items():
        assert gradient.dtype == dtype
        assert_close(gradient, tensors[name].grad.numpy(), 4 * TOLERANCES[dtype], name)
