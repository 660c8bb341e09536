"""Compares two training runs by how they moved the weights."""

from __future__ import annotations

import functools

import numpy as np
import onnx

import recurra
from popart._errors import popart_exception
from popart._protos import initializers, load_model
from popart._tensors import Array
from recurra._model import ModelLike

_SCORE = """
<ir_version: 8, opset_import: ["" : 17]>
score (double[n] a0, double[n] a1, double[n] b0, double[n] b1)
    => (double error, double norm_a, double norm_b) {
  a = Sub(a1, a0)
  b = Sub(b1, b0)
  gap = Sub(a, b)
  norm_a = ReduceL2<keepdims = 0>(a)
  norm_b = ReduceL2<keepdims = 0>(b)
  squared_gap = ReduceSumSquare<keepdims = 0>(gap)
  product = Mul(norm_a, norm_b)
  floor = Constant<value = double {1e-8}>()
  scale = Add(product, floor)
  error = Div(squared_gap, scale)
}
"""


@functools.cache
def _scorer() -> recurra.Session:
    return recurra.Session(onnx.parser.parse_model(_SCORE))


def _layout(weights: dict[str, Array]) -> list[tuple[str, str, list[int]]]:
    return [(name, array.dtype.name, list(array.shape)) for name, array in weights.items()]


class NumericsReport:
    """Takes the models before and after run A, then those of run B.

    With dA and dB the changes of a float weight, its error is |dA - dB|^2 / (|dA| |dB| + 1e-8).
    """

    def __init__(self, A0: ModelLike, A1: ModelLike, B0: ModelLike, B1: ModelLike) -> None:
        models = [initializers(load_model(model)) for model in (A0, A1, B0, B1)]
        for label, other in zip(("A1", "B0", "B1"), models[1:], strict=True):
            if _layout(other) != _layout(models[0]):
                raise popart_exception(
                    f"The initializers of {label}, {_layout(other)}, differ from those of A0, "
                    f"{_layout(models[0])}. Give four versions of one model."
                )
        self._scores: dict[str, list[float]] = {}
        for name, array in models[0].items():
            if np.issubdtype(array.dtype, np.floating):
                versions = [model[name].reshape(-1) for model in models]
                feeds = dict(zip(("a0", "a1", "b0", "b1"), versions, strict=True))
                self._scores[name] = [float(score) for score in _scorer().run(None, feeds)]

    def getRelativeErrors(self) -> dict[str, float]:
        return {name: scores[0] for name, scores in self._scores.items()}

    def report(self, id: str) -> str:
        if id not in self._scores:
            raise popart_exception(f"No report for {id!r}. The weights are {list(self._scores)}.")
        error, norm_a, norm_b = self._scores[id]
        return f"|dA - dB|^2 / (|dA||dB| + 1e-8) = {error:g}, |dA| = {norm_a:g}, |dB| = {norm_b:g}"

    def fullReport(self) -> str:
        return "".join(f"{name!r}: {self.report(name)}\n" for name in self._scores)
