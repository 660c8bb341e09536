"""The C library that RECURRA_PREFIX holds: its manual and its examples."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.audio import EXAMPLES, RATE, save_loudness_detector, tone
from support.pages import ROOT, code_blocks

PREFIX = Path(os.environ["RECURRA_PREFIX"])
(LIBRARY,) = PREFIX.rglob("librecurra_c.so")
STRICT_C99 = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def output_of(*command, **options):
    return subprocess.check_output(command, **options).decode()


def raw(samples):
    return np.rint(samples * 32768).astype("<i2").tobytes()


def test_the_manuals_example_builds_with_pkg_config(tmp_path):
    (tmp_path / "export.py").write_text("\n".join(code_blocks(ROOT / "docs/cpp.md", "python")))
    (tmp_path / "main.c").write_text("\n".join(code_blocks(ROOT / "docs/c.md", "c")))
    output_of(sys.executable, "export.py", cwd=tmp_path)
    found_there = os.environ | {"PKG_CONFIG_PATH": str(LIBRARY.parent / "pkgconfig")}
    flags = output_of("pkg-config", "--cflags", "--libs", "recurra", env=found_there).split()
    rpath = f"-Wl,-rpath,{LIBRARY.parent}"
    output_of("cc", *STRICT_C99, "main.c", *flags, "-lm", rpath, cwd=tmp_path)
    true, streamed = map(float, output_of(tmp_path / "a.out", cwd=tmp_path).split()[1::2])
    # Repeating the last sample would be off by 0.3.
    assert streamed == pytest.approx(true, abs=0.05)


def test_the_c_example_prints_each_frames_probability(tmp_path):
    options = [f"-DCMAKE_PREFIX_PATH={PREFIX}", f"-DCMAKE_C_FLAGS={' '.join(STRICT_C99)}"]
    output_of("cmake", "-S", EXAMPLES / "c", "-B", tmp_path, "-G", "Ninja", *options)
    output_of("cmake", "--build", tmp_path)
    model = save_loudness_detector(tmp_path / "m.onnx")
    lines = output_of(tmp_path / "detect_speech", model, input=raw(tone(RATE))).splitlines()
    samples, wanted, state = np.pad(np.abs(tone(RATE)), (64, 0)), [], 0.0
    for start in range(0, 2 * RATE - 511, 512):
        state = max(1.6 * samples[start : start + 576].max(), state / 4)
        wanted.append([start / RATE, state])
    np.testing.assert_allclose(np.loadtxt(lines), wanted, rtol=0, atol=1e-4)


def test_the_rust_example_pools_recordings_of_several_lengths(tmp_path):
    linking = ["-L", LIBRARY.parent, "-C", f"link-arg=-Wl,-rpath,{LIBRARY.parent}"]
    source, program = EXAMPLES / "rust/main.rs", tmp_path / "main"
    output_of("rustc", "--edition=2021", "-Dwarnings", source, "-o", program, *linking)
    for name, samples in {"long": tone(RATE), "short": tone(RATE)[: 20 * 512]}.items():
        (tmp_path / name).write_bytes(raw(samples))
    model = save_loudness_detector(tmp_path / "m.onnx")
    # The tone lasts from frame 16 to frame 39, and frame 40 has its last 64 samples.
    assert output_of(program, model, "long", "short", cwd=tmp_path).splitlines() == [
        "short: speech in 4 of 20 frames",
        "long: speech in 25 of 62 frames",
    ]
    refused = subprocess.run([program, "none.onnx", "long"], capture_output=True, check=False)
    assert refused.returncode == 1 and b'cannot open "none.onnx"' in refused.stderr
