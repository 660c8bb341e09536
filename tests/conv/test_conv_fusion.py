import numpy as np
import pytest
from onnx import helper

import recurra
from support.models import make_model
from support.oracles import assert_close, run_onnxruntime, run_unoptimized
from support.windows import ConvCase

# One for each kernel. All give 18 channels.
CONVS = {
    "pointwise": ConvCase((3, 24), (1, 1), inputs=7, outputs=18),
    "few_positions": ConvCase((1, 2), (1, 3), inputs=40, outputs=18, pads=(0, 1, 0, 1)),
    "narrow_rows": ConvCase((9, 3), (3, 3), outputs=2, groups=9, pads=(1, 1, 1, 1), bias=False),
    "depthwise": ConvCase((4, 37), (3, 3), batch=2, groups=18, pads=(1, 1, 1, 1)),
    "depthwise_few_positions": ConvCase((3, 1), (3, 1), groups=18),
    "deep_3x3": ConvCase((8, 30), (3, 3), inputs=64, outputs=18, pads=(1, 1, 1, 1)),
    "deep_1x3": ConvCase((8, 60), (1, 3), inputs=90, outputs=18, pads=(0, 1, 0, 1)),
    "depthwise_narrow_rows": ConvCase((11, 2), (3, 3), groups=18, pads=(1, 1, 1, 1)),
    "transposed": ConvCase(
        (2, 9), (1, 3), inputs=2, outputs=9, groups=2, strides=(1, 2), transposed=True
    ),
}
CHANNELS = 18


class Net:
    """Builds a graph a node at a time; arrays and numbers among the inputs become constants."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.nodes, self.weights, self.feeds = [], {}, {}

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def feed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def __call__(self, op_type, *inputs, **attributes):
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"w{len(self.weights)}")
            if not isinstance(value, str):
                self.weights[names[-1]] = np.float32(value) if np.isscalar(value) else value
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [output], **attributes))
        return output

    def conv(self, case, x=None):
        data, *weights = case.arrays(self.rng, np.float32)
        # Sums of a few units reach every piece of the activations.
        weights[0] *= 3 / np.sqrt(case.inputs * np.prod(case.kernel))
        return self(case.op_type, x or self.feed(data), *weights, **case.attributes())

    def check(self, *outputs, opset=21):
        """Holds the result against the unfused graph's, and gives the ops that ran."""
        model = make_model(self.nodes, self.feeds, list(outputs), self.weights, opset=opset)
        session = recurra.Session(model, threads=1)
        for oracle in (run_unoptimized, run_onnxruntime):
            results = zip(session.run(None, self.feeds), oracle(model, self.feeds), strict=True)
            for got, wanted in results:
                # Folding rounds the weights once more, and a clamp keeps the error of large sums.
                assert_close(got, wanted, 5e-5)
        return [op for op, _, is_copy, *_ in session._engine.profile(self.feeds) if not is_copy]


def batch_norm(net, y):
    variance = np.abs(net.normal(CHANNELS)) + 0.5
    return net("BatchNormalization", y, *net.normal(3, CHANNELS), variance)


def shifted_clip(net, y):
    return net("Clip", net("Add", y, 3), 0, 6)


TAILS = {
    "batch_norm": batch_norm,
    "arithmetic": lambda net, y: net(
        "Div",
        net("Sub", net("Mul", net.normal(CHANNELS, 1, 1), y), net.normal(1, CHANNELS, 1, 1)),
        3,
    ),
    "batch_norm_relu": lambda net, y: net("Relu", batch_norm(net, y)),
    "clip": lambda net, y: net("Clip", y, -1, 2),
    "clip_above": lambda net, y: net("Clip", y, "", 2),
    "leaky_relu": lambda net, y: net("LeakyRelu", y, alpha=0.3),
    "prelu": lambda net, y: net("PRelu", y, net.normal(CHANNELS, 1, 1)),
    "hard_sigmoid": lambda net, y: net("HardSigmoid", y, alpha=0.1),
    "hard_swish": lambda net, y: net("HardSwish", y),
    "times_hard_sigmoid": lambda net, y: net("Mul", net("HardSigmoid", y), y),
    "hard_swish_divided_last": lambda net, y: net("Div", net("Mul", y, shifted_clip(net, y)), 6),
    "hard_swish_scaled_first": lambda net, y: net(
        "Mul", y, net("Mul", shifted_clip(net, y), 1 / 6)
    ),
}

