"""The checks on the tree fail on the faults that they are for."""

import subprocess
import sys

import pytest

from support.pages import ROOT


def check(script, folder):
    command = [sys.executable, ROOT / "scripts" / script, folder]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "included", "fault"),
    [
        ("src/plan/a.cpp", "ops/op.h", None),
        ("src/stream/a.cpp", "recurra/session.h", None),
        ("src/plan/a.cpp", "recurra/session.h", "from a layer above"),
        ("src/base/a.cpp", "recurra/tensor.h", None),
        ("src/ir/a.cpp", "ops/op.h", "from a layer above"),
        ("src/ir/a.cpp", "../ops/op.h", "from a layer above"),
        ("src/passes/a.cpp", "recurra/session.h", "from a layer above"),
        ("include/recurra/stream.h", "ops/op.h", "not installed"),
        ("src/extras/a.cpp", "ops/op.h", "none of the layers"),
    ],
)
def test_layers(tmp_path, source, included, fault):
    for name in ("src/ops/op.h", "include/recurra/tensor.h", "include/recurra/session.h", source):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'#include "{included}"\n' if name == source else "")
    result = check("check_layers.py", tmp_path)
    assert result.returncode == bool(fault)
    assert (fault or "") in result.stderr


@pytest.mark.parametrize("code", ["#include <unistd.h>", "#if defined(_WIN32)"])
@pytest.mark.parametrize("source", ["src/base/os/a.cpp", "src/base/a.cpp"])
def test_only_one_folder_knows_the_system(tmp_path, source, code):
    (tmp_path / source).parent.mkdir(parents=True)
    (tmp_path / source).write_text(code)
    result = check("check_layers.py", tmp_path)
    assert ("depends on the system" in result.stderr) == result.returncode == ("/os/" not in source)


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ('#include "recurra/session.h"\nauto y = session.run_positional(x);  // not impl()', None),
        ('#include "training/loop.h"', None),
        ('#include "session/session_impl.h"', "include src/session/session_impl.h"),
        ('#include "../../src/session/session_impl.h"', "include src/session/session_impl.h"),
        ('#include "training/leaky.h"', "include src/session/session_impl.h"),
        ('#include "ir/graph.h"', "Work on graphs in src"),
        ("auto y = session.impl()->run(x);", "reach into an Impl"),
        ("auto get = &Trainer::impl;", "reach into an Impl"),
        ("Session::Impl* inner;", "reach into an Impl"),
    ],
)
def test_the_bindings_stay_clients(tmp_path, code, fault):
    files = {
        "include/recurra/session.h": "",
        "src/ir/graph.h": "",
        "src/session/session_impl.h": "",
        "src/training/loop.h": '#include "ir/graph.h"',
        "src/training/leaky.h": '#include "session/session_impl.h"',
        "python/bindings/a.cpp": code,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    result = check("check_layers.py", tmp_path)
    assert result.returncode == bool(fault)
    assert (fault or "") in result.stderr


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("namespace recurra::avx2 { inline int f() { return 1; } int g() { return f(); } }", None),
        ("inline int f() { return 1; } namespace recurra::avx2 { int g() { return f(); } }", "f()"),
        ("int f(); namespace recurra::avx2 { int g = f(); }", "static initializer"),
    ],
)
def test_symbols(tmp_path, code, fault):
    folder = tmp_path / "CMakeFiles" / "recurra_avx2.dir"
    folder.mkdir(parents=True)
    command = ["c++", "-std=c++20", "-xc++", "-c", "-", "-o", folder / "kernel.o"]
    subprocess.run(command, input=code, text=True, check=True)
    result = check("check_symbols.py", tmp_path)
    assert result.returncode == bool(fault)
    assert (fault or "") in result.stderr
