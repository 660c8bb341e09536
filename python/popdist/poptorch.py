"""PopDist for PopTorch's models."""

from __future__ import annotations

import popdist
import poptorch


class Options(poptorch.Options):
    """Options with this process's replicas, which train with those of the other processes."""

    def __init__(self, ipus_per_replica: int | None = None) -> None:
        super().__init__()
        self.replicationFactor(popdist.getNumLocalReplicas())
        self.Distributed.configureProcessId(popdist.getInstanceIndex(), popdist.getNumInstances())
