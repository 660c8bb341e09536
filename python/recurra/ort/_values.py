"""OrtValue: a tensor, which here is always a NumPy array."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra._session import onnx_type_name
from recurra.ort._devices import OrtMemoryInfo, require_cpu
from recurra.ort._refused import refuse

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

# By their numbers in ONNX's TensorProto.
DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
_NUMBERS = {name: number for number, name in DTYPES.items()}


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or the number of an ONNX type."""
    is_number = isinstance(element_type, Integral)
    name = DTYPES.get(element_type) if is_number else np.dtype(element_type).name
    if name not in _NUMBERS:
        refuse(f"tensors of type {element_type}", f"Give one of: {', '.join(_NUMBERS)}.")
    return np.dtype(name)


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """A view of the caller's memory."""
    dtype, sizes = _dtype(element_type), [int(size) for size in shape]
    if min(sizes, default=0) < 0:
        raise ValueError(f"The shape is {sizes}. Give every size of the memory that is bound.")
    if 0 in sizes:
        return np.empty(sizes, dtype)
    if not address:
        raise ValueError("buffer_ptr is null. Give the address of the first element.")
    memory = (ctypes.c_char * (math.prod(sizes) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)


class OrtValue:
    """A tensor on the CPU. The class methods make one."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Shares the array's memory, if that is dense."""
        require_cpu(device_type)
        array = np.asarray(numpy_obj, order="C")
        return cls(array.astype(_dtype(array.dtype), copy=False))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        """Reads the array's bits as another type of the same size."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"{data.dtype} and {dtype} differ in size. Give types that match.")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        require_cpu(device_type if memory_info is None else memory_info.name)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        """Shares the value's memory."""
        return self._array.view()

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Copies as many elements as the value has into its memory."""
        source = np.asarray(data)
        if source.size != self._array.size:
            raise RuntimeError(
                f"The value has shape {self.shape()} and the data {list(source.shape)}. Give as "
                "many elements as it has."
            )
        np.copyto(self._array, source.reshape(self._array.shape))

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return onnx_type_name(self._array.dtype.name)

    def element_type(self) -> int:
        return _NUMBERS[self._array.dtype.name]

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    has_value = is_tensor
    is_tensor_sequence = is_sparse_tensor

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
