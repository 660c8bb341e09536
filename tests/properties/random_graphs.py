"""Seeded random graphs over the whole op table. RECURRA_GRAPHS sets how many the tests try."""

import contextlib
import os

import onnx
import pytest
from graph_builder import GraphBuilder, Unsuitable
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


def random_graph(seed):
    """Graph number `seed` is built around op number `seed`, so that every op has its turn."""
    featured = OPS[seed % len(OPS)]
    opsets = [
        opset
        for opset in OPSETS
        if onnx.defs.has(featured, opset) and not onnx.defs.get_schema(featured, opset).deprecated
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
