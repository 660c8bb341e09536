"""Translates a session's arguments into what the engine takes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import onnx

from popart._dataflow import AnchorReturnTypeId, DataFlow, positive_count, reservedGradientPrefix
from popart._distributed import group_of
from popart._enums import RecomputationType, ReductionType
from popart._errors import popart_exception
from popart._lowering import Lowering
from popart._options import SessionOptions
from popart._protos import describe
from popart._refusals import CELLS, check_cell
from popart._scope import Scope
from popart._tensors import Array, InputShapeInfo, data_type, declared_info, value_info
from popart._writer import Conventions
from recurra import _core


def lower(
    model: onnx.ModelProto,
    shapes: InputShapeInfo,
    options: SessionOptions,
    conventions: Conventions,
) -> Lowering:
    """Fixes the shapes of the model's inputs in place, and lowers it."""
    weights = {tensor.name for tensor in model.graph.initializer}
    feeds = {value.name: value for value in model.graph.input if value.name not in weights}
    for id in shapes.getAllTensorIds():
        if id not in feeds and id not in weights:
            raise popart_exception(f"InputShapeInfo names {id!r}. The inputs are {list(feeds)}.")
    for id, value in feeds.items():
        if shapes.has(id):
            value.CopyFrom(value_info(id, shapes.get(id)))
        if declared_info(value) is None:
            raise popart_exception(
                f"The input {id!r} has no fixed type and shape. Give them in an InputShapeInfo."
            )

    def check(node: onnx.NodeProto, scope: Scope) -> None:
        if node.op_type in CELLS:
            check_cell(node, scope, options.allowAllCellFeatures)

    lowering = Lowering(Scope(model), check, conventions)
    lowering.add_graph(model.graph)
    if lowering.collectives and options.getGlobalReplicationFactor() > 1:
        raise popart_exception(
            f"{describe(lowering.collectives[0])}: replicas run one after another, so none can "
            "wait for the others. Use one replica, or reduce their anchors after the step."
        )
    return lowering


def _trips(options: SessionOptions, switch: str, count: str) -> int:
    trips = positive_count(count, getattr(options, count))
    if trips > 1 and not getattr(options, switch):
        raise popart_exception(f"{count} is {trips} but {switch} is False. Set it to True.")
    return trips


def step_loops(flow: DataFlow, options: SessionOptions) -> tuple[int, int, int]:
    """The batches of a step, the runs that each accumulates, and the replicas."""
    return (
        flow.batchesPerStep(),
        _trips(options, "enableGradientAccumulation", "accumulationFactor"),
        _trips(options, "enableReplicatedGraphs", "replicatedGraphCount"),
    )


def _anchor(id: str, flow: DataFlow, scope: Scope) -> _core.AnchorSpec:
    tensor = id if id in scope else id.removeprefix(reservedGradientPrefix())
    if tensor not in scope:
        raise popart_exception(f"Anchor tensor {id!r} not in Ir Tensors. Check its spelling.")
    art = flow.art(id)
    period = art.rp() if art.id() is AnchorReturnTypeId.EveryN else 1
    return _core.AnchorSpec(tensor, tensor != id, _core.AnchorKind[art.id().name], period)


def inference_spec(
    lowering: Lowering, flow: DataFlow, options: SessionOptions
) -> _core.BatchLoopSpec:
    spec = _core.BatchLoopSpec()
    spec.loops = _core.StepLoops(*step_loops(flow, options))
    spec.anchors = [_anchor(id, flow, lowering.scope) for id in flow.anchors()]
    spec.carried = lowering.carried(lowering.copied)
    spec.outline = bool(options.enableOutlining)
    return spec


def add_training(
    spec: _core.BatchLoopSpec,
    lowering: Lowering,
    weights: Mapping[str, Array],
    loss: str,
    options: SessionOptions,
) -> None:
    if not isinstance(loss, str) or loss not in lowering.scope:
        raise popart_exception(f"Could not find loss tensor {loss!r} in main graph tensors.")
    reduction = options.accumulationAndReplicationReductionType
    if reduction is ReductionType.NoReduction:
        raise popart_exception("accumulationAndReplicationReductionType must be Sum or Mean.")
    floats = [name for name, array in weights.items() if array.dtype.kind == "f"]
    spec.loss = loss
    spec.trainable = [name for name in floats if name not in lowering.statistics]
    spec.carried = lowering.carried(weights)
    group = group_of(options)
    spec.processes = group.size if group else 1
    if (scaling := options.automaticLossScalingSettings).enabled:
        spec.loss_scaling = _core.LossScaling(
            scaling.binEdgeLocation, scaling.thresholdUpperCountProportion, scaling.updatePeriod
        )
    spec.average_gradients = reduction is ReductionType.Mean
    spec.recomputed = lowering.recomputed
    spec.checkpoints = lowering.checkpoints
    if options.autoRecomputation is not RecomputationType.NoRecompute and not lowering.recomputed:
        # The pass chooses checkpoints only if the program has not.
        spec.recomputed = lowering.values()
        spec.auto_recompute = not lowering.checkpoints


def make_engine(
    model: bytes, weights: dict[str, Array], spec: _core.BatchLoopSpec, options: SessionOptions
) -> _core.BatchLoop:
    group = group_of(options) if spec.loss else None
    return _core.BatchLoop(model, weights, spec, group.to_engine() if group else None)


def serialize_ir(engine: _core.BatchLoop) -> str:
    """The graphs that run, as JSON."""

    def tensors(entries: list[tuple[int, str, tuple[str, list[int]]]]) -> list[dict[str, Any]]:
        return [
            {"name": name, "shape": shape, "type": data_type(dtype or "undefined").name, "index": i}
            for i, name, (dtype, shape) in entries
        ]

    graphs = {
        graph: [
            {
                "type": op_type,
                "name": name,
                "attributes": subgraphs,
                "inputs": tensors(inputs),
                "outputs": tensors(outputs),
            }
            for op_type, name, inputs, outputs, subgraphs in nodes
        ]
        for graph, nodes in engine.graphs().items()
    }
    return json.dumps(graphs)
