"""Runs a script in two real processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]


def run_ranks(script, scenario, folder):
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [
            shutil.which("mpiexec", path=search),
            "-n",
            "2",
            sys.executable,
            script,
            scenario,
        ],
        # MPICH's own limit ends the ranks too, should they hang.
        env=os.environ | {"PYTHONPATH": path, "MPIEXEC_TIMEOUT": "100"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=90,
    )
