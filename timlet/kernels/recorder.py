"""Collect a pass's kernel calls into stages. Shapes alone decide the split, so the thread count never changes a bit.

The batch is cut into at most 16 *parts*, and each part into *groups* that fit the cache. Work that needs only its own
samples is chained: one task takes a group through layer after layer. A sum over the batch has one partial result for
each part. Work that can't go by samples is *spread* in a stage of its own.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from numpy.typing import NDArray

from timlet.kernels.buffers import blocks, buffer, ceil_div
from timlet.kernels.runtime.language import Call
from timlet.kernels.runtime.program import Program, Stage

_MAX_PARTS = 16
_LEAST_VALUES_IN_PART = 4096  # of the largest feature map: less is not worth another core
_MOST_VALUES_IN_GROUP = 65536  # of the largest feature map: a layer's input and output then stay in L2


@dataclass(frozen=True, slots=True)
class Group:
    samples: slice
    part: int
    opens_part: bool
    closes_part: bool

    @property
    def size(self) -> int:
        return self.samples.stop - self.samples.start


class Recorder:
    """Records a pass over `samples` samples, whose largest feature map has `sample_size` values for each."""

    def __init__(self, samples: int, sample_size: int) -> None:
        self.samples = samples
        self.part_size = min(samples, max(ceil_div(samples, _MAX_PARTS), _LEAST_VALUES_IN_PART // sample_size))
        self.group_size = min(self.part_size, max(1, _MOST_VALUES_IN_GROUP // sample_size))
        self.parts = ceil_div(samples, self.part_size)
        self._groups = [
            Group(slice(start, min(stop, part.stop)), index, start == part.start, stop >= part.stop)
            for index, part in enumerate(blocks(samples, self.part_size))
            for start in range(part.start, part.stop, self.group_size)
            for stop in [start + self.group_size]
        ]
        self._steps: list[Stage | Callable[[], None]] = []
        self._chain: list[list[Call]] = [[] for _ in self._groups]
        self._derived: Stage = []
        self._prepared: Stage = []
        self._deferred: Stage = []
        self._private: list[NDArray[Any]] = []
        self._max_threads = self.parts

    def scratch(self, *shape: int) -> NDArray[Any]:
        """A buffer that each thread has a copy of. What a task writes there, only that task can read."""
        self._private.append(buffer(*shape))
        return self._private[-1]

    def for_each_group(self, calls: Callable[[Group], Iterable[Call]]) -> None:
        """Record work that touches only the group's samples, and its part's partial sums."""
        for group, chain in zip(self._groups, self._chain, strict=True):
            chain.extend(calls(group))

    def spread(self, tasks: Stage) -> None:
        """Record tasks that start after all earlier work, and end before any later work."""
        self._end_chain()
        self._steps.append(self._counted(tasks))

    def derive(self, tasks: Stage) -> None:
        """Record tasks that make other weights from the parameters. They run first of all."""
        self._derived += self._counted(tasks)

    def prepare(self, tasks: Stage) -> None:
        """Record tasks that read only weights or labels. They run before the pass, where they break no chain."""
        self._prepared += self._counted(tasks)

    def defer(self, tasks: Stage) -> None:
        """Record tasks whose results nothing reads before `settle`."""
        self._deferred += self._counted(tasks)

    def settle(self) -> None:
        self._end_chain()
        self._steps.append(self._deferred)
        self._deferred = []

    def python(self, function: Callable[[], None]) -> None:
        """Record a return to the interpreter."""
        self._end_chain()
        self._steps.append(function)

    def finish(self) -> Callable[[], None]:
        """A function that runs all that was recorded."""
        self.settle()
        pieces: list[Callable[[], None]] = []
        for is_python, steps in groupby(filter(None, [self._derived, self._prepared, *self._steps]), callable):
            found: list[Any] = list(steps)
            pieces += found if is_python else [Program(found, self._private, self._max_threads)]

        def run() -> None:
            for piece in pieces:
                piece()

        return run

    def _counted(self, tasks: Stage) -> Stage:
        self._max_threads = max(self._max_threads, len(tasks))
        return tasks

    def _end_chain(self) -> None:
        if any(self._chain):
            tasks: Stage = [[] for _ in range(self.parts)]
            for group, chain in zip(self._groups, self._chain, strict=True):
                tasks[group.part] += chain
                chain.clear()
            self._steps.append(tasks)
