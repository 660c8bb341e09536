"""Unmodified programs get `recurra.ort`, with and without ONNX Runtime installed."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import recurra
from support.models import parse_model

PROGRAM = """\
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys

def answer(_):
    import onnxruntime as ort
    from onnxruntime.capi._pybind_state import InvalidArgument
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    assert InferenceSession is ort.InferenceSession and "Recurra" in ort.get_build_info()
    assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
    session = ort.InferenceSession("m.onnx")
    y = session.run([session.get_outputs()[0].name], {"x": [1, 2]})[0].tolist()
    assert "onnx" not in sys.modules
    return y

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(sys.argv[1:], answer(0), pool.map(answer, [0]))
"""
PRINTED = "['--flag', 'a b'] [-1.0, -2.0] [[-1.0, -2.0]]\n"


@pytest.fixture
def python(tmp_path):
    onnx.save(parse_model("g (float[N] x) => (y) { y = Neg(x) }"), tmp_path / "m.onnx")
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(*arguments, path=sys.path):
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
        )

    return run


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]])
def test_a_program_runs_unmodified(python, program):
    result = python("-m", "recurra.ort", *program, "--flag", "a b")
    assert result.stdout == PRINTED, result.stderr


def test_without_onnx_runtime(python, tmp_path):
    (site := tmp_path / "site").mkdir()
    for folder in (Path(package.__file__).parent for package in (recurra, np)):
        for part in folder.parent.glob(f"{folder.name}*"):
            (site / part.name).symlink_to(part)
    assert "No module named" in python("-S", "program.py", path=[site]).stderr
    result = python("-S", "-m", "recurra.ort", "program.py", "--flag", "a b", path=[site])
    assert result.stdout == PRINTED, result.stderr


def test_a_script_sees_its_folder_and_passes_recurra_and_its_status_on(python, tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/beside.py").write_text("CODE = 'import onnxruntime as o; print(o.__name__)'")
    (tmp_path / "tool/main.py").write_text(
        "import beside, subprocess, sys\n"
        "subprocess.run([sys.executable, '-c', beside.CODE])\n"
        "sys.exit(3)"
    )
    result = python("-m", "recurra.ort", "tool/main.py")
    assert (result.returncode, result.stdout) == (3, "recurra.ort\n"), result.stderr


def test_a_missing_program_is_a_message(python):
    assert python("-m", "recurra.ort", "nope.py").stderr.startswith("error: there is no script")


def test_a_late_install_warns_and_onnx_runtimes_tools_stay(python):
    result = python(
        "-c",
        "import onnxruntime, recurra.ort\n"
        "recurra.ort.install(); recurra.ort.install()\n"
        "from onnxruntime import quantization\n"
        "from onnxruntime.quantization import QuantType, quantize_dynamic\n"
        "import onnxruntime\n"
        "print(onnxruntime is recurra.ort, QuantType is quantization.QuantType)",
    )
    assert result.stdout == "True True\n", result.stderr
    assert result.stderr.count("onnxruntime has been imported already") == 1
