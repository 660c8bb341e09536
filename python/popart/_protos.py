"""Reading, walking and writing ONNX messages."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import onnx

from popart._errors import engine_errors, popart_exception
from popart._tensors import Array
from recurra import _core
from recurra._model import ModelLike, model_source

GRAPHCORE = "ai.graphcore"
ENGINE = "recurra"
ONNX_DOMAINS = ("", "ai.onnx")
RECOMPUTE = "__recompute_output_in_backward_pass"


def load_model(model: ModelLike) -> onnx.ModelProto:
    """Reads a path or bytes."""
    with engine_errors():
        source = model_source(model)
    place = repr(source) if isinstance(source, str) else "the given bytes"
    try:
        if isinstance(source, str):
            loaded = onnx.load(source, format="protobuf")
        else:
            loaded = onnx.load_model_from_string(source)
    except Exception as error:  # onnx and protobuf share no base class.
        raise popart_exception(f"Failed to load an ONNX model from {place}: {error}") from None
    if not loaded.HasField("graph") or onnx_opset(loaded) is None:
        raise popart_exception(
            f"Failed to load an ONNX model from {place}: it has no graph or no opset. "
            "Export it again."
        )
    return loaded


def save_model(model: onnx.ModelProto, path: str | os.PathLike[str]) -> None:
    """Replaces the file at once, so that a failed write leaves the old one whole."""
    with engine_errors():
        _core.write_file(path, model.SerializeToString())


def onnx_opset(model: onnx.ModelProto) -> int | None:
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


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and every name that its subgraphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from reads(inner)


def describe(node: onnx.NodeProto) -> str:
    """Names a node in a message."""
    if node.name or not node.output:
        return f"{node.op_type} node {node.name!r}"
    return f"{node.op_type} node that makes {node.output[0]!r}"
