"""A graph as it grows, which can tell the type of any value in it."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

from popart._errors import engine_errors, popart_exception
from popart._protos import for_engine, is_onnx, onnx_opset, reads
from popart._tensors import DataType, TensorInfo, declared_info, ranked_info, value_info
from recurra import _core

_HALF = onnx.TensorProto.FLOAT16
_MOST_SHAPE_ELEMENTS = 64


def _is_data(info: TensorInfo) -> bool:
    """Whether the elements are taken to decide no shape, so that the type can stand in for them."""
    is_matrix = info.rank() > 1 and info.data_type_lcase().startswith("float")
    return is_matrix or info.nelms() > _MOST_SHAPE_ELEMENTS


class Scope:
    """The inputs, initializers and nodes of one graph, with those of the graphs around it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.opset = onnx_opset(model) or 0
        # Whether any value is float16.
        self.has_half = False
        self.nodes: list[onnx.NodeProto] = []
        # For a result of control flow, the values that it may turn out to be.
        self.sources: dict[str, list[tuple[Scope, str]]] = {}
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._initializers: dict[str, onnx.TensorProto] = {}
        self._producers: dict[str, tuple[int, onnx.NodeProto]] = {}
        self._infos: dict[str, TensorInfo] = {}

    def nested(self) -> Scope:
        """The scope of a subgraph."""
        inner = Scope(self.model)
        inner.sources = dict(self.sources)
        inner._inputs = dict(self._inputs)
        inner._initializers = dict(self._initializers)
        inner._producers = dict(self._producers)
        inner._infos = dict(self._infos)
        inner.has_half = self.has_half
        return inner

    def declare(
        self, inputs: Iterable[onnx.ValueInfoProto], initializers: Iterable[onnx.TensorProto]
    ) -> None:
        for value in inputs:
            self._inputs[value.name] = value
            if info := declared_info(value):
                self._infos[value.name] = info
                self.has_half |= info.dataType() is DataType.FLOAT16
        for tensor in initializers:
            self._initializers[tensor.name] = tensor
            dtype = onnx.TensorProto.DataType.Name(tensor.data_type)
            self._infos[tensor.name] = TensorInfo(dtype, tensor.dims)
            self.has_half |= dtype == "FLOAT16"

    def add(self, node: onnx.NodeProto) -> None:
        self.nodes.append(node)
        self.has_half |= any(
            _HALF in (attribute.t.data_type, attribute.name in ("to", "dtype") and attribute.i)
            for attribute in node.attribute
        )
        order = len(self._producers)
        self._producers.update((output, (order, node)) for output in node.output if output)

    def producer(self, name: str) -> onnx.NodeProto | None:
        return self._producers.get(name, (0, None))[1]

    def is_constant(self, name: str) -> bool:
        node = self.producer(name)
        return node is not None and is_onnx(node, "Constant")

    def find(self, name: str) -> TensorInfo | None:
        """The value's type, if that can be told."""
        try:
            return self.info(name)
        except popart_exception:
            return None

    def __contains__(self, name: object) -> bool:
        return name in self._producers or name in self._inputs or name in self._initializers

    def info(self, name: str) -> TensorInfo:
        """The value's type. A size that is open, or that depends on data, is -1."""
        if name not in self:
            raise popart_exception(f"The tensor {name!r} is not in the model. Check its spelling.")
        if name in self._infos:
            return self._infos[name]
        # The engine plans up to the first branch that data decides, and again from its results.
        for from_results in (False, True) if self.sources else (False,):
            query = self._ancestry(name, from_results)
            if all(declared_info(value) for value in query.graph.input):
                with engine_errors():
                    for found, (dtype, shape) in _core.tensor_types(query.SerializeToString()):
                        if found in self:
                            self._infos[found] = TensorInfo(dtype, shape)
            if name in self._infos:
                return self._infos[name]
        return self._with_open_sizes(query, name)

    def _agreed_info(self, name: str) -> TensorInfo | None:
        """The type of a result of control flow, if it is the same whichever way that goes."""
        infos = [scope.find(value) for scope, value in self.sources.get(name, ())]
        return infos[0] if infos and all(info == infos[0] for info in infos) else None

    def _ancestry(self, name: str, from_results: bool) -> onnx.ModelProto:
        """The least model that decides the type of `name`."""
        graph = onnx.GraphProto()
        nodes, stand_ins = {}, {}
        pending, seen = [name], {name}
        while pending:
            value = pending.pop()
            info = self._infos.get(value)
            order, node = self._producers.get(value, (0, None))
            if (info and _is_data(info)) or (from_results and (info := self._agreed_info(value))):
                stand_ins[value] = info
            elif node is not None:
                nodes[order] = node
                new = {read for read in reads(node) if read in self} - seen
                seen |= new
                pending += new
            elif value in self._initializers:
                graph.initializer.append(self._initializers[value])
            else:
                graph.input.append(self._inputs[value])
        made = {output for node in nodes.values() for output in node.output}
        graph.input.extend(
            value_info(*entry) for entry in stand_ins.items() if entry[0] not in made
        )
        graph.output.add(name=name)
        query = for_engine(self.model, (nodes[order] for order in sorted(nodes)))
        query.graph.MergeFrom(graph)
        return query

    @staticmethod
    def _with_open_sizes(query: onnx.ModelProto, name: str) -> TensorInfo:
        """For a size that is open or that data decides, which PopART and plans cannot have."""
        graph = onnx.shape_inference.infer_shapes(query, data_prop=True).graph
        for value in (*graph.input, *graph.value_info, *graph.output):
            if value.name == name and (info := ranked_info(value)):
                return info
        raise popart_exception(
            f"The type of {name!r} is unknown. Give the inputs before it types and fixed shapes."
        )
