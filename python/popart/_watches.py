"""What `printtensor` and `abort` do, once a step has run."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import numpy as np

from popart._dataflow import reservedGradientPrefix
from popart._errors import poplar_application_runtime_error
from popart._lowering import Lowering
from popart._protos import attributes
from popart._tensors import Array


class Watches:
    """`ids` are the tensors and gradients that the session must collect from every run."""

    def __init__(self, lowering: Lowering, is_training: bool) -> None:
        self._aborts = [node.output[0] for node in lowering.watches if node.op_type == "Abort"]
        self._prints: dict[str, tuple[str, list[int], dict[str, int]]] = {}
        for node in lowering.watches:
            if node.op_type == "Abort":
                continue
            settings, info = attributes(node), lowering.scope.info(node.output[0])
            title = settings.get("title") or node.input[0]
            self._prints[node.output[0]] = title, info.shape(), settings
            has_gradient = is_training and info.data_type_lcase().startswith("float")
            if has_gradient and settings.get("print_gradient", 1):
                gradient = reservedGradientPrefix() + node.output[0]
                self._prints[gradient] = f"{title}_gradient", info.shape(), settings
        self.ids = [*self._prints, *self._aborts]

    def report(self, arrays: Mapping[str, Array]) -> None:
        for id, (title, shape, settings) in self._prints.items():
            for index in np.ndindex(arrays[id].shape[: arrays[id].ndim - len(shape)]):
                text = np.array2string(
                    arrays[id][index],
                    max_line_width=settings.get("maxLineWidth", 75) or sys.maxsize,
                    precision=settings.get("digits", 8),
                    threshold=settings.get("summariseThreshold", 1000) or sys.maxsize,
                    edgeitems=settings.get("edgeItems", 3),
                )
                sys.stderr.write(f"{title}: {text}\n")
        if any(arrays[id].any() for id in self._aborts):
            raise poplar_application_runtime_error(
                "Abort Program: the condition of an aiGraphcore.abort was met in this step."
            )
