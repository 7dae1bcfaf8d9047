"""A recorded pass, laid out so that one call into compiled code runs all of it, and the threads that run it."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.runtime import launcher
from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.runtime.cache import address_of
from timlet.kernels.runtime.compile_pool import compile_missing
from timlet.kernels.runtime.language import Call
from timlet.support import system
from timlet.support.threads import MAX_THREADS, thread_count

Task: TypeAlias = list[Call]  # run in order, by one thread
Stage: TypeAlias = list[Task]  # run in any order, by any threads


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
    """The worker threads. They spin in compiled code while steps keep coming, and sleep in Python otherwise."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        MAILBOXES[:] = launcher.EMPTY
        self.in_use = threading.Lock()
        self._workers: list[threading.Event] = []

    def wake(self, workers: int) -> None:
        """Start or wake that many. One that falls asleep just now misses a launch, which the others finish."""
        while len(self._workers) < workers:
            thread = len(self._workers) + 1
            call = launcher.serve(address_of(launcher.work), MAILBOXES[thread * launcher.LINE :], system.YIELD_CPU)
            address_of(call.kernel)  # compile here, where an error reaches the caller
            wanted = threading.Event()
            threading.Thread(target=_keep_serving, args=(call, wanted), name=f"timlet-{thread}", daemon=True).start()
            self._workers.append(wanted)
        for wanted in self._workers[:workers]:
            if not wanted.is_set():
                wanted.set()


POOL = _Pool()
system.in_each_child(POOL, _Pool.reset)  # threads don't survive a fork


class Program:
    """Stages that run one after another. Each thread gets its own copy of the `private` buffers."""

    def __init__(self, stages: Sequence[Stage], private: Sequence[NDArray[Any]], max_threads: int) -> None:
        self._tasks = [task for stage in stages for task in stage]
        self._private = private
        self._max_threads = max_threads
        compile_missing([*(call.kernel for task in self._tasks for call in task), launcher.work, launcher.lead])
        code: list[int] = []
        addresses, task_starts = [], [0]
        for task in self._tasks:
            for call in task:
                code += address_of(call.kernel), len(call.words)
                addresses += [len(code) + position for position in call.addresses]
                code += call.words
            task_starts.append(len(code))
        self._code = np.array(code, np.int64)
        self._addresses = np.array(addresses, np.int64)
        self._task_starts = np.array(task_starts, np.int64)
        self._stage_starts = np.array([0, *accumulate(map(len, stages))], np.int64)
        self._progress = buffer(len(stages) * launcher.LINE + len(self._tasks), dtype=np.int64)
        self._launches: dict[int, Callable[[], None]] = {}
        self._in_use: list[object] = []  # what the launches point to

    def __call__(self) -> None:
        threads = 1 if self._max_threads == 1 else min(thread_count(), self._max_threads)
        # While another Python thread has the workers, this one works alone.
        if threads == 1 or not POOL.in_use.acquire(blocking=False):
            self._launch(1)()
            return
        try:
            launch = self._launch(threads)
            POOL.wake(threads - 1)
            launch()
        finally:
            POOL.in_use.release()

    def _launch(self, threads: int) -> Callable[[], None]:
        if threads not in self._launches:
            finished, claims = np.split(self._progress, [len(self._progress) - len(self._tasks)])
            shared = self._task_starts, self._stage_starts, claims, finished
            jobs = [launcher.work(self._code_for(t), *shared, t, threads, system.YIELD_CPU) for t in range(threads)]
            blocks = np.array([job.words for job in jobs], np.int64)
            addresses = np.array([block.ctypes.data for block in blocks], np.int64)
            lead = launcher.lead(address_of(launcher.work), addresses, self._progress, MAILBOXES, system.YIELD_CPU)
            self._in_use += jobs, blocks, lead
            self._launches[threads] = as_function(lead)
        return self._launches[threads]

    def _code_for(self, thread: int) -> NDArray[np.int64]:
        if thread == 0:
            return self._code
        code, addresses = self._code.copy(), self._code[self._addresses]
        for original in self._private:
            copy, start = buffer(*original.shape, dtype=original.dtype), original.ctypes.data
            is_inside = (addresses >= start) & (addresses < start + original.nbytes)
            code[self._addresses[is_inside]] += copy.ctypes.data - start
            self._in_use.append(copy)
        return code
