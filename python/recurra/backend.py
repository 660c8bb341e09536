"""Recurra as an ONNX backend: `recurra.backend.prepare(model).run(inputs)`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from recurra import _core
from recurra._core import Error
from recurra._model import ModelLike
from recurra._session import Session

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_ELEMENT_TYPES = frozenset(
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code))
    for code in ("?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
)
# The attributes by which an op names the element type of a result.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "softmax_precision")


class BackendRep(base.BackendRep):
    """A loaded model."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._input_names = [info.name for info in session.get_inputs()]
        self._outputs = base.namedtupledict(
            "Outputs", [info.name for info in session.get_outputs()]
        )

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Gives the outputs, which index by position and by name.

        Args:
            inputs: A dict by name, a list in the model's order, or the only input's array.
        """
        if kwargs:
            raise Error(f"run takes no options, and got {', '.join(kwargs)}. Give them to prepare.")
        return self._outputs(*self._session.run(None, _by_name(self._input_names, inputs)))


class Backend(base.Backend):
    """Runs models on the CPU."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """True of "CPU" alone."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the engine has all of the model's ops and element types."""
        types = [op.type for op in _core.op_table() if not op.internal] + _core.lowered_ops()
        parts = [name.rpartition(".") for name in types]
        known = {(domain, op_type) for domain, _, op_type in parts}
        known |= {("ai.onnx", op_type) for domain, op_type in known if not domain}
        known |= {(function.domain, function.name) for function in model.functions}
        bodies = [model.graph.node, *(function.node for function in model.functions)]
        nodes = [node for body in bodies for node in _nested_nodes(body)]
        return (
            cls.supports_device(device)
            and all((node.domain, node.op_type) in known for node in nodes)
            and _ELEMENT_TYPES.issuperset(_element_types(model.graph, nodes))
        )

    @classmethod
    def prepare(cls, model: ModelLike, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Loads a model. The keyword arguments are those of `recurra.Session`."""
        if not cls.supports_device(device):
            raise Error(f'The device is {device!r}. Recurra runs on "CPU" only.')
        # ONNX's test runner hands a case's tolerances to the backend as well.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(Session(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at the newest opset unless `opset_version` names another.

        The engine finds the outputs' types itself, and has no need of `outputs_info`.
        """
        opset = kwargs.pop("opset_version", _core.NEWEST_OPSET)
        given = _by_name([name for name in node.input if name], inputs)
        feeds = {name: np.asarray(value) for name, value in given.items()}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_tensor_value_info(
                    name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
                )
                for name, value in feeds.items()
            ],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        return cls.prepare(model, device, **kwargs).run(feeds)


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise Error(f"Got {len(values)} inputs. Give one for each of {list(names)}.")
    return dict(zip(names, values, strict=True))


def _nested_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nested_nodes(attribute.g.node)


def _element_types(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> Iterator[int]:
    """A sequence or a map that enters or leaves the model counts as the undefined type."""
    attributes = [attribute for node in nodes for attribute in node.attribute]
    for each in (graph, *(attribute.g for attribute in attributes)):
        for value in (*each.input, *each.output):
            kind = value.type.WhichOneof("value")
            declared = value.type.optional_type.elem_type if kind == "optional_type" else value.type
            if kind == "tensor_type" or (kind and each is graph):
                yield declared.tensor_type.elem_type
        yield from (tensor.data_type for tensor in each.initializer)
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t.data_type
        elif attribute.name in _TYPE_ATTRIBUTES and not attribute.ref_attr_name:
            yield attribute.i


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
