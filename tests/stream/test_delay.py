"""Streams with a delay, against ONNX Runtime and PyTorch on the whole sequence."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import recurra
from support.models_that_look_ahead import AHEAD, STACK, after
from support.oracles import assert_close, onnxruntime_session
from support.sequence_models import (
    CAUSAL,
    END,
    NOT_CAUSAL,
    cell,
    chunk_bounds,
    sequence_model,
    signal,
)

# Only the order of sums and the activations' last bits differ.
TOLERANCE = 2e-5


def delayed(model):
    return recurra.Session(model, threads=1).stream(time_axes={"x": 2}, delay=True)


def through(stream, x, bounds):
    parts = [stream.step({"x": x[..., chunk]})["y"] for chunk in bounds]
    return np.concatenate([*parts, stream.flush()["y"]], -1)


@pytest.mark.parametrize("name", AHEAD | CAUSAL)
def test_chunks_of_any_length_give_the_whole_sequence(name):
    model = sequence_model(AHEAD[name][0] if name in AHEAD else CAUSAL[name])
    stream, oracle, rng = delayed(model), onnxruntime_session(model), np.random.default_rng(0)
    for rows, frames in [(2, 12), (2, 13), (2, 14), (1, 301), (1, 302)]:
        x = signal(rng, rows, frames)
        (wanted,) = oracle.run(None, {"x": x})
        for bounds in ([slice(0, 0), *chunk_bounds(rng, frames)], [slice(None)]):
            assert_close(through(stream, x, bounds), wanted, TOLERANCE, f"{frames} frames")


@pytest.mark.parametrize("name", AHEAD)
def test_frames_come_once_they_are_final_and_the_delay_says_when(name):
    body, delay = AHEAD[name]
    model, rng = sequence_model(body), np.random.default_rng(1)
    stream, oracle, x = delayed(model), onnxruntime_session(model), signal(rng, 1, 120)
    assert stream.delay == delay
    counts = np.cumsum([stream.step({"x": x[..., t : t + 1]})["y"].shape[-1] for t in range(90)])
    (whole,) = oracle.run(None, {"x": x})
    frames_each = 60 / (counts[89] - counts[29])
    assert max(0, *(t + 1 - int(counts[t] * frames_each) for t in range(30, 90))) == delay
    # The first frame that has not come would differ, or be missing, for some other future.
    for given in range(40, 46):
        futures = [
            x[..., :given],
            *(np.concatenate([x[..., :given], sign * 9 + x], -1) for sign in (1, -1)),
        ]
        frame = slice(counts[given - 1], counts[given - 1] + 1)
        others = [oracle.run(None, {"x": future})[0][..., frame] for future in futures]
        assert any(y.size == 0 or not np.allclose(y, whole[..., frame], atol=1e-5) for y in others)


@pytest.mark.parametrize("name", ["cells_between", "centred_stft", "down_and_up_around_a_skip"])
def test_state_moves_to_another_stream_at_any_frame(name):
    model, x = sequence_model(AHEAD[name][0]), signal(np.random.default_rng(2), 2, 23)
    streams, parts = [delayed(model), delayed(model)], []
    for frame in range(23):
        parts.append(streams[0].step({"x": x[..., frame : frame + 1]})["y"])
        streams.reverse()
        streams[0].set_state(pickle.loads(pickle.dumps(streams[1].get_state())))
    last = delayed(model)
    last.set_state(streams[0].get_state())
    (wanted,) = onnxruntime_session(model).run(None, {"x": x})
    assert_close(np.concatenate([*parts, last.flush()["y"]], -1), wanted, TOLERANCE)


def test_inputs_and_outputs_without_time():
    body = f"""c = Conv<pads=[1,1]>(x, w4x4x3) g = Mul(c, gain)
        {after(cell("GRU", 3, ', "", h0'), "g")}"""
    model = sequence_model(body, "y;h", inputs="float[B,4,T] x, float gain, float[1,B,3] h0")
    x, fixed = (
        signal(np.random.default_rng(3), 2, 9),
        {"gain": np.array(2, "f"), "h0": np.ones((1, 2, 3), "f")},
    )
    stream = delayed(model)
    parts = [stream.step({"x": x[..., t : t + 1]} | fixed) for t in range(9)] + [stream.flush()]
    y, h = onnxruntime_session(model).run(None, {"x": x} | fixed)
    assert_close(np.concatenate([part["y"] for part in parts], -1), y, TOLERANCE)
    assert_close(parts[-1]["h"], h, TOLERANCE)


def test_a_sequence_too_short_for_the_window_has_no_frames():
    stream = delayed(sequence_model(AHEAD["unpadded"][0]))
    assert stream.flush()["y"].shape == (1, 4, 0)
    assert through(stream, np.ones((2, 4, 3)), [slice(None)]).shape == (2, 4, 0)


@pytest.mark.parametrize(
    "body",
    [
        'y = Conv<auto_pad="SAME_UPPER", strides=[3]>(x, w4x4x5)',
        f"p = Tanh(x) {STACK}",
        """n = Shape(x) c = Conv<pads=[1,1], strides=[3]>(x, w4x4x3) r = Resize(c, "", "", n)
        y = Add(r, x)""",
    ],
    ids=["start_follows_the_length", "model_takes_multiples", "resized_to_a_skip"],
)
def test_a_length_that_the_stream_cannot_end_on_is_refused_and_loses_nothing(body):
    model, x = sequence_model(body), signal(np.random.default_rng(4), 1, 33)
    stream = delayed(model)
    first = stream.step({"x": x[..., :31]})["y"]
    with pytest.raises(recurra.Error, match=r"cannot end after 31 frames.*multiple of 3 "):
        stream.flush()
    got = np.concatenate([first, through(stream, x, [slice(31, None)])], -1)
    assert_close(got, onnxruntime_session(model).run(None, {"x": x})[0], TOLERANCE)


def test_a_wrong_length_is_refused_while_all_frames_still_wait():
    stream = delayed(sequence_model(f"p = Conv<pads=[0,200]>(x, w4x4x201) {STACK}"))
    assert stream.step({"x": np.ones((1, 4, 100))})["y"].size == 0
    with pytest.raises(recurra.Error, match="cannot end after 100 frames"):
        stream.flush()


BOUNDED = {
    "centred_conv", "same_upper", "unpadded_conv", "long_unpadded_conv", "too_little_padding",
    "padding_in_the_output", "centred_pool", "reflection", "advance", "stacked_frames",
}  # fmt: skip


@pytest.mark.parametrize("name", [name for name in NOT_CAUSAL if name not in BOUNDED])
def test_an_unbounded_look_ahead_is_still_refused(name):
    with pytest.raises(recurra.Error, match=r"culprit.* cannot stream"):
        delayed(sequence_model(NOT_CAUSAL[name])).step({"x": np.ones((2, 4, 6))})


def test_a_wrong_call_leaves_the_stream_as_it_was():
    model = sequence_model(AHEAD["cells_between"][0])
    session, x = recurra.Session(model), signal(np.random.default_rng(5), 2, 20)
    stream = delayed(model)
    first = stream.step({"x": x[..., :9]})["y"]
    saved = stream.get_state()
    for call, cause in [
        (lambda: stream.step({"x": x[:1]}), "Keep the batch size"),
        (lambda: stream.reset([0]), "start and end together"),
        (
            lambda: stream.set_state(saved | {"delay:frames": saved["delay:frames"][::-1]}),
            "not fit",
        ),
        (lambda: stream.set_state(saved | {"more": x}), "not fit"),
        (lambda: stream.set_state({"y": x}), "lacks"),
        (lambda: session.stream(time_axes={"x": 2}, delay=3), "True or False"),
        (lambda: session.stream(state={}, delay=True), "needs time_axes"),
        (lambda: session.stream(state={}).flush(), "without a delay"),
    ]:
        with pytest.raises(recurra.Error, match=cause):
            call()
    got = np.concatenate([first, through(stream, x, [slice(9, None)])], -1)
    assert_close(got, onnxruntime_session(model).run(None, {"x": x})[0], TOLERANCE)


def random_layer(rng, source, name):
    size, stride, dilation = rng.integers(1, [6, 4, 3])
    pads = rng.integers(0, size, 2).tolist()
    window = f"pads={pads}, strides=[{stride}]"
    mode = rng.choice(["constant", "edge", "reflect"])
    layers = [
        f"Conv<{window}, dilations=[{dilation}]>({source}, w4x4x{size})",
        f"ConvTranspose<{window}, dilations=[{dilation}]>({source}, u4x4x{size})",
        f"MaxPool<{window}, kernel_shape=[{size}]>({source})",
        f"AveragePool<{window}, kernel_shape=[{size}], count_include_pad={dilation - 1}>({source})",
        f'Pad<mode="{mode}">({source}, {{0,0,{pads[0]},0,0,{pads[1]}}})',
        f"Slice({source}, {{{pads[0]}}}, {{{-pads[1] or END}}}, {{2}}, {{{stride}}})",
        f"Conv<pads=[{size},{size}]>({source}, v4x4x{2 * size + 1})"
        f" {name} = Add({name}c, {source})",
        f"CumSum({source}, {{{{2}}}})",
    ]
    chosen = rng.choice(layers)
    return f"{name}{'c' if 'Add' in chosen else ''} = {chosen}"


@pytest.mark.parametrize("seed", range(60))
def test_random_layers(seed):
    rng = np.random.default_rng(seed)
    names = ["x", "a", "b", "c", "y"]
    model = sequence_model(" ".join(random_layer(rng, *pair) for pair in itertools.pairwise(names)))
    stream, oracle = delayed(model), onnxruntime_session(model)
    for frames in rng.integers(250, 300, 2):
        x = signal(rng, 2, frames)
        got = through(stream, x, chunk_bounds(rng, frames))
        assert_close(got, oracle.run(None, {"x": x})[0], TOLERANCE)


class Enhancer(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv1d(4, 6, 4, stride=2, padding=1)
        self.norm = nn.BatchNorm1d(6)
        self.gru = nn.GRU(6, 6, batch_first=True)
        self.up = nn.ConvTranspose1d(6, 4, 5, stride=2, padding=1)

    def forward(self, x):
        y = self.norm(self.down(x))
        y = y + self.gru(y.transpose(1, 2))[0].transpose(1, 2)
        return self.up(y)[..., : x.shape[-1]] * x


class Subsampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 3, 3, stride=(2, 1))
        self.lstm = nn.LSTM(6, 5, batch_first=True)
        self.smooth = nn.Conv1d(5, 5, 3, padding=1, padding_mode="replicate")

    def forward(self, x):
        y = functional.relu(self.conv(x.transpose(1, 2)[:, None]))
        rows, channels, frames, bins = y.shape
        y = self.lstm(y.transpose(1, 2).reshape(rows, frames, channels * bins))[0]
        return functional.interpolate(self.smooth(y.transpose(1, 2)), scale_factor=2.0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamic", [True, False], ids=["dynamic", "fixed_length"])
@pytest.mark.parametrize("kind", [Enhancer, Subsampler])
def test_what_pytorch_exports(kind, dynamic, tmp_path):
    torch.manual_seed(0)
    net, rng = kind().eval(), np.random.default_rng(6)
    torch.onnx.export(
        net, (torch.zeros(1, 4, 40),), tmp_path / "m.onnx", dynamo=False, input_names=["x"],
        output_names=["y"], dynamic_axes={"x": {2: "time"}} if dynamic else None,
    )  # fmt: skip
    stream = delayed(tmp_path / "m.onnx")
    for frames in (40, 73 if dynamic else 74):
        x = signal(rng, 1, frames)
        wanted = copy.deepcopy(net).double()(torch.from_numpy(x).double()).detach()
        assert_close(through(stream, x, chunk_bounds(rng, frames)), wanted, TOLERANCE)


@pytest.mark.parametrize("dilation", [30, 3000])
def test_the_delay_of_a_long_window(dilation):
    window = f"pads=[{2 * dilation},{2 * dilation}], dilations=[{dilation}]"
    model = sequence_model(f"c = Conv<{window}>(x, w4x4x5) y = Conv<pads=[1,1]>(c, u4x4x3)")
    assert recurra.Session(model).stream(time_axes={"x": 2}, delay=True).delay == 2 * dilation + 1
