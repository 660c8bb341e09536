"""An answer for packages that ask `importlib.metadata` whether ONNX Runtime is installed."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import metadata
from os import PathLike
from pathlib import Path

from recurra.ort._process import API_VERSION


class _StandIn(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: onnxruntime\nVersion: {API_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | PathLike[str]) -> Path:
        return Path(__file__).parent / path


class DistributionFinder(metadata.DistributionFinder):
    """Last in `sys.meta_path`, so that a real installation speaks for itself."""

    def find_spec(self, *_: object, **__: object) -> None:
        return None

    def find_distributions(
        self, context: metadata.DistributionFinder.Context | None = None
    ) -> Iterator[metadata.Distribution]:
        if context is not None and context.name == "onnxruntime":
            yield _StandIn()
