"""The manual's C++ project builds against the library that RECURRA_PREFIX holds, and works."""

import os
import subprocess
import sys

import pytest

from support.pages import ROOT, code_blocks


def test_the_manuals_example(tmp_path):
    files = {"CMakeLists.txt": "cmake", "main.cpp": "cpp", "export.py": "python"}
    for name, language in files.items():
        (tmp_path / name).write_text("\n".join(code_blocks(ROOT / "docs" / "cpp.md", language)))
    prefix = f"-DCMAKE_PREFIX_PATH={os.environ['RECURRA_PREFIX']}"
    for command in (
        [sys.executable, "export.py"],
        ["cmake", "-B", "build", "-G", "Ninja", prefix, "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"],
        ["cmake", "--build", "build"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    words = subprocess.check_output([tmp_path / "build" / "forecast"], cwd=tmp_path).split()
    true, whole, streamed = map(float, words[1::2])
    # Repeating the last sample would be off by 0.3.
    assert whole == pytest.approx(true, abs=0.05)
    assert streamed == pytest.approx(whole, abs=1e-5)
