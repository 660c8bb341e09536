"""The stages of `./dev test` that build for other systems, compilers and uses."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from scripts import builds
from scripts.builds import HOST, build_program
from scripts.environment import (
    PYTHON,
    ROOT,
    NotApplicableError,
    StepError,
    install_system_packages,
    need_python_packages,
    need_system_package,
    run,
    shared_folder,
)
from scripts.stages import cpp_tests, replay_cases, run_pytest, stage, stage_by_name

_MOST_INFERENCE_BYTES = 2_500_000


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
    """WebAssembly under Node: its answers, its size, the module and its types"""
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
    """the library for inference alone: its answers and its size"""
    runner = _c_runner("inference")
    _check_answers(runner)
    _check_answers("env", "RECURRA_ISA=baseline", runner)
    _print_speed(runner)
    stripped = runner.with_name("stripped.so")
    run("strip", "-o", stripped, ROOT / "build/inference/librecurra_c.so")
    print(f"Stripped, it has {(size := stripped.stat().st_size):,} bytes.")
    if size > _MOST_INFERENCE_BYTES:
        raise StepError(f"The library has {size:,} bytes, and may have {_MOST_INFERENCE_BYTES:,}.")


@stage_by_name
def windows() -> None:
    """the C library, the C++ tests and the replayed models, for Windows, under Wine"""
    if HOST != "x86_64":
        raise NotApplicableError("Wine needs an x86-64 machine")
    if not shutil.which("wine"):
        install_system_packages("wine", "wine64")
    runner, folder = _c_runner("windows"), ROOT / "build" / "windows"
    tables = _output_of("x86_64-w64-mingw32-objdump", "-p", folder / "recurra_c.dll")
    _check_exports(re.findall(r"^\t\[ *\d+\] ([\w?@$]+)$", tables, re.MULTILINE))
    variables = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEPATH": str(folder),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=",  # or Wine offers to download them
        "LC_ALL": "C.UTF-8",  # how Wine spells the names of files
    }
    run(
        "wine", f"{build_program('windows', 'recurra_tests')}.exe", "--gtest_brief=1", env=variables
    )
    run("wine", f"{build_program('windows', 'recurra_replay')}.exe", replay_cases(), env=variables)
    _check_answers("wine", f"{runner}.exe", **variables)


@stage_by_name
def clang() -> None:
    """the C++ tests and the replayed models, built by clang"""
    for command in cpp_tests("clang"):
        run(*command)
    run(PYTHON, "scripts/check_symbols.py", ROOT / "build" / "clang")


@stage_by_name
def macos() -> None:
    """the C library for macOS on Apple silicon: built and read, but not run"""
    library = builds.build("macos", "recurra_c") / "librecurra_c.dylib"
    need_system_package("llvm", "llvm-objdump")
    trie = _output_of("llvm-objdump", "--macho", "--exports-trie", library)
    # Zig's linker takes no list of exports, and adds its own two, and libc++'s new and delete.
    names = re.findall(r"^0x\w+ +_(\S+)", trie, re.MULTILINE)
    added = ("_mh_dylib_header", "__dso_handle", "_Znw", "_Zna", "_Zdl", "_Zda")
    _check_exports([name for name in names if not name.startswith(added)])
    if "\tsdot" not in _output_of("llvm-objdump", "-d", "--mattr=+dotprod", library):
        raise StepError(f"{library} lacks the dot-product kernels.")
