"""Graphcore's PopDist over MPI: start the program with mpiexec in place of poprun.

See docs/porting.md.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

from popart import popart_exception
from popart._distributed import is_launched, world
from popart._errors import engine_errors

__all__ = [
    "checkNumIpusPerReplica",
    "execute_on_instances",
    "finalizeBackend",
    "getDeviceId",
    "getInstanceIndex",
    "getLocalInstanceIndex",
    "getNumInstances",
    "getNumIpusPerReplica",
    "getNumLocalReplicas",
    "getNumTotalReplicas",
    "getReplicaIndexOffset",
    "init",
    "initializeBackend",
    "isBackendInitialized",
    "isBackendRegistered",
    "isPopdistEnvSet",
    "isUniformReplicasPerInstance",
    "registerDefaultBackend",
    "synchronize",
]


def __getattr__(name: str) -> ModuleType:
    """Programs use `popdist.poptorch` after importing only `popdist`."""
    if name not in ("popart", "poptorch"):
        raise AttributeError(f"popdist.{name} is not supported. See docs/porting.md.")
    return importlib.import_module(f"popdist.{name}")


def _number(*variables: str, default: int) -> int:
    for name in variables:
        if name in os.environ:
            if not os.environ[name].isdecimal():
                raise popart_exception(f"{name} is {os.environ[name]!r}. Set it to a whole number.")
            return int(os.environ[name])
    return default


def isPopdistEnvSet() -> bool:
    """Whether mpiexec has started this process."""
    return is_launched()


def init() -> None:
    """Joins the other processes. The first call that needs them does so too."""
    world()


initializeBackend = registerDefaultBackend = init


def isBackendInitialized() -> bool:
    """Always, since it starts when it is needed."""
    return True


isBackendRegistered = isUniformReplicasPerInstance = isBackendInitialized


def finalizeBackend() -> None:
    """No effect: MPI ends with the process."""


def getNumInstances() -> int:
    return group.size if (group := world()) else 1


def getInstanceIndex() -> int:
    return group.rank if (group := world()) else 0


def getLocalInstanceIndex() -> int:
    """This process's place among those on its machine."""
    return _number("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", default=getInstanceIndex())


def getNumTotalReplicas() -> int:
    """POPDIST_NUM_TOTAL_REPLICAS, or else one for each process."""
    processes = getNumInstances()
    total = _number("POPDIST_NUM_TOTAL_REPLICAS", default=processes)
    if total == 0 or total % processes != 0:
        raise popart_exception(
            f"POPDIST_NUM_TOTAL_REPLICAS is {total}. Make it a multiple of {processes}."
        )
    return total


def getNumLocalReplicas() -> int:
    return getNumTotalReplicas() // getNumInstances()


def getReplicaIndexOffset() -> int:
    return getInstanceIndex() * getNumLocalReplicas()


def getNumIpusPerReplica() -> int:
    return _number("POPDIST_NUM_IPUS_PER_REPLICA", default=1)


def checkNumIpusPerReplica(expected: int) -> bool:
    """Any number will do."""
    return True


def getDeviceId(ipus_per_replica: int = 0) -> int:
    return getLocalInstanceIndex()


def synchronize() -> None:
    """Waits until all processes have called it."""
    if group := world():
        with engine_errors():
            group.any(False)


def execute_on_instances(
    instances: Collection[int], function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Calls the function in these processes, while the others wait and get None."""
    result = function(*args, **kwargs) if getInstanceIndex() in instances else None
    synchronize()
    return result
