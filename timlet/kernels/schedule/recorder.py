"""Collect a pass's kernel calls into stages. Shapes alone decide the split, so the thread count never changes a bit.

The batch is cut into at most 16 *parts*, and each part into *groups* that fit the cache. Work that needs only its own
samples is chained: one task takes a group through layer after layer. A sum over the batch has one partial result for
each part. Work that can't go by samples is *spread* in a stage of its own.
"""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from numpy.typing import NDArray

from timlet.kernels import numerics
from timlet.kernels.matmul.product import Product
from timlet.kernels.runtime.buffers import blocks, buffer, ceil_div
from timlet.kernels.runtime.language import Call
from timlet.kernels.runtime.program import Program, Stage
from timlet.kernels.schedule.placement import Group as Group
from timlet.kernels.schedule.placement import Temporary, Work, place, tasks_of
from timlet.kernels.schedule.timing import Timer
from timlet.support.threads import thread_count

_VALUES_IN_RUN, _LEAST_VALUES_IN_RUNS = 1 << 14, 1 << 19  # fewer are in one core's cache, and best left there


class Recorder:
    """Records a pass over `samples` samples, whose largest feature map has `sample_size` values for each.

    `label` names the layer and the pass that are being recorded, for a `timer`.
    """

    def __init__(self, samples: int, sample_size: int, timer: Timer | None = None) -> None:
        self.samples, self.label, self._timer = samples, ("", ""), timer
        least_part = max(ceil_div(samples, numerics.MAX_PARTS), numerics.LEAST_VALUES_IN_PART // sample_size)
        self.part_size = min(samples, least_part)
        self.group_size = min(self.part_size, max(1, numerics.MOST_VALUES_IN_GROUP // sample_size))
        self._parts = [Group(part, index) for index, part in enumerate(blocks(samples, self.part_size))]
        self._groups = [group for part in self._parts for group in _cut(part, self.group_size)]
        self.parts = len(self._parts)
        self.has_few_parts = self.parts in numerics.FEW_PARTS
        self._derived: list[Work] = []
        self._prepared: list[Work] = []
        self._deferred: list[Work] = []
        self._products: list[tuple[Product, Work]] = []
        self._steps: list[list[Work] | Callable[[], None]] = [self._derived, self._prepared]
        self._chain: list[Work] | None = None
        self._private: list[NDArray[Any]] = [timer.private] if timer else []
        self._temporaries: list[Temporary] = []
        self._makers: dict[int, Callable[[NDArray[Any]], None]] = {}
        self._remade: dict[int, NDArray[Any]] = {}
        self._max_threads = self.parts

    def scratch(self, *shape: int) -> NDArray[Any]:
        """Zeros that each thread has a copy of. What a task writes there, only that task can read."""
        self._private.append(buffer(*shape))
        return self._private[-1]

    def transient(self, *shape: int) -> NDArray[Any]:
        """Scratch that other operations use too, so it is hot. It keeps nothing from one group to the next."""
        self._temporaries.append(Temporary(buffer(*shape), by_sample=False))
        return self._temporaries[-1].array

    def temporary(self, batch: NDArray[Any]) -> NDArray[Any]:
        """Say that only this recording's kernels use an array that goes by sample, so that it may lie elsewhere."""
        self._temporaries.append(Temporary(batch, by_sample=True))
        return batch

    def can_remake(self, batch: NDArray[Any], record: Callable[[NDArray[Any]], None]) -> None:
        """Offer to record the making of the same values again, in less time than fetching them from memory takes."""
        self._makers[batch.ctypes.data] = record

    def remade(self, batch: NDArray[Any]) -> NDArray[Any]:
        """An array with the same values for kernels to read from here on: a fresh one, if it was offered."""
        if record := self._makers.pop(address := batch.ctypes.data, None):
            self._remade[address] = self.temporary(buffer(*batch.shape))
            record(self._remade[address])
        return self._remade.get(address, batch)

    def for_each_group(self, calls: Callable[[Group], Iterable[Call]]) -> None:
        """Record work that touches only the group's samples, and its part's partial sums."""
        self._chained(Work("group", [list(calls(group)) for group in self._groups], self.label))

    def for_each_part(self, calls: Callable[[Group], Iterable[Call]]) -> None:
        """The same, for work that gains from having all of a part's samples at once."""
        self._chained(Work("part", [list(calls(part)) for part in self._parts], self.label))

    def for_each_run(self, call: Callable[..., Call], *batches: NDArray[Any]) -> None:
        """Record work that treats each value by itself. `call` gets the same run of each batch."""
        if self.has_few_parts and batches[0].size >= _LEAST_VALUES_IN_RUNS:
            runs = blocks(batches[0].size, _VALUES_IN_RUN)
            self.spread([[call(*(batch.ravel()[run] for batch in batches))] for run in runs])
        else:
            self.for_each_group(lambda g: [call(*(batch[g.samples] for batch in batches))])

    def spread(self, tasks: Stage) -> None:
        """Record tasks that start after all earlier work, and end before any later work."""
        self._add_step([self._as_work(tasks)])

    def derive(self, tasks: Stage) -> None:
        """Record tasks that make other weights from the parameters. They run first of all."""
        self._derived.append(self._as_work(tasks))

    def prepare(self, tasks: Stage) -> None:
        """Record tasks that read only weights or labels. They run before the pass, where they break no chain."""
        self._prepared.append(self._as_work(tasks))

    def defer(self, tasks: Stage) -> None:
        """Record tasks whose results nothing reads before `settle`."""
        self._deferred.append(self._as_work(tasks))

    def defer_product(self, product: Product, tasks: Stage) -> None:
        """Defer the tasks of a product that makes a whole gradient, unless the update withdraws it to make it late."""
        self._products.append((product, self._as_work(tasks)))

    def withdraw_products(self) -> list[tuple[Product, tuple[str, str]]]:
        """Take back the deferred products, each with its label, for the caller to compute."""
        withdrawn, self._products = self._products, []
        return [(product, work.label) for product, work in withdrawn]

    def settle(self) -> None:
        """Record all that was deferred as one stage."""
        self._add_step([*self._deferred, *(work for _, work in self._products)])
        self._deferred, self._products = [], []

    def timed_as(self, label: tuple[str, str], calls: list[Call]) -> list[Call]:
        """Calls for the middle of a task, whose time counts under another label."""
        return self._timer.as_guest(calls, label, self.label) if self._timer else calls

    def python(self, function: Callable[[], None]) -> None:
        """Record a return to the interpreter."""
        self._add_step(self._timer.around_python(function, self.label, thread_count()) if self._timer else function)

    def finish(self) -> Callable[[], None]:
        """A function that runs all that was recorded."""
        self.settle()
        self._makers.clear()  # they refer to this recorder, which would then outlive its last use
        steps = list(filter(None, self._steps))
        arena = place(self._temporaries, [step for step in steps if isinstance(step, list)], self._groups, self._parts)
        pieces: list[Callable[[], None]] = []
        for is_python, run in groupby(steps, callable):
            found: list[Any] = list(run)
            if is_python:
                pieces += found
            else:
                timed = [list(map(self._timer.around, stage)) for stage in found] if self._timer else found
                stages = [tasks_of(stage, self._groups) for stage in timed]
                pieces.append(Program(stages, [*self._private, arena], self._max_threads))

        def run_all() -> None:
            for piece in pieces:
                piece()

        return pieces[0] if len(pieces) == 1 else run_all

    def _as_work(self, tasks: Stage) -> Work:
        self._max_threads = max(self._max_threads, len(tasks))
        return Work("task", tasks, self.label)

    def _chained(self, work: Work) -> None:
        if self._chain is None:
            self._chain = []
            self._steps.append(self._chain)
        self._chain.append(work)

    def _add_step(self, step: list[Work] | Callable[[], None]) -> None:
        self._chain = None
        self._steps.append(step)


def _cut(part: Group, size: int) -> list[Group]:
    first, end = part.samples.start, part.samples.stop
    return [
        Group(slice(start, min(start + size, end)), part.part, start == first, start + size >= end)
        for start in range(first, end, size)
    ]
