"""`builder.aiOnnx`: a method for each op of the engine, made from its ONNX schema."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from popart._errors import UnknownName, WrongArguments, popart_exception, suggestion
from popart._graph_maker import GraphMaker
from popart._protos import attribute_value
from popart._tensors import DataType, onnx_type
from recurra import _core

OPSETS = range(7, min(_core.NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1)

_KEYWORDS = ("And", "If", "Not", "Or", "Xor")
# Opset 13 changed the meaning of these ops' `axis`.
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_ELEMENT_TYPE_ATTRIBUTES = ("to", "dtype")


@functools.cache
def _op_types() -> dict[str, str]:
    """The ops, by the names of their methods."""
    types = ["Constant", *(op.type for op in _core.op_table() if not op.internal)]
    return {("logical_" if name in _KEYWORDS else "") + name.lower(): name for name in types}


def find_schema(op_type: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


def _default(schema: OpSchema, name: str) -> object:
    default = schema.attributes[name].default_value
    return attribute_value(default) if default.type else None


@functools.cache
def _compatible_opsets(op_type: str, opset: int, written: frozenset[str]) -> frozenset[int]:
    """The opsets in which a node with these attributes means what it means in `opset`."""
    own = onnx.defs.get_schema(op_type, opset)

    def agrees(other: OpSchema | None) -> bool:
        if other is None or not written <= other.attributes.keys():
            return False
        if op_type in _SOFTMAXES and (other.since_version < 13) != (own.since_version < 13):
            return False
        shared = own.attributes.keys() & other.attributes.keys()
        return (other.min_input, other.max_input) == (own.min_input, own.max_input) and all(
            _default(own, name) == _default(other, name) for name in shared - written
        )

    return frozenset(version for version in OPSETS if agrees(find_schema(op_type, version)))


@functools.cache
def _signature(op_type: str, opset: int) -> inspect.Signature:
    """PopART's order: inputs, the number of outputs if it varies, then the required attributes and
    the optional ones, each by name."""
    schema = onnx.defs.get_schema(op_type, opset)
    by_place = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    by_name = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [by_place("args")] if schema.max_input else []
    if schema.min_output != schema.max_output:
        parameters.append(by_place("num_outputs", default=None))
    names = sorted(schema.attributes, key=lambda name: (not schema.attributes[name].required, name))
    parameters += [by_place(name, default=None) for name in names if name != "auto_pad"]
    parameters += [by_place("debugContext", default=""), by_name("debugPrefix", default="")]
    if "auto_pad" in names:
        parameters.append(by_name("auto_pad", default=None))
    return inspect.Signature(parameters)


def make_attribute(name: str, value: Any, schema: OpSchema | None) -> onnx.AttributeProto:
    """An attribute of the type that the schema gives it, or else of the value's own."""
    kind = None
    if schema is not None and name in schema.attributes:
        formal: Any = schema.attributes[name].type
        kind = onnx.AttributeProto.AttributeType.Value(formal.name)
    try:
        if kind == onnx.AttributeProto.TENSOR:
            value = onnx.numpy_helper.from_array(np.asarray(value))
        elif kind == onnx.AttributeProto.GRAPH and hasattr(value, "graph_proto"):
            value = value.graph_proto()
        elif kind == onnx.AttributeProto.FLOAT:
            value = float(value)
        elif name in _ELEMENT_TYPE_ATTRIBUTES and isinstance(value, str | DataType):
            value = onnx_type(value)
        elif isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        elif isinstance(value, enum.IntEnum):
            value = int(value)
        if (
            kind is None
            and isinstance(value, Sequence)
            and not isinstance(value, str)
            and not value
        ):
            kind = onnx.AttributeProto.INTS
        return onnx.helper.make_attribute(name, value, attr_type=kind)
    except (TypeError, ValueError) as error:
        raise popart_exception(f"The attribute {name} cannot be {value!r}: {error}") from None


class OnnxOpset:
    """The ops of one version of ai.onnx. One that is newer appears in its first form."""

    def __init__(self, builder: GraphMaker, version: int) -> None:
        self._builder = builder
        self.version = version

    def __dir__(self) -> list[str]:
        return list(_op_types())

    def __getattr__(self, name: str) -> Callable[..., Any]:
        op_type = _op_types().get(name, "")
        for version in range(self.version, OPSETS.stop):
            if find_schema(op_type, version) is not None:
                return functools.partial(self._add, op_type, version)
        hint = suggestion(name, _op_types(), "docs/operators.md lists the ops.")
        raise UnknownName(f"The op aiOnnx.{name} is not supported. {hint}")

    def constant(self, value: Any, *rest: Any, debugContext: object = "", **more: Any) -> str:
        """A tensor that is never trained."""
        # From opset 11 on, PopART has `is_value_sparse` before the name.
        if more.pop("is_value_sparse", False) or any(item is True for item in rest):
            raise popart_exception("Sparse constants are not supported. Give a dense array.")
        name = debugContext or more.pop("debugPrefix", "") or (rest and rest[-1]) or ""
        if more:
            raise popart_exception(f"aiOnnx.constant has no argument {next(iter(more))}.")
        attribute = make_attribute("value", value, find_schema("Constant", self.version))
        return self._builder.add_node("Constant", "", [], 1, [attribute], name)[0]

    def _add(self, op_type: str, version: int, /, *values: Any, **keywords: Any) -> str | list[str]:
        schema = onnx.defs.get_schema(op_type, version)
        signature = _signature(op_type, version)
        try:
            given = signature.bind(*values, **keywords).arguments
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise WrongArguments(
                f"{op_type} in opset {version}: {error}. It takes {names}."
            ) from None
        inputs = given.pop("args", [])
        count = given.pop("num_outputs", None)
        name = given.pop("debugContext", "") or given.pop("debugPrefix", "")
        given.pop("debugPrefix", None)
        count = max(schema.min_output, 1) if count is None else count
        if not isinstance(inputs, str) and not schema.min_input <= len(inputs) <= schema.max_input:
            raise popart_exception(
                f"{op_type} has invalid number of inputs {len(inputs)}. In opset {version} it "
                f"takes from {schema.min_input} to {schema.max_input}."
            )
        if not max(schema.min_output, 1) <= count <= schema.max_output:
            raise popart_exception(
                f"{op_type} has invalid number of outputs {count}. In opset {version} it makes "
                f"from {max(schema.min_output, 1)} to {schema.max_output}."
            )
        attributes = self._attributes(schema, given)
        written = frozenset(attribute.name for attribute in attributes)
        opsets = _compatible_opsets(op_type, version, written)
        outputs = self._builder.add_node(
            op_type, "", inputs, count, attributes, name, opsets=(version, opsets)
        )
        return outputs[0] if schema.max_output == 1 else outputs

    @staticmethod
    def _attributes(schema: OpSchema, given: dict[str, Any]) -> list[onnx.AttributeProto]:
        """Those that are not at their defaults, so that `addNodeAttribute` can add the others."""
        attributes = []
        for name, formal in schema.attributes.items():
            if given.get(name) is None:
                if formal.required:
                    raise popart_exception(f"{schema.name} needs the attribute {name}. Give it.")
                continue
            attribute = make_attribute(name, given[name], schema)
            # A reduction over no axes is not one over all.
            unsaid = [_default(schema, name), *([] if schema.name.startswith("Reduce") else [[]])]
            if formal.required or attribute_value(attribute) not in unsaid:
                attributes.append(attribute)
        return attributes
