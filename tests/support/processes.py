"""A model to load the engine with, and a way to run a test in a process of its own."""

import functools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
from onnx import helper

from support.models import make_model

FEATURES = 8


def in_fresh_process(test):
    """For tests that change or measure the whole process. Their arguments must be literals."""

    @functools.wraps(test)
    def launch(**arguments):
        call = f"import {test.__module__} as m; m.{test.__name__}.__wrapped__(**{arguments})"
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-X", "faulthandler", "-c", call]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr

    return launch


def succeeds_in_a_child(call):
    if (child := os.fork()) == 0:
        code = 1
        try:
            signal.alarm(60)
            call()
            code = 0
        finally:
            os._exit(code)
    return os.waitpid(child, 0)[1] == 0


def status(field):
    """A number from /proc/self/status, where sizes are in KiB."""
    return int(re.search(rf"^{field}:\s*(\d+)", Path("/proc/self/status").read_text(), re.M)[1])


def feeds_of(steps, batch):
    rng = np.random.default_rng([steps, batch])
    return {"x": rng.standard_normal((steps, batch, FEATURES), np.float32)}


def lstm_model(hidden):
    """An LSTM and a linear head, for any length and batch."""
    rng = np.random.default_rng(0)
    shapes = {"W": (1, 4 * hidden, FEATURES), "R": (1, 4 * hidden, hidden), "head": (hidden, 3)}
    weights = {
        name: (rng.random(shape, np.float32) - 0.5) * hidden**-0.5 for name, shape in shapes.items()
    }
    nodes = [
        helper.make_node("LSTM", ["x", "W", "R"], ["states"], hidden_size=hidden),
        helper.make_node("MatMul", ["states", "head"], ["y"]),
    ]
    return make_model(nodes, feeds_of(1, 1), ["y"], weights)
