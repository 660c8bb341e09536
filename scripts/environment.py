"""The virtual environment and the system packages, installed when first needed."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OWN_VENV = ROOT / ".venv"
VENV = Path(os.environ.get("RECURRA_VENV") or OWN_VENV).absolute()
PYTHON = VENV / "bin" / "python"


class StepError(Exception):
    """A step that failed, with what the user should know."""


class NotApplicableError(Exception):
    """The stage has nothing to test on this machine, or nothing to test it with."""


def run(
    *command: str | Path,
    env: Mapping[str, str] | None = None,
    cwd: Path = ROOT,
    tools: Sequence[Path] = (),
) -> None:
    """Runs a command with the environment's tools and the checkout's packages in reach."""
    words = [str(word) for word in command]
    variables = {
        **os.environ,
        "PATH": os.pathsep.join(
            [*map(str, (VENV / "bin", *tools)), os.environ.get("PATH", os.defpath)]
        ),
        "PYTHONPATH": str(ROOT / "python"),
        "ORT_DISABLE_TELEMETRY": "1",
        **(env or {}),
    }
    sys.stdout.flush()
    try:
        status = subprocess.run(words, env=variables, cwd=cwd, check=False).returncode
    except FileNotFoundError as error:
        raise StepError(f"{words[0]} was not found.") from error
    if status != 0:
        raise StepError(f"Exit status {status} from: {shlex.join(words)[:300]}")


def need_python_packages(*groups: str) -> None:
    """Installs the project's dependencies, and these dependency groups of pyproject.toml."""
    if not (VENV / "bin" / "pip").exists():
        _create_venv()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = set(project["project"]["dependencies"])
    wanted.update(*(project["dependency-groups"][group] for group in groups))
    record = VENV / "recurra-requirements.txt"
    installed = set(record.read_text().splitlines()) if record.exists() else set()
    if not wanted <= installed:
        print(f"Installing into {VENV}: {' '.join(sorted(wanted - installed))}")
        run(PYTHON, "-m", "pip", "install", "-q", "--disable-pip-version-check", *sorted(wanted))
        record.write_text("\n".join(sorted(wanted | installed)))


def _create_venv() -> None:
    try:
        run(sys.executable, "-m", "venv", VENV)
    except StepError:
        install_system_packages("python3-venv", "python3-dev")
        run(sys.executable, "-m", "venv", VENV)
    if VENV == OWN_VENV:
        # Makes `import recurra` and the `recurra` command use the checkout.
        (site_packages,) = VENV.glob("lib/python*/site-packages")
        (site_packages / "recurra.pth").write_text(f"{ROOT / 'python'}\n")
        launcher = VENV / "bin" / "recurra"
        launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(str(PYTHON))} -m recurra "$@"\n')
        launcher.chmod(0o755)


def need_system_package(package: str, evidence: str) -> None:
    """Installs a Debian package unless `evidence`, a program or a path, is there."""
    if not shutil.which(evidence) and not (evidence.startswith("/") and Path(evidence).exists()):
        install_system_packages(package)


def install_system_packages(*packages: str) -> None:
    """Through apt, where that needs no password."""
    try:
        run(*_apt(), "install", "-qq", "-y", "--no-install-recommends", *packages)
    except StepError as error:
        names = " ".join(packages)
        raise StepError(
            f"This step needs system packages that could not be installed. Run `sudo apt-get "
            f"install {names}`, or your system's equivalent, and try again."
        ) from error


@functools.cache
def _apt() -> tuple[str, ...]:
    as_root = () if os.geteuid() == 0 else ("sudo", "--non-interactive")
    apt = (*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get")
    # One stale source fails the update, while the others may still serve.
    subprocess.run(["env", *apt, "update", "-qq"], check=False)
    return apt


def shared_folder() -> Path | None:
    """The optional folder of published models, data and acceptance programs."""
    if named := os.environ.get("RECURRA_SHARED"):
        return Path(named).resolve()
    beside = ROOT.parent / "shared"
    return beside if (beside / "models").is_dir() else None
