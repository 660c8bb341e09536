"""Copies and casts that are large enough for threads to share."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.models import op_model
from support.oracles import run_recurra

each_count = pytest.mark.parametrize("threads", [1, 2, 7])


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, 200, shape).astype(dtype)


@each_count
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize(
    ("shape", "perm"),
    [((1001, 703), (1, 0)), ((3, 501, 467), (1, 2, 0)), ((5, 3, 50_001), (1, 0, 2))],
)
def test_transposes(shape, perm, dtype, threads):
    x = numbers(shape, dtype)
    got = run_recurra(*op_model("Transpose", [x], perm=perm), threads=threads)[0]
    np.testing.assert_array_equal(got, x.transpose(perm), strict=True)


@each_count
@pytest.mark.parametrize("axis", [0, 1])
def test_concatenations(axis, threads):
    parts = [numbers((701, 701), np.float32) + part for part in range(2)]
    got = run_recurra(*op_model("Concat", parts, axis=axis), threads=threads)[0]
    np.testing.assert_array_equal(got, np.concatenate(parts, axis))


@each_count
@pytest.mark.parametrize("to", [TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.INT16])
def test_casts(to, threads):
    x = numbers((300_007,), np.float32)
    got = run_recurra(*op_model("Cast", [x], to=to), threads=threads)[0]
    np.testing.assert_array_equal(got, x.astype(helper.tensor_dtype_to_np_dtype(to)), strict=True)
