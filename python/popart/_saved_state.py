"""The optimizer's state in a saved model.

Recurra's goes in `training_info`, which runtimes pass over, so the model's own graph gains nothing.
PopART's is among the initializers, each tensor under a prefix and its weight's id.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Container
from typing import TypeAlias

import numpy as np
import onnx

import recurra
from popart._engine import OptimizerState
from popart._protos import reads, to_array
from popart._tensors import Array

# For each weight, the tensors that PopART has saved of it, by their prefixes.
PopartState: TypeAlias = dict[str, dict[str, Array]]

_STEPS = "Step___"
_MOMENTS = ("Accl1___", "Accl2___", "Accl3___")
_POPART_STATE = re.compile(r"(Accl[123]?|Step|Accum|Counter)___(.*)", re.DOTALL)
_POPART_SCALE = "PreviousLossScaling_"

_BLEND = """
<ir_version: 8, opset_import: ["" : 17]>
blend (double a, double[n] x, double b, double[n] y) => (double[n] sum) {
  ax = Mul(a, x)
  by = Mul(b, y)
  sum = Add(ax, by)
}
"""


@functools.cache
def _blender() -> recurra.Session:
    return recurra.Session(onnx.parser.parse_model(_BLEND))


def blend(a: float, x: Array, b: float = 0, y: Array | None = None) -> Array:
    """a x + b y, which takes PopART's scaling out of its state."""
    other = np.zeros_like(x) if y is None else y
    feeds = {
        "a": np.array(a, float),
        "x": x.reshape(-1),
        "b": np.array(b, float),
        "y": other.reshape(-1),
    }
    return np.reshape(_blender().run(None, feeds)[0], x.shape)


def _is_popart_state(id: str, weights: Container[str]) -> bool:
    match = _POPART_STATE.fullmatch(id)
    return match[2] in weights if match else id.startswith(_POPART_SCALE)


def take_popart_state(model: onnx.ModelProto) -> PopartState:
    """Moves PopART's state out of the model."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    ids = {id for id in weights if _is_popart_state(id, weights)}
    ids -= {name for node in graph.node for name in reads(node)} if ids else set()
    state: PopartState = {}
    scale = {}
    for tensor in graph.initializer:
        if tensor.name in ids and (match := _POPART_STATE.fullmatch(tensor.name)):
            state.setdefault(match[2], {})[match[1]] = to_array(tensor)
        elif tensor.name in ids:
            scale["PreviousLossScaling"] = to_array(tensor)
    for entries in (graph.initializer, graph.input):
        for index in reversed(range(len(entries))):
            if entries[index].name in ids:
                del entries[index]
    return {id: tensors | scale for id, tensors in state.items()}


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
