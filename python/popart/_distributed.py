"""The processes that train one model together, over MPI."""

from __future__ import annotations

import os

from popart._errors import engine_errors, popart_exception
from popart._options import SessionOptions
from recurra._training.group import Group, join

# What mpiexec sets, in Open MPI and in MPICH and its kin.
_LAUNCHER_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK")


def is_launched() -> bool:
    return any(name in os.environ for name in _LAUNCHER_VARIABLES)


def world() -> Group | None:
    """All the processes that mpiexec has started; None if this one is alone."""
    if not is_launched():
        return None
    try:
        from mpi4py import MPI
    except ImportError:
        raise popart_exception("Several processes need mpi4py. Install it.") from None
    with engine_errors():
        return join(MPI.COMM_WORLD)


def group_of(options: SessionOptions) -> Group | None:
    """The processes that the options speak of."""
    if not options.enableDistributedReplicatedGraphs:
        return None
    group = world()
    size = group.size if group else 1
    if options.globalReplicationFactor != size * options.replicatedGraphCount:
        raise popart_exception(
            f"The options ask for {options.globalReplicationFactor} replicas in all, but there are "
            f"{size} processes of {options.replicatedGraphCount} each. Start the program with "
            "mpiexec, and let popdist set the options."
        )
    return group
