"""DFT and STFT against NumPy's FFT in float64."""

import numpy as np
import pytest

import recurra
from support.models import op_model, parse_model
from support.oracles import assert_close, check_gradients, run_recurra

# Each radix alone and mixed, odd and even; primes, and twice a prime, for Bluestein's method.
LENGTHS = [1, 2, 3, 4, 5, 6, 7, 8, 11, 22, 30, 49, 64, 97, 210, 400, 401, 441, 512, 802]
# Rounding grows with the logarithm of the length.
TOLERANCES = {np.float32: 1e-6, np.float64: 1e-14}


def noise(*shape, dtype=np.float64):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def as_complex(x):
    return np.float64(x[..., 0]) + (1j * np.float64(x[..., 1]) if x.shape[-1] == 2 else 0)


def as_pairs(z):
    return np.stack([z.real, z.imag], -1)


def numpy_dft(x, length, axis, inverse, onesided):
    if inverse and onesided:
        return np.fft.irfft(as_complex(x), length, axis)[..., None]
    y = (np.fft.ifft if inverse else np.fft.fft)(as_complex(x), length, axis)
    return as_pairs(y.take(range(y.shape[axis] // 2 + 1), axis) if onesided else y)


def numpy_stft(x, step, window, onesided=1):
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), len(window), 1)[:, ::step]
    return numpy_dft(as_pairs(frames * window), None, 2, 0, onesided)


# The parts of an entry, `inverse` and `onesided`.
FORMS = {
    "complex": (2, 0, 0),
    "real": (1, 0, 0),
    "onesided": (1, 0, 1),
    "inverse": (2, 1, 0),
    "inverse_of_real": (1, 1, 0),
    "inverse_onesided": (2, 1, 1),
}
each_form = pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), FORMS.values(), ids=FORMS.keys()
)


