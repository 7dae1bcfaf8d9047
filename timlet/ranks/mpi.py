"""The communicator over MPI.

No rank may be left waiting in a collective that another never enters. So each exchange starts with a barrier, which is
always the same collective. A rank that fails, or ends, comes to whichever barrier the others are at, and says so.
"""

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from timlet import errors
from timlet.errors import TimletError, needs_extra
from timlet.ranks.communicator import Communicator, T
from timlet.support import system, threads
from timlet.support.messages import counted, say

_FAILED, _ENDED, _PASSING = -1, -2, -3  # in the place of a purpose's hash


@functools.cache
def say_if_bound() -> None:
    """Say once if Open MPI has bound this rank to fewer cores than its threads could use, as it does unasked."""
    neighbours = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "")
    was_asked_for = "OMPI_MCA_hwloc_base_binding_policy" in os.environ
    if not neighbours.isdecimal() or was_asked_for:
        return
    bound = len(system.usable_cores())
    share = int(min(system.count_unbound_cores(), system.cpu_quota() + 0.5)) // int(neighbours)
    if bound < min(share, threads.chosen_count() or share):
        say(
            f"mpiexec has bound this rank to {counted(bound, 'core')}, though each could have {share}. "
            "To use them all, give mpiexec --bind-to none."
        )


@functools.cache
def join() -> "MpiCommunicator":
    launched = threads.read_launch().size
    alone = "To let each process train by itself, set TIMLET_MPI=0"
    try:
        with needs_extra("mpi"):
            from mpi4py import MPI
    except (TimletError, ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise TimletError(f"this is one of {launched} launched processes, and {cause}. {alone}") from error
    if MPI.COMM_WORLD.size != launched:
        raise TimletError(
            f"{launched} processes were launched, but MPI joins only {MPI.COMM_WORLD.size}. Use the launcher of "
            f"the MPI that mpi4py loads, or give srun --mpi=pmix. {alone}"
        )
    return MpiCommunicator(MPI)


class MpiCommunicator(Communicator):
    def __init__(self, mpi: Any) -> None:
        super().__init__()
        self._mpi, self._comm = mpi, mpi.COMM_WORLD.Dup()  # apart from the user's own messages
        self.rank, self.size = self._comm.rank, self._comm.size
        self._said, self._heard = np.zeros(2, np.int64), np.zeros((self.size, 2), np.int64)
        self._ended: str | None = None
        self._process = os.getpid()
        cores = system.usable_cores()
        neighbours = self._comm.Split_type(mpi.COMM_TYPE_SHARED).allgather(cores)
        threads.share_cores(sum(not cores.isdisjoint(theirs) for theirs in neighbours))
        atexit.register(self._end)
        show = sys.excepthook
        sys.excepthook = lambda kind, error, trace: None if errors.is_echo(error) else show(kind, error, trace)

    def barrier(self, purpose: str) -> None:
        purposes = self._say(xxhash.xxh3_64_intdigest(purpose.encode()) >> 1)
        if len(set(purposes)) == 1:
            return
        if _FAILED in purposes:
            raise self._first_failure(None)
        other = next(rank for rank, theirs in enumerate(purposes) if theirs != purposes[0])
        raise self._mark_shared(
            TimletError(
                f"ranks 0 and {other} went different ways before {purpose}. Every rank must make the same calls "
                "with the same batches, and a callback must decide the same on each"
            ),
            teller=0,
        )

    @contextlib.contextmanager
    def sharing_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if hasattr(error, "teller_rank") or self._ended:
                raise
            self._say(_FAILED)
            raise self._first_failure(error) from error.__cause__

    def run_on_lead(self, action: Callable[[], object]) -> None:
        with self.sharing_errors():
            if self.leads:
                action()
        if _FAILED in (purposes := self._hear(_PASSING)) and _ENDED not in purposes:
            raise self._first_failure(None)

    def all_gather(self, purpose: str, value: T) -> list[T]:
        self.barrier(purpose)
        return self._comm.allgather(value)

    def broadcast(self, purpose: str, value: T) -> T:
        self.barrier(purpose)
        return self._comm.bcast(value)

    def require_same(self, facts: Mapping[str, Any]) -> None:
        first, *others = self.all_gather("the start", dict(facts))
        for rank, theirs in enumerate(others, start=1):
            if differing := [name for name, value in first.items() if theirs.get(name) != value]:
                raise self._mark_shared(
                    TimletError(f"ranks 0 and {rank} don't have the same {' or '.join(differing)}"), 0
                )

    def all_to_all(
        self, sent: NDArray[Any], cuts: Sequence[slice], received: NDArray[Any], senders: Sequence[int]
    ) -> None:
        counts, starts = _layout(cuts)
        incoming = [counts[self.rank] * (rank in senders) for rank in range(self.size)]
        outgoing = counts if self.rank in senders else [0] * self.size
        self._comm.Alltoallv([sent, (outgoing, starts)], [received, incoming])

    def all_gather_into(self, shared: NDArray[Any], cuts: Sequence[slice]) -> None:
        self._comm.Allgatherv(self._mpi.IN_PLACE, [shared, _layout(cuts)])

    def _say(self, purpose: int) -> list[int]:
        purposes = self._hear(purpose)
        while _PASSING in purposes and (_FAILED not in purposes or _ENDED in purposes):
            purposes = self._hear(purpose)  # that rank came for `run_on_lead` without this one
        if self._ended:
            working = (rank for rank, said in enumerate(purposes) if said != _ENDED)
            raise self._mark_shared(TimletError(self._ended), teller=min(working, default=0))
        return purposes

    def _hear(self, purpose: int) -> list[int]:
        if not self._ended:
            self._said[:] = purpose, self.own_signal
            self._comm.Allgather(self._said, self._heard)
        purposes, signals = self._heard.T.tolist()
        self._signal = max(signals)
        if _ENDED in purposes and _PASSING not in purposes:
            self._ended = f"rank {purposes.index(_ENDED)} has ended, so the others can't go on"
        return purposes

    def _first_failure(self, own: Exception | None) -> Exception:
        """The error of the first rank that failed. The others raise an echo of it."""
        known = own is not None and type(own).__module__ == errors.__name__
        told = own and (type(own).__name__ if known else "TimletError", str(own) if known else repr(own))
        failures = {rank: failure for rank, failure in enumerate(self._comm.allgather(told)) if failure}
        teller, (kind, message) = min(failures.items())
        if teller and len(failures) < self.size:
            message = f"rank {teller}: {message}"
        if teller != self.rank or own is None:
            return self._mark_shared(getattr(errors, kind)(message), teller)
        if known:
            own.args = (message,)
        return self._mark_shared(own, teller)

    def _mark_shared(self, error: Exception, teller: int) -> Exception:
        vars(error).update(teller_rank=teller, is_echo=teller != self.rank)
        return error

    def _end(self) -> None:
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            sys.stdout.flush()  # the launcher may kill this process as soon as another exits with an error
            with contextlib.suppress(TimletError):
                self._say(_ENDED)


def _layout(cuts: Sequence[slice]) -> tuple[list[int], list[int]]:
    return [cut.stop - cut.start for cut in cuts], [cut.start for cut in cuts]
