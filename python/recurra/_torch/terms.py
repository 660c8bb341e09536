"""How much a batch weighs beside others, which is read off the way that its loss is reduced."""

from __future__ import annotations

from typing import NamedTuple

import torch

from recurra._torch.graph import Value


class Terms(NamedTuple):
    number: Value
    is_sum: bool
    """Whether the loss is their sum, rather than their mean."""


def find_terms(loss: Value) -> Terms | None:
    """Of a sum of several losses, the first that tells counts."""
    node = loss.node
    if node is None or not node.inputs or (first := node.inputs[0]) is None:
        return None
    if "reduction" in node.attributes and node.op_type.endswith("Loss"):
        return Terms(node.outputs[1], node.attributes["reduction"] == "sum")
    if node.op_type in ("ReduceMean", "ReduceSum"):
        return Terms(first.then("Size"), node.op_type == "ReduceSum")
    if node.op_type in ("Neg", "Cast", "Reshape"):
        return find_terms(first)
    if node.op_type not in ("Add", "Sub", "Mul", "Div") or (second := node.inputs[1]) is None:
        return None
    terms = find_terms(first)
    if node.op_type == "Div" and terms is not None and terms.is_sum:
        return Terms(second.stopped().to(torch.float64).then("Abs"), is_sum=False)
    return terms or find_terms(second)
