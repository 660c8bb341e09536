"""The fuzzer's own parts, without which a clean run would mean nothing."""

import sys

import pytest
from engine_op_seeds import BODIES, engine_op_models
from fuzz import signature, try_cases

from support.oracles import run_recurra

WORKER_THAT_CRASHES = """
import os, sys
while size := sys.stdin.buffer.read(4):
    model = sys.stdin.buffer.read(int.from_bytes(size, "little"))
    sys.stdin.buffer.read(4)
    if model == b"bad":
        os.write(2, b"SUMMARY: overflow\\n")
        os._exit(1)
    print("read load", flush=True)
"""


def test_a_crash_is_reported_and_the_run_goes_on(tmp_path):
    worker = tmp_path / "worker"
    worker.write_text(f"#!{sys.executable}{WORKER_THAT_CRASHES}")
    worker.chmod(0o755)
    cases = enumerate((model, b"") for model in (b"good", b"bad", b"good"))
    results = [(stages, signature(report)) for _, _, stages, report in try_cases(worker, cases)]
    assert results == [(["read", "load"], ""), (None, "overflow"), (["read", "load"], "")]


@pytest.mark.parametrize("index", range(len(BODIES)))
def test_the_seeds_of_the_engines_own_ops_run_before_they_are_mutated(index):
    models, feeds = engine_op_models()
    assert run_recurra(models[index], feeds)[0].any()
