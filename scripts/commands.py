"""The command line of ./dev."""

import contextlib
import sys
import time
from pathlib import Path

from scripts.builds import build_extension
from scripts.environment import (
    PYTHON,
    ROOT,
    VENV,
    NotApplicableError,
    StepError,
    need_python_packages,
    need_system_package,
    run,
)
from scripts.port_stages import assemble_site
from scripts.stages import BY_NAME, STAGES, cpp_files

_USAGE = """\
./dev demo [OPTION...]   build, then train a character LSTM and sample from it
./dev build              build the extension module into python/recurra
./dev test [STAGE...]    run these stages, or all those without a *
./dev bench [PART...]    measure against ONNX Runtime, PyTorch, OpenVINO and JAX; see --help
./dev web [PORT]         build the WebAssembly package, and serve its example page
./dev format             format the C++ and Python code

Python packages go into .venv, or the environment that RECURRA_VENV names.

Stages:
""" + "\n".join(
    f"{'*' * (name in BY_NAME):2}{name:12}{stage.__doc__}" for name, stage in STAGES.items()
)


def _demo(options: list[str]) -> None:
    need_python_packages("build", "demo")
    build_extension()
    run(PYTHON, "-m", "recurra", "demo", *options, cwd=Path.cwd())


def _bench(options: list[str]) -> None:
    need_python_packages("build", "peers")
    build_extension()
    variables = {"PYTHONPATH": f"{ROOT}:{ROOT / 'python'}", "TORCH_CPP_LOG_LEVEL": "ERROR"}
    run(PYTHON, "-m", "bench", *options, env=variables, cwd=Path.cwd())


def _web(port: list[str]) -> None:
    run(PYTHON, "-m", "http.server", "--bind", "127.0.0.1", "--directory", assemble_site(), *port)


def _format() -> None:
    need_python_packages("lint")
    run("clang-format", "-i", *cpp_files(".h", ".c", ".cpp"))
    run("ruff", "check", "--quiet", "--select", "I", "--fix")
    run("ruff", "format", "--quiet")


def _test(names: list[str]) -> None:
    if unknown := [name for name in names if name not in STAGES]:
        raise StepError(f"No stage is called {unknown[0]}. The stages: {', '.join(STAGES)}.")
    need_python_packages("build", "peers", "test", "lint")
    with contextlib.suppress(StepError):  # It only saves time.
        need_system_package("ccache", "ccache")

    counts = {"passed": 0, "failed": 0, "skipped": 0}
    summary = []
    for name in names or [name for name in STAGES if name not in BY_NAME]:
        print(f"\n=== {name}: {STAGES[name].__doc__}", flush=True)
        start, verdict, reason = time.monotonic(), "passed", ""
        try:
            STAGES[name]()
        except NotApplicableError as error:
            verdict, reason = "skipped", str(error)
        except StepError as error:
            verdict, reason = "failed", str(error)
        counts[verdict] += 1
        summary.append(f"{name:12}{verdict:8}{time.monotonic() - start:5.0f} s  {reason}".rstrip())
        print(summary[-1])
    print("\n=== Summary", *summary, sep="\n")
    print("stages:", ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    if counts["failed"]:
        sys.exit(1)


def main() -> None:
    try:
        match sys.argv[1:]:
            case ["demo", *options]:
                _demo(options)
            case ["build"]:
                build_extension()
                print(f"Built. Run it with PYTHONPATH={ROOT / 'python'} {VENV / 'bin/python'}")
            case ["test", *names]:
                _test(names)
            case ["bench", *options]:
                _bench(options)
            case ["web", *port]:
                _web(port)
            case ["format"]:
                _format()
            case ["-h" | "--help" | "help"]:
                print(_USAGE)
            case _:
                sys.exit(_USAGE)
    except (StepError, NotApplicableError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
