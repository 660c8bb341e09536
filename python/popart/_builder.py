"""Building and editing ONNX models."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from popart._annotations import NodeAnnotations
from popart._calls import CUSTOM_OPS, drop_outer_inputs
from popart._draft import PRODUCER, Draft, least_ir_version
from popart._enums import ReplicatedStreamMode
from popart._errors import UnknownName, popart_exception
from popart._graphcore import GraphcoreOpset
from popart._lowering import Lowering, missing_op
from popart._opsets import OPSETS, OnnxOpset, make_attribute
from popart._protos import GRAPHCORE, ONNX_DOMAINS, STREAM_MODE, load_model, save_model, to_tensor
from popart._scope import Scope
from popart._settings import InputSettings, VariableSettings
from popart._tensors import DataType, TensorInfo, data_type, value_info
from recurra import __version__
from recurra._model import ModelLike

defaultAiOnnxOpset = 10


def _checked_opset(version: object) -> int:
    if not isinstance(version, int) or version not in OPSETS:
        raise popart_exception(
            f"The opset {version!r} of ai.onnx is not supported. Give {OPSETS[0]} to {OPSETS[-1]}."
        )
    return version


def _empty_model(opsets: Mapping[str, int]) -> onnx.ModelProto:
    version = defaultAiOnnxOpset
    for domain, given in opsets.items():
        if domain in ONNX_DOMAINS:
            version = _checked_opset(given)
        elif domain not in (GRAPHCORE, "ai.onnx.ml") or given != 1:
            raise popart_exception(
                f"The opset {given!r} of {domain!r} is not supported. Give ai.onnx, or version 1 "
                f"of {GRAPHCORE}."
            )
    model = onnx.ModelProto(
        ir_version=least_ir_version(version), producer_name=PRODUCER, producer_version=__version__
    )
    model.opset_import.add(domain="", version=version)
    model.graph.name = "maingraph"
    return model


class Builder(NodeAnnotations):
    """Makes a model, or adds to one given as a path or as bytes. Tensor ids are strings.

    Ops are methods of `aiOnnx`, `aiOnnxOpset7` and later, and `aiGraphcore`.
    """

    def __init__(
        self,
        modelProtoOrFilename: ModelLike | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> None:
        if modelProtoOrFilename is None:
            model = _empty_model(opsets or {})
        else:
            model = load_model(modelProtoOrFilename)
        self._open(Draft(model), model.graph, None)

    def _open(self, draft: Draft, graph: onnx.GraphProto, parent: Builder | None) -> None:
        self._draft = draft
        self._graph = graph
        self._parent = parent
        self._sources = {value.name for value in (*graph.input, *graph.initializer)}
        self._producers = {output: node for node in graph.node for output in node.output}
        self._lowering: Lowering | None = None
        self.aiOnnx: OnnxOpset = OnnxOpset(self, parent.aiOnnx.version if parent else draft.opset)
        self.aiGraphcore = self.aiGraphcoreOpset1 = GraphcoreOpset(self)

    def __getattr__(self, name: str) -> OnnxOpset:
        version = name.removeprefix("aiOnnxOpset")
        if not version.isdecimal():
            raise UnknownName(f"Builder.{name} is not supported. See docs/porting.md.")
        if int(version) not in OPSETS:
            raise UnknownName(f"{name} is not supported. Use opset {OPSETS[0]} to {OPSETS[-1]}.")
        return OnnxOpset(self, int(version))

    # Tensors.

    def addInputTensor(
        self,
        tensorInfo: TensorInfo | str | DataType | None = None,
        *rest: Any,
        shape: Sequence[int] | None = None,
        settings: InputSettings | None = None,
        debugContext: object = "",
        name: object = "",
        dataType: str | DataType | None = None,
    ) -> str:
        """Takes a TensorInfo, or an element type and a shape; then perhaps settings and a name."""
        given = list(rest)
        if not isinstance(tensorInfo, TensorInfo):
            if shape is None and given and not isinstance(given[0], str):
                shape = given.pop(0)
            tensorInfo = TensorInfo(
                data_type(dataType if tensorInfo is None else tensorInfo), shape
            )
        if given and isinstance(given[0], InputSettings):
            settings = given.pop(0)
        id = self._new_source(name or debugContext or next(filter(None, given), ""), "input")
        self._graph.input.append(value_info(id, tensorInfo))
        if settings and settings.replicatedStreamMode() is ReplicatedStreamMode.Broadcast:
            self._draft.model.metadata_props.add(key=STREAM_MODE + id, value="1")
        return id

    def addUntypedInputTensor(self, debugContext: object = "") -> str:
        """An input of a subgraph, which takes the type of what it is called with."""
        id = self._new_source(debugContext, "input")
        self._graph.input.add(name=id)
        return id

    def addInitializedInputTensor(
        self,
        initVal: ArrayLike,
        *rest: object,
        variableSettings: VariableSettings | None = None,
        debugContext: object = "",
        name: object = "",
    ) -> str:
        """A weight, which starts as a copy of the array. VariableSettings and a name may follow."""
        names = [name, debugContext, *(r for r in rest if not isinstance(r, VariableSettings))]
        if self._parent is not None:
            return self._parent.addInitializedInputTensor(initVal, *names)
        array = np.asarray(initVal)
        info = TensorInfo(array)
        id = self._new_source(next(filter(None, names), ""), "init_input")
        self._graph.input.append(value_info(id, info))
        self._graph.initializer.append(to_tensor(array, id))
        return id

    def addInputTensorFromParentGraph(self, tensorId: str) -> None:
        """A subgraph sees all of its parent's tensors. A call may pass this one, or leave it."""
        if self._parent is None or tensorId not in self._parent:
            raise popart_exception(
                f"Failed to add unrecognised Tensor {tensorId!r} from higher scope. Give an id "
                "that a parent of this builder returned."
            )
        self._graph.input.add(name=tensorId)

    def addOutputTensor(self, outputName: str) -> None:
        self._require(outputName)
        self._graph.output.add(name=outputName)

    def _new_source(self, name: object, default: str) -> str:
        id = self._draft.new_id(str(name) or default)
        self._sources.add(id)
        return id

    def __contains__(self, id: object) -> bool:
        """Whether the tensor is in this graph, or in one around it."""
        if not isinstance(id, str):
            return False
        is_outer = self._parent is not None and id in self._parent
        return id in self._sources or id in self._producers or is_outer

    def _require(self, id: object) -> None:
        if id not in self:
            raise popart_exception(f"Unknown tensor {id!r}. Give an id that this builder returned.")

    # Nodes.

    def add_node(
        self,
        op_type: str,
        domain: str,
        inputs: Sequence[str],
        outputs: int,
        attributes: Iterable[onnx.AttributeProto],
        name: object,
        opsets: tuple[int, frozenset[int]] | None = None,
    ) -> list[str]:
        """For the opsets' methods. `opsets` is the version asked for, and those that agree."""
        if isinstance(inputs, str):
            raise popart_exception(f"{op_type} takes a list of inputs. Write [{inputs!r}].")
        for id in inputs:
            if not isinstance(id, str) or id:
                self._require(id)
        if opsets is not None:
            self._draft.require_opset(op_type, *opsets)
        if domain:
            self._draft.import_domain(domain)
        ids = [self._draft.new_id(f"{op_type}:{index}") for index in range(outputs)]
        node = self._graph.node.add(op_type=op_type, input=inputs, output=ids, attribute=attributes)
        if domain:
            node.domain = domain
        else:
            drop_outer_inputs(node, self)
        if str(name):
            node.name = self._draft.scoped(str(name))
        if ids and self._draft.placing:
            self._draft.placements[ids[0]] = dict(self._draft.placing)
        node.attribute.extend(
            onnx.helper.make_attribute(*mark) for mark in self._draft.marks.items()
        )
        self._producers.update(dict.fromkeys(ids, node))
        return ids

    def customOp(
        self,
        opName: str,
        opVersion: int,
        domain: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        numOutputs: int = 1,
        name: object = "",
    ) -> list[str]:
        """One of Graphcore's or ONNX's ops by its type, or one that `registerCustomOp` knows."""
        if domain not in (GRAPHCORE, *ONNX_DOMAINS) and (domain, opName) not in CUSTOM_OPS:
            raise popart_exception(missing_op(domain, opName))
        settings = [make_attribute(key, value, None) for key, value in attributes.items()]
        domain = "" if domain in ONNX_DOMAINS else domain
        return self.add_node(opName, domain, inputs, numOutputs, settings, name)

    def aiOnnxOpsetVersion(self, version: int) -> None:
        self.aiOnnx = OnnxOpset(self, _checked_opset(version))

    def reshape_const(
        self, aiOnnx: OnnxOpset, args: Sequence[str], shape: ArrayLike, debugContext: object = ""
    ) -> str:
        sizes = aiOnnx.constant(np.asarray(shape, np.int64))
        return str(aiOnnx.reshape([*args, sizes], debugContext=debugContext))

    def checkpointOutput(self, nodeOutputNames: Iterable[str]) -> list[str]:
        """The same tensors, marked to be kept for the backward pass and never recomputed."""
        marks = ([id] for id in nodeOutputNames)
        return [self.add_node("CheckpointOutput", GRAPHCORE, ids, 1, [], "")[0] for ids in marks]

    def createSubgraphBuilder(self) -> Builder:
        """A builder for the body of a call, a loop or a branch."""
        child = Builder.__new__(Builder)
        child._open(self._draft, onnx.GraphProto(name=self._draft.new_id("subgraph")), self)
        return child

    # Names.

    def pushNameScope(self, name: str) -> None:
        self._draft.name_scopes.append(name)

    def popNameScope(self) -> None:
        if not self._draft.name_scopes:
            raise popart_exception("No name scope is open. Push one first.")
        self._draft.name_scopes.pop()

    @contextlib.contextmanager
    def nameScope(self, name: str) -> Iterator[None]:
        """Puts "name/" before the ids of the tensors that are made inside."""
        self.pushNameScope(name)
        try:
            yield
        finally:
            self.popNameScope()

    def getNameScope(self, name: str = "") -> str:
        return self._draft.scoped(name)

    def setGraphName(self, name: str) -> None:
        self._graph.name = name

    # Queries.

    def getInputTensorIds(self) -> list[str]:
        return [value.name for value in self._graph.input]

    def getOutputTensorIds(self) -> list[str]:
        return [value.name for value in self._graph.output]

    def getValueTensorIds(self) -> list[str]:
        return list(filter(None, self._producers))

    def getTrainableTensorIds(self) -> list[str]:
        return [tensor.name for tensor in self._graph.initializer]

    def isInitializer(self, id: str) -> bool:
        return any(tensor.name == id for tensor in self._graph.initializer)

    def getTensorShape(self, id: str) -> list[int]:
        """A size that the model leaves open is -1."""
        return self._scope().info(id).shape()

    def getTensorDataType(self, id: str) -> DataType:
        return self._scope().info(id).dataType()

    def getTensorDtypeString(self, id: str) -> str:
        return self._scope().info(id).data_type_lcase()

    def _scope(self) -> Scope:
        """The graph in the engine's terms, brought up to date."""
        if self._parent is not None:
            lowering = Lowering(self._parent._scope().nested())
            lowering.scope.declare((v for v in self._graph.input if v.name in self._sources), [])
            for node in self._graph.node:
                lowering.add(node)
            return lowering.scope
        if self._lowering is None or self._lowered_opset != self._draft.opset:
            self._lowering = Lowering(Scope(self._draft.model))
            self._lowered_opset: int = self._draft.opset
            self._inputs_seen = self._initializers_seen = self._nodes_seen = 0
        graph, scope = self._graph, self._lowering.scope
        scope.declare(
            graph.input[self._inputs_seen :], graph.initializer[self._initializers_seen :]
        )
        self._inputs_seen, self._initializers_seen = len(graph.input), len(graph.initializer)
        for node in graph.node[self._nodes_seen :]:
            self._lowering.add(node)
            self._nodes_seen += 1
        return scope

    def _node_changed(self) -> None:
        self._lowering = None

    # The result.

    def graph_proto(self) -> onnx.GraphProto:
        """The graph, for the node that takes it as an attribute."""
        return copy.deepcopy(self._graph)

    def graph_for(self, opset: int) -> onnx.GraphProto:
        """The graph, for another model that has this opset."""
        self._draft.require_opset("a custom op's replacement", opset, frozenset([opset]))
        return self.graph_proto()

    def _finished_model(self) -> onnx.ModelProto:
        # ONNX wants outputs typed. A faulty node is left for the session to report, as in PopART.
        for output in self._draft.model.graph.output:
            if not output.HasField("type") and self._parent is None:
                with contextlib.suppress(popart_exception):
                    output.CopyFrom(value_info(output.name, self._scope().info(output.name)))
        return self._draft.model

    def getModelProto(self) -> bytes:
        return bytes(self._finished_model().SerializeToString())

    def saveModelProto(self, filename: str | os.PathLike[str]) -> None:
        save_model(self._finished_model(), filename)
