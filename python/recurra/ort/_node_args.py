"""The types and shapes of a session's inputs and outputs, as ONNX Runtime reports them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from recurra import _core
from recurra._session import declared_type_name, onnx_type_name
from recurra.ort._model import Model, tensors_of
from recurra.ort._values import DTYPES

if TYPE_CHECKING:
    from onnx import GraphProto, ValueInfoProto

Dims: TypeAlias = list[int | str | None]


class NodeArg:
    """An input or an output."""

    def __init__(self, name: str, find: Callable[[], tuple[str, Dims]]) -> None:
        self.name = name
        self._find = find

    @property
    def type(self) -> str:
        """Such as "tensor(float)"."""
        return self._find()[0]

    @property
    def shape(self) -> Dims:
        """An open dimension is its name, or None."""
        return list(self._find()[1])

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def _declared(info: _core.TensorInfo) -> tuple[str, Dims]:
    return declared_type_name(info), info.shape


def _type_of(info: ValueInfoProto) -> str:
    return onnx_type_name(DTYPES.get(info.type.tensor_type.elem_type, "undefined"))


def _dims_of(info: ValueInfoProto) -> Dims | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in info.type.tensor_type.shape.dim
    ]


def _merge(declared: Dims | None, inferred: Dims | None) -> Dims:
    if declared is None or inferred is None:
        return declared or inferred or []
    if len(declared) != len(inferred):
        return []
    pairs = list(zip(declared, inferred, strict=True))
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        return [a if a == b else None for a, b in pairs]
    return [b if isinstance(b, int) or a is None else a for a, b in pairs]


def _fold_constants(graph: GraphProto, engine: _core.Session) -> None:
    """ONNX's inference reads pads and sizes only from constants, and computes none."""
    from onnx import helper, numpy_helper

    constants = engine.short_constants()
    for node in graph.node:
        if len(node.output) == 1 and node.output[0] in constants:
            value = numpy_helper.from_array(constants[node.output[0]])
            node.CopyFrom(helper.make_node("Constant", [], list(node.output), value=value))


def _infer_outputs(engine: _core.Session, model: Model) -> dict[str, tuple[str, Dims]]:
    """Empty if that cannot be done."""
    from onnx import checker, shape_inference

    if not model.is_readable():
        return {}
    proto = model.parse()
    for tensor in tensors_of(proto):
        if tensor.data_type not in (6, 7) and tensor.ByteSize() > 1024:  # No shape is among them.
            tensor.ClearField("raw_data")
    graph = proto.graph
    _fold_constants(graph, engine)
    declared = {info.name: _dims_of(info) for info in graph.output}
    given = [*graph.input, *graph.output, *graph.value_info]
    names = {dim for info in given for dim in _dims_of(info) or ()}
    for info in graph.output:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    try:
        outputs = shape_inference.infer_shapes(proto, data_prop=True).graph.output
    except (shape_inference.InferenceError, checker.ValidationError):
        return {}
    found, planned = {}, {}
    with contextlib.suppress(_core.Error):  # The first call reports it.
        planned = engine.fixed_output_shapes()
    for info in outputs:
        if info.type.HasField("optional_type"):
            continue
        dims = (
            list[int | str | None](planned[info.name]) if info.name in planned else _dims_of(info)
        )
        if dims is not None:  # Inference makes up names for what it does not know.
            dims = [dim if isinstance(dim, int) or dim in names else None for dim in dims]
        found[info.name] = _type_of(info), _merge(declared[info.name], dims)
    return found


def describe_inputs(engine: _core.Session) -> list[NodeArg]:
    return [NodeArg(info.name, functools.partial(_declared, info)) for info in engine.inputs]


def describe_outputs(engine: _core.Session, model: Model) -> list[NodeArg]:
    """Most programs read only the names, so the shapes are inferred when one is asked for."""
    inferred = functools.cache(functools.partial(_infer_outputs, engine, model))

    def find(info: _core.TensorInfo) -> tuple[str, Dims]:
        return inferred().get(info.name) or _declared(info)

    return [NodeArg(info.name, functools.partial(find, info)) for info in engine.outputs]


def describe_default_inputs(engine: _core.Session, model: Model) -> list[NodeArg]:
    @functools.cache
    def declared() -> dict[str, tuple[str, Dims]]:
        return {x.name: (_type_of(x), _dims_of(x) or []) for x in model.parse().graph.input}

    def find(name: str) -> tuple[str, Dims]:
        return declared()[name]

    return [NodeArg(name, functools.partial(find, name)) for name in engine.default_inputs]
