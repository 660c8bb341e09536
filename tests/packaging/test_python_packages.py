"""Each way of installing gives a working `recurra`, away from the checkout and without PyTorch."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import onnx
import pytest

from support.pages import ROOT


def run(*command, cwd, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)
    assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
    return result.stdout


def sharing_objects(folder):
    """Builds under `folder` see the same relative paths as ./dev's, so ccache serves them."""
    return {
        "TMPDIR": str(folder),
        "CCACHE_BASEDIR": str(folder),
        "SKBUILD_BUILD_DIR": "build/wheel",
    }


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the checkout's files as they are now."""
    copy = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run("git", *identity, "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def dist(repository, tmp_path_factory):
    """The sdist, and the wheel built from it."""
    folder = tmp_path_factory.mktemp("dist")
    command = (sys.executable, "-m", "build", "--outdir", folder)
    run(*command, cwd=repository, **sharing_objects(folder))
    return folder


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def test_wheel_holds_the_packages_and_their_types(dist):
    names = set(zipfile.ZipFile(only(dist, "*.whl")).namelist())
    packages = {"recurra", "popart", "poptorch", "popdist"}
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == packages
    assert {"recurra/_core.pyi", *(f"{package}/py.typed" for package in packages)} <= names
    assert any(name.endswith("/LICENSE") for name in names)


def test_wheel_needs_no_library_outside_manylinux(dist):
    report = run(sys.executable, "-m", "auditwheel", "show", only(dist, "*.whl"), cwd=dist)
    assert 'consistent with the following platform tag: "manylinux_' in " ".join(report.split())


def test_the_oldest_typer_allowed_shows_the_help(tmp_path):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (oldest,) = (need.replace(">=", "==") for need in needs if need.startswith("typer"))
    run(sys.executable, "-m", "pip", "install", "--target", ".", oldest, cwd=tmp_path)
    path = os.pathsep.join([str(tmp_path), str(ROOT / "python")])
    assert "Usage" in run(sys.executable, "-m", "recurra", "--help", cwd=ROOT, PYTHONPATH=path)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_installs_and_runs_the_demo(source, dist, repository, tmp_path):
    requirement = {
        "wheel": only(dist, "*.whl"),
        "sdist": only(dist, "*.tar.gz"),
        "git": f"git+{repository.as_uri()}",
    }[source]
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    programs = tmp_path / "env" / "bin"
    run(programs / "pip", "install", requirement, cwd=tmp_path, **sharing_objects(tmp_path))
    assert "torch==" not in run(programs / "pip", "freeze", cwd=tmp_path)

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    script = "import popart, recurra; print(recurra.__file__)"
    assert run(programs / "python", "-c", script, cwd=elsewhere).startswith(str(programs.parent))
    run(programs / "recurra", "demo", "--steps", "200", cwd=elsewhere)
    model = onnx.load(only(elsewhere, "*.onnx"))
    onnx.checker.check_model(model)
    assert "LSTM" in {node.op_type for node in model.graph.node}
