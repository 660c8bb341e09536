"""The stages of `./dev test` that build for other systems, compilers and uses."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from scripts import builds
from scripts.environment import (
    PYTHON,
    ROOT,
    StepError,
    need_python_packages,
    need_system_package,
    run,
    shared_folder,
)
from scripts.stages import run_pytest, stage, stage_by_name


def _shared_variable() -> dict[str, str]:
    return {"RECURRA_SHARED": str(folder)} if (folder := shared_folder()) else {}


def _c_runner(kind: str) -> Path:
    """Builds tests/ports/run_cases.c against the build's installed package, as a user would."""
    prefix, folder = builds.install(kind), ROOT / "build" / kind / "run_cases"
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", *builds.toolchain_option(kind))
    run("cmake", "-S", "tests/ports", "-B", folder, "-G", "Ninja", "--log-level=WARNING", *options)
    run("cmake", "--build", folder)
    return folder / "run_cases"


def _check_answers(*command: str | Path, **variables: str) -> None:
    variables |= {"RECURRA_RUNNER": shlex.join(map(str, command)), **_shared_variable()}
    run_pytest("tests/ports/test_answers.py", cwd=ROOT, **variables)


def _print_speed(*command: str | Path) -> None:
    if variables := _shared_variable():
        commands = (shlex.quote(str(_c_runner("release"))), shlex.join(map(str, command)))
        run(PYTHON, "tests/ports/speed.py", *commands, env=variables)


def _check_exports(exported: list[str]) -> None:
    header = (ROOT / "include/recurra/c_api.h").read_text()
    declared = re.findall(r"^RECURRA_API [^(]*?(\w+)\(", header, re.MULTILINE)
    if differing := sorted(set(exported) ^ set(declared)):
        raise StepError(f"The exports differ from c_api.h's in {', '.join(differing[:10])}.")


def _output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def assemble_site() -> Path:
    """examples/web, with the package that it loads."""
    site = ROOT / "build" / "web"
    package = builds.build("wasm", "recurra_c") / "recurra"
    shutil.rmtree(site, ignore_errors=True)
    shutil.copytree(ROOT / "examples" / "web", site)
    shutil.copytree(package, site / "recurra")
    return site


@stage
def c() -> None:
    """the C library's exports, and its answers in a C program"""
    library = builds.build("release", "recurra_c") / "librecurra_c.so"
    _check_exports(_output_of("nm", "-D", "--defined-only", "--just-symbols", library).split())
    _check_answers(_c_runner("release"))


@stage
def wasm() -> None:
    """WebAssembly under Node: its answers, the module and its types"""
    package = builds.build("wasm", "recurra_c") / "recurra"
    run_pytest("tests/ports/test_module.py", RECURRA_PACKAGE=str(package))
    runner = ("node", ROOT / "tests/ports/run_cases.mjs", package)
    _check_answers(*runner)
    _print_speed(*runner)


@stage
def web() -> None:
    """the example page in headless Chromium"""
    variables = {"RECURRA_SITE": str(assemble_site()), **_shared_variable()}
    need_system_package("chromium", "chromium")
    need_python_packages("web")
    run_pytest("tests/ports/test_page.py", cwd=ROOT, **variables)


@stage_by_name
def inference() -> None:
    """the library for inference alone: its answers"""
    runner = _c_runner("inference")
    _check_answers(runner)
    _print_speed(runner)
