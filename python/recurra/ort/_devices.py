"""Providers, devices and kinds of memory, of which Recurra has one each."""

from __future__ import annotations

import dataclasses
import enum
import warnings
from collections.abc import Iterable

CPU_PROVIDER = "CPUExecutionProvider"


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


@dataclasses.dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT


class OrtArenaCfg:
    """Accepted, and not used: the engine plans its own memory."""

    def __init__(self, *settings: object) -> None:
        pass


@dataclasses.dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str = CPU_PROVIDER
    ep_vendor: str = "Recurra"
    ep_metadata: dict[str, str] = dataclasses.field(default_factory=dict)
    ep_options: dict[str, str] = dataclasses.field(default_factory=dict)
    device: OrtHardwareDevice = dataclasses.field(default_factory=OrtHardwareDevice)


class OrtDevice:
    """The CPU."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        require_cpu(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    device_type = device_vendor_id = device_mem_type = device_id


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"Recurra has no memory on {device_type!r}. Give the device 'cpu'.")


def get_device() -> str:
    return "CPU"


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def warn_of_absent(providers: Iterable[object] | None) -> None:
    """As ONNX Runtime does, before it falls back to the CPU. Each is a name, or (name, options)."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if isinstance(provider, tuple | list) and provider else provider
        if name != CPU_PROVIDER:
            warnings.warn(
                f"Specified provider {name!r} is not in available provider names. Recurra runs "
                "the model on the CPU.",
                stacklevel=3,
            )
