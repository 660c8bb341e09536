"""A Session among threads, across fork, and under Ctrl-C."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

import recurra
from support.models import make_model, op_model
from support.oracles import assert_close, run_onnxruntime
from support.processes import feeds_of, in_fresh_process, lstm_model, status, succeeds_in_a_child

# Enough work for the pool to take part.
HIDDEN, STEPS, BATCH = 256, 12, 32


def checked_call(threads):
    """A function that runs a session, and holds its answer against ONNX Runtime's."""
    model, feeds = lstm_model(HIDDEN), feeds_of(STEPS, BATCH)
    (wanted,) = run_onnxruntime(model, feeds)
    session = recurra.Session(model, threads=threads)
    return lambda: assert_close(session.run(None, feeds)[0], wanted, 1e-5)


@pytest.mark.parametrize("threads", [1, 2])
def test_one_session_serves_many_threads(threads):
    model = lstm_model(128)
    cases = [feeds_of(steps, batch) for steps in (1, 5, 30) for batch in (1, 3, 40)]
    answers = [run_onnxruntime(model, feeds)[0] for feeds in cases]
    session = recurra.Session(model, threads=threads)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda feeds: session.run(None, feeds)[0], cases * 20)
        for got, wanted in zip(results, answers * 20, strict=True):
            assert_close(got, wanted, 1e-5)


@in_fresh_process
def test_works_after_fork():
    call = checked_call(threads=2)
    call()

    def call_on_a_new_pool():
        call()
        assert status("Threads") == 2

    assert succeeds_in_a_child(call_on_a_new_pool)
    call()


@in_fresh_process
def test_works_after_a_fork_in_the_middle_of_a_call():
    call, done = checked_call(threads=2), threading.Event()

    def keep_calling():
        while not done.is_set():
            call()

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_calling)
        succeeded = all(succeeds_in_a_child(call) for _ in range(20))
        done.set()
        busy.result()
    assert succeeded


@in_fresh_process
def test_more_threads_than_cores():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    call = checked_call(threads=16)
    for _ in range(20):
        call()


@in_fresh_process
def test_idle_threads_use_no_cpu():
    call = checked_call(threads=2)
    before = status("Threads")
    call()
    assert status("Threads") > before
    time.sleep(0.2)
    start = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - start < 0.03


@in_fresh_process
def test_a_call_releases_the_gil():
    session, feeds = recurra.Session(lstm_model(HIDDEN), threads=1), feeds_of(500, BATCH)
    # From here on, a thread runs only when the other lets go of its own accord.
    sys.setswitchinterval(1000)
    results = []
    worker = threading.Thread(target=lambda: results.append(session.run(None, feeds)))
    worker.start()
    assert not results
    worker.join()
    assert results


def long_cell():
    return lstm_model(2048), feeds_of(8000, 1), feeds_of(2, 1)


def long_product():
    small, large = (np.ones((size, size), np.float32) for size in (2, 8000))
    model, feeds = op_model("MatMul", [small, small])
    return model, dict.fromkeys(feeds, large), feeds


def long_pool(op="AveragePool", **options):
    short, long = (np.ones((1, 1, size), np.float32) for size in (100_001, 4_000_000))
    model, feeds = op_model(op, [short], kernel_shape=[100_000], **options)
    return model, {"x0": long}, feeds


def long_pool_with_indices():
    return long_pool("MaxPool", outputs=2)


def long_sort():
    x = np.random.default_rng(0).random(30_000_000, np.float32)
    model, feeds = op_model("TopK", [x[:3], [3]], outputs=2)
    return model, {"x0": x, "x1": np.array([x.size])}, feeds


def long_loop():
    def declare(*names):
        types = {"trip": TensorProto.INT64, "go": TensorProto.BOOL}
        return [
            helper.make_tensor_value_info(name, types.get(name, TensorProto.FLOAT), None)
            for name in names
        ]

    step = [helper.make_node("Cos", ["a"], ["b"])]
    body = helper.make_graph(step, "body", declare("trip", "go", "a"), declare("go", "b"))
    feeds = {"trips": np.array(2), "x": np.ones(10_000, np.float32)}
    loop = helper.make_node("Loop", ["trips", "", "x"], ["y"], body=body)
    return make_model([loop], feeds, ["y"]), feeds | {"trips": np.array(9_000_000)}, feeds


LONG_CALLS = (long_cell, long_product, long_pool, long_pool_with_indices, long_sort, long_loop)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("work", [make.__name__ for make in LONG_CALLS])
@in_fresh_process
def test_ctrl_c_ends_a_long_call(work, threads):
    model, long_feeds, short_feeds = globals()[work]()
    session = recurra.Session(model, threads=threads)
    before = session.run(None, short_feeds)[0]
    # Whole, each call takes ten seconds or more. The clock counts CPU time, which load cannot skew.
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, 0.7)
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, long_feeds)
    assert time.process_time() - start < 4
    np.testing.assert_array_equal(session.run(None, short_feeds)[0], before)
