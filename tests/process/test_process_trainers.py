"""A Trainer across fork, in a pickle, under Ctrl-C, and with feeds that another thread changes."""

import contextlib
import copy
import pickle
import re
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

import recurra
from support.models import parse_model
from support.pages import ROOT
from support.processes import feeds_of, in_fresh_process, lstm_model, succeeds_in_a_child
from support.training import recurrent_model, sequences


@pytest.mark.parametrize("kind", ["file", "module"])
@in_fresh_process
def test_a_child_forked_during_a_step_is_told_what_to_do(kind):
    feeds, target = sequences(samples=64, steps=200)
    if kind == "file":
        trainer = recurra.Trainer(recurrent_model(hidden=128), threads=1)
    else:
        import torch

        torch.set_num_threads(1)
        trainer = recurra.Trainer(torch.nn.LSTM(3, 128, proj_size=2), threads=1)
        feeds = feeds["x"]
    trainer.step(feeds, target)
    done = threading.Event()

    def keep_stepping():
        while not done.is_set():
            trainer.step(feeds, target)

    def is_refused():
        with pytest.raises(recurra.Error, match="Fork between calls"):
            trainer.step(feeds, target)

    (thread := threading.Thread(target=keep_stepping)).start()
    # A fork may also fall between two steps.
    was_refused = any(succeeds_in_a_child(is_refused) for _ in range(20))
    done.set()
    thread.join()
    assert was_refused
    assert succeeds_in_a_child(lambda: trainer.step(feeds, target))


@in_fresh_process
def test_a_child_forked_during_the_first_use_of_the_engine_can_use_it():
    model, feeds = lstm_model(64).SerializeToString(), feeds_of(12, 32)

    def use():
        recurra.Session(model, threads=2).run(None, feeds)

    def fork_after(seconds):
        threading.Thread(target=use, daemon=True).start()
        time.sleep(seconds)
        assert succeeds_in_a_child(use)

    for seconds in np.linspace(0, 0.002, 100):
        assert succeeds_in_a_child(lambda seconds=seconds: fork_after(seconds))


def test_the_engine_has_no_lock_that_a_fork_could_leave_shut():
    # A worker's own mutex goes with its pool, which a child leaves behind.
    owners = {
        path.name
        for path in [*(ROOT / "src").rglob("*.*"), *(ROOT / "python/bindings").glob("*.*")]
        if re.search(r"std::(\w*mutex|call_once) ?[\w(]", re.sub("//.*", "", path.read_text()))
    }
    assert owners == {"locks.h", "parallel.cpp"}
    symbols = subprocess.check_output(["nm", "--demangle", recurra._core.__file__], text=True)
    statics = re.findall(r"guard variable for recurra::(.*\).*::\w+)$", symbols, re.MULTILINE)
    assert statics and [name for name in statics if not name.startswith("once<")] == []


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_pickling_says_what_to_send_instead(duplicate):
    import torch

    session = recurra.Session(recurrent_model())
    for thing, mend in (
        (session, "path or bytes"),
        (session.stream(time_axes={"x": 0}), "get_state"),
        (recurra.Trainer(recurrent_model()), "Trainer.resume"),
        (recurra.Trainer(torch.nn.GRU(3, 2)), "Trainer.resume"),
    ):
        with pytest.raises(recurra.Error, match=mend):
            duplicate(thing)
    assert copy.copy(session).get_inputs() == session.get_inputs()


@in_fresh_process
def test_ctrl_c_ends_a_step_on_a_huge_batch():
    trainer = recurra.Trainer(recurrent_model(hidden=1024), threads=1)
    feeds, target = sequences(samples=20_000, steps=2)
    # The clock counts CPU time, which load cannot skew. One product of a whole step takes seconds.
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, 0.6)
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        trainer.step(feeds, target)
    assert time.process_time() - start < 0.6 + 0.5
    assert trainer.steps == 0


@pytest.mark.parametrize("refilled", ["words", "labels"])
@in_fresh_process
def test_indices_that_another_thread_refills_cannot_crash_a_step(refilled):
    model = parse_model("""g (int64[n] words) => (float[n, 2] y)
        <float[2, 2] table = {1, 2, 3, 4}> { y = Gather(table, words) }""")
    trainer = recurra.Trainer(model, "cross_entropy", threads=1)
    arrays = {"words": np.ones(100_000, int), "labels": np.ones(100_000, int)}
    outcomes = set()
    for seconds in np.linspace(0, 0.01, 100):
        arrays[refilled].fill(1)
        (refill := threading.Timer(seconds, arrays[refilled].fill, [2**40])).start()
        with contextlib.suppress(recurra.Error):
            outcomes.add(np.isfinite(trainer.step({"words": arrays["words"]}, arrays["labels"])))
        refill.join()
    assert outcomes == {True}
