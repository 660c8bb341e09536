"""What `popart` and `poptorch` share: a lowered model on the engine, and its optimizer."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import onnx

from popart._lowering import Lowering
from popart._protos import for_engine
from popart._tensors import Array, TensorInfo, value_info
from recurra import _core

# For each weight, the steps that it has taken and its moments.
OptimizerState: TypeAlias = dict[str, tuple[int, list[Array]]]


def serialize(lowering: Lowering, weights: Mapping[str, Array]) -> bytes:
    """The lowered main graph, with the weights as inputs: the engine gets their memory apart."""
    source = lowering.scope.model
    model = for_engine(source, lowering.scope.nodes)
    graph = model.graph
    graph.name = source.graph.name or "maingraph"
    graph.input.extend(value for value in source.graph.input if value.name not in weights)
    graph.input.extend(value_info(name, TensorInfo(array)) for name, array in weights.items())
    graph.initializer.extend(t for t in source.graph.initializer if t.name not in weights)
    graph.sparse_initializer.extend(source.graph.sparse_initializer)
    # The anchors take the outputs' place, but a graph must have some.
    graph.output.extend(source.graph.output or graph.input[:1])
    if not graph.output:
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in lowering.values()[-1:])
    return bytes(model.SerializeToString())


def update_rule(kind: _core.OptimizerKind, **settings: float) -> _core.UpdateRule:
    """The settings go by the names of the rule's attributes."""
    rule = _core.UpdateRule()
    rule.kind = kind
    for name, value in settings.items():
        setattr(rule, name, type(getattr(rule, name))(value))
    return rule


@dataclasses.dataclass(frozen=True)
class UpdateSettings:
    """An optimizer's settings, in the engine's terms."""

    rule: Callable[[str], _core.UpdateRule]
    """Gives the rule of the weight with this name."""
    loss_scale: float = 1.0
    clipping: Sequence[tuple[Sequence[str] | None, float]] = ()
    """Groups of weights, or None for all, each with the largest norm of its gradients."""


class Updater:
    """Updates arrays in place, and keeps the optimizer's state."""

    def __init__(self) -> None:
        self.engine: _core.Optimizer | None = None
        self._names: list[str] = []
        self._layout: object = None
        # The state of the weights that are not being trained at present.
        self._resting: OptimizerState = {}

    def configure(self, weights: Mapping[str, Array], settings: UpdateSettings) -> None:
        """May be called between any two steps. A weight keeps the state that its name has."""
        groups = dict.fromkeys(weights, 0)
        for number, (members, _) in enumerate(settings.clipping, 1):
            groups |= {name: number for name in members or weights if name in groups}
        rules = [settings.rule(name) for name in weights]
        # An engine that changed family would drop the state that was set for the new one.
        families = [rule.family for rule in rules]
        layout = (families, list(groups.items()), [id(array) for array in weights.values()])
        engine = self.engine
        if engine is None or layout != self._layout:
            engine = _core.Optimizer(list(weights.values()), list(groups.values()))
        max_norms = [math.inf, *(norm for _, norm in settings.clipping)]
        engine.configure(rules, max_norms, settings.loss_scale)
        if engine is not self.engine:
            state = self.state()
            self.engine, self._names, self._layout = engine, list(weights), layout
            self.set_state(state)

    def state(self) -> OptimizerState:
        """A copy."""
        if self.engine is None:
            return dict(self._resting)
        return self._resting | {name: self.engine.state(i) for i, name in enumerate(self._names)}

    def set_state(self, state: OptimizerState) -> None:
        """Weights that `state` leaves out start afresh."""
        self._resting = {name: entry for name, entry in state.items() if name not in self._names}
        if self.engine is not None:
            for index, name in enumerate(self._names):
                self.engine.set_state(index, *state.get(name, (0, [])))

    def weights_changed(self) -> None:
        if self.engine is not None:
            self.engine.weights_changed()


def random_key(seed: int, step: int) -> int:
    """Differs for each step of each seed; the engine scrambles it."""
    return (seed * 0x9E3779B97F4A7C15 + step) % 2**64
