"""One traced call of a module, on the engine."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

import popart
from popart import _compiling
from popart._engine import serialize
from popart._lowering import Lowering
from popart._scope import Scope
from popart._tensors import Array
from popart._writer import Conventions
from poptorch._errors import Error
from poptorch._options import Options
from poptorch._tracing import Trace
from recurra import _core


def as_array(name: str, tensor: Tensor) -> Array:
    """Shares the tensor's memory."""
    try:
        return tensor.detach().numpy()
    except (TypeError, RuntimeError) as error:
        raise Error(f"{name} is not supported: {error}. Give a dense CPU tensor.") from None


class Compiled:
    """Reads and updates the module's tensors in their own memory.

    `trainable` is None for inference.
    """

    def __init__(
        self,
        trace: Trace,
        weights: Mapping[str, Array],
        options: Options,
        trainable: Sequence[str] | None,
    ) -> None:
        self._trace = trace
        self._session = options._session
        self._weights = dict(weights)
        lowering = Lowering(Scope(trace.model), conventions=Conventions(unbiased_variance=True))
        lowering.add_graph(trace.model.graph)
        self._model = serialize(lowering, weights)

        usual = options._return_type or popart.AnchorReturnType("Final" if trace.loss else "All")
        anchors = dict.fromkeys(trace.outputs, usual)
        self.anchor_ids = {}
        for short, (name, art) in options._anchors.items():
            # PopTorch's own names for weights begin with "model.".
            known = name.removeprefix(popart.reservedGradientPrefix()) in weights
            self.anchor_ids[short] = name if known else name.replace("model.", "", 1)
            anchors[self.anchor_ids[short]] = art or usual
        if trace.fixed_changes:
            anchors[trace.fixed_changes] = popart.AnchorReturnType("Sum")
        lowering.scope.declare((onnx.ValueInfoProto(name=name) for name in weights), [])
        self._flow = popart.DataFlow(options.device_iterations, anchors)
        self._spec = spec = _compiling.inference_spec(lowering, self._flow, options._session)
        if trainable is not None:
            _compiling.add_training(spec, lowering, weights, trace.loss, options._session)
            spec.trainable = list(trainable)
            if lowering.checkpoints:
                spec.recomputed = lowering.values()
        spec.carried = [*lowering.carried(weights), *trace.carried]
        self.changed = [name for name, _ in spec.carried]
        self.reload()

    def reload(self) -> None:
        """Takes in the weights again. Those that no step changes are folded and packed."""
        self.engine = _compiling.make_engine(self._model, self._weights, self._spec, self._session)
        self.constants = self._weights.keys() - set(self.engine.variables())
        self.trained = self.engine.trained()
        self._feeds = [self._trace.inputs.index(name) for name in self.engine.feeds()]
        # The batches of an output are joined on its first axis.
        self._types = []
        for id, (dtype, shape) in zip(
            self._flow.anchors(), self.engine.anchor_types(), strict=True
        ):
            own = self.engine.tensor_type(id.removeprefix(popart.reservedGradientPrefix()))
            joined = len(shape) - max(len(own[1]) - 1 if own else 0, 0)
            self._types.append(
                (dtype, [math.prod(shape[:joined]), *shape[joined:]] if shape else [])
            )

    def run(
        self, inputs: Sequence[Tensor], updater: _core.Optimizer | None, key: int
    ) -> tuple[Any, dict[str, Tensor]]:
        """What `forward` gives, and the other anchors by their short names."""
        arrays = [np.empty(shape, dtype) for dtype, shape in self._types]
        feeds = [as_array(f"Input {index}", inputs[index]) for index in self._feeds]
        self.engine.run(feeds, arrays, updater, key)
        results = dict(zip(self._flow.anchors(), map(torch.from_numpy, arrays), strict=True))
        if self._trace.fixed_changes and results[self._trace.fixed_changes].any():
            raise Error(
                "forward turns a tensor into a Python value, as len(x[mask]) and torch.tensor([a]) "
                "do, and this call has run with the traced value in place of its own. Keep it a "
                "tensor: count with mask.sum(), join with torch.stack, choose with torch.where."
            )
        outputs = iter(results.values())
        leaves = [next(outputs) if leaf is Tensor else leaf for leaf in self._trace.leaves]
        anchored = {short: results[id] for short, id in self.anchor_ids.items()}
        return pytree.tree_unflatten(leaves, self._trace.structure), anchored
