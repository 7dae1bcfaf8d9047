"""How many threads train and predict. The count changes the speed, and never a result."""

import functools
import operator
import os

from timlet.cgroups import cpu_quota
from timlet.errors import TimletError

MAX_THREADS = 256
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


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


@functools.cache
def _default_count() -> int:
    """More threads than the quota has time for would each be stopped in turn."""
    return max(1, int(min(len(usable_cores()), cpu_quota() + 0.5, MAX_THREADS)) // _sharers)