NEAR_MISSES = {
    "scale_per_column": lambda net, y: net("Mul", y, net.normal(CHANNELS)),
    "scale_of_higher_rank": lambda net, y: net("Mul", y, net.normal(1, 1, 1, 1, 1)),
    "scale_along_a_new_axis": lambda net, y: net("Mul", y, net.normal(CHANNELS, 1, 1, 1)),
    "subtracted_from": lambda net, y: net("Sub", 1, y),
    "infinite_scale": lambda net, y: net("Div", y, 0),
    "slope_per_column": lambda net, y: net("PRelu", y, net.normal(CHANNELS)),
    "swish_of_another_divisor": lambda net, y: net("Div", net("Mul", y, shifted_clip(net, y)), 5),
    "crossed_bounds": lambda net, y: net("Clip", y, 2, 1),
    "doubled": lambda net, y: net("Add", y, y),
    "broadcast_residual": lambda net, y: net(
        "PRelu", net("Add", y, net.feed(net.normal(2, 1, 1, 1, 1))), net.normal(CHANNELS, 1, 1)
    ),
}


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS.keys())
@pytest.mark.parametrize("case", CONVS.values(), ids=CONVS.keys())
def test_what_follows_a_convolution_joins_it(case, tail):
    net = Net()
    assert all("Conv" in op for op in net.check(tail(net, net.conv(case))))


@pytest.mark.parametrize("tail", NEAR_MISSES.values(), ids=NEAR_MISSES.keys())
def test_near_misses_keep_their_meaning(tail):
    net = Net()
    net.check(tail(net, net.conv(ConvCase((2, CHANNELS), (1, 1), inputs=3, outputs=CHANNELS))))


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS.keys())
@pytest.mark.parametrize("residual", [(), (1, 3, 1)], ids=["whole", "broadcast"])
def test_a_residual_comes_before_the_activation(residual, tail):
    net = Net()
    y = net.conv(CONVS["pointwise"])
    net.check(tail(net, net("Add", net.feed(net.normal(*residual or (1, CHANNELS, 3, 24))), y)))


@pytest.mark.parametrize("case", CONVS.values(), ids=CONVS.keys())
def test_two_branches_are_summed_in_place(case):
    net = Net()
    ops = net.check(net("Relu", net("Add", net.conv(case), net.conv(case))))
    assert case.transposed or all("Conv" in op for op in ops)


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS.keys())
def test_a_result_with_another_reader_is_kept(tail):
    net = Net()
    y = net.conv(CONVS["pointwise"])
    net.check(y, tail(net, y))


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS.keys())
def test_nan_passes_through_activations(tail):
    net = Net()
    y = tail(net, net.conv(CONVS["pointwise"]))
    net.feeds["x0"][..., 0, 0] = np.nan
    got = recurra.Session(make_model(net.nodes, net.feeds, [y], net.weights)).run(None, net.feeds)[
        0
    ]
    assert np.isnan(got[..., 0, 0]).all()
    assert np.isnan(got).sum() == CHANNELS


@pytest.mark.parametrize(
    ("pads", "value", "mode", "folds"),
    [
        ([0, 0, 2, 0, 0, 0, 0, 1], 0, "constant", True),
        ([0, 0, 2, 0, 0, 0, 0, 1], 1, "constant", False),
        ([0, 0, 2, 0, 0, 0, 0, 1], 0, "edge", False),
        ([0, 0, -1, 0, 0, 0, 0, 1], 0, "constant", False),
        ([1, 0, 2, 0, 0, 0, 0, 1], 0, "constant", False),
    ],
)
def test_only_zero_padding_of_positions_folds(pads, value, mode, folds):
    net = Net()
    padded = net("Pad", net.feed(net.normal(2, 18, 4, 37)), np.array(pads), value, mode=mode)
    y = net.conv(CONVS["depthwise"], padded)
    net.check(y)
    session = recurra.Session(make_model(net.nodes, net.feeds, [y], net.weights))
    assert (len(session._engine.profile(net.feeds)) == 1) == folds


