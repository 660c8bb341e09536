"""Puts quantised nodes in the place of cells and products.

Weights get one scale for each output channel, and inputs are rounded as they come, so no data is
needed. LSTM and matrix products take the forms that ONNX Runtime runs on integers. It has none for
the others, which stay as they are, behind nodes that round their input and restore their weights.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
import onnx.parser
import onnx.version_converter
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from recurra._core import Error
from recurra._quantize.scopes import (
    Scope,
    all_graphs,
    capture_fixed_states,
    remove_unread,
    subgraphs,
)
from recurra._session import Session

_CELLS = ("LSTM", "GRU", "RNN")
_MICROSOFT = "com.microsoft"
_LEAST_OPSET = 11  # DynamicQuantizeLinear
_PER_AXIS_OPSET = 13
# The engine multiplies anything smaller in float32, so rounding it would gain nothing.
_LEAST_DEPTH, _LEAST_CHANNELS = 32, 8

_ROUND_ROWS = """<ir_version: 8, opset_import: ["": 13]>
rows (float[M, K] w, float most) => (int8[M, K] bytes, float[M] scale) {
    size = Abs(w)
    largest = ReduceMax<axes = [1], keepdims = 0>(size)
    step = Div(largest, most)
    least = Constant<value_float = 1e-30>()
    scale = Max(step, least)
    zero = Constant<value = int8 {0}>()
    bytes = QuantizeLinear<axis = 0>(w, scale, zero)
}"""


class Layer(NamedTuple):
    """A node that has been quantised."""

    name: str
    op_type: str
    weights: int


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _opset_of(model: onnx.ModelProto) -> int:
    return max(int(each.version) for each in model.opset_import if each.domain in ("", "ai.onnx"))


class _Rewriter:
    def __init__(
        self, model: onnx.ModelProto, op_types: Collection[str], keep: Collection[str], bits: int
    ) -> None:
        self.layers: list[Layer] = []
        self.kept: set[str] = set()
        self._model, self._op_types, self._keep = model, op_types, keep
        self._most = np.array(2 ** (bits - 1) - 1, np.float32)
        self._rounder = Session(onnx.parser.parse_model(_ROUND_ROWS), threads=1)
        self._stored: dict[tuple[Scope, str, str], list[str]] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._names = {
            name
            for graph in all_graphs(model.graph)
            for name in itertools.chain(
                (each.name for each in (*graph.input, *graph.initializer)),
                *(node.output for node in graph.node),
            )
        }

    def rewrite(self, graph: onnx.GraphProto, outer: Scope | None = None) -> None:
        for loop in [node for node in graph.node if node.op_type == "Loop"]:
            for node in capture_fixed_states(loop):
                graph.node.insert(list(graph.node).index(loop), node)
        scope, nodes = Scope(self._model, graph, outer), []
        for node in graph.node:
            for body in subgraphs(node):
                self.rewrite(body, scope)
            self._nodes = []
            self._rewrite_node(node, scope)
            nodes += self._nodes or [node]
        rewritten = onnx.GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(rewritten.node)

    def _rewrite_node(self, node: onnx.NodeProto, scope: Scope) -> None:
        if node.op_type not in self._op_types or node.domain not in ("", "ai.onnx"):
            return
        name = node.name or next(filter(None, node.output), "")
        if name in self._keep:
            self.kept.add(name)
            return
        weights = []
        for read in node.input[1 : 3 if node.op_type in _CELLS else 2]:
            array = scope.constant(read)
            if array is None or array.dtype != np.float32 or not np.isfinite(array).all():
                return
            weights.append(array)
        if node.op_type in _CELLS:
            self._rewrite_cell(node, scope, weights)
        elif node.op_type == "Conv":
            if _attributes(node).get("group", 1) == 1 and self._pays(weights[0]):
                self._wrap(node, scope, weights, axis=0)
        elif weights[0].ndim == 2:
            self._rewrite_product(node, scope, weights[0])
        if self._nodes:
            self.layers.append(Layer(name, node.op_type, sum(each.size for each in weights)))

    @staticmethod
    def _pays(rows: NDArray[Any]) -> bool:
        return len(rows) >= _LEAST_CHANNELS and rows[0].size >= _LEAST_DEPTH

    def _rewrite_cell(
        self, node: onnx.NodeProto, scope: Scope, weights: list[NDArray[Any]]
    ) -> None:
        attributes = _attributes(node)
        if weights[1].shape[-1] < _LEAST_DEPTH:
            return
        if node.op_type != "LSTM" or attributes.pop("layout", 0):
            self._wrap(node, scope, weights, axis=1)
            return
        stored = []
        for name, array in zip(node.input[1:], weights, strict=False):
            integers, scale = self._round(array.reshape(-1, array.shape[2]))
            integers = integers.reshape(array.shape).transpose(0, 2, 1)
            stored.append(self._store(scope, name, "cell", integers, scale.reshape(len(array), -1)))
        (w, *w_grid), (r, *r_grid) = stored
        others = [*node.input[3:], *[""] * (8 - len(node.input))]
        inputs = [node.input[0], w, r, *others, *w_grid, *r_grid]
        self._emit("DynamicQuantizeLSTM", inputs, node.output, node.name, _MICROSOFT, **attributes)

    def _rewrite_product(self, node: onnx.NodeProto, scope: Scope, matrix: NDArray[Any]) -> None:
        attributes = _attributes(node)
        transposed = attributes.pop("transB", 0)
        rows = matrix if transposed else matrix.T
        plain = {"alpha": 1, "beta": 1, "transA": 0}
        if not self._pays(rows) or plain | attributes != plain:
            return
        integers, scale = self._round(rows)
        form = "rows" if transposed else "columns"
        w, w_scale, w_zero = self._store(scope, node.input[1], form, integers.T, scale)
        x, x_scale, x_zero = self._round_input(node)
        y, bias = node.output[0], [*filter(None, node.input[2:])]
        sums, floats, scales = (self._name(f"{y}_{part}") for part in ("sums", "floats", "scales"))
        product = self._name(f"{y}_product") if bias else y
        self._emit("MatMulInteger", [x, w, x_zero, w_zero], [sums], node.name)
        self._emit("Cast", [sums], [floats], to=onnx.TensorProto.FLOAT)
        self._emit("Mul", [x_scale, w_scale], [scales])
        self._emit("Mul", [floats, scales], [product])
        if bias:
            self._emit("Add", [product, *bias], [y])

    def _wrap(
        self, node: onnx.NodeProto, scope: Scope, weights: list[NDArray[Any]], axis: int
    ) -> None:
        wrapped = onnx.NodeProto()
        wrapped.CopyFrom(node)
        wrapped.input[0] = self._name(f"{node.input[0]}_rounded")
        self._emit("DequantizeLinear", self._round_input(node), wrapped.input[:1])
        domain = "" if _opset_of(self._model) >= _PER_AXIS_OPSET else _MICROSOFT
        for index, array in enumerate(weights, 1):
            rows = np.moveaxis(array, axis, 0)
            integers, scale = self._round(rows.reshape(len(rows), -1))
            integers = np.moveaxis(integers.reshape(rows.shape), 0, axis)
            stored = self._store(scope, node.input[index], f"axis {axis}", integers, scale)
            wrapped.input[index] = self._name(f"{node.input[index]}_restored")
            self._emit("DequantizeLinear", stored, [wrapped.input[index]], "", domain, axis=axis)
        self._nodes.append(wrapped)

    def _round(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        return self._rounder.run(None, {"w": rows, "most": self._most})

    def _round_input(self, node: onnx.NodeProto) -> list[str]:
        outputs = [self._name(f"{node.input[0]}_{part}") for part in ("bytes", "scale", "zero")]
        self._emit("DynamicQuantizeLinear", node.input[:1], outputs)
        return outputs

    def _store(
        self, scope: Scope, name: str, form: str, integers: NDArray[Any], scale: NDArray[Any]
    ) -> list[str]:
        """Names the bytes, scales and zero points, which are stored once for all their readers."""
        key = (scope.owner(name), name, form)
        if key not in self._stored:
            parts = {"bytes": integers, "scale": scale, "zero": np.zeros(scale.shape, np.int8)}
            tensors = [
                numpy_helper.from_array(array, self._name(f"{name}_{part}"))
                for part, array in parts.items()
            ]
            self._model.graph.initializer.extend(tensors)
            self._stored[key] = [tensor.name for tensor in tensors]
        return self._stored[key]

    def _name(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" for number in itertools.count(2))
        name = next(each for each in itertools.chain([wanted], numbered) if each not in self._names)
        self._names.add(name)
        return name

    def _emit(
        self,
        op_type: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        name: str = "",
        domain: str = "",
        **attributes: Any,
    ) -> None:
        if domain and all(each.domain != domain for each in self._model.opset_import):
            self._model.opset_import.append(helper.make_opsetid(domain, 1))
        self._nodes.append(
            helper.make_node(op_type, inputs, outputs, name, domain=domain, **attributes)
        )


def quantize_model(
    model: onnx.ModelProto, *, convolutions: bool, keep: Collection[str], bits: int
) -> tuple[onnx.ModelProto, list[Layer]]:
    """Takes over a model that the engine loads, and gives it quantised, with what was changed.

    `keep` names nodes that stay float32; one without a name goes by its first output.
    """
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    if (opset := _opset_of(model)) < _LEAST_OPSET:
        try:
            model = onnx.version_converter.convert_version(model, _LEAST_OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise Error(
                f"The model has opset {opset}, and cannot be converted to {_LEAST_OPSET}, which "
                f"quantised models need: {error}. Export it for a later opset."
            ) from error
    # From this version on, an initializer need not be an input too.
    model.ir_version = max(model.ir_version, 4)
    op_types = {*_CELLS, "MatMul", "Gemm", *(["Conv"] if convolutions else [])}
    rewriter = _Rewriter(model, op_types, keep, bits)
    rewriter.rewrite(model.graph)
    if unknown := sorted(set(keep) - rewriter.kept):
        raise Error(f"{unknown[0]!r} is no cell or product to keep. Take a name from the report.")
    if not rewriter.layers:
        raise Error(
            f"The model has nothing to quantise: no cell of {_LEAST_DEPTH} units or more, and no "
            "product of that depth, with constant float32 weights. "
            + ("Run it as it is." if convolutions else "Try --convolutions, or run it as it is.")
        )
    remove_unread(model.graph)
    return model, rewriter.layers
