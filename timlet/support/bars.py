"""Progress bars, and the lock that keeps notes from tearing them. Slow to import."""

import os
import threading
from typing import Any

from tqdm import tqdm

from timlet.support.streams import STDERR


class Bar(tqdm):  # type: ignore[type-arg]  # generic only in its stubs
    """tqdm's own lock is shared with forked workers, so one that is killed while it prints would hang the rest."""

    def __init__(self, **options: Any) -> None:
        super().__init__(file=STDERR, **options)


def _renew_lock() -> None:
    Bar.set_lock(threading.RLock())


_renew_lock()
os.register_at_fork(after_in_child=_renew_lock)  # a thread that held it does not survive the fork
