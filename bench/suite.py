"""What the parts of the suite take and give."""

import dataclasses
import statistics
from pathlib import Path

import numpy as np

from recurra._bench.engines import Feeds
from recurra._bench.table import markdown_table


@dataclasses.dataclass(frozen=True)
class Settings:
    threads: int
    seconds: float
    """Of timing, for each engine on each row."""
    scratch: Path
    model_folder: Path | None
    match: str
    """Only rows whose label holds this text are measured."""

    def selects(self, label: object) -> bool:
        return self.match in str(label)

    def models(self) -> list[tuple[str, str, Feeds]]:
        """The name, path and feeds of each NAME.onnx that has a NAME.inputs.npz beside it."""
        found = sorted(self.model_folder.glob("*.onnx")) if self.model_folder else []
        return [
            (path.stem, str(path), dict(np.load(feeds)))
            for path in found
            if self.selects(path.stem) and (feeds := path.with_suffix(".inputs.npz")).exists()
        ]


def summary(speedups: list[float]) -> str:
    return f"Geometric mean {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x."


@dataclasses.dataclass
class Section:
    """One table of the report."""

    title: str
    method: str
    rows: list[dict[str, str]] = dataclasses.field(default_factory=list)
    speedups: dict[str, float] = dataclasses.field(default_factory=dict)
    """By label, for the chart."""
    notes: list[str] = dataclasses.field(default_factory=list)

    def markdown(self) -> str:
        paragraphs = [f"## {self.title}", self.method, markdown_table(self.rows)]
        if len(ratios := list(self.speedups.values())) > 1:
            paragraphs.append(summary(ratios))
        return "\n\n".join([*paragraphs, *self.notes])


class WrongAnswerError(Exception):
    """Recurra disagrees with its peers, so its time means nothing."""
