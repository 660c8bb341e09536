"""The forms in which a model may be given."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, TypeAlias

from recurra._core import Error

if TYPE_CHECKING:
    from onnx import ModelProto

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"


def model_source(model: ModelLike) -> str | bytes:
    """The model as the engine takes it: a path, or a serialized ModelProto."""
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    raise Error(
        f"The model is a {type(model).__name__}. Give the path of an ONNX file, its bytes or an "
        "onnx.ModelProto. A Trainer also takes a PyTorch module, and its save writes such a file."
    )
