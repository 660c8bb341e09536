"""PopDist for PopART's sessions."""

from __future__ import annotations

import popdist
from popart import DeviceInfo, DeviceManager, SessionOptions


def configureSessionOptions(opts: SessionOptions) -> None:
    """Gives a session this process's replicas, and has it train with the other processes."""
    opts.replicatedGraphCount = popdist.getNumLocalReplicas()
    opts.enableReplicatedGraphs = opts.replicatedGraphCount > 1
    opts.enableDistributedReplicatedGraphs = popdist.getNumInstances() > 1
    opts.globalReplicationFactor = popdist.getNumTotalReplicas()
    opts.globalReplicaOffset = popdist.getReplicaIndexOffset()


def getDevice(*choice: object, **named_choice: object) -> DeviceInfo:
    """The CPU, whichever IPUs are asked for."""
    return DeviceManager().acquireDeviceById(popdist.getDeviceId())
