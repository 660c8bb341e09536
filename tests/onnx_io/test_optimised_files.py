"""Files that ONNX Runtime has optimised and saved give the answers of their originals."""

import numpy as np
import onnx
import pytest
from onnx import helper

import recurra
from support.models import make_model
from support.optimised import LEVELS, save_optimised
from support.oracles import assert_close, run_onnxruntime, run_recurra
from support.sequence_models import sequence_model

BLOCKED = "com.microsoft.nchwc"
GUESS = "layout of one CPU"
# Each takes x of [2, 32, 6, 6].
BODIES = {
    "padded_channels": """a = Conv<pads=[1,1,1,1]>(x, w12x32x3x3, v12) b = Relu(a)
        c = Conv(b, w20x12x1x1) d = Conv<group=20, pads=[1,0,1,0]>(c, w20x1x3x1) y = Sigmoid(d)""",
    "groups_and_pools": """a = Conv<group=2>(x, w64x16x2x2) b = MaxPool<kernel_shape=[2,2]>(a)
        c = AveragePool<kernel_shape=[2,1]>(b) y = Transpose<perm=[0,2,3,1]>(c)""",
    "squeeze_and_excite": """a = Conv(x, w32x32x1x1) p = GlobalAveragePool(a)
        s = Conv(p, u32x32x1x1, v32) g = HardSigmoid(s) m = Mul(a, g) y = Add(m, p)""",
    "sum_and_concat": """a = Conv(x, w32x32x1x1) b = Conv(a, u32x32x1x1) c = Add(a, b) d = Relu(c)
        e = Concat<axis=1>(d, a) y = Conv(e, w5x64x2x2)""",
    "upsampling": """a = Conv(x, w16x32x1x1) s = Identity({1., 1., 2., 3.})
        b = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(a, "", s)
        y = Resize<mode="linear">(b, "", s)""",
    "products": """t = Transpose<perm=[0,1,3,2]>(x) m = MatMul(x, t) h = Constant<value_float=0.1>()
        s = Mul(m, h) f = Flatten<axis=3>(s) g = Gemm(f, w6x5, v5) e = Sigmoid(g) y = Mul(g, e)""",
}
X = np.random.default_rng(0).standard_normal((2, 32, 6, 6)).astype(np.float32)


def image_model(body):
    model = sequence_model(body, inputs="float[2,32,6,6] x")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.filterwarnings(f"ignore:.*{GUESS}")
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES.keys())
def test_each_level(body, level, tmp_path):
    model = image_model(body)
    saved = save_optimised(model.SerializeToString(), level, tmp_path / "saved.onnx")
    assert_close(run_recurra(saved, {"x": X})[0], run_onnxruntime(model, {"x": X})[0], 1e-5)


def blocked_convolution(block, channels):
    """A 32-channel convolution as ONNX Runtime saves it for this block, and its original."""
    weights = np.random.default_rng(0).standard_normal((channels, 32, 2, 3)).astype(np.float32)
    padded = np.pad(weights, [(0, -channels % block), (0, 0), (0, 0), (0, 0)])
    stored = padded.reshape(-1, block, 32 // block, block, 6).transpose(0, 2, 4, 3, 1)
    nodes = [
        helper.make_node("ReorderInput", ["x"], ["a"], domain=BLOCKED),
        helper.make_node("Conv", ["a", "w"], ["b"], domain=BLOCKED),
        helper.make_node("ReorderOutput", ["b"], ["y"], domain=BLOCKED, channels=channels),
    ]
    saved = make_model(nodes, {"x": X}, ["y"], {"w": stored.reshape(padded.shape)})
    saved.opset_import.append(helper.make_opsetid(BLOCKED, 1))
    conv = helper.make_node("Conv", ["x", "w"], ["y"])
    return saved, make_model([conv], {"x": X}, ["y"], {"w": weights})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("block", [8, 16])
def test_a_file_that_shows_its_block_is_right_on_any_cpu(block):
    saved, original = blocked_convolution(block, 20)
    assert_close(run_recurra(saved, {"x": X})[0], run_onnxruntime(original, {"x": X})[0], 1e-5)


def test_one_that_does_not_gets_a_warning_and_does_not_train():
    saved, _ = blocked_convolution(16, 32)
    with pytest.warns(UserWarning, match=f"{GUESS}.*ORT_ENABLE_EXTENDED"):
        recurra.Session(saved)
    with pytest.raises(recurra.Error, match=GUESS):
        recurra.Trainer(saved, loss="mse")


def test_a_fused_file_trains_and_is_saved_as_it_came(tmp_path):
    body = "a = Conv(x, w4x32x1x1, v4) y = Tanh(a)"
    model = image_model(body).SerializeToString()
    saved = save_optimised(model, "extended", tmp_path / "saved.onnx")
    results = []
    for source in (model, saved):
        trainer = recurra.Trainer(source, loss="mse")
        trainer.step({"x": X}, X[:, :4])
        results.append(run_onnxruntime(trainer.serialize(), {"x": X})[0])
    assert_close(*results, 1e-6)
    assert np.abs(results[0] - run_onnxruntime(model, {"x": X})[0]).max() > 1e-4
    assert onnx.load_from_string(trainer.serialize()).graph.node[0].op_type == "FusedConv"
