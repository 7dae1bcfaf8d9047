"""This process's share of the work: how many threads it uses, and its rank. Neither changes a result."""

import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from timlet.errors import TimletError
from timlet.support import system

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 256
# Open MPI; MPICH and Intel MPI; Slurm's srun. A batch script itself has SLURM_NTASKS too, but it is not a step.
_LAUNCH_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)

_chosen: int | None = None
_sharers = 1


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on. `None` means one for each core that this process may keep busy."""
    global _chosen
    if count is not None and not 1 <= operator.index(count) <= MAX_THREADS:
        raise TimletError(f"threads must be from 1 to {MAX_THREADS}, not {count}")
    _chosen = count
    _default_count.cache_clear()


def share_cores(processes: int) -> None:
    """By default, leave that many processes, this one included, an equal share of the cores."""
    global _sharers
    _sharers = processes
    _default_count.cache_clear()


def chosen_count() -> int | None:
    return _chosen


def thread_count() -> int:
    return _chosen or _default_count()


@functools.cache
def _default_count() -> int:
    """One thread for each core. More than the quota has time for would each be stopped in turn."""
    return max(1, int(min(len(system.usable_cores()), system.cpu_quota() + 0.5, MAX_THREADS)) // _sharers)


def map_in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """For work that lets go of the GIL, as NumPy does on large arrays."""
    if (threads := min(thread_count(), len(items))) <= 1:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


class Launch(NamedTuple):
    rank: int = 0
    size: int = 1


def read_launch() -> Launch:
    """The rank and the count of processes that a launcher has put in the environment.

    With TIMLET_MPI=0 each process is on its own, as in a sweep that gives each a run.
    """
    for names in _LAUNCH_VARIABLES if os.environ.get("TIMLET_MPI") != "0" else ():
        if all(os.environ.get(name, "").isdecimal() for name in names):
            return Launch(*(int(os.environ[name]) for name in names))
    return Launch()


def rank() -> int:
    """This process's number among those that train together. It is 0 for the one that writes, and for a lone one."""
    return read_launch().rank
