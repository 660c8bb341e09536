"""Data-parallel training over an mpi4py communicator.

MPI waits for ever for a process that is gone, so every exchange starts with a roll call, which a
process also answers as it fails, exits or finalizes. An uncaught exception aborts the job at once.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import os
import sys
import time
import zlib
from collections.abc import Callable, Sequence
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
# An attribute of an exception: the groups whose ranks all know of it.
_KNOWN_TO = "_recurra_known_to"
_ALONE = contextlib.nullcontext()

_groups: list[Group] = []


def _roll(left: int = -1, failed: bool = False, code: int = 0, vote: bool = False) -> NDArray[Any]:
    """One rank's answer. All get the largest of each number."""
    return np.array([left, failed, code, -code, vote], np.int64)


class Group:
    """The processes of one communicator.

    Inside `with group`, an exception on one rank makes the others raise at their next exchange.
    """

    def __init__(self, comm: MPI.Intracomm) -> None:
        from mpi4py import MPI

        self._mpi = MPI
        self._given = comm
        # A copy, so that these messages never meet the program's own.
        self._comm = comm.Dup()
        self._process = os.getpid()
        self._gone: str | None = None
        self._depth = 0
        self._interruption: BaseException | None = None
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._depth -= 1
        if error is not None and id(self) not in vars(error).get(_KNOWN_TO, ()):
            self._mark(error)
            with contextlib.suppress(Error):
                self._roll_call(_roll(failed=True), f"{type(error).__name__}: {error}")
        interruption, self._interruption = self._interruption, None
        if interruption is not None:
            raise interruption

    def _mark(self, error: BaseException) -> BaseException:
        vars(error).setdefault(_KNOWN_TO, []).append(id(self))
        return error

    def _finish(self, wait: Callable[[], object]) -> None:
        """What a signal's handler raises meanwhile is put off, so that the ranks stay in step."""
        try:
            wait()
        except (KeyboardInterrupt, SystemExit) as interruption:
            self._interruption = interruption

    def _start_roll_call(self, roll: NDArray[np.int64]) -> MPI.Request:
        return self._comm.Iallreduce(self._mpi.IN_PLACE, roll, self._mpi.MAX)

    def _roll_call(self, roll: NDArray[np.int64], failure: str | None = None) -> bool:
        """Checks that all are here for the same purpose, and gives whether any votes yes."""
        if os.getpid() != self._process:
            raise Error("a forked process is no rank. Train in the one that mpiexec started.")
        if self._gone is None:
            self._finish(self._start_roll_call(roll).Wait)
        left, failed, highest, lowest, vote = roll.tolist()
        if left >= 0:
            self._gone = f"rank {left} has exited"
        if self._gone is not None:
            text = f"{self._gone}, so training cannot go on. See its output for why."
        elif failed:
            failures = enumerate(self._comm.allgather(failure))
            text = next(f"rank {rank} raised {what}" for rank, what in failures if what)
        elif highest != -lowest:
            text = (
                "the ranks disagree about what to exchange. Give each the same model and options, "
                "and make the same calls on all."
            )
        else:
            return bool(vote)
        raise self._mark(Error(text))

    def _exchange(self, purpose: str, vote: bool, arrays: Sequence[NDArray[Any]]) -> bool:
        with _ALONE if self._depth else self:
            result = self._roll_call(_roll(code=zlib.crc32(purpose.encode()), vote=vote))
            # No line of Python, and so no signal's handler, runs between the arrays.
            sums = map(functools.partial(self._comm.Allreduce, self._mpi.IN_PLACE), arrays)
            self._finish(functools.partial(collections.deque, sums, 0))
            return result

    def sum(self, arrays: list[NDArray[Any]]) -> None:
        """Replaces each array by its sum over the ranks."""
        self._exchange(repr([(array.dtype.char, array.shape) for array in arrays]), False, arrays)

    def any(self, vote: bool, question: str = "vote") -> bool:
        """Whether it is true on any rank."""
        return self._exchange(question, vote, ())

    def gather(self, value: int) -> list[int]:
        """Each rank's number."""
        values = np.zeros(self.size, np.int64)
        values[self.rank] = value
        self.sum([values])
        return [int(value) for value in values]

    def to_engine(self) -> _core.ProcessGroup:
        """The group as the engine takes it."""
        return _core.ProcessGroup.over(self.rank, self.sum)


def together(group: Group | None) -> contextlib.AbstractContextManager[None]:
    """For a call that every rank makes."""
    return _ALONE if group is None else group


def _leave(*_: object) -> None:
    from mpi4py import MPI

    whole = [group for group in _groups if group._gone is None and group._process == os.getpid()]
    for group in whole:
        group._gone = "this rank has finalized MPI"
    if whole:
        rolls = [_roll(left=group.rank) for group in whole]
        MPI.Request.Waitall([g._start_roll_call(r) for g, r in zip(whole, rolls, strict=True)])


def _watch_for_the_end() -> None:
    from mpi4py import MPI

    report, process = sys.excepthook, os.getpid()

    def abort(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            report(kind, error, trace)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            if not MPI.Is_finalized() and os.getpid() == process:
                time.sleep(_DRAIN_SECONDS)
                MPI.COMM_WORLD.Abort(1)

    sys.excepthook = abort
    # MPI_Finalize begins by deleting this. mpi4py's own call of it comes too late for Python.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_leave), True)
    atexit.register(_leave)


def join(comm: object) -> Group | None:
    """The group of a communicator; None if this process trains alone."""
    if comm is None:
        return None
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise Error(f"comm is {comm!r}. Give an mpi4py communicator, such as MPI.COMM_WORLD.")
    if mpi.Is_finalized():
        raise Error("MPI has been finalized. Leave out comm, or finalize it later.")
    if comm.Get_size() == 1:
        return None
    for group in _groups:
        if group._given == comm:
            return group
    if not _groups:
        _watch_for_the_end()
    _groups.append(Group(comm))
    return _groups[-1]
