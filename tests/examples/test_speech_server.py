"""The example server, started here on a free loopback port, and its load generator."""

import re
import socket
import struct
import subprocess
import sys

import numpy as np
import pytest

from support.audio import EXAMPLES, RATE, run_example, save_loudness_detector, tone, write_wav


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    model = save_loudness_detector(tmp_path_factory.mktemp("server") / "m.onnx")
    command = [sys.executable, EXAMPLES / "audio" / "speech_server.py", model, "--threads", "1"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        yield int(re.fullmatch(r"Listening on 127.0.0.1 port (\d+)\n", server.stdout.readline())[1])
    finally:
        server.terminate()
        errors = server.communicate()[1]
    assert errors == ""


def loudness(samples):
    """What the stand-in model gives."""
    padded, chances = np.pad(samples / 32768, (64, -len(samples) % 512)), [0]
    for start in range(0, len(samples), 512):
        chances.append(max(1.6 * abs(padded[start : start + 576]).max(), chances[-1] / 4))
    return chances[1:]


def test_each_connection_gets_its_own_answers_whatever_the_others_do(port):
    rng = np.random.default_rng(0)
    sounds = [
        (rng.normal(0, 5000, n) * 0.998 ** np.arange(n)).astype("<i2") for n in (0, 512, 3000, 9001)
    ]
    calls = [socket.create_connection(("127.0.0.1", port), timeout=60) for _ in sounds]
    for start in range(0, 18002, 777):
        for call, sound in zip(calls, sounds, strict=True):
            call.sendall(sound.tobytes()[start : start + 777])
    with socket.create_connection(("127.0.0.1", port), timeout=60) as dropped:
        dropped.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        dropped.sendall(bytes(5001))
    for call, sound in zip(calls, sounds, strict=True):
        call.shutdown(socket.SHUT_WR)
        with call, call.makefile("rb") as answers:
            got = np.frombuffer(answers.read(), "<f4")
        np.testing.assert_allclose(got, loudness(sound), rtol=1e-6)


def test_the_load_generator_counts_every_frame(port, tmp_path):
    wav = write_wav(tmp_path / "in.wav", [tone(RATE)[8000:11000]])
    result = run_example("speech_load.py", str(port), wav, "--calls", "20", "--seconds", "0.32")
    assert re.match(r"200 frames in \d+ calls, 20 at once", result.stdout), result.stderr
    assert result.stdout.endswith("differ by at most 0.0e+00\n")
