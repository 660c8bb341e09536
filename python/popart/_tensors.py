"""Element types and shapes, in PopART's spelling."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

from popart._errors import popart_exception

Array: TypeAlias = NDArray[Any]


class DataType(enum.Enum):
    """Element types. The values are NumPy's names."""

    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    UINT16 = "uint16"
    INT16 = "int16"
    UINT32 = "uint32"
    INT32 = "int32"
    UINT64 = "uint64"
    INT64 = "int64"
    FLOAT16 = "float16"
    FLOAT = "float32"
    DOUBLE = "float64"
    UNDEFINED = "undefined"
    # The engine refuses these.
    BFLOAT16 = "bfloat16"
    STRING = "string"
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"
    FLOAT8_143 = "float8_143"
    FLOAT8_152 = "float8_152"

    def __int__(self) -> int:
        """PopART's number for the type, which is not ONNX's."""
        return _POPART_ORDER.split().index(self.name)


_POPART_ORDER = (
    "UINT8 INT8 FLOAT8_143 FLOAT8_152 UINT16 INT16 INT32 INT64 UINT32 UINT64 BOOL FLOAT FLOAT16 "
    "BFLOAT16 DOUBLE COMPLEX64 COMPLEX128 STRING UNDEFINED"
)
_SUPPORTED = list(DataType)[: list(DataType).index(DataType.UNDEFINED) + 1]


def data_type(name: object) -> DataType:
    """The type with this name, PopART's or NumPy's, or with this number of ONNX's."""
    if isinstance(name, type):
        name = np.dtype(name)
    elif isinstance(name, int) and name in onnx.TensorProto.DataType.values():
        name = onnx.TensorProto.DataType.Name(name)
    for candidate in _SUPPORTED:
        if name is candidate or str(name).upper() in (candidate.name, candidate.value.upper()):
            return candidate
    known = ", ".join(candidate.name for candidate in _SUPPORTED)
    raise popart_exception(f"The element type {name!r} is not supported. Give one of: {known}.")


def onnx_type(name: object) -> int:
    """The TensorProto number of the type with this name."""
    return int(onnx.TensorProto.DataType.Value(data_type(name).name))


class TensorInfo:
    """An element type and a shape: `TensorInfo("FLOAT", [2, 3])` or `TensorInfo(array)`."""

    def __init__(
        self, dataType: str | DataType | Array | DTypeLike, shape: Iterable[int] | None = None
    ) -> None:
        if isinstance(dataType, np.ndarray | np.generic) and shape is None:
            self._type, self._shape = data_type(dataType.dtype), list(dataType.shape)
        elif shape is None:
            raise popart_exception("TensorInfo takes an array, or an element type and a shape.")
        else:
            self._type, self._shape = data_type(dataType), [int(size) for size in shape]

    def shape(self) -> list[int]:
        return list(self._shape)

    def rank(self) -> int:
        return len(self._shape)

    def dim(self, axis: int) -> int:
        return self.shape()[axis]

    def strides(self) -> list[int]:
        """In elements."""
        return [math.prod(self._shape[axis + 1 :]) for axis in range(self.rank())]

    def nelms(self) -> int:
        return math.prod(self._shape)

    def nbytes(self) -> int:
        return self.nelms() * np.dtype(self._type.value).itemsize

    def dataType(self) -> DataType:
        return self._type

    def data_type(self) -> str:
        """PopART's name for the element type, such as "FLOAT"."""
        return self._type.name

    def data_type_lcase(self) -> str:
        """NumPy's name for the element type, such as "float32"."""
        return self._type.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"TensorInfo({self._type.name!r}, {self._shape})"


def value_info(name: str, info: TensorInfo) -> onnx.ValueInfoProto:
    shape = [size if size >= 0 else None for size in info.shape()]
    return onnx.helper.make_tensor_value_info(name, onnx_type(info.dataType()), shape)


def ranked_info(value: onnx.ValueInfoProto) -> TensorInfo | None:
    """What a model declares about a value, with -1 for an open size; None without type or rank."""
    tensor = value.type.tensor_type
    if not tensor.elem_type or not tensor.HasField("shape"):
        return None
    sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    return TensorInfo(onnx.TensorProto.DataType.Name(tensor.elem_type), sizes)


def declared_info(value: onnx.ValueInfoProto) -> TensorInfo | None:
    """The same, but None if a size is open too."""
    info = ranked_info(value)
    return info if info is not None and min(info.shape(), default=0) >= 0 else None


class InputShapeInfo:
    """Types for the inputs whose shapes a model leaves open."""

    def __init__(self) -> None:
        self._infos: dict[str, TensorInfo] = {}

    def add(self, id: str, info: TensorInfo) -> None:
        self._infos[id] = info

    def has(self, id: str) -> bool:
        return id in self._infos

    def get(self, id: str) -> TensorInfo:
        if id not in self._infos:
            raise popart_exception(f"InputShapeInfo has no entry for {id!r}. Add one first.")
        return self._infos[id]

    def getAllTensorIds(self) -> list[str]:
        return list(self._infos)
