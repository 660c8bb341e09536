"""The audio examples on the published models."""

import re
import wave

import numpy as np
import onnxruntime
import pytest
from published import DATA, path_of

from support.audio import RATE, run_example


def read(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(-1), "<i2") / 32768


@pytest.mark.parametrize("model", ["gtcrn_simple", "gtcrn"])
def test_denoising_matches_the_authors_output(tmp_path, model):
    noisy = DATA / "gtcrn_noisy.wav"
    result = run_example("denoise.py", path_of(model), noisy, tmp_path / "out.wav")
    assert result.returncode == 0, result.stderr
    wanted = read(DATA / "gtcrn_enhanced.wav")
    error = read(tmp_path / "out.wav")[: len(wanted)] - wanted
    assert 10 * np.log10((wanted**2).sum() / (error**2).sum()) >= 55


def onnx_runtimes_probabilities(model, samples):
    session = onnxruntime.InferenceSession(model)
    shapes = {info.name: info.shape for info in session.get_inputs()}
    context = 0 if {"h", "sr"} <= shapes.keys() else 64
    rate = {"sr": np.array(RATE)} if "sr" in shapes else {}
    names = [name for name in shapes if name not in ("input", "sr")]
    states = [np.zeros((shapes[name][0], 1, shapes[name][2]), np.float32) for name in names]
    padded = np.pad(samples, (context, 0)).astype(np.float32)
    for start in range(0, len(samples), 512):
        feeds = {"input": padded[None, start : start + context + 512], **rate}
        probability, *states = session.run(None, feeds | dict(zip(names, states, strict=True)))
        yield probability.item()


@pytest.mark.parametrize("name", ["silero_vad_v4", "silero_vad_v6", "silero_vad_v6_seq"])
def test_timestamps_follow_onnx_runtimes_probabilities(name):
    model, wav = path_of(name), DATA / "speech.wav"
    result = run_example("speech_timestamps.py", model, wav)
    assert result.returncode == 0, result.stderr
    # One letter a frame. Speech starts at an S, bridges pauses of three frames, and lasts eight.
    letters = "".join(
        "S" if p >= 0.5 else "s" if p >= 0.35 else "."
        for p in onnx_runtimes_probabilities(model, read(wav))
    )
    wanted = [m.span() for m in re.finditer(r"S(\.{0,3}[Ss])*", letters) if len(m[0]) >= 8]
    assert len(wanted) > 10
    np.testing.assert_allclose(
        np.loadtxt(result.stdout.splitlines()), np.array(wanted) * 512 / RATE
    )
