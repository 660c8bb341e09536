"""The audio examples, on stand-in models whose right answers are known."""

import wave

import numpy as np
import onnx
import pytest

from support.audio import RATE, run_example, save_loudness_detector, tone, write_wav
from support.sequence_models import sequence_model

FORMATS = {
    "cd": {"rate": 44100, "channels": 2, "sample": "i2"},
    "telephone": {"rate": 8000, "channels": 1, "sample": "u1"},
    "studio": {"rate": 48000, "channels": 3, "sample": "i3", "extensible": True},
    "wide_integers": {"rate": 16000, "channels": 1, "sample": "i4"},
    "floats": {"rate": 22050, "channels": 1, "sample": "f4"},
    "doubles": {"rate": 16000, "channels": 2, "sample": "f8", "extensible": True},
}


def write_tone(path, rate, channels, **options):
    return write_wav(path, [tone(rate)] * channels, rate, **options)


@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS.keys())
def test_a_denoiser_that_halves_the_spectrum_halves_the_signal(form, tmp_path):
    body = "enh = Mul(mix, {{.5}}) conv_cache_out = Neg(conv_cache)"
    inputs = "float[1,257,1,2] mix, float[2] conv_cache"
    onnx.save(sequence_model(body, "enh;conv_cache_out", inputs=inputs), tmp_path / "m.onnx")
    wav = write_tone(tmp_path / "in.wav", **form)
    result = run_example("denoise.py", tmp_path / "m.onnx", wav, tmp_path / "out.wav")
    assert result.returncode == 0, result.stderr
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert file.getframerate() == RATE
        got = np.frombuffer(file.readframes(-1), "<i2").reshape(-1, form["channels"]).T / 32768
    # One step of an 8-bit file; otherwise what resampling does to the tone's corners.
    tolerance = 2**-7 if form["sample"] == "u1" else 5e-4
    np.testing.assert_allclose(got, [tone(RATE) / 2] * form["channels"], rtol=0, atol=tolerance)


def test_timestamps_and_plot(tmp_path):
    model = save_loudness_detector(tmp_path / "m.onnx")
    wav = write_tone(tmp_path / "in.wav", **FORMATS["cd"])
    result = run_example("speech_timestamps.py", model, wav, "--plot", tmp_path / "plot.png")
    # The frame after the tone still has its end as context.
    assert result.stdout.split() == ["0.512", "1.312"], result.stderr
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


BAD_FILES = {
    "mp3": (lambda path: path.write_bytes(b"ID3" + bytes(99)), "is not a WAV file"),
    "mu_law": (lambda path: write_wav(path, [tone(8000)], sample="u1", encoding=7), "encoding 7"),
    "empty": (lambda path: write_wav(path, [[]]), "holds no samples"),
}


@pytest.mark.parametrize(("write", "cause"), BAD_FILES.values(), ids=BAD_FILES.keys())
def test_a_file_that_cannot_be_read_is_a_plain_error(write, cause, tmp_path):
    write(tmp_path / "in.wav")
    model = save_loudness_detector(tmp_path / "m.onnx")
    result = run_example("speech_timestamps.py", model, tmp_path / "in.wav")
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
    assert cause in result.stderr
