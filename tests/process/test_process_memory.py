"""Memory runs out cleanly, and stays flat."""

import resource

import numpy as np
import pytest

import recurra
from support.models import op_model
from support.oracles import assert_close, run_onnxruntime
from support.processes import feeds_of, in_fresh_process, lstm_model, status


def cap_memory(spare_mib):
    limit = (status("VmSize") << 10) + (spare_mib << 20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))


@pytest.mark.parametrize("threads", [1, 2])
@in_fresh_process
def test_works_after_the_arena_runs_out(threads):
    model, small, large = lstm_model(256), feeds_of(5, 3), feeds_of(500, 1000)
    (wanted,) = run_onnxruntime(model, small)
    session = recurra.Session(model, threads=threads)
    cap_memory(200)
    for _ in range(2):
        with pytest.raises(recurra.Error, match="out of memory"):
            session.run(None, large)
        assert_close(session.run(None, small)[0], wanted, 1e-5)


@in_fresh_process
def test_works_after_an_output_does_not_fit():
    model, feeds = op_model("Expand", [np.float32([7]), np.int64([3])])
    session = recurra.Session(model, threads=1)
    cap_memory(200)
    with pytest.raises(recurra.Error, match="out of memory"):
        session.run(None, feeds | {"x1": np.int64([1 << 28])})
    np.testing.assert_array_equal(session.run(None, feeds)[0], [7, 7, 7])


@in_fresh_process
def test_works_after_packed_weights_do_not_fit():
    model, feeds = lstm_model(2048), feeds_of(2, 1)
    session = recurra.Session(model, threads=1)
    cap_memory(4)
    with pytest.raises(recurra.Error, match="out of memory"):
        session.run(None, feeds)
    cap_memory(4000)
    assert_close(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-5)


@in_fresh_process
def test_works_without_memory_for_threads():
    model, feeds = lstm_model(256), feeds_of(4, 32)
    (wanted,) = run_onnxruntime(model, feeds)
    session = recurra.Session(model, threads=8)
    cap_memory(7)  # Less than one thread's stack.
    assert_close(session.run(None, feeds)[0], wanted, 1e-5)


@in_fresh_process
def test_memory_is_flat_over_ten_thousand_shapes():
    session = recurra.Session(lstm_model(4), threads=1)
    x = feeds_of(100, 100)["x"]
    session.run(None, {"x": x})
    resident_kib = []
    for index in np.random.default_rng(0).permutation(10_000):
        steps, batch = divmod(index, 100)
        session.run(None, {"x": x[: steps + 1, : batch + 1]})
        if index % 100 == 0:
            resident_kib.append(status("VmRSS"))
    # The first fifth fills the cache of plans. A leak of 256 bytes a shape would show.
    assert max(resident_kib[20:]) - max(resident_kib[:20]) < 2000


@in_fresh_process
def test_memory_comes_back_after_huge_calls():
    session, small, huge = recurra.Session(lstm_model(32), 1), feeds_of(5, 3), feeds_of(800, 800)
    session.run(None, small)
    before_kib = status("VmRSS")

    def kept_mib(feeds, calls):
        for _ in range(calls):
            session.run(None, feeds)
        return (status("VmRSS") - before_kib) >> 10

    assert kept_mib(huge, 1) < 20
    assert kept_mib(huge, 1) > 70  # The second shows that they are the rule.
    assert kept_mib(small, 10) > 70
    assert kept_mib(small, 30) < 20
