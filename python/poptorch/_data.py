"""poptorch.DataLoader."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.data import Dataset, IterableDataset, Sampler

from poptorch._errors import Error
from poptorch._options import Options
from poptorch.enums import DataLoaderMode


class _Share(Sampler[int]):
    """One process's part of each epoch. All processes must shuffle alike."""

    def __init__(self, samples: int, options: Options, step: int, shuffle: bool) -> None:
        if shuffle and options.random_seed is None:
            raise Error("The processes must shuffle alike. Give them all one Options.randomSeed.")
        self._samples = samples
        self._rank, self._ranks = options.Distributed.processId, options.Distributed.numProcesses
        # With whole steps only, no process waits for an update that another never makes.
        self._used = samples if step == 0 else samples - samples % (step * self._ranks)
        self._generator = (
            torch.Generator().manual_seed(options.random_seed or 0) if shuffle else None
        )

    def _part(self, order: torch.Tensor) -> torch.Tensor:
        return order[: self._used].tensor_split(self._ranks)[self._rank]

    def __len__(self) -> int:
        return len(self._part(torch.arange(self._samples)))

    def __iter__(self) -> Iterator[int]:
        if self._generator is None:
            return iter(self._part(torch.arange(self._samples)).tolist())
        return iter(self._part(torch.randperm(self._samples, generator=self._generator)).tolist())


class DataLoader(torch.utils.data.DataLoader[Any]):
    """Loads what one call takes: `batch_size` samples for each of its micro-batches.

    Unlike PyTorch's, it drops a last short batch by default. `mode`, `async_options` and
    `rebatched_worker_size` hide the wait for an IPU, and have no effect.
    """

    def __init__(
        self,
        options: Options,
        dataset: Dataset[Any],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: dict[str, Any] | None = None,
        rebatched_worker_size: int | None = None,
        batch_sampler: Iterable[list[int]] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(options, Options):
            raise Error(f"options is a {type(options).__name__}. Give a poptorch.Options first.")
        if options.random_seed is not None:
            settings.setdefault("generator", torch.Generator().manual_seed(options.random_seed))
        self.options = options
        # A sampler's batches are micro-batches, which are joined after they are collated.
        self._joined = 1 if batch_sampler is None else options.micro_batches
        self._drops_last = drop_last
        each = getattr(batch_sampler, "batch_size", batch_size)
        self.combinedBatchSize = None if each is None else each * options.micro_batches
        if auto_distributed_partitioning and options.Distributed.numProcesses > 1:
            own_order = batch_sampler is not None or settings.get("sampler") is not None
            if own_order or batch_size is None or isinstance(dataset, IterableDataset):
                raise Error(
                    "Only a dataset with a length, a batch_size and no sampler is shared out among "
                    "processes. Share it yourself, and give auto_distributed_partitioning=False."
                )
            step = self.combinedBatchSize if drop_last else 0
            settings["sampler"] = _Share(len(dataset), options, step or 0, bool(shuffle))  # type: ignore[arg-type]
            shuffle = None
        super().__init__(
            dataset,
            self.combinedBatchSize if batch_sampler is None else batch_size,
            shuffle,
            batch_sampler=batch_sampler,
            num_workers=num_workers,
            drop_last=drop_last and batch_size is not None and batch_sampler is None,
            persistent_workers=num_workers > 0 and persistent_workers is not False,
            **settings,
        )

    def __len__(self) -> int:
        whole, rest = divmod(super().__len__(), self._joined)
        return whole + (rest > 0 and not self._drops_last)

    def __iter__(self) -> Any:
        return super().__iter__() if self._joined == 1 else self._join(super().__iter__())

    def _join(self, batches: Iterator[Any]) -> Iterator[Any]:
        while parts := list(itertools.islice(batches, self._joined)):
            if len(parts) == self._joined or not self._drops_last:
                yield pytree.tree_map(lambda *tensors: torch.cat(tensors), *parts)

    def terminate(self) -> None:
        """No effect: workers end with the loader."""


class AsynchronousDataAccessor:
    """Gives what the dataset gives. The other arguments hide the wait for an IPU."""

    def __init__(
        self, dataset: Any, *args: object, rebatched_size: int | None = None, **kwargs: object
    ) -> None:
        if rebatched_size is not None:
            raise Error("rebatched_size is not supported. Give the DataLoader that batch size.")
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[Any]:
        yield from self._dataset

    def terminate(self) -> None:
        """No effect."""
