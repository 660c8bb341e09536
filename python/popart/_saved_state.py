"""The optimizer's state in a saved model.

It goes in `training_info`, which runtimes pass over, so the model's own graph gains nothing.
"""

from __future__ import annotations

import numpy as np
import onnx

from popart._engine import OptimizerState
from popart._protos import to_array

_STEPS = "Step___"
_MOMENTS = ("Accl1___", "Accl2___", "Accl3___")


def _graph_name(family: str) -> str:
    return f"popart.{family}"


def write_state(model: onnx.ModelProto, family: str, state: OptimizerState) -> None:
    """Replaces whatever state the model holds."""
    del model.training_info[:]
    tensors = []
    for name, (steps, moments) in state.items():
        if moments:
            arrays = [np.array(steps, np.int64), *moments]
            for prefix, array in zip((_STEPS, *_MOMENTS), arrays, strict=False):
                tensors.append(onnx.numpy_helper.from_array(array, prefix + name))
    if tensors:
        graph = onnx.GraphProto(name=_graph_name(family), initializer=tensors)
        model.training_info.add(algorithm=graph)


def read_state(model: onnx.ModelProto, family: str) -> OptimizerState:
    """Empty unless an optimizer of this family wrote it."""
    arrays = {
        tensor.name: to_array(tensor)
        for info in model.training_info
        if info.algorithm.name == _graph_name(family)
        for tensor in info.algorithm.initializer
    }
    state = {}
    for key, steps in arrays.items():
        if key.startswith(_STEPS) and steps.shape == () and steps.dtype == np.int64:
            name = key.removeprefix(_STEPS)
            keys = [prefix + name for prefix in _MOMENTS]
            state[name] = (int(steps), [arrays[key] for key in keys if key in arrays])
    return state
