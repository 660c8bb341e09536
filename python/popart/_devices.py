"""Devices. Every kind is the CPU, so these objects only remember what they were asked for."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any, Self

from popart._errors import popart_exception

DeviceType = enum.Enum("DeviceType", "IpuModel Cpu Ipu OfflineIpu Sim")
DeviceConnectionType = enum.Enum("DeviceConnectionType", "Always OnDemand Never")
DeviceSelectionCriterion = enum.Enum("DeviceSelectionCriterion", "First Random")
SyncPattern = enum.Enum("SyncPattern", "Full SinglePipeline ReplicaAndLadder")


def syncPatternToString(pattern: SyncPattern) -> str:
    return pattern.name[0].lower() + pattern.name[1:]


def syncPatternFromString(name: str) -> SyncPattern:
    known = {syncPatternToString(pattern): pattern for pattern in SyncPattern}
    if name not in known:
        raise popart_exception(f"The sync pattern {name!r} is unknown. Give one of {list(known)}.")
    return known[name]


@dataclasses.dataclass
class DeviceInfo:
    """A device, which any number of sessions may share. As a context manager it detaches."""

    type: DeviceType
    numIpus: int = 1
    tilesPerIPU: int = 1
    id: int = 0
    isAttached: bool = True
    connectionType: DeviceConnectionType = DeviceConnectionType.Always
    version: str = "cpu"
    ipuVersion: str = "cpu"
    numWorkerContexts: int = 1

    @property
    def tilesPerIpu(self) -> int:
        return self.tilesPerIPU

    @property
    def driverIds(self) -> list[int]:
        return [self.id]

    def attach(self) -> bool:
        self.isAttached = True
        return True

    def tryAttachUntilTimeout(self) -> bool:
        return self.attach()

    def detach(self) -> None:
        self.isAttached = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


def _modelled(kind: DeviceType, options: Mapping[str, Any] | None) -> DeviceInfo:
    options = options or {}
    return DeviceInfo(kind, int(options.get("numIPUs", 1)), int(options.get("tilesPerIPU", 1)))


class DeviceManager:
    """Makes devices."""

    def createCpuDevice(self) -> DeviceInfo:
        return DeviceInfo(DeviceType.Cpu)

    def createIpuModelDevice(self, opts: Mapping[str, Any] | None = None) -> DeviceInfo:
        return _modelled(DeviceType.IpuModel, opts)

    def createSimDevice(self, opts: Mapping[str, Any] | None = None) -> DeviceInfo:
        return _modelled(DeviceType.Sim, opts)

    def createOfflineIPUDevice(self, opts: Mapping[str, Any] | None = None) -> DeviceInfo:
        return _modelled(DeviceType.OfflineIpu, opts)

    def createOfflineIpuFromDeviceInfo(self, deviceInfo: DeviceInfo) -> DeviceInfo:
        return dataclasses.replace(deviceInfo, type=DeviceType.OfflineIpu)

    def createOfflineIpuFromSystemString(self, system: str, numIpus: int) -> DeviceInfo:
        return DeviceInfo(DeviceType.OfflineIpu, numIpus)

    def acquireAvailableDevice(
        self,
        numIpus: int = 1,
        tilesPerIpu: int = 0,
        pattern: SyncPattern | None = None,
        connectionType: DeviceConnectionType | None = None,
        selectionCriterion: DeviceSelectionCriterion | None = None,
    ) -> DeviceInfo:
        return DeviceInfo(DeviceType.Ipu, numIpus, tilesPerIpu or 1)

    def acquireDeviceById(
        self,
        id: int,
        pattern: SyncPattern | None = None,
        connectionType: DeviceConnectionType | None = None,
    ) -> DeviceInfo:
        return DeviceInfo(DeviceType.Ipu, id=id)

    tryAcquireAvailableDevice = acquireAvailableDevice
    tryAcquireDeviceById = acquireDeviceById

    def enumerateDevices(
        self,
        pattern: SyncPattern | None = None,
        numIpus: int = 1,
        deviceType: DeviceType = DeviceType.Ipu,
        connectionType: DeviceConnectionType | None = None,
        tilesPerIPU: int = 0,
    ) -> list[DeviceInfo]:
        return [DeviceInfo(deviceType, numIpus, tilesPerIPU or 1)]

    def setOnDemandAttachTimeout(self, attachTimeout: int) -> None:
        """No effect: the CPU is always there."""
