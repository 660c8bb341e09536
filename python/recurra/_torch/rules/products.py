"""Matrix products, and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from recurra._torch.graph import Operand, Value
from recurra._torch.rules.creation import dropout
from recurra._torch.rules.reductions import reduce
from recurra._torch.rules.table import Call, rule
from recurra._torch.rules.views import move_axis, permute
from recurra._torch.sizes import is_fixed, pinned, size


def affine(x: Value, weight: Value, bias: Value | None) -> Value:
    """For a matrix `x`."""
    return x.then("Gemm", weight, *([] if bias is None else [bias]), transB=1)


@rule("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if x.rank == weight.rank == 2 and x.dtype.is_floating_point:
        return affine(x, weight, bias)
    y = x.then("MatMul", permute(weight, [1, 0]) if weight.rank == 2 else weight)
    return y if bias is None else y + bias


@rule("matmul", "linalg_matmul", "mm.default", "bmm.default", "mv", "dot", "vdot")
def _matmul(call: Call, a: Value, b: Value) -> Value:
    return a.then("MatMul", b)


@rule("addmm.default", "baddbmm.default", "addmv")
def _addmm(
    call: Call, x: Value, a: Value, b: Value, beta: Operand = 1, alpha: Operand = 1
) -> Value:
    y = a.then("MatMul", b) if is_fixed(alpha, 1) else a.then("MatMul", b) * alpha
    return y if is_fixed(beta, 0) else y + (x if is_fixed(beta, 1) else x * beta)


@rule("addbmm")
def _addbmm(call: Call, x: Value, a: Value, b: Value, beta: Operand = 1, alpha: Operand = 1) -> Any:
    y = reduce("ReduceSum", a.then("MatMul", b), [0]) * alpha
    return y if is_fixed(beta, 0) else y + x * beta


@rule("outer", "ger")
def _outer(call: Call, a: Value, b: Value) -> Value:
    return a.to(call.dtype).then("Unsqueeze", [1]) * b


@rule("einsum")
def _einsum(call: Call, equation: str, tensors: Sequence[Value], path: Any = None) -> Value:
    operands, arrow, result = equation.replace(" ", "").partition("->")
    product = call.graph.op("Einsum", *tensors, equation=operands + arrow + result)
    if "..." in operands and arrow and "..." not in result:
        # PyTorch sums over the axes that the dots stand for, and ONNX must keep them.
        pairs = zip(tensors, operands.split(","), strict=True)
        spare = max(x.rank - len(letters.replace("...", "")) for x, letters in pairs)
        product = call.graph.op("Einsum", *tensors, equation=f"{operands}->...{result}")
        return reduce("ReduceSum", product, range(spare)) if spare else product
    return product


@rule("bilinear")
def _bilinear(call: Call, a: Value, b: Value, weight: Value, bias: Value | None = None) -> Value:
    y = call.graph.op("Einsum", a, weight, b, equation="...i,oij,...j->...o")
    return y if bias is None else y + bias


@rule("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if enable_gqa:
        return NotImplemented
    scale = pinned(query, -1) ** -0.5 if scale is None else scale
    scores = (query * scale).then("MatMul", move_axis(key, key.rank, -1, -2))
    if is_causal:
        rows, columns = (call.graph.count_to(size(x, -2)) for x in (query, key))
        scores = (rows.then("Unsqueeze", [1]) >= columns).where(scores, -math.inf)
    if attn_mask is None:
        weights = scores.then("Softmax", axis=-1)
    else:
        is_flags = attn_mask.dtype == torch.bool
        scores = attn_mask.where(scores, -math.inf) if is_flags else scores + attn_mask
        # A query that may see no key gets zeros.
        is_blind = reduce("ReduceMax", scores, [-1], keep=True).equals(-math.inf)
        weights = is_blind.where(0, is_blind.where(0, scores).then("Softmax", axis=-1))
    return dropout(weights, dropout_p, True).then("MatMul", value)
