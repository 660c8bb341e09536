"""poptorch.DataLoader."""

from __future__ import annotations

import enum
from typing import Any

import torch

from poptorch._errors import Error
from poptorch._options import Options

DataLoaderMode = enum.Enum("DataLoaderMode", "Sync Async AsyncRebatched")


class DataLoader(torch.utils.data.DataLoader[Any]):
    """Loads what one call takes: `batch_size` samples for each of its micro-batches.

    Unlike PyTorch's, it drops a last short batch by default. `mode`, `async_options` and
    `rebatched_worker_size` hide the wait for an IPU, and have no effect; nor has
    `auto_distributed_partitioning`, as there is one process.
    """

    def __init__(
        self,
        options: Options,
        dataset: torch.utils.data.Dataset[Any],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: dict[str, Any] | None = None,
        rebatched_worker_size: int | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(options, Options):
            raise Error(f"options is a {type(options).__name__}. Give a poptorch.Options first.")
        if settings.get("batch_sampler") is not None:
            raise Error("A batch_sampler is not supported. Give a sampler and a batch_size.")
        if options.random_seed is not None:
            settings.setdefault("generator", torch.Generator().manual_seed(options.random_seed))
        self.options = options
        self.combinedBatchSize = None if batch_size is None else batch_size * options.micro_batches
        super().__init__(
            dataset,
            self.combinedBatchSize,
            shuffle,
            num_workers=num_workers,
            drop_last=drop_last and batch_size is not None,
            persistent_workers=num_workers > 0 and persistent_workers is not False,
            **settings,
        )
