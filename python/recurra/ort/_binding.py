"""I/O binding: inputs and outputs that stay in place from call to call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra._core import Error
from recurra.ort._devices import require_cpu
from recurra.ort._values import OrtValue, array_at

if TYPE_CHECKING:
    from numpy.typing import NDArray


class IOBinding:
    """Names bound to memory, for `InferenceSession.run_with_iobinding`.

    A call reads what the inputs hold at that time. An output may share memory with an input.
    """

    def __init__(self, session: object) -> None:
        self._session = session
        self._inputs: dict[str, NDArray[Any]] = {}
        self._places: dict[str, NDArray[Any] | None] = {}
        self._results: dict[str, NDArray[Any]] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds the memory at an address, which the caller keeps alive."""
        require_cpu(device_type)
        self._inputs[name] = array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = self._results[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds the memory at an address. Without one, each call makes the output."""
        if buffer_ptr is None:
            self._places[name] = None
            self._results.pop(name, None)
            return
        if element_type is None or shape is None:
            raise ValueError("buffer_ptr is given. Give element_type and shape too.")
        require_cpu(device_type)
        self._places[name] = self._results[name] = array_at(buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        """The last call's outputs, in the order in which they were bound."""
        if unmade := self._places.keys() - self._results.keys():
            raise RuntimeError(f"{sorted(unmade)} have no values yet. Call run_with_iobinding.")
        return [OrtValue(self._results[name]) for name in self._places]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The CPU's memory needs none."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run: Callable[[list[str], Mapping[str, Any]], list[NDArray[Any]]]) -> None:
        if not self._places:
            raise RuntimeError("Error in execution: no output is bound. Call bind_output.")
        try:
            results = dict(zip(self._places, run(list(self._places), self._inputs), strict=True))
        except (Error, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from error
        places = {name: place for name, place in self._places.items() if place is not None}
        for name, place in places.items():
            if (place.dtype, place.shape) != (results[name].dtype, results[name].shape):
                raise RuntimeError(
                    f"Error in execution: output {name!r} is {results[name].dtype} of shape "
                    f"{list(results[name].shape)}, but is bound to {place.dtype} of shape "
                    f"{list(place.shape)}. Bind memory that fits, or none."
                )
        for name, place in places.items():
            np.copyto(place, results[name])
        self._results = results | places
