"""Time each operation of a recording where it really runs, on whichever thread that is."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.runtime.language import Call, Words, kernel
from timlet.kernels.runtime.launcher import LINE, atomic_add
from timlet.kernels.runtime.program import Stage
from timlet.kernels.runtime.system_calls import read_clock
from timlet.kernels.schedule.placement import Block, Work, tasks_of
from timlet.support import system

Label: TypeAlias = tuple[str, str]  # the layer and the pass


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
        self._totals: dict[Label, Words] = defaultdict(lambda: buffer(LINE, dtype=np.int64))
        self._stages: list[Stage] = []

    def take_seconds(self) -> dict[Label, float]:
        """The sums since the last call."""
        seconds = {label: int(total[0]) / system.CLOCK_TICKS for label, total in self._totals.items()}
        for total in self._totals.values():
            total[0] = 0
        return seconds

    def calls_by_label(self) -> dict[Label, list[Call]]:
        """The calls in all the stages that it times."""
        labels = {id(total): label for label, total in self._totals.items()}
        found: dict[Label, list[Call]] = defaultdict(list)
        since_start: list[Call] = []
        for call in (call for stage in self._stages for task in stage for call in task):
            if call.kernel is _start:
                since_start = []
            elif call.kernel is _stop:
                found[labels[id(call.arguments[-1])]] += since_start
            else:
                since_start.append(call)
        return found

    def timed_tasks(self, stage: Sequence[Work], blocks: Sequence[Block]) -> Stage:
        """A stage's tasks, with the clock read around each operation."""
        timed = [replace(work, calls=[self.around(calls, work.label) for calls in work.calls]) for work in stage]
        self._stages.append(tasks_of(timed, blocks))
        return self._stages[-1]

    def around(self, calls: list[Call], label: Label) -> list[Call]:
        start, stop = self._ends(label)
        return calls and [start, *calls, stop]

    def as_guest(self, calls: list[Call], label: Label, host: Label) -> list[Call]:
        (start, stop), (resume, pause) = self._ends(label), self._ends(host)
        return [pause, start, *calls, stop, resume]

    def around_python(self, function: Callable[[], None], label: Label, threads: int) -> Callable[[], None]:
        """Python keeps all the threads waiting, so its time counts for each."""
        total = self._totals[label]

        def timed() -> None:
            start = time.perf_counter()
            function()
            total[0] += round((time.perf_counter() - start) * system.CLOCK_TICKS) * threads

        return timed

    def _ends(self, label: Label) -> tuple[Call, Call]:
        return _start(system.CLOCK, self.private), _stop(system.CLOCK, self.private, self._totals[label])
