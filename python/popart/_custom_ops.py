"""Replacements for custom ops, which are Poplar code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from popart._builder import Builder
from popart._calls import CUSTOM_OPS
from popart._protos import attributes
from popart._scope import Scope


def registerCustomOp(
    opName: str,
    domain: str,
    replacement: Callable[[Builder, list[str], dict[str, Any]], str | Sequence[str]],
) -> None:
    """Recurra's own: says how to build a custom op from other ops.

    `replacement(builder, inputs, attributes)` gives the ids of the outputs. It serves
    `Builder.customOp`, and the models that are loaded afterwards. Its gradient is found for it.
    """

    def build(node: onnx.NodeProto, scope: Scope) -> onnx.GraphProto:
        builder = Builder(opsets={"ai.onnx": scope.opset})
        inputs = [builder.addInputTensor(scope.info(name)) for name in node.input]
        settings = {k: v for k, v in attributes(node).items() if not k.startswith("__")}
        outputs = replacement(builder, inputs, settings)
        for output in [outputs] if isinstance(outputs, str) else outputs:
            builder.addOutputTensor(output)
        return builder.graph_for(scope.opset)

    CUSTOM_OPS[domain, opName] = build
