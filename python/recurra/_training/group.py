"""Data-parallel training over an mpi4py communicator.

MPI waits for ever for a process that is gone, so every exchange starts with a roll call, which a
process also answers as it exits. An uncaught exception aborts the job at once.
"""

from __future__ import annotations

import atexit
import sys
import time
import zlib
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from recurra import _core
from recurra._core import Error

if TYPE_CHECKING:
    from mpi4py import MPI

# mpiexec drops the output that it has not yet passed on when the job aborts.
_DRAIN_SECONDS = 1

_groups: list[Group] = []


class Group:
    """The processes of one communicator."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        from mpi4py import MPI

        self._mpi = MPI
        self._given = comm
        # A copy, so that these messages never meet the program's own.
        self._comm = comm.Dup()
        self._is_whole = True
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()

    def _start_roll_call(self, roll: NDArray[np.int64]) -> MPI.Request:
        return self._comm.Iallreduce(self._mpi.IN_PLACE, roll, self._mpi.MAX)

    def _roll_call(self, purpose: str, vote: bool = False) -> bool:
        """Checks that all are here for the same purpose, and gives whether any votes yes."""
        code = zlib.crc32(purpose.encode())
        roll = np.array([-1, code, -code, vote], np.int64)
        if self._is_whole:
            self._start_roll_call(roll).Wait()
        left, highest, lowest, result = roll.tolist()
        if left >= 0 or not self._is_whole:
            self._is_whole = False
            who = f"rank {left}" if left >= 0 else "a rank"
            raise Error(f"{who} has exited, so training cannot go on. See its output for why.")
        if highest != -lowest:
            raise Error(
                "the ranks disagree about what to exchange. Give each the same model and options, "
                "and make the same calls on all."
            )
        return bool(result)

    def sum(self, arrays: list[NDArray[Any]]) -> None:
        """Replaces each array by its sum over the ranks."""
        self._roll_call(repr([(array.dtype.char, array.shape) for array in arrays]))
        for array in arrays:
            self._comm.Allreduce(self._mpi.IN_PLACE, array)

    def any(self, vote: bool) -> bool:
        """Whether it is true on any rank."""
        return self._roll_call("vote", vote)

    def gather(self, value: int) -> list[int]:
        """Each rank's number."""
        values = np.zeros(self.size, np.int64)
        values[self.rank] = value
        self.sum([values])
        return [int(value) for value in values]

    def to_engine(self) -> _core.ProcessGroup:
        """The group as the engine takes it."""
        return _core.ProcessGroup.over(self.rank, self.sum)


def _leave() -> None:
    from mpi4py import MPI

    if not MPI.Is_finalized():
        whole = [group for group in _groups if group._is_whole]
        rolls = [np.array([group.rank, 0, 0, 0], np.int64) for group in whole]
        MPI.Request.Waitall([g._start_roll_call(r) for g, r in zip(whole, rolls, strict=True)])


def _end_job_on_failure() -> None:
    from mpi4py import MPI

    report = sys.excepthook

    def abort(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        report(kind, error, trace)
        if not MPI.Is_finalized():
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_DRAIN_SECONDS)
            MPI.COMM_WORLD.Abort(1)

    sys.excepthook = abort
    atexit.register(_leave)


def join(comm: object) -> Group | None:
    """The group of a communicator; None if this process trains alone."""
    if comm is None:
        return None
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise Error(f"comm is {comm!r}. Give an mpi4py communicator, such as MPI.COMM_WORLD.")
    if comm.Get_size() == 1:
        return None
    for group in _groups:
        if group._given == comm:
            return group
    if not _groups:
        _end_job_on_failure()
    _groups.append(Group(comm))
    return _groups[-1]
