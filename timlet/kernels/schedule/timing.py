"""Time each operation of a recording where it really runs, on whichever thread that is."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from llvmlite import ir

from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.runtime.instructions import I32
from timlet.kernels.runtime.language import Call, Words, inline, kernel, primitive
from timlet.kernels.runtime.launcher import LINE, atomic_add
from timlet.kernels.schedule.placement import Work
from timlet.support import system


@primitive
def _get_time(builder: ir.IRBuilder, function: int, timespec: Words) -> None:
    kind = ir.FunctionType(I32, [I32, timespec.type])  # type: ignore[attr-defined]
    builder.call(builder.inttoptr(function, kind.as_pointer()), [I32(system.CLOCK_MONOTONIC), timespec])


@inline
def _nanoseconds(clock: int, own: Words) -> int:
    _get_time(clock, own)
    return own[0] * 1_000_000_000 + own[1]


@kernel
def _start(clock: int, own: Words) -> None:
    own[2] = _nanoseconds(clock, own)


@kernel
def _stop(clock: int, own: Words, total: Words) -> None:
    atomic_add(total, 0, _nanoseconds(clock, own) - own[2])


class Timer:
    """Sums, for each label, the time of all the threads. Each thread needs its own copy of `private`."""

    def __init__(self) -> None:
        self.private = buffer(3, dtype=np.int64)
        self._totals: dict[tuple[str, str], Words] = defaultdict(lambda: buffer(LINE, dtype=np.int64))

    def take_seconds(self) -> dict[tuple[str, str], float]:
        """The sums since the last call."""
        seconds = {label: int(total[0]) / 1e9 for label, total in self._totals.items()}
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
            start = time.perf_counter_ns()
            function()
            total[0] += (time.perf_counter_ns() - start) * threads

        return timed

    def _ends(self, label: tuple[str, str]) -> tuple[Call, Call]:
        return _start(system.CLOCK_GETTIME, self.private), _stop(
            system.CLOCK_GETTIME, self.private, self._totals[label]
        )
