"""ONNX's ops, where PopART gives them a meaning of its own or takes more than ONNX does."""

from __future__ import annotations

import onnx

from popart._expansions.norms import batch_normalization
from popart._expansions.table import Expansion
from popart._protos import attributes, is_onnx
from popart._scope import Scope
from popart._tensors import DataType
from popart._writer import Writer

_MOVES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice")
_BINARY = ("Equal", "Less", "Greater", "Add", "Sub", "Mul")


def holds_places(value: str, scope: Scope) -> bool:
    """Whether these are the positions that a search has found, which PopART has as INT32."""
    while (node := scope.producer(value)) and is_onnx(node, *_MOVES):
        value = node.input[0]
    if node is None:
        return False
    return is_onnx(node, "ArgMax", "ArgMin") or (is_onnx(node, "TopK") and value != node.output[0])


def find_difference(node: onnx.NodeProto, scope: Scope) -> Expansion | None:
    """The expansion of an ONNX node, if it needs one."""
    kind = node.op_type
    if kind == "BatchNormalization" and len(node.output) > 1:
        return batch_normalization
    if kind.startswith("Reduce") and attributes(node).get("axes") == []:
        return _reduction_of_no_axes
    if kind == "Resize" and (
        scope.opset == 10 or attributes(node).get("nearest_mode") == "pytorch"
    ):
        return _resize
    if kind == "OneHot" and len(node.input) == 3 and not scope.is_constant(node.input[2]):
        return _one_hot
    if kind in ("Scatter", "ScatterElements") and scope.opset < 13 and len(node.input) == 3:
        indices, updates = (scope.find(name) for name in node.input[1:])
        if (
            indices
            and updates
            and indices.rank() == updates.rank()
            and 0 < indices.nelms() < updates.nelms()
        ):
            return _scatter
    if kind in _BINARY and len(node.input) == 2:
        if holds_places(node.input[0], scope) != holds_places(node.input[1], scope):
            other = scope.find(node.input[holds_places(node.input[0], scope)])
            return _with_places if other and other.dataType() is DataType.INT32 else None
        if kind == "Mul" and scope.has_half:
            first, second = (scope.find(name) for name in node.input)
            if first and second and first.nelms() == 1 and second.dataType() is DataType.FLOAT16:
                return _scaled_half if first.dataType() is DataType.FLOAT else None
    return None


def _reduction_of_no_axes(w: Writer) -> None:
    """An empty list of axes is not all of them."""
    w.take("axes")
    w.take("keepdims", 1)
    lifted = w.op("Unsqueeze", *w.inputs(1), axes=[0])
    w.finish(w.op(w.node.op_type, lifted, axes=[0], keepdims=0))


def _resize(w: Writer) -> None:
    """There is a mode that rounds as PyTorch does, and it is the default in opset 10."""
    given = list(w.node.input)
    settings = {name: w.take(name) for name in list(w.attributes)}
    if settings.get("nearest_mode", "pytorch") == "pytorch":
        settings |= {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    w.finish(
        *w.newest("Resize", [given[0], "", *given[1:]] if w.opset == 10 else given, 1, **settings)
    )


def _one_hot(w: Writer) -> None:
    """The two values have a gradient."""
    indices, depth, values = w.inputs(3)
    hot = w.op("OneHot", indices, depth, w.ints([0, 1]), axis=w.take("axis", -1))
    off, on = (w.op("Gather", values, w.ints(index)) for index in (0, 1))
    w.finish(w.op("Where", w.cast(hot, DataType.BOOL), on, off))


def _scatter(w: Writer) -> None:
    """As in PyTorch, the updates may be more than the indices."""
    data, indices, updates = w.inputs(3)
    shape = w.info(indices).shape()
    used = w.op("Slice", updates, starts=[0] * len(shape), ends=shape)
    w.finish(w.op("ScatterElements", data, indices, used, axis=w.take("axis", 0)))


def _with_places(w: Writer) -> None:
    w.finish(w.op(w.node.op_type, *(w.cast(value, DataType.INT32) for value in w.inputs(2))))


def _scaled_half(w: Writer) -> None:
    """A float32 scalar times float16 is float16."""
    factor, x = w.inputs(2)
    w.finish(w.cast(w.op("Mul", factor, w.cast(x, DataType.FLOAT)), DataType.FLOAT16))
