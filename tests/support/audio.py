"""WAV files, and stand-ins for the published models that the audio examples take."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from support.sequence_models import sequence_model

EXAMPLES = Path(__file__).parents[2] / "examples"
RATE = 16000


def write_wav(path, channels, rate=RATE, *, sample="i2", extensible=False, encoding=None):
    """`channels` is [channels, samples]; `sample` is u1, i2, i3, i4, f4 or f8."""
    width, frames = int(sample[1]), np.ascontiguousarray(np.transpose(channels), np.float64)
    if sample[0] == "f":
        data = frames.astype(sample).tobytes()
    else:
        whole = np.rint(frames * 2.0 ** (8 * width - 1)).astype("<i8") + (128 if width == 1 else 0)
        data = whole.reshape(-1, 1).view(np.uint8)[:, :width].tobytes()
    encoding = encoding or (3 if sample[0] == "f" else 1)
    block = width * len(channels)
    header = struct.pack(
        "<HHIIHH",
        0xFFFE if extensible else encoding,
        len(channels),
        rate,
        rate * block,
        block,
        8 * width,
    )
    if extensible:
        header += struct.pack("<HHIH14x", 22, 8 * width, 0, encoding)
    chunks = [(b"fmt ", header), (b"JUNK", b"odd"), (b"data", data)]
    body = b"".join(struct.pack("<4sI", n, len(c)) + c + b"\0" * (len(c) % 2) for n, c in chunks)
    path.write_bytes(struct.pack("<4sI4s", b"RIFF", 4 + len(body), b"WAVE") + body)
    return path


def tone(rate, seconds=2.0):
    """440 Hz, from 0.512 s to 1.28 s."""
    time = np.arange(round(rate * seconds)) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * time) * np.clip((0.384 - abs(time - 0.896)) * 200, 0, 1)


def save_loudness_detector(path):
    """Silero's interface. The probability is the window's peak, or a quarter of the last one."""
    body = """a = Abs(input) peak = ReduceMax(a, {1}) loud = Mul(peak, {{1.6}})
        echo = Mul(state, {{.25}}) stateN = Max(loud, echo) output = Identity(stateN)"""
    inputs = "float[B,N] input, float[B,1] state, int64 sr"
    onnx.save(sequence_model(body, "output;stateN", inputs=inputs), path)
    return path


def run_example(script, *arguments):
    command = [sys.executable, EXAMPLES / "audio" / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)