@pytest.mark.parametrize(("inputs", "steps"), [(1, 1), (30, 2)])
def test_a_pointwise_convolution_merges_where_that_saves_work(inputs, steps):
    net = Net()
    first = net.conv(ConvCase((5, 16), (3, 3), inputs=inputs, outputs=16, groups=2, pads=(1,) * 4))
    second = net.conv(ConvCase((5, 16), (1, 1), inputs=32, outputs=24), first)
    assert len(net.check(net("Relu", second))) == steps


@pytest.mark.parametrize("batch", [1, 2])
def test_squeeze_and_excitation(batch):
    net = Net()
    x = net.feed(net.normal(batch, 12, 4, 20))
    gate = net.conv(ConvCase((1, 1), (1, 1), inputs=12, outputs=12), net("GlobalAveragePool", x))
    gated = net("Mul", net("HardSigmoid", gate), x)
    assert "Mul" not in net.check(net.conv(ConvCase((4, 20), (1, 1), inputs=12, outputs=5), gated))


@pytest.mark.parametrize(
    ("bias", "steps"), [((), 1), ((6,), 1), ((3, 1), 1), ((2, 1, 6), 1), ((4, 1, 1, 6), 2)]
)
def test_a_constant_addend_starts_the_product(bias, steps):
    net = Net()
    product = net("MatMul", net.feed(net.normal(2, 3, 5)), net.normal(5, 6))
    assert len(net.check(net("Add", net.normal(*bias), product))) == steps


def filter_bank(kind, taps, periodic):
    """Windowed cosines and sines, which mirror about the middle of the window."""
    time = np.arange(taps) - (taps if periodic else taps - 1) / 2
    window = 0.54 + 0.46 * np.cos(2 * np.pi * time / taps)
    angles = np.arange(21)[:, None] * 2 * np.pi * time / taps
    return np.concatenate([window * getattr(np, name)(angles) for name in kind])[:, None]


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("taps", [32, 75])
@pytest.mark.parametrize("kind", [("cos",), ("sin",), ("cos", "sin"), ("sin", "cos")], ids="_".join)
def test_mirrored_filters_fold_their_frames(kind, taps, periodic):
    net = Net()
    w = filter_bank(kind, taps, periodic).astype(np.float32)
    x = net.feed(net.normal(2, 1, 300))
    y = net("Conv", x, w, net.normal(len(w)), strides=[13], pads=[40, 3])
    assert "FoldFrames" in net.check(net("Relu", y))


@pytest.mark.parametrize(
    ("op", "w"),
    [
        ("Conv", filter_bank(["cos"], 32, periodic=False)),
        ("Conv", np.ones((21, 1, 3))),
        ("MatMul", np.ones((3, 1))),
    ],
    ids=["folded", "fused", "product"],
)
def test_an_error_in_a_fused_node_names_the_models_op(op, w):
    net = Net()
    y = net("Relu", net("Add", net(op, net.feed(net.normal(1, 2, 5)), np.float32(w)), 1.0))
    session = recurra.Session(make_model(net.nodes, net.feeds, [y], net.weights))
    with pytest.raises(recurra.Error, match=f"^{op} node"):
        session.run(None, net.feeds)


def test_filters_that_nearly_mirror_are_left_alone():
    net = Net()
    w = filter_bank(("cos", "sin"), 64, periodic=True).astype(np.float32)
    w[30, 0, 5] *= 1 + 1e-5
    assert "FoldFrames" not in net.check(net("Conv", net.feed(net.normal(1, 1, 300)), w))
