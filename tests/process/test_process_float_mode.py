"""The engine computes in its own floating-point mode, and the caller's code in the caller's."""

import contextlib
import ctypes
import platform
import signal

import numpy as np
import pytest

import recurra
from support.models import op_model
from support.processes import feeds_of, in_fresh_process, lstm_model

DIRECTIONS = {
    "x86_64": {"down": 0x400, "up": 0x800, "to_zero": 0xC00},
    "aarch64": {"down": 0x800000, "up": 0x400000, "to_zero": 0xC00000},
}[platform.machine()]
X = np.float32([1e-4, -1e-4, 0.3, -2.5, 7])


@contextlib.contextmanager
def rounding(direction):
    libm = ctypes.CDLL("libm.so.6")
    assert libm.fesetround(DIRECTIONS[direction]) == 0
    try:
        yield
    finally:
        libm.fesetround(0)


def rounds_up(one=1.0):
    return one + 1e-30 > one


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("constant", [(), (0,)], ids=["fed", "folded"])
def test_the_callers_rounding_changes_no_result(direction, constant):
    model, feeds = op_model("Tanh", [X], constant=constant)
    feeds = dict.fromkeys(feeds, X * (1 + np.float64(1e-9)))  # Converting these rounds too.
    (nearest,) = recurra.Session(model).run(None, feeds)
    with rounding(direction):
        (y,) = recurra.Session(model).run(None, feeds)
        assert rounds_up() == (direction == "up")
    np.testing.assert_array_equal(y, nearest)
    np.testing.assert_allclose(y, np.tanh(X.astype(np.float64)), rtol=1e-6)


@in_fresh_process
def test_a_signal_handler_runs_in_the_callers_mode_and_outside_the_calls_limits():
    limits = recurra.Limits(max_memory_bytes=100 << 20)
    session = recurra.Session(lstm_model(1024), threads=1, limits=limits)
    feeds, seen, tiny = feeds_of(4000, 1), [], 1e-308
    model, other_feeds = op_model("Expand", [np.float32([7]), np.int64([30 << 20])])
    other = recurra.Session(model, threads=1)

    def handler(*_):
        seen.append((tiny / 100 > 0, rounds_up(), other.run(None, other_feeds)[0].size))
        raise KeyboardInterrupt

    signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.1)
    with rounding("up"), pytest.raises(KeyboardInterrupt):
        session.run(None, feeds)
    assert seen == [(True, True, 30 << 20)]
