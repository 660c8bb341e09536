"""Two real processes under mpiexec, against one process on the joined batch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def run_ranks(scenario, folder):
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [
            shutil.which("mpiexec", path=search),
            "-n",
            "2",
            sys.executable,
            HERE / "ranks.py",
            scenario,
        ],
        # MPICH's own limit ends the ranks too, should they hang.
        env=os.environ | {"PYTHONPATH": path, "MPIEXEC_TIMEOUT": "100"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=90,
    )


@pytest.mark.parametrize("scenario", ["steps", "ctc", "accumulation", "fit", "module"])
def test_two_processes_match_one(scenario, tmp_path):
    result = run_ranks(scenario, tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("passed") == 2


@pytest.mark.parametrize(
    ("scenario", "text"),
    [
        ("bad_feed", '"x" is missing'),
        ("quiet_exit", "rank 1 has exited"),
        ("other_model", "ranks disagree"),
        ("killed", "Killed"),
    ],
)
def test_a_rank_that_fails_ends_the_job(scenario, text, tmp_path):
    result = run_ranks(scenario, tmp_path)
    assert result.returncode != 0
    assert text in result.stderr + result.stdout
