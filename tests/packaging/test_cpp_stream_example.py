"""examples/cpp_stream, once it is built: RECURRA_STREAM_WAV names the program."""

import os
import subprocess

import numpy as np

from support.audio import RATE, save_loudness_detector, tone, write_wav


def stream_wav(tmp_path, rate):
    wav = write_wav(tmp_path / "in.wav", [tone(rate), 0 * tone(rate)], rate)
    command = [os.environ["RECURRA_STREAM_WAV"], save_loudness_detector(tmp_path / "m.onnx"), wav]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_it_prints_each_frames_probability(tmp_path):
    result = stream_wav(tmp_path, RATE)
    samples = np.pad(np.abs(tone(RATE)) / 2, (64, 0))
    wanted, state = [], 0.0
    for start in range(0, 2 * RATE - 511, 512):
        state = max(1.6 * samples[start : start + 576].max(), state / 4)
        wanted.append([start / RATE, state])
    np.testing.assert_allclose(np.loadtxt(result.stdout.splitlines()), wanted, rtol=0, atol=1e-4)


def test_another_rate_is_refused(tmp_path):
    result = stream_wav(tmp_path, 44100)
    assert result.returncode == 1
    assert "16 kHz" in result.stderr
