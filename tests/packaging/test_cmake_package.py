"""The manual's C++ project builds against the library that RECURRA_PREFIX holds, and works."""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from support.pages import ROOT, code_blocks


def build_and_run(page, folder):
    """The page's C++ as the project of cpp.md, after its Python has written the model."""
    files = {"CMakeLists.txt": ("cpp.md", "cmake"), "main.cpp": (page, "cpp")}
    for name, (source, language) in (files | {"export.py": (page, "python")}).items():
        (folder / name).write_text("\n".join(code_blocks(ROOT / "docs" / source, language)))
    prefix = f"-DCMAKE_PREFIX_PATH={os.environ['RECURRA_PREFIX']}"
    for command in (
        [sys.executable, "export.py"],
        ["cmake", "-B", "build", "-G", "Ninja", prefix, "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"],
        ["cmake", "--build", "build"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return subprocess.run(
        [folder / "build" / "forecast"], cwd=folder, check=True, capture_output=True
    )


def test_the_manuals_example(tmp_path):
    words = build_and_run("cpp.md", tmp_path).stdout.split()
    true, whole, streamed = map(float, words[1::2])
    # Repeating the last sample would be off by 0.3.
    assert whole == pytest.approx(true, abs=0.05)
    assert streamed == pytest.approx(whole, abs=1e-5)


def test_the_manuals_plug_in(tmp_path):
    result = build_and_run("plugins.md", tmp_path)
    assert result.stderr == b""
    x = np.sin(np.float32(0.05) * np.arange(1000, dtype=np.float32)).reshape(-1, 1, 1)
    peer = onnxruntime.InferenceSession(tmp_path / "amplifier.onnx")
    assert float(result.stdout) == pytest.approx(peer.run(None, {"x": x})[0][-1].item(), abs=1e-5)
