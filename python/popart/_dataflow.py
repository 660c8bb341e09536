"""Which tensors a step gives back, and how often."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from numbers import Integral

from popart._enums import ExchangeStrategy, TileSet
from popart._errors import engine_errors, popart_exception
from popart._settings import InputSettings
from recurra._options import whole_number


def reservedGradientPrefix() -> str:
    """Put before a tensor's id, names its gradient."""
    return "Gradient___"


def positive_count(name: str, value: object) -> int:
    with engine_errors():
        return whole_number(name, value, most=2**31 - 1)


class AnchorReturnTypeId(enum.Enum):
    Final = enum.auto()
    EveryN = enum.auto()
    All = enum.auto()
    Sum = enum.auto()


class AnchorReturnType:
    """Which batches of a step an anchor holds: "All", "Final", "Sum", or "EveryN" with a period.

    `tileSet` and `exchangeStrategy` place work on an IPU, and have no effect.
    """

    def __init__(
        self,
        artString: str = "All",
        returnPeriod: int | None = None,
        tileSet: object = None,
        exchangeStrategy: object = None,
    ) -> None:
        # Without a period, the other two come a place earlier.
        places = (returnPeriod, tileSet, exchangeStrategy)
        self._place = InputSettings(
            *(p for p in places if isinstance(p, TileSet | ExchangeStrategy))
        )
        kinds = {kind.name.lower(): kind for kind in AnchorReturnTypeId}
        if str(artString).lower() not in kinds:
            raise popart_exception(
                f"Invalid anchor return type ID supplied: {artString!r}. "
                "Give All, Final, Sum or EveryN."
            )
        self._id = kinds[artString.lower()]
        self._period = 0
        if self._id is AnchorReturnTypeId.EveryN:
            if returnPeriod is None:
                raise popart_exception("Must specify return period with option 'EVERYN'.")
            self._period = positive_count("The anchor return period", returnPeriod)
        elif isinstance(returnPeriod, Integral) and not isinstance(returnPeriod, TileSet):
            raise popart_exception(
                "A return period should not be supplied for this anchor return type."
            )

    def id(self) -> AnchorReturnTypeId:
        return self._id

    def tileSet(self) -> object:
        return self._place.tileSet()

    def exchangeStrategy(self) -> object:
        return self._place.exchangeStrategy()

    def rp(self) -> int:
        """The period of an EveryN anchor."""
        if self._id is not AnchorReturnTypeId.EveryN:
            raise popart_exception(f"An anchor of type {self._id.name} has no return period.")
        return self._period


class DataFlow:
    """The batches in one `run`, and the anchors: the tensors that it gives back."""

    def __init__(
        self,
        batchesPerStep: int = 1,
        anchorTensors: Mapping[str, AnchorReturnType] | Iterable[str] = (),
        anchorReturnType: AnchorReturnType | None = None,
        *,
        anchorIds: Iterable[str] = (),
    ) -> None:
        self._batches = positive_count("Batches per step", batchesPerStep)
        if isinstance(anchorTensors, str):
            raise popart_exception(f"Give the anchors as a list: [{anchorTensors!r}].")
        self._anchors = dict.fromkeys(
            [*anchorTensors, *anchorIds], anchorReturnType or AnchorReturnType()
        )
        if isinstance(anchorTensors, Mapping):
            self._anchors.update(anchorTensors)
        for id, art in self._anchors.items():
            if not isinstance(id, str) or not isinstance(art, AnchorReturnType):
                raise popart_exception(
                    f"The anchor {id!r}: {art!r} is not a tensor id with an AnchorReturnType."
                )
            if art.id() is AnchorReturnTypeId.EveryN and self._batches % art.rp() != 0:
                raise popart_exception(
                    f"Return period must be a factor of the number of batches per step, but "
                    f"{id!r} has a period of {art.rp()} in {self._batches} batches."
                )

    def batchesPerStep(self) -> int:
        return self._batches

    def setBatchesPerStep(self, batchesPerStep: int) -> None:
        self._batches = positive_count("Batches per step", batchesPerStep)

    def anchors(self) -> list[str]:
        return list(self._anchors)

    def nAnchors(self) -> int:
        return len(self._anchors)

    def isAnchored(self, id: str) -> bool:
        return id in self._anchors

    def art(self, id: str) -> AnchorReturnType:
        if id not in self._anchors:
            raise popart_exception(f"{id!r} is not an anchor. The anchors are {self.anchors()}.")
        return self._anchors[id]
