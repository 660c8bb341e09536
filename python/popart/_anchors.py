"""What a session has the engine collect: the program's anchors, and tensors of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import onnx

from popart._dataflow import AnchorReturnType, DataFlow, reservedGradientPrefix
from popart._expansions.dialect import holds_places
from popart._lowering import Lowering
from popart._stepio import require_writable
from popart._tensors import Array
from popart._watches import Watches
from recurra import _core


class Anchors:
    """`flow` is the engine's. `own_ids` gives the model's ids for weights that have two."""

    def __init__(
        self, given: DataFlow, lowering: Lowering, own_ids: Mapping[str, str], is_training: bool
    ) -> None:
        self._given, self._scope = given, lowering.scope
        gradient = reservedGradientPrefix()
        self._ids = {**own_ids, **{gradient + new: gradient + old for new, old in own_ids.items()}}
        # ONNX's searches give int64, and PopART's int32.
        self._narrowed = [id for id in given.anchors() if holds_places(id, self._scope)]
        for id in self._narrowed:
            self._ids[id] = f"{id}/int32"
            to = onnx.TensorProto.INT32
            self._scope.add(onnx.helper.make_node("Cast", [id], [self._ids[id]], to=to))
        self._watches = Watches(lowering, is_training)
        kinds = {self.own_id(id): given.art(id) for id in given.anchors()}
        for id in self._watches.ids:
            kinds.setdefault(id, AnchorReturnType("All"))
        self.flow = DataFlow(given.batchesPerStep(), kinds)

    def own_id(self, id: str) -> str:
        return self._ids.get(id, id)

    def tensors(self) -> list[str]:
        return [id.removeprefix(reservedGradientPrefix()) for id in self.flow.anchors()]

    def _new_arrays(self, ids: list[str], engine: _core.BatchLoop) -> dict[str, Array]:
        types = dict(zip(self.flow.anchors(), engine.anchor_types(), strict=True))
        return {id: np.zeros(*types[self.own_id(id)][::-1]) for id in ids}

    def new_arrays(self, engine: _core.BatchLoop) -> dict[str, Array]:
        return self._new_arrays(self._given.anchors(), engine)

    @contextlib.contextmanager
    def filled(
        self, given: Mapping[str, Array], engine: _core.BatchLoop
    ) -> Iterator[list[Array | None]]:
        """The arrays for the step that runs inside."""
        for id, array in given.items():
            self._given.art(id)
            require_writable(f"the anchor {id!r}", array)
        wide = [id for id in self._narrowed if id in given and given[id].dtype == np.int64]
        lacking = wide + [id for id in self._watches.ids if id not in given]
        arrays = {**given, **(self._new_arrays(lacking, engine) if lacking else {})}
        by_own_id = {self.own_id(id): array for id, array in arrays.items()}
        yield [by_own_id.get(id) for id in self.flow.anchors()]
        for id in wide:
            given[id][...] = arrays[id].reshape(given[id].shape)
        self._watches.report(arrays)
