"""Running a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from recurra import _core
from recurra._model import ModelLike, model_source
from recurra._options import Limits, engine_options

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from recurra._stream import Stream, StreamPool

_ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """What a model declares about an input or output, in ONNX Runtime's terms."""

    name: str
    shape: list[int | str | None]
    """An open dimension is its name, or None."""
    type: str
    """Such as "tensor(float)"."""


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about it, in ONNX Runtime's terms."""

    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]
    """The file's own entries, such as an alphabet or a sample rate."""


def onnx_type_name(dtype: str) -> str:
    """ONNX's name for tensors of a NumPy type."""
    return f"tensor({_ONNX_TYPE_NAMES.get(dtype, dtype)})"


def declared_type_name(info: _core.TensorInfo) -> str:
    """ONNX's name for the type of an input or an output."""
    name = onnx_type_name(info.dtype)
    return f"optional({name})" if info.is_optional else name


def _describe(info: _core.TensorInfo) -> TensorInfo:
    return TensorInfo(info.name, info.shape, declared_type_name(info))


class Session:
    """A loaded ONNX model. Any number of threads may call `run` at once.

    Args:
        model: A path, a serialized model or an `onnx.ModelProto`.
        threads: The most threads for one call. None means the cores this process may use.
        precision: "fp32", or "bf16" or "int8" for smaller, faster weights.
        limits: Bounds on what the model may ask for.
        outline: Plan repeated identical subgraphs once, and call them.

    Raises:
        Error: The model is malformed, or has ops that the engine lacks.
    """

    def __init__(
        self,
        model: ModelLike,
        threads: int | None = None,
        precision: str = "fp32",
        *,
        limits: Limits | None = None,
        outline: bool = False,
    ) -> None:
        options = engine_options(threads, precision, limits)
        self._engine = _core.Session(model_source(model), options, outline=bool(outline))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]
    ) -> list[NDArray[Any]]:
        """Gives the named outputs, or all of them for None.

        Raises:
            Error: A feed does not fit the model.
        """
        return self._engine.run(output_names, input_feed)

    def get_inputs(self) -> list[TensorInfo]:
        """The inputs that `run` needs."""
        return [_describe(info) for info in self._engine.inputs]

    def get_outputs(self) -> list[TensorInfo]:
        """The outputs, in the order that `run` gives them."""
        return [_describe(info) for info in self._engine.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says about the model."""
        return ModelMetadata(**self._engine.metadata)

    def stream(
        self,
        state: Mapping[str, str] | None = None,
        time_axes: Mapping[str, int] | None = None,
        *,
        delay: bool = False,
    ) -> Stream:
        """A live stream that shares this session's weights.

        Args:
            state: Maps each state output to the input that takes it on the next step.
            time_axes: For a whole-sequence model, the time axis of each input that has one.
            delay: Lets the model look a bounded way ahead, in chunks of any length. A step gives
                the frames that have become final, and `flush` the rest.

        Raises:
            Error: The model looks ahead in time, or the names do not fit it.
        """
        from recurra._stream import Stream

        return Stream(self._engine, state, time_axes, delay)

    def stream_pool(
        self, state: Mapping[str, str] | None = None, time_axes: Mapping[str, int] | None = None
    ) -> StreamPool:
        """Live streams that come and go, and step as a batch. The arguments are as for `stream`.

        Raises:
            Error: The model looks ahead in time, or the names do not fit it.
        """
        from recurra._stream import StreamPool

        return StreamPool(self._engine, state, time_axes)
