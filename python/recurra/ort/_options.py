"""The options of a session and of a call."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import NoReturn

from recurra import _core
from recurra.ort._devices import OrtEpDevice
from recurra.ort._errors import InvalidArgument
from recurra.ort._model import Edits
from recurra.ort._refused import refuse
from recurra.ort._values import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"The options have no configuration with key: {key}")
    return entries[key]


@dataclasses.dataclass(slots=True, eq=False)
class SessionOptions:
    """As in ONNX Runtime. docs/onnxruntime.md says which of them have an effect."""

    intra_op_num_threads: int = 0
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    _providers: list[str] = dataclasses.field(default_factory=list, repr=False)
    _edits: Edits = dataclasses.field(default_factory=Edits, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value
        if key == "session.model_external_initializers_file_folder_path":
            self._edits.data_folder = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Fixes the size of the inputs' open dimensions of this name."""
        self._edits.sizes_by_name[dim_name] = dim_value

    def add_free_dimension_override_by_denotation(self, dim_name: str, dim_value: int) -> None:
        """The same for those with this denotation, such as "DATA_BATCH"."""
        self._edits.sizes_by_denotation[dim_name.lower()] = dim_value

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Gives an initializer another value, which each new session copies."""
        self._edits.initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """The same for several, whose files then need not exist."""
        if len(names) != len(values):
            raise InvalidArgument(f"There are {len(names)} names for {len(values)} values.")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[bytes], lengths: Sequence[int]
    ) -> None:
        """Gives the contents of the model's external data files."""
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._edits.data_files[name] = bytes(buffer)[:length]

    def add_provider(self, provider_name: str, provider_options: Mapping[str, str]) -> None:
        self._providers.append(provider_name)

    def add_provider_for_devices(
        self, ep_devices: Sequence[OrtEpDevice], provider_options: Mapping[str, str]
    ) -> None:
        self._providers += [device.ep_name for device in ep_devices]

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Every policy comes to the CPU."""

    def register_custom_ops_library(self, library_name: str) -> NoReturn:
        refuse("custom op libraries", f"Export the model without the ops of {library_name}.")


@dataclasses.dataclass(slots=True, eq=False)
class RunOptions:
    """As in ONNX Runtime. Only `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    _flag: _core.CancelFlag = dataclasses.field(default_factory=_core.CancelFlag, repr=False)

    @property
    def terminate(self) -> bool:
        """While it is true, calls with these options end with `Fail`. Any thread may set it."""
        return self._flag.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._flag.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
