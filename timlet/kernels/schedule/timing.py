"""Time each operation of a recording where it really runs, on whichever thread that is."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.runtime.language import Call, Words, kernel
from timlet.kernels.runtime.launcher import LINE, atomic_add
from timlet.kernels.runtime.system_calls import read_clock
from timlet.kernels.schedule.placement import Work
from timlet.support import system


@kernel
def _start(clock: int, started: Words) -> None:
    started[0] = read_clock(clock)


@kernel
def _stop(clock: int, started: Words, total: Words) -> None:
    atomic_add(total, 0, read_clock(clock) - started[0])


class Timer:
    """Sums, for each label, the time of all the threads. Each thread needs its own copy of `private`."""

    def __init__(self) -> None:
        self.private = buffer(1, dtype=np.int64)
        self._totals: dict[tuple[str, str], Words] = defaultdict(lambda: buffer(LINE, dtype=np.int64))

    def take_seconds(self) -> dict[tuple[str, str], float]:
        """The sums since the last call."""
        seconds = {label: int(total[0]) / system.CLOCK_TICKS for label, total in self._totals.items()}
        for total in self._totals.values():
            total[0] = 0
        return seconds

    def around(self, work: Work) -> Work:
        start, stop = self._ends(work.label)
        return replace(work, calls=[calls and [start, *calls, stop] for calls in work.calls])

    def as_guest(self, calls: list[Call], label: tuple[str, str], host: tuple[str, str]) -> list[Call]:
        (start, stop), (resume, pause) = self._ends(label), self._ends(host)
        return [pause, start, *calls, stop, resume]

    def around_python(self, function: Callable[[], None], label: tuple[str, str], threads: int) -> Callable[[], None]:
        """Python keeps all the threads waiting, so its time counts for each."""
        total = self._totals[label]

        def timed() -> None:
            start = time.perf_counter()
            function()
            total[0] += round((time.perf_counter() - start) * system.CLOCK_TICKS) * threads

        return timed

    def _ends(self, label: tuple[str, str]) -> tuple[Call, Call]:
        return _start(system.CLOCK, self.private), _stop(system.CLOCK, self.private, self._totals[label])
