"""ONNX's ops, where PopART gives them a meaning of its own or takes more than ONNX does."""

from __future__ import annotations

from typing import Any

import onnx

from popart._expansions.norms import batch_normalization
from popart._expansions.table import Expansion
from popart._protos import attributes, is_onnx, subgraphs
from popart._scope import Scope
from popart._tensors import DataType, ranked_info
from popart._writer import Writer

_MOVES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice")
_BINARY = ("Equal", "Less", "Greater", "Add", "Sub", "Mul")
_OF_ONE_TYPE = {
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Sum",
    "Mean",
    "Max",
    "Min",
    "Clip",
    "PRelu",
    "Concat",
    "Where",
    "MatMul",
    "Gemm",
    "Conv",
    "ConvTranspose",
    "LSTM",
    "GRU",
    "RNN",
}
_MIXED = {DataType.FLOAT16, DataType.FLOAT}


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
    if kind == "ConvTranspose" and "output_shape" in attributes(node):
        return _conv_transpose
    if kind == "Scan" and scope.opset > 8 and _keeps_scanned_axis(node, scope):
        return _scan
    if kind in _BINARY and len(node.input) == 2:
        first, second = (holds_places(name, scope) for name in node.input)
        other = scope.find(node.input[first]) if first != second else None
        if other and other.dataType() is DataType.INT32:
            return _with_places
    if kind in _OF_ONE_TYPE and scope.has_half:
        dtypes = {info.dataType() for name in node.input if name and (info := scope.find(name))}
        if dtypes >= _MIXED:
            return _mixed_precision
    return None


def _settings(w: Writer) -> dict[str, Any]:
    return {name: w.take(name) for name in list(w.attributes)}


def _keeps_scanned_axis(node: onnx.NodeProto, scope: Scope) -> bool:
    """Whether the body declares a slice with the rank of the whole, which ONNX does not allow."""
    bodies, whole = subgraphs(node), scope.find(node.input[-1]) if node.input else None
    part = ranked_info(bodies[0].input[-1]) if bodies and bodies[0].input else None
    return whole is not None and part is not None and whole.rank() == part.rank()


def _scan(w: Writer) -> None:
    """Slices have an axis of size 1 where they were cut, and the outputs are joined on theirs."""
    settings, given = _settings(w), list(w.node.input)
    states = len(given) - settings["num_scan_inputs"]
    axes = settings.get("scan_input_axes") or [0] * len(given[states:])
    axes = settings["scan_input_axes"] = list(map(w.axis, axes, given[states:]))
    lifted = [w.op("Unsqueeze", x, axes=[a + 1]) for x, a in zip(given[states:], axes, strict=True)]
    axes = settings.pop("scan_output_axes", None) or [0] * (len(w.node.output) - states)
    results = w.multiple("Scan", given[:states] + lifted, len(w.node.output), **settings)
    for index, axis in enumerate(axes, states):
        _, *shape = w.info(results[index]).shape()
        place = axis % max(len(shape), 1)
        order = [*range(1, place + 1), 0, *range(place + 1, len(shape) + 1)]
        shape[place : place + 1] = [-1]
        results[index] = w.reshape(w.op("Transpose", results[index], perm=order), shape)
    w.finish(*results)


def _conv_transpose(w: Writer) -> None:
    """Where `output_shape` crops an odd number, the extra one is at the other end than in ONNX."""
    settings, (x, weights, _) = _settings(w), w.inputs(2, 3)
    sizes, taps = w.info(x).shape()[2:], w.info(weights).shape()[2:]
    wanted = settings.pop("output_shape")[-len(sizes) :]
    is_upper = settings.pop("auto_pad", "") == "SAME_UPPER"
    strides, dilations = (settings.get(name, [1] * len(sizes)) for name in ("strides", "dilations"))
    extra = list(settings.get("output_padding", [0] * len(sizes)))
    if {len(values) for values in (taps, wanted, strides, dilations, extra)} != {len(sizes)}:
        raise w.fail(f"the input has {len(sizes)} spatial axes. Give each list one entry for each.")
    before, after = [], []
    for axis, size in enumerate(sizes):
        full = strides[axis] * (size - 1) + dilations[axis] * (taps[axis] - 1) + 1 + extra[axis]
        cropped = max(full - wanted[axis], 0)
        extra[axis] += max(wanted[axis] - full, 0)
        before.append((cropped + is_upper) // 2)
        after.append(cropped - before[-1])
    settings |= {"pads": before + after, "output_padding": extra}
    w.finish(w.op("ConvTranspose", *w.node.input, **settings))


def _reduction_of_no_axes(w: Writer) -> None:
    """An empty list of axes is not all of them."""
    w.take("axes")
    w.take("keepdims", 1)
    lifted = w.op("Unsqueeze", *w.inputs(1), axes=[0])
    w.finish(w.op(w.node.op_type, lifted, axes=[0], keepdims=0))


def _resize(w: Writer) -> None:
    """There is a mode that rounds as PyTorch does, and it is the default in opset 10."""
    given = list(w.node.input)
    settings = _settings(w)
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


def _mixed_precision(w: Writer) -> None:
    """Computes in float32. The result has the type of the first input that is no scalar."""
    floats = {name: w.info(name) for name in w.node.input if name and w.dtype(name) in _MIXED}
    dtype = next((i.dataType() for i in floats.values() if i.nelms() != 1), DataType.FLOAT16)
    wide = [w.cast(name, DataType.FLOAT) if name in floats else name for name in w.node.input]
    results = w.multiple(w.node.op_type, wide, len(w.node.output), **_settings(w))
    w.finish(*(w.cast(result, dtype) for result in results))
