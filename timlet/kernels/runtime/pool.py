"""The worker threads. They spin in compiled code while steps keep coming, and sleep in Python otherwise."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from timlet.kernels.runtime import launcher
from timlet.kernels.runtime.language import Call
from timlet.kernels.runtime.machine_code import address_of
from timlet.threads import MAX_THREADS

YIELD_CPU = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
MAILBOXES = np.zeros(MAX_THREADS * launcher.LINE, np.int64)


def as_function(call: Call) -> Callable[[], None]:
    """A function that makes the call without holding the GIL. The caller keeps `call` alive."""
    block = (ctypes.c_int64 * len(call.words))(*call.words)
    return partial(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address_of(call.kernel)), block)


def _keep_serving(call: Call, wanted: threading.Event) -> None:
    serve = as_function(call)
    while wanted.wait():
        serve()
        wanted.clear()


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        MAILBOXES[:] = launcher.EMPTY
        self.in_use = threading.Lock()
        self._workers: list[threading.Event] = []

    def wake(self, workers: int) -> None:
        """A worker that falls asleep just now misses one launch, which the others finish without it."""
        while len(self._workers) < workers:
            thread = len(self._workers) + 1
            call = launcher.serve(address_of(launcher.work), MAILBOXES[thread * launcher.LINE :], YIELD_CPU)
            address_of(call.kernel)  # compile here, where an error reaches the caller
            wanted = threading.Event()
            threading.Thread(target=_keep_serving, args=(call, wanted), name=f"timlet-{thread}", daemon=True).start()
            self._workers.append(wanted)
        for wanted in self._workers[:workers]:
            if not wanted.is_set():
                wanted.set()


POOL = _Pool()
os.register_at_fork(after_in_child=POOL.reset)  # threads don't survive a fork
