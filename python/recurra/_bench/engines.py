"""The engines that run an ONNX file, each at its best settings for latency."""

import dataclasses
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from recurra._session import Session

Feeds: TypeAlias = Mapping[str, NDArray[Any]]
Outputs: TypeAlias = Sequence[NDArray[Any]]
Runner: TypeAlias = Callable[[Feeds], Outputs]

RECURRA = "Recurra"
ONNX_RUNTIME = "ONNX Runtime"


def import_quietly(name: str) -> ModuleType:
    """Imports an engine with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # OpenVINO uses a stub when this import fails.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module(name)


def load_recurra(path: str, threads: int, precision: str = "fp32") -> Runner:
    session = Session(path, threads, precision)
    return lambda feeds: session.run(None, feeds)


def load_onnxruntime(path: str, threads: int) -> Runner:
    ort = import_quietly("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def load_openvino(path: str, threads: int) -> Runner:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # Its default is bf16 on CPUs that have it.
        "ENABLE_CPU_PINNING": False,
        "CPU_DENORMALS_OPTIMIZATION": True,
    }
    core = import_quietly("openvino").Core()
    model = core.read_model(path)
    request = None

    def run(feeds: Feeds) -> Outputs:
        nonlocal request
        if request is None:  # It is fastest when compiled for the shapes that it will get.
            model.reshape({name: list(feed.shape) for name, feed in feeds.items() if feed.ndim})
            request = core.compile_model(model, "CPU", settings).create_infer_request()
        outputs: Outputs = request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()
        return outputs

    return run


@dataclasses.dataclass(frozen=True)
class Engine:
    name: str
    module: str
    load: Callable[[str, int], Runner]


def installed_peers() -> list[Engine]:
    peers = (
        Engine(ONNX_RUNTIME, "onnxruntime", load_onnxruntime),
        Engine("OpenVINO", "openvino", load_openvino),
    )
    return [peer for peer in peers if importlib.util.find_spec(peer.module)]


def difference(got: Outputs, wanted: Outputs) -> float:
    """The largest error in any output, as a share of its largest value or of 1, if that is more."""
    worst = 0.0
    for ours, theirs in zip(got, wanted, strict=True):
        a, b = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
        finite = np.isfinite(a) & np.isfinite(b) if a.shape == b.shape else None
        if finite is None or not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return float("inf")
        error = np.abs(a[finite] - b[finite]).max(initial=0)
        worst = max(worst, float(error / np.abs(b[finite]).max(initial=1)))
    return worst
