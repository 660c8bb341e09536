"""What `fit` and `predict` must know of a model to read data for it."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from recurra._training.batches import Batches, Cutting, Piece
from recurra._training.targets import TargetParts


class Judge(NamedTuple):
    """What metrics must know of the loss."""

    loss: str
    """Its name, or "" for an unknown function."""
    ignored_class: int
    output: str | None = None
    """Where it is one of several losses."""


class Reader(Protocol):
    """One is for ONNX models, and one for modules."""

    takes_target: bool
    judge: Judge

    @property
    def inputs(self) -> range:
        """How many inputs a call may have."""

    def arrange(self, feeds: Any) -> Any:
        """The feeds of one call as the engine takes them."""

    def needs_cutting(self, feeds: Any) -> bool:
        """Whether one call cannot take them."""

    def cut(self, feeds: Any, parts: TargetParts | None, cutting: Cutting) -> Batches:
        """A whole data set. Without `parts` it is to be predicted."""

    def pieces(self, feeds: Any, parts: TargetParts) -> list[Piece]:
        """A batch from a loader."""

    def present(self, array: NDArray[Any]) -> Any:
        """An array as the model's users have them."""
