"""How many threads train and predict. The count changes the speed, and never a result."""

import operator
import os

from timlet.errors import TimletError

MAX_THREADS = 256
_count: int | None = None


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on. `None` means one for each core that this process may run on."""
    global _count
    if count is not None and not 1 <= operator.index(count) <= MAX_THREADS:
        raise TimletError(f"threads must be from 1 to {MAX_THREADS}, not {count}")
    _count = count


def thread_count() -> int:
    global _count
    if _count is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        _count = min(cores or 1, MAX_THREADS)
    return _count
