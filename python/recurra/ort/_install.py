"""Making `import onnxruntime` give `recurra.ort`."""

from __future__ import annotations

import importlib
import sys
import warnings
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

STAND_IN_FOLDER = str(Path(__file__).with_name("_path"))

# Parts of ONNX Runtime that are plain Python, and run models through the API that is replaced.
_TOOLS = ("backend", "datasets", "quantization", "tools", "transformers")
_INNER_MODULES = ("_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state")


def install() -> None:
    """From here on, `import onnxruntime` gives `recurra.ort`, whether or not the former is there.

    That holds in the children that `multiprocessing` starts too. Call it before importing the
    packages that use ONNX Runtime.
    """
    from recurra.ort._distribution import DistributionFinder

    ort = sys.modules["recurra.ort"]
    if sys.modules.get("onnxruntime") is ort:
        return
    if sys.modules.get("onnxruntime") is not None:
        warnings.warn(
            "onnxruntime has been imported already, and the modules that did so go on using it. "
            "Call recurra.ort.install() before importing them.",
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    sys.modules["onnxruntime"] = ort
    sys.modules["onnxruntime.capi"] = ort.capi
    for name in _INNER_MODULES:
        sys.modules[f"onnxruntime.capi.{name}"] = getattr(ort.capi, name)

    real = PathFinder.find_spec("onnxruntime", [p for p in sys.path if p != STAND_IN_FOLDER])
    ort.__path__ = [ort.__path__[0], *((real and real.submodule_search_locations) or ())]
    if STAND_IN_FOLDER not in sys.path:
        sys.path.insert(1, STAND_IN_FOLDER)
    if not any(isinstance(finder, DistributionFinder) for finder in sys.meta_path):
        sys.meta_path.append(DistributionFinder())


def import_tool(name: str) -> ModuleType:
    """For `from onnxruntime import quantization`, which else imports it under a second name."""
    ort = sys.modules["recurra.ort"]
    if name in _TOOLS and sys.modules.get("onnxruntime") is ort and len(ort.__path__) > 1:
        return importlib.import_module(f"onnxruntime.{name}")
    raise AttributeError(f"module 'recurra.ort' has no attribute {name!r}")
