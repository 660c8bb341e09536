"""Seeds for the engine's own ops, which only a hostile file has, and for its special kernels."""

import numpy as np
from onnx import helper

from support.sequence_models import sequence_model, signal

# A file that names these is refused.
MADE_BY_PASSES_ALONE = {"CellStack", "Elementwise"}
_BODY = "body = f (float[] a, float[] b) => (float[] r) { s = Mul(a, b) t = Tanh(s) r = Add(t, a) }"
BODIES = [
    *(
        f"p = Sigmoid(x) q = Mul(p, p) y, n = recurra.{loss}(p, q, {{1,0}})"
        for loss in ("MseLoss", "L1Loss", "BceLoss", "BceWithLogitsLoss", "HuberLoss")
    ),
    "q = Sigmoid(w5) t = ReduceMean(x, {2}) y = recurra.QuantileLoss(x, t, {1,0}, q)",
    "v = Exp(x) y = recurra.GaussianNllLoss<full=1>(x, v, {1,0}, v)",
    "t = Reshape({0,4,1,1,2,2,3,0}, {2,4}) y = recurra.CrossEntropyLoss(x, t)",
    "t = Reshape({0,4,1,1,2,2,3,0}, {2,4}) y = recurra.NllLoss(x, t)",
    "t = Reshape({1,1,4,2}, {2,2}) y = recurra.CtcLoss<batch_first=1>(x, t, {4,3}, {2,1})",
    "y, n, labels = recurra.CtcBeamSearch<beam_width=3, top_paths=2>(x, {2,1,0,2})",
    f"y = recurra.Call<{_BODY}>(x, w5)",
    # On two threads a pass makes these a CellStack, long enough to run as a pipeline.
    """r = Reshape(x, {20,1,2}) s = GRU<hidden_size=2>(r, w1x6x2, u1x6x2) b = Squeeze(s, {1})
        y = GRU<hidden_size=2>(b, u1x6x2, w1x6x2)""",
    "y = recurra.FusedConv<activation=1, b=6.0, pads=[1,1], strides=[2]>(x, w6x4x3, v6)",
    """y = recurra.FusedConvTranspose<activation=1, a=-1.0, b=1.0, pads=[1,0], strides=[2]>(
        x, w4x3x3, v3)""",
    """r = Reshape(x, {1,1,40})
        y = recurra.FoldFrames<kernel_shape=[32], strides=[4], signs=[1.0,-1.0], skipped=1>(r)""",
    """f = recurra.Frames<axis=2, step=-1>(x, {{3}}, {{1}}) s = recurra.SplitFrames<axis=2>(f)
        y = recurra.FillFrames<axis=2, step=2>(s, x, {{0}})""",
    """s = recurra.SplitFrames<axis=1>(x, {{2}}) t = recurra.JoinLists(s, s)
        y = recurra.JoinFrames<axis=-1>(t)""",
    "y = recurra.MatMulAdd(x, w5x3, v3)",
    "y = recurra.MoveAxis<from=0, to=-2>(x)",
    "n = recurra.Noise<normal=1, seed=3>(x) s = recurra.StopGradient(x) y = Mul(n, s)",
    "y = recurra.Standardize<axes=[1,2]>(x, w5, v4x5)",
    "s = recurra.GradientSeed(x) z = recurra.GradientOrZeros(x, s) y = recurra.GradientSum(z, x)",
    """y, h, c = recurra.TorchCell<mode="LSTM", directions=2>(
        x, "", "", "", w12x5, w12x2, w12, v12, w2x3, u12x5, u12x2, u12, v12, u2x3)""",
    """r = Reshape(x, {8,5})
        y, h = recurra.TorchCell<mode="GRU">(r, {3,3,2}, w1x3x2, "", w6x5, w6x2)""",
    *(
        f"r, s, z = recurra.DynamicRound(x) q = QuantizeLinear({w}, {{{{.01}}}}) y = recurra.{op}"
        for w, op in [
            ("w4x5", "IntegerWeights(q, s, z)"),
            ("w5x9", "IntegerMatMul(r, q, v9, s, z, {{.01}}, z)"),
            ("w6x4x3", "IntegerConv<pads=[1,0], narrow=1>(x, q, v6x1, s, z, w6x1x1, z)"),
            *(
                (f"w1x{5 * gates}x5", f'Integer{cell}(x, q, q, "", "", "", "", "", s, z, s, z, s)')
                for cell, gates in [("LSTM", 4), ("GRU", 3), ("RNN", 1)]
            ),
        ]
    ),
    # Large enough for the kernels that take whole tiles and blocks.
    "r = Tile(x, {1,4,1}) y = LSTM<hidden_size=35>(r, w1x140x5, u1x140x35)",
    "r = Tile(x, {1,3,1}) y = GRU<hidden_size=41, linear_before_reset=1>(r, w1x123x5, u1x123x41)",
    "r = Tile(x, {1,7,27}) y = MatMul(r, w135x35)",
    """r = Tile(x, {1,3,3}) b = Cast<to=2>(r) t = Transpose<perm=[0,2,1]>(b) f = Cast<to=1>(t)
        i = Cast<to=6>(f) m = Max(i, i) y = Cast<to=1>(m)""",
    """r = Tile(x, {1,1,9}) s = CumSum(r, {1}) d = Cast<to=11>(s) e = Exp(d)
        y, i = TopK(e, {3})""",
    # These are ops that reading a model takes away.
    f"""s = SplitToSequence<axis=2>(x, {{2,3}}) t = SequenceMap<{_BODY}>(s, s)
        o = Optional(t) u = OptionalGetElement(o) y = ConcatFromSequence<axis=2>(u)""",
    f"s = SplitToSequence(x) t = SequenceMap<{_BODY}>(s, x) y = ConcatFromSequence<axis=0>(t)",
    """r = Unsqueeze(x, {3}) a = com.microsoft.nchwc.Conv<activation="Relu">(r, w8x4x2x1)
        b = Reshape(a, {0,1,0,0,8}) c = Reshape(b, {0,8,0,0})
        d = com.microsoft.nchwc.Conv(c, w8x8x1x1)
        y = com.microsoft.nchwc.ReorderOutput<channels=5>(d)""",
]


def engine_op_models():
    """The models, and the feeds that they all take."""
    models = [sequence_model(body) for body in BODIES]
    for model in models:
        model.opset_import.append(helper.make_opsetid("recurra", 1))
    return models, {"x": signal(np.random.default_rng(0), 2, 5)}
