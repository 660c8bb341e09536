"""A builder's own flags leave each set of kernels the instructions that it was written for."""

import json
import os
import platform
import shlex
import subprocess

import pytest

from support.pages import ROOT

WIDEST = {"baseline": set(), "avx2": {"__AVX2__"}, "avx512": {"__AVX2__", "__AVX512F__"}}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sets are those of x86-64")
@pytest.mark.parametrize("flags", ["-march=icelake-server", "-mavx512f -mavx512vnni"])
def test_flags_for_avx512_reach_no_lesser_kernels(flags, tmp_path):
    configure = ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja"]
    subprocess.run(configure, env=os.environ | {"CXXFLAGS": flags}, check=True, capture_output=True)
    entries = json.loads((tmp_path / "compile_commands.json").read_text())
    for isa, wanted in WIDEST.items():
        command = next(e["command"] for e in entries if f"-DRECURRA_ISA={isa} " in e["command"])
        options = shlex.split(command.split(" -o ")[0])
        macros = subprocess.check_output([*options, "-dM", "-E", "-xc++", os.devnull], text=True)
        assert WIDEST["avx512"] & set(macros.split()) == wanted, isa