@each_form
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_dft_of_any_length(parts, inverse, onesided, dtype):
    inputs = [np.zeros((1, 1, parts), dtype), np.int64(1)]
    session = recurra.Session(op_model("DFT", inputs, inverse=inverse, onesided=onesided)[0])
    for length in LENGTHS:
        # One frame, a part of a vector and several vectors; cut, whole and padded.
        for rows, entries in [(1, length), (5, length + 3), (35, length // 2 + 1), (18, 1)]:
            x = noise(rows, entries, parts, dtype=dtype)
            [got] = session.run(None, {"x0": x, "x1": np.int64(length)})
            wanted = numpy_dft(x, length, 1, inverse, onesided)
            assert got.dtype == dtype
            assert_close(got, wanted, TOLERANCES[dtype], f"{length} of {x.shape}")


@pytest.mark.parametrize("length", [1 << 18, 100_003])
def test_a_long_dft(length):
    x = noise(2, length, 1, dtype=np.float32)
    [got] = run_recurra(*op_model("DFT", [x]), threads=2)
    assert_close(got, numpy_dft(x, None, 1, 0, 0), 1e-6)


@pytest.mark.parametrize(("opset", "axis"), [(17, None), (17, 2), (20, None), (20, 0), (20, -3)])
def test_dft_axis(opset, axis):
    x = noise(3, 4, 5, 2)
    if opset < 20:
        model = op_model("DFT", [x], opset=opset, axis=axis)
    else:
        model = op_model("DFT", [x, None, None if axis is None else np.int64(axis)])
    axis = (1 if opset < 20 else 2) if axis is None else axis % 4
    assert_close(run_recurra(*model)[0], numpy_dft(x, None, axis, 0, 0), 1e-14)


@each_form
@pytest.mark.parametrize(
    ("entries", "length"), [(6, 6), (3, 8), (9, 5), (7, 4), (11, 11), (12, 22)]
)
def test_dft_gradient(parts, inverse, onesided, entries, length):
    inputs = [noise(entries, 2, parts), np.int64(length), np.int64(0)]
    check_gradients(*op_model("DFT", inputs, inverse=inverse, onesided=onesided, constant=(1, 2)))


@pytest.mark.parametrize(("length", "step"), [(512, 160), (400, 160), (401, 7), (16, 50), (1, 1)])
@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_stft(length, step, parts, onesided):
    x, window = noise(3, 2000, parts, dtype=np.float32), noise(length, dtype=np.float32)
    model = op_model("STFT", [x, np.int64(step), window], onesided=onesided)
    assert_close(run_recurra(*model, threads=2)[0], numpy_stft(x, step, window, onesided), 1e-6)


def test_stft_without_a_window_or_a_last_axis():
    x = noise(2, 40, 1)
    [got] = run_recurra(*op_model("STFT", [x[..., 0], np.int64(3), None, np.int64(10)]))
    assert_close(got, numpy_stft(x, 3, np.ones(10)), 1e-14)
    [got] = run_recurra(*op_model("STFT", [x, np.int64(3)]))
    assert_close(got, numpy_stft(x, 3, np.ones(40)), 1e-14)


def test_a_frame_does_not_depend_on_its_neighbours():
    x = noise(20, 64, 1, dtype=np.float32)
    x[3] = np.nan
    [together] = run_recurra(*op_model("DFT", [x], onesided=1))
    [alone] = run_recurra(*op_model("DFT", [x[4:5]], onesided=1))
    assert_close(together[4:5], alone, 1e-7)
    assert np.isnan(together).any(axis=(1, 2)).tolist() == [row == 3 for row in range(20)]


@pytest.mark.parametrize(("length", "step", "parts"), [(8, 3, 1), (5, 7, 1), (6, 2, 2), (11, 4, 1)])
def test_stft_gradient(length, step, parts):
    inputs = [noise(2, 21, parts), np.int64(step), noise(length)]
    check_gradients(*op_model("STFT", inputs, onesided=2 - parts, constant=(1,)))


def test_a_transform_in_a_loop():
    model = parse_model("""g (double[2, 6, 1] h, double[T, 2, 6, 1] x) => (last, y) {
        last, y = Scan<num_scan_inputs = 1, body = b (old, row) => (new, spectrum) {
            spectrum = DFT<onesided = 1>(row)
            own = DFT<onesided = 1>(old)
            both = Add(own, spectrum)
            bent = Tanh(both)
            new = DFT<onesided = 1, inverse = 1>(bent) }>(h, x) }""")
    feeds = {"h": noise(2, 6, 1), "x": noise(9, 2, 6, 1)}
    h, spectra = feeds["h"], numpy_dft(feeds["x"], None, 2, 0, 1)
    for spectrum in spectra:
        h = numpy_dft(np.tanh(numpy_dft(h, None, 1, 0, 1) + spectrum), None, 1, 1, 1)
    for got, wanted in zip(run_recurra(model, feeds), (h, spectra), strict=True):
        assert_close(got, wanted, 1e-13)
    check_gradients(model, feeds)


CAUSAL_STFT = """g (float[B, T, 1] x) => (y) <int64[6] pads = {{0, {}, 0, 0, 0, 0}}> {{
    step = Constant<value_int = 4>()  size = Constant<value_int = 12>()
    padded = Pad(x, pads)  window = HannWindow(size)  y = STFT(padded, step, window) }}"""


def test_stft_streams_after_padding_at_the_start():
    x = noise(2, 64, 1, dtype=np.float32)
    stream = recurra.Session(parse_model(CAUSAL_STFT.format(8))).stream(time_axes={"x": 1})
    chunks = [stream.step({"x": chunk})["y"] for chunk in np.split(x, [4, 8, 40], 1)]
    wanted = numpy_stft(np.pad(x, [(0, 0), (8, 0), (0, 0)]), 4, np.hanning(13)[:-1])
    assert_close(np.concatenate(chunks, 1), wanted, 1e-6)
    with pytest.raises(recurra.Error, match="STFT.*looks ahead by 2 frames"):
        recurra.Session(parse_model(CAUSAL_STFT.format(0))).stream(time_axes={"x": 1})


ONE = np.int64(1)
REFUSED = {
    "last axis of 1": ("DFT", [noise(2, 4, 3)]),
    "real and imaginary parts": ("DFT", [noise(2, 4, 2), None, np.int64(-1)]),
    "is 0. Give a number from 1": ("DFT", [noise(2, 4, 2), np.int64(0)]),
    "nothing to transform": ("DFT", [noise(2, 0, 2)]),
    "max_tensor_bytes": ("DFT", [noise(1, 4, 2), np.int64(1 << 39)]),
    "element type int64": ("DFT", [np.ones((2, 4, 1), np.int64)]),
    "has 4 samples.*one frame takes 8": ("STFT", [noise(2, 4, 1), ONE, noise(8)]),
    "has 3 elements, and a frame 4": ("STFT", [noise(2, 9, 1), ONE, noise(3), np.int64(4)]),
    "is -1": ("STFT", [noise(2, 9, 1), -ONE, noise(3)]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(cause):
    with pytest.raises(recurra.Error, match=cause):
        run_recurra(*op_model(*REFUSED[cause]))
