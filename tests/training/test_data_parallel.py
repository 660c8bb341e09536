"""Two real processes under mpiexec, against one process on the joined batch."""

from pathlib import Path

import pytest

from support.ranks import run_ranks

RANKS = Path(__file__).with_name("ranks.py")


@pytest.mark.parametrize(
    "scenario", ["steps", "ctc", "accumulation", "fit", "module", "uneven_data"]
)
def test_two_processes_match_one(scenario, tmp_path):
    result = run_ranks(RANKS, scenario, tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("passed") == 2


@pytest.mark.parametrize("scenario", ["shared_errors", "interrupted_wait", "finalized"])
def test_trouble_on_one_rank_hangs_no_other(scenario, tmp_path):
    result = run_ranks(RANKS, scenario, tmp_path)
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
    result = run_ranks(RANKS, scenario, tmp_path)
    assert result.returncode != 0
    assert text in result.stderr + result.stdout
