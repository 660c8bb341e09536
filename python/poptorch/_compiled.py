"""One traced call of a module, on the engine."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

import popart
from popart import _compiling
from popart._engine import serialize
from popart._feeds import synthetic_array
from popart._lowering import Lowering
from popart._scope import Scope
from popart._tensors import Array
from poptorch._errors import Error
from poptorch._options import Options
from poptorch._structures import put_together
from poptorch._tracing import Trace
from recurra import _core
from recurra._torch.lines import refusal

# Before a weight's name, these name its gradient and its value after the update.
PREFIXES = _GRADIENT, _UPDATED = popart.reservedGradientPrefix(), "UpdatedVar___"
_LOSS_SCALE = "finalLossScale"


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
        self._synthetic: list[Array] = []
        # The graph is in the engine's terms already.
        model = onnx.load_model_from_string(trace.model)
        lowering = Lowering(Scope(model))
        lowering.scope.declare(model.graph.input, model.graph.initializer)
        for node in model.graph.node:
            lowering.scope.add(node)
        lowering.checkpoints = [name for name in trace.checkpoints if name in lowering.scope]
        self._model = serialize(lowering, weights)

        usual = options._return_type or popart.AnchorReturnType("Final" if trace.loss else "All")
        anchors = dict.fromkeys(trace.outputs, usual)
        self.anchor_ids = {}
        # The short names of the loss's scale, which is no tensor of the graph.
        self.scale_anchors = []
        for short, (given, art) in options._anchors.items():
            if given == _LOSS_SCALE and trainable is not None:
                self.scale_anchors.append(short)
                continue
            # PopTorch's own names for weights begin with "model.".
            name = given.removeprefix(_UPDATED)  # An anchored weight is the updated one.
            known = name.removeprefix(_GRADIENT) in weights
            self.anchor_ids[short] = name if known else name.replace("model.", "", 1)
            anchors[self.anchor_ids[short]] = art or usual
        anchors |= dict.fromkeys(trace.written.values(), popart.AnchorReturnType("All"))
        if trace.broken_guards:
            anchors[trace.broken_guards] = popart.AnchorReturnType("Sum")
        lowering.scope.declare((onnx.ValueInfoProto(name=name) for name in weights), [])
        self._flow = popart.DataFlow(options.device_iterations, anchors)
        self._spec = spec = _compiling.inference_spec(lowering, self._flow, options._session)
        if trainable is not None:
            _compiling.add_training(spec, lowering, weights, trace.loss, options._session)
            spec.trainable = list(trainable)
            if lowering.checkpoints:
                spec.recomputed = lowering.values()
        spec.carried = trace.carried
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
            own = self.engine.tensor_type(id.removeprefix(_GRADIENT))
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
        if (mode := self._session.syntheticDataMode) is not popart.SyntheticDataMode.Off:
            feeds = self._synthetic = self._synthetic or [
                synthetic_array(mode, list(feed.shape), feed.dtype.name) for feed in feeds
            ]
        self.engine.run(feeds, arrays, updater, key)
        results = dict(zip(self._flow.anchors(), map(torch.from_numpy, arrays), strict=True))
        if self._trace.broken_guards and (broken := results[self._trace.broken_guards]).any():
            raise refusal(
                "this line checks the data, or turns a tensor into a Python value as len(x[mask]) "
                "does, and this call has run with the traced value in place of its own. Check the "
                "input, or keep it a tensor: count with mask.sum(), choose with torch.where.",
                self._trace.guard_lines[int(broken.flatten()[1:].argmax())],
            )
        for position, name in self._trace.written.items():
            inputs[position].detach().copy_(results[name].view_as(inputs[position]))
        outputs = iter(results.values())
        leaves = [next(outputs) if leaf is Tensor else leaf for leaf in self._trace.leaves]
        anchored = {short: results[id] for short, id in self.anchor_ids.items()}
        return put_together(leaves, self._trace.structure), anchored
