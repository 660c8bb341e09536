"""popart.GraphTransformer: edits of a whole model."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from popart._errors import popart_exception
from popart._protos import graphs_in, is_onnx, load_model, reads, tensors_in, to_array, to_tensor
from recurra._model import ModelLike

_TYPE_ATTRIBUTES = ("to", "dtype")
_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def _keep(entries: Any, wanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(entries))):
        if not wanted(entries[index]):
            del entries[index]


class GraphTransformer:
    """Takes a path or bytes, and gives the edited model as bytes."""

    def __init__(self, modelProtoOrFilename: ModelLike) -> None:
        self._model = load_model(modelProtoOrFilename)

    def getModelProto(self) -> bytes:
        return bytes(self._model.SerializeToString())

    def _convert(self, old: int, new: int, clip: bool = False) -> None:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(new)
        for tensor in tensors_in(self._model.graph):
            if tensor.data_type != old:
                continue
            array = to_array(tensor)
            if old == TensorProto.INT64:
                limited = array.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
                if not clip and (limited != array).any():
                    raise popart_exception(f"{tensor.name!r} exceeds INT32. Give clip=True.")
                array = limited
            tensor.CopyFrom(to_tensor(np.asarray(array, dtype), tensor.name))
        for graph in graphs_in(self._model.graph):
            for attribute in (attribute for node in graph.node for attribute in node.attribute):
                if attribute.name in _TYPE_ATTRIBUTES and attribute.i == old:
                    attribute.i = new
            for value in (*graph.input, *graph.output, *graph.value_info):
                if value.type.tensor_type.elem_type == old:
                    value.type.tensor_type.elem_type = new

    _converting = functools.partial(functools.partialmethod, _convert)
    convertBFloats16ToFloat32 = _converting(TensorProto.BFLOAT16, TensorProto.FLOAT)
    convertDoublesToFloats = _converting(TensorProto.DOUBLE, TensorProto.FLOAT)
    convertDoublesToHalfs = _converting(TensorProto.DOUBLE, TensorProto.FLOAT16)
    convertFloatsToHalfs = _converting(TensorProto.FLOAT, TensorProto.FLOAT16)
    convertINT8ToINT32 = _converting(TensorProto.INT8, TensorProto.INT32)
    convertINT16ToINT32 = _converting(TensorProto.INT16, TensorProto.INT32)
    convertINT64ToINT32 = _converting(TensorProto.INT64, TensorProto.INT32)
    convertUINT8ToINT32 = _converting(TensorProto.UINT8, TensorProto.INT32)
    convertUINT16ToINT32 = _converting(TensorProto.UINT16, TensorProto.INT32)

    def convertInitializersToConstants(self, ids: Iterable[str]) -> None:
        """Such tensors are never trained."""
        graph, chosen = self._model.graph, set(ids)
        for id in chosen - {tensor.name for tensor in graph.initializer}:
            raise popart_exception(f"{id!r} is no initializer of the model. Check its spelling.")
        nodes = [
            onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
            for tensor in graph.initializer
            if tensor.name in chosen
        ] + [copy.deepcopy(node) for node in graph.node]
        del graph.node[:]
        graph.node.extend(nodes)
        for entries in (graph.initializer, graph.input):
            _keep(entries, lambda entry: entry.name not in chosen)

    def convertAllFixedPointInitializersToConstants(self) -> None:
        tensors = self._model.graph.initializer
        self.convertInitializersToConstants(t.name for t in tensors if t.data_type not in _FLOATS)

    def removeUnusedInputs(self) -> None:
        graph = self._model.graph
        used = {name for node in graph.node for name in reads(node)}
        used |= {value.name for value in graph.output}
        for entries in (graph.initializer, graph.input):
            _keep(entries, lambda entry: entry.name in used)

    def prepareNodesForTraining(self) -> None:
        """Gives each batch normalization the outputs that make it gather statistics."""
        for node in self._model.graph.node:
            if is_onnx(node, "BatchNormalization"):
                node.output.extend([f"{node.output[0]}/{n}" for n in range(len(node.output), 5)])

    def saveInitializersExternally(self, ids: Iterable[str], filename: str) -> None:
        """No effect: the weights stay in the model."""
