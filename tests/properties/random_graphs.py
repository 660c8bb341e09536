"""Seeded random graphs over the whole op table. RECURRA_GRAPHS sets how many the tests try."""

import contextlib
import copy
import os

import numpy as np
import onnx
import pytest
from graph_builder import GraphBuilder, Unsuitable
from onnx import TensorProto, numpy_helper
from op_recipes import RECIPES

from recurra import _core

OPS = [op.type for op in _core.op_table() if not op.internal]
OPSETS = (7, 9, 11, 12, 13, 16, 18, 21, 24, _core.NEWEST_OPSET)
# What exporters emit most, and so what the passes and the planner rewrite.
COMMON = (
    *("Transpose", "Reshape", "Slice", "Concat", "Pad", "Gather", "ScatterND", "Split", "Expand"),
    *("Add", "Mul", "Sub", "Relu", "Sigmoid", "PRelu", "MatMul", "Conv", "ReduceMean"),
)
NODES = 14
GRAPHS = int(os.environ.get("RECURRA_GRAPHS", len(OPS)))
# From this input on, an op has no gradient by design; nor has the exponent of a negative number.
FIXED_FROM = {"BatchNormalization": 3, "OneHot": 0, "Pow": 1, "Resize": 1, "Upsample": 1}
FIXED_FROM |= {"DequantizeLinear": 1}
FIXED_FROM |= {"MelWeightMatrix": 0}
TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")


def random_graph(seed, least_opset=0):
    """Graph number `seed` is built around op number `seed`, so that every op has its turn."""
    featured = OPS[seed % len(OPS)]
    opsets = [
        opset
        for opset in OPSETS
        if opset >= least_opset
        and onnx.defs.has(featured, opset)
        and not onnx.defs.get_schema(featured, opset).deprecated
    ]
    for attempt in range(20):
        builder = GraphBuilder(
            [seed, attempt], opsets[(seed // len(OPS) + seed + attempt) % len(opsets)]
        )
        for _ in range(4 * NODES):
            if len(builder.nodes) >= NODES:
                break
            op = builder.choose(
                featured, builder.choose(*OPS), *(builder.choose(*COMMON) for _ in "ab")
            )
            with contextlib.suppress(Unsuitable):
                RECIPES[op](builder, op)
        if any(node.op_type == featured for node in builder.nodes):
            with contextlib.suppress(Unsuitable):
                return builder.finish()
    pytest.fail(f"The recipe for {featured} makes no node that the oracle runs.")


def widen_tensor(tensor):
    if tensor.data_type == TensorProto.FLOAT:
        tensor.CopyFrom(
            numpy_helper.from_array(np.float64(numpy_helper.to_array(tensor)), tensor.name)
        )


def widen(graph):
    """Makes every float32 of the graph a float64."""
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
    for tensor in graph.initializer:
        widen_tensor(tensor)
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            widen(attribute.g)
        elif attribute.HasField("t"):
            widen_tensor(attribute.t)
        elif attribute.name in TYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE


def widened(model, feeds):
    """A copy of the model in float64, and its feeds."""
    model = copy.deepcopy(model)
    widen(model.graph)
    return model, {
        name: np.asarray(x, np.float64) if x.dtype.kind == "f" else x for name, x in feeds.items()
    }


def differentiable_feeds(model, feeds):
    fixed = {
        name
        for node in model.graph.node
        for name in node.input[FIXED_FROM.get(node.op_type, len(node.input)) :]
    }
    return [name for name, x in feeds.items() if x.dtype.kind == "f" and name not in fixed]
