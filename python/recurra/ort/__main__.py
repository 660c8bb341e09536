"""`python -m recurra.ort PROGRAM`: runs a Python program with Recurra in ONNX Runtime's place."""

import os
import runpy
import shutil
import sys
from pathlib import Path

from recurra.ort._install import STAND_IN_FOLDER, install

_USAGE = """\
usage: python -m recurra.ort (PROGRAM | -m MODULE) [ARGUMENT ...]

Runs a Python program in which `import onnxruntime` gives Recurra, as it does in the Python
processes that the program starts. PROGRAM is a script, or a command that pip has installed."""


def _find_program(name: str) -> str:
    if Path(name).exists():
        return name
    search = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return shutil.which(name, path=search) or sys.exit(
        f"error: there is no script or command {name!r}.\n{_USAGE}"
    )


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[1:] if is_module else arguments
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(_USAGE)
    install()
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STAND_IN_FOLDER, inherited]))
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    program = _find_program(sys.argv[0])
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(program).resolve().parent)  # As `python PROGRAM` has it.
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
