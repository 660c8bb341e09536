"""Reading, walking and writing ONNX messages."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from popart._errors import engine_errors, popart_exception
from popart._tensors import Array, onnx_type
from recurra import _core
from recurra._model import ModelLike, model_source

GRAPHCORE = "ai.graphcore"
ENGINE = "recurra"
# ONNX's ops in their newest form, whichever opset the model has.
NEWEST = "recurra.newest"
ONNX_DOMAINS = ("", "ai.onnx")
_NARROW_TYPES = [
    onnx_type(name) for name in ("BOOL", "INT8", "UINT8", "INT16", "UINT16", "FLOAT16", "UINT32")
]
_FLOAT_DATA_TAG = bytes([onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER << 3 | 2])
# Before an input's id, the key of the metadata that says how replicas read it.
STREAM_MODE = "__replicated_stream_mode/"
RECOMPUTE = "__recompute_output_in_backward_pass"


def load_model(model: ModelLike) -> onnx.ModelProto:
    """Reads a path or bytes."""
    with engine_errors():
        source = model_source(model)
    place = repr(source) if isinstance(source, str) else "the given bytes"
    try:
        if isinstance(source, str):
            loaded = onnx.load(source, format="protobuf", load_external_data=False)
            _load_external_data(loaded, Path(source).absolute().parent)
        else:
            loaded = onnx.load_model_from_string(source)
    except Exception as error:  # onnx and protobuf share no base class.
        raise popart_exception(f"Failed to load an ONNX model from {place}: {error}") from None
    if not loaded.HasField("graph") or onnx_opset(loaded) is None:
        raise popart_exception(
            f"Failed to load an ONNX model from {place}: it has no graph or no opset. "
            "Export it again."
        )
    _unpack_narrow_tensors(loaded)
    return loaded


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and all that are inside it."""
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from graphs_in(body)


def tensors_in(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    for part in graphs_in(graph):
        yield from part.initializer
        yield from (a.t for node in part.node for a in node.attribute if a.HasField("t"))


def _unpack_narrow_tensors(model: onnx.ModelProto) -> None:
    """PopART copies narrow elements into a wide field as bytes, where ONNX gives each a number."""
    marks = (attribute.name for node in model.graph.node for attribute in node.attribute)
    is_poparts = "__debug_info_id" in marks
    for tensor in tensors_in(model.graph):
        if tensor.data_type not in _NARROW_TYPES or not (tensor.int32_data or tensor.uint64_data):
            continue
        words = (
            np.array(tensor.int32_data, "<i4")
            if tensor.int32_data
            else np.array(tensor.uint64_data, "<u8")
        )
        count = math.prod(tensor.dims)
        is_half = tensor.data_type == onnx.TensorProto.FLOAT16
        if len(words) < count if is_half else is_poparts:
            size = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)).itemsize
            tensor.raw_data = words.tobytes()[: count * size]
            del tensor.int32_data[:], tensor.uint64_data[:]


def _load_external_data(model: onnx.ModelProto, folder: Path) -> None:
    """PopART records a file's whole path. Only the model's own folder is looked in."""
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location" and not (folder / entry.value.lstrip("/")).exists():
                entry.value = Path(entry.value).name
    onnx.load_external_data_for_model(model, str(folder))


def save_model(model: onnx.ModelProto, path: str | os.PathLike[str]) -> None:
    """Replaces the file at once, so that a failed write leaves the old one whole."""
    with engine_errors():
        _core.write_file(path, model.SerializeToString())


def onnx_opset(model: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    versions = (entry.version for entry in model.opset_import if entry.domain in ONNX_DOMAINS)
    return next(versions, None)


def to_array(tensor: onnx.TensorProto) -> Array:
    """A writable copy of an initializer."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise popart_exception(
            f"The initializer {tensor.name!r} is in another file. Load the model by its path."
        )
    try:
        return onnx.numpy_helper.to_array(tensor).copy()
    except (ValueError, TypeError, KeyError) as error:
        raise popart_exception(
            f"The initializer {tensor.name!r} is malformed ({error}). Export the model again."
        ) from None


def to_tensor(array: Array, name: str) -> onnx.TensorProto:
    """As in PopART, the elements are in `float_data` and its like, where programs look for them."""
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=onnx_type(array.dtype))
    field = {"float32": "float_data", "int32": "int32_data", "int64": "int64_data"}.get(
        array.dtype.name
    )
    if field == "float_data":
        # A packed field of floats is their bytes, which is far quicker to parse than to append to.
        packed = onnx.TensorProto(raw_data=array.astype("<f4").tobytes()).SerializeToString()
        tensor.MergeFromString(_FLOAT_DATA_TAG + packed[1:])
    elif field:
        getattr(tensor, field).extend(array.reshape(-1).tolist())
    else:
        return onnx.numpy_helper.from_array(array, name)
    return tensor


def initializers(model: onnx.ModelProto) -> dict[str, Array]:
    return {tensor.name: to_array(tensor) for tensor in model.graph.initializer}


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    """The value, with text as `str`."""
    if attribute.type == onnx.AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    return onnx.helper.get_attribute_value(attribute)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: attribute_value(attribute) for attribute in node.attribute}


def is_onnx(node: onnx.NodeProto, *op_types: str) -> bool:
    return node.op_type in op_types and node.domain in ONNX_DOMAINS


def is_graphcore(node: onnx.NodeProto, op_type: str) -> bool:
    return node.op_type == op_type and node.domain == GRAPHCORE


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and every name that its subgraphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from reads(inner)


def for_engine(source: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> onnx.ModelProto:
    """A model of lowered nodes, with the opsets and functions that they need, and nothing else."""
    model = onnx.ModelProto(
        ir_version=onnx.IR_VERSION, opset_import=source.opset_import, functions=source.functions
    )
    for domain in sorted({ENGINE, NEWEST} - {entry.domain for entry in model.opset_import}):
        model.opset_import.add(domain=domain, version=1)
    model.graph.node.extend(nodes)
    _define_newest(model.graph, model)
    return model


def _define_newest(graph: onnx.GraphProto, model: onnx.ModelProto) -> None:
    """A function has an opset of its own, and the engine inlines it."""
    for node in graph.node:
        for body in subgraphs(node):
            _define_newest(body, model)
        if node.domain != NEWEST:
            continue
        inner = copy.deepcopy(node)
        inner.domain = inner.name = ""
        inner.input[:] = [name and f"x{index}" for index, name in enumerate(node.input)]
        inner.output[:] = [f"y{index}" for index in range(len(node.output))]
        node.op_type += f"_{len(model.functions)}"
        node.input[:] = list(filter(None, node.input))
        del node.attribute[:]
        model.functions.add(
            domain=NEWEST,
            name=node.op_type,
            input=filter(None, inner.input),
            output=inner.output,
            node=[inner],
            opset_import=[onnx.helper.make_opsetid("", _core.NEWEST_OPSET)],
        )


def describe(node: onnx.NodeProto) -> str:
    """Names a node in a message."""
    if node.name or not node.output:
        return f"{node.op_type} node {node.name!r}"
    return f"{node.op_type} node that makes {node.output[0]!r}"
