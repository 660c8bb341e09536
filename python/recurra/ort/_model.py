"""A session's model, and the changes to it that options and feeds ask for.

The engine reads most models itself. `onnx` is slow to import, and is used only for those changes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recurra.ort._errors import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from onnx import GraphProto, ModelProto, TensorProto

_RANDOM_OPS = ("Bernoulli", "Multinomial", "Random")


@dataclasses.dataclass
class Edits:
    """What a session's options change in its model."""

    sizes_by_name: dict[str, int] = dataclasses.field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = dataclasses.field(default_factory=dict)
    initializers: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    data_files: dict[str, bytes] = dataclasses.field(default_factory=dict)
    data_folder: str | None = None
    seed: int | None = None


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def tensors_of(model: ModelProto) -> Iterator[TensorProto]:
    for graph in _graphs(model.graph):
        yield from graph.initializer
        yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def _parse(data: bytes) -> ModelProto:
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        return onnx.load_model_from_string(data)
    except DecodeError:
        raise InvalidProtobuf(
            "The model is damaged, or not an ONNX model. Download or export it again."
        ) from None


def _fix_sizes(model: ModelProto, edits: Edits) -> None:
    for info in model.graph.input:
        for dim in info.type.tensor_type.shape.dim:
            by_denotation = edits.sizes_by_denotation.get(dim.denotation.lower())
            size = edits.sizes_by_name.get(dim.dim_param, by_denotation)
            if size is None:
                continue
            if dim.HasField("dim_value") and dim.dim_value not in (size, -1):
                raise InvalidArgument(
                    f"Input {info.name!r} has the size {dim.dim_value} where the options ask for "
                    f"{size}. Override only open sizes."
                )
            dim.dim_value = size


def _replace_initializers(model: ModelProto, edits: Edits) -> None:
    from onnx import numpy_helper

    # One set of options serves several models, so a name need not be this model's.
    for tensor in (tensor for graph in _graphs(model.graph) for tensor in graph.initializer):
        if tensor.name not in edits.initializers:
            continue
        given = numpy_helper.from_array(edits.initializers[tensor.name], tensor.name)
        if (given.data_type, given.dims) != (tensor.data_type, tensor.dims):
            raise InvalidArgument(
                f"The value given for {tensor.name!r} differs in type or shape from the "
                f"initializer, which is {list(tensor.dims)}. Give one that matches."
            )
        tensor.CopyFrom(given)


def _seed_random_ops(model: ModelProto, seed: int) -> None:
    from onnx import helper

    for index, node in enumerate(node for graph in _graphs(model.graph) for node in graph.node):
        is_random = not node.domain and node.op_type.startswith(_RANDOM_OPS)
        if is_random and all(attribute.name != "seed" for attribute in node.attribute):
            # The attribute is a float32, whose integers end at 2**24.
            node.attribute.append(
                helper.make_attribute("seed", float((seed + 7919 * index) % 2**24))
            )


def _take_in_data(model: ModelProto, folder: str | None, files: dict[str, bytes]) -> None:
    from onnx import checker
    from onnx import external_data_helper as external

    for tensor in filter(external.uses_external_data, tensors_of(model)):
        try:
            place = external.ExternalDataInfo(tensor)
            if place.location in files:
                tensor.raw_data = files[place.location][place.offset :][: place.length]
            elif folder is not None:
                external.load_external_data_for_tensor(tensor, folder)
            else:
                continue  # The engine says what is missing.
        except (OSError, ValueError, checker.ValidationError) as error:
            raise Fail(f"The data of {tensor.name!r} cannot be read: {error}") from None
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


class Model:
    """A model as a session's options leave it."""

    def __init__(self, given: str | bytes, edits: Edits) -> None:
        self._path = Path(given).absolute() if isinstance(given, str) else None
        if self._path is not None and not self._path.exists():
            raise NoSuchFile(f"Load model {self._path} failed. File doesn't exist.")
        self._stamp = self._read_stamp()
        self._folder = edits.data_folder or (str(self._path.parent) if self._path else None)
        self.source = given
        """What the engine loads: a path, or a serialized model."""
        if edits == Edits():
            return
        model = self.parse()
        _fix_sizes(model, edits)
        _replace_initializers(model, edits)
        if edits.seed is not None:
            _seed_random_ops(model, edits.seed)
        _take_in_data(model, self._folder, edits.data_files)
        self.source = model.SerializeToString()

    def _read_stamp(self) -> tuple[int, int] | None:
        if self._path is None or not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size

    def is_readable(self) -> bool:
        """False once a file that the model is still to be read from has changed or gone."""
        return isinstance(self.source, bytes) or self._read_stamp() == self._stamp

    def _read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        if self._path is None or not self.is_readable():
            raise Fail(f"{self._path} has changed since it was loaded. Make a new session.")
        return self._path.read_bytes()

    def keep(self) -> None:
        """Reads the file now, for a model that is likely to be needed again."""
        self.source = self._read()

    def parse(self) -> ModelProto:
        """Without its external data."""
        return _parse(self._read())

    def input_names(self) -> set[str]:
        """As the file lists them, or none if it cannot be read any more."""
        return {info.name for info in self.parse().graph.input} if self.is_readable() else set()

    def serialize(self, fed: Collection[str] = (), shapeless: Collection[str] = ()) -> bytes:
        """The whole model, with the initializers `fed` as inputs, and `shapeless` of any shape."""
        model = self.parse()
        graph = model.graph
        for tensor in [tensor for tensor in graph.initializer if tensor.name in fed]:
            graph.initializer.remove(tensor)
        for sparse in [one for one in graph.sparse_initializer if one.values.name in fed]:
            graph.sparse_initializer.remove(sparse)
        for info in graph.input:
            if info.name in shapeless:
                info.type.tensor_type.ClearField("shape")
        _take_in_data(model, self._folder, {})
        return bytes(model.SerializeToString())
