"""popdist, alone and in two real processes."""

from pathlib import Path

import pytest

import popart
import popdist
from support.popart_runs import open_session, regression
from support.ranks import run_ranks


@pytest.mark.parametrize("front_end", ["popart", "poptorch"])
def test_two_processes_match_one(front_end, tmp_path, monkeypatch):
    monkeypatch.setenv("POPDIST_NUM_TOTAL_REPLICAS", "4")
    result = run_ranks(Path(__file__).with_name("popdist_ranks.py"), front_end, tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("passed") == 2


def test_a_process_on_its_own_is_the_only_instance():
    popdist.init()
    assert not popdist.isPopdistEnvSet()
    assert (popdist.getNumInstances(), popdist.getInstanceIndex()) == (1, 0)


def test_replicas_that_no_process_has_are_refused():
    builder, loss, _ = regression()
    fields = {"enableDistributedReplicatedGraphs": True, "globalReplicationFactor": 2}
    with pytest.raises(popart.popart_exception, match="mpiexec"):
        open_session(builder, [], loss=loss, **fields)
