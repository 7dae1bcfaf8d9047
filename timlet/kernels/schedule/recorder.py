"""Collect a pass's kernel calls into stages. Shapes alone split each sum, so the thread count never changes a bit.

The batch is cut into at most 16 *micro-batches*, and each of those into *cache blocks*. Work that needs only its own
samples is chained: one task takes a block through layer after layer. A sum over the batch has one partial result for
each micro-batch. Work that can't go by samples has a *parallel stage* of its own.
"""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any, NamedTuple

from numpy.typing import NDArray

from timlet.kernels import numerics
from timlet.kernels.matmul.product import Product
from timlet.kernels.runtime.buffers import blocks, buffer, ceil_div
from timlet.kernels.runtime.language import Call, Ints, Matrix
from timlet.kernels.runtime.program import Program, Stage
from timlet.kernels.schedule.placement import Block as Block
from timlet.kernels.schedule.placement import Temporary, Work, place, tasks_of
from timlet.kernels.schedule.timing import Timer
from timlet.support.threads import thread_count

_VALUES_IN_SLICE, _LEAST_VALUES_SLICED = 1 << 14, 1 << 19  # fewer are in one core's cache, and best left there


class TableGradient(NamedTuple):
    """An embedding's gradient as its terms: row n of `dy` adds to row `ids[n]` of `dtable`."""

    ids: Ints
    dy: Matrix
    dtable: Matrix


class Recorder:
    """Records a pass over `samples` samples, whose largest feature map has `sample_size` values for each.

    `label` names the layer and the pass that are being recorded, for a `timer`. A pass that `sums_over_batch` has
    its cut fixed by shapes. In any other the cut changes no bit, so it has a micro-batch for each of many threads.
    """

    def __init__(
        self, samples: int, sample_size: int, timer: Timer | None = None, sums_over_batch: bool = True
    ) -> None:
        self.samples, self.label, self._timer = samples, ("", ""), timer
        most = numerics.MAX_MICRO_BATCHES if sums_over_batch else max(numerics.MAX_MICRO_BATCHES, thread_count())
        least = max(ceil_div(samples, most), numerics.LEAST_VALUES_IN_MICRO_BATCH // sample_size)
        self.micro_batch_size = min(samples, least)
        self.block_size = min(self.micro_batch_size, max(1, numerics.MOST_VALUES_IN_BLOCK // sample_size))
        self._micro_batches = [
            Block(micro_batch, index) for index, micro_batch in enumerate(blocks(samples, self.micro_batch_size))
        ]
        self._blocks = [
            block for micro_batch in self._micro_batches for block in _cut_into_blocks(micro_batch, self.block_size)
        ]
        self.micro_batches = len(self._micro_batches)
        self.has_few_micro_batches = self.micro_batches in numerics.FEW_MICRO_BATCHES
        self._derived: list[Work] = []
        self._prepared: list[Work] = []
        self._deferred: list[Work] = []
        self._products: list[tuple[Product, Work]] = []
        self._tables: list[tuple[TableGradient, Work]] = []
        self._steps: list[list[Work] | Callable[[], None]] = [self._derived, self._prepared]
        self._chain: list[Work] | None = None
        self._private: list[NDArray[Any]] = [timer.private] if timer else []
        self._temporaries: list[Temporary] = []
        self._recomputers: dict[int, Callable[[NDArray[Any]], None]] = {}
        self._recomputed: dict[int, NDArray[Any]] = {}
        self._max_threads = self.micro_batches

    def scratch(self, *shape: int) -> NDArray[Any]:
        """Zeros that each thread has a copy of. What a task writes there, only that task can read."""
        self._private.append(buffer(*shape))
        return self._private[-1]

    def transient(self, *shape: int) -> NDArray[Any]:
        """Scratch that other operations use too, so it is hot. It keeps nothing from one cache block to the next."""
        self._temporaries.append(Temporary(buffer(*shape), by_sample=False))
        return self._temporaries[-1].array

    def temporary(self, batch: NDArray[Any]) -> NDArray[Any]:
        """Say that only this recording's kernels use an array that goes by sample, so that it may lie elsewhere."""
        self._temporaries.append(Temporary(batch, by_sample=True))
        return batch

    def can_recompute(self, batch: NDArray[Any], record: Callable[[NDArray[Any]], None]) -> None:
        """Offer a way to compute the same values again, in less time than fetching them from memory takes."""
        self._recomputers[batch.ctypes.data] = record

    def recompute(self, batch: NDArray[Any]) -> NDArray[Any]:
        """An array with the same values for kernels to read from here on: a fresh one, if it was offered."""
        if record := self._recomputers.pop(address := batch.ctypes.data, None):
            self._recomputed[address] = self.temporary(buffer(*batch.shape))
            record(self._recomputed[address])
        return self._recomputed.get(address, batch)

    def for_each_block(self, calls: Callable[[Block], Iterable[Call]]) -> None:
        """Record work that touches only the cache block's samples, and its micro-batch's partial sums."""
        self._chained(Work("block", [list(calls(block)) for block in self._blocks], self.label))

    def for_each_micro_batch(self, calls: Callable[[Block], Iterable[Call]]) -> None:
        """Record work that gains from having all of a micro-batch's samples at once."""
        self._chained(
            Work("micro_batch", [list(calls(micro_batch)) for micro_batch in self._micro_batches], self.label)
        )

    def for_each_slice(self, call: Callable[..., Call], *batches: NDArray[Any]) -> None:
        """Record work that treats each value by itself. `call` gets the same slice of each batch."""
        if self.has_few_micro_batches and batches[0].size >= _LEAST_VALUES_SLICED:
            spans = blocks(batches[0].size, _VALUES_IN_SLICE)
            self.parallel_stage([[call(*(batch.ravel()[span] for batch in batches))] for span in spans])
        else:
            self.for_each_block(lambda b: [call(*(batch[b.samples] for batch in batches))])

    def parallel_stage(self, tasks: Stage) -> None:
        """Record tasks that start after all earlier work, and end before any later work."""
        self._add_step([self._as_work(tasks)])

    def derive(self, tasks: Stage) -> None:
        """Record tasks that make other weights from the parameters. They run first of all."""
        self._derived.append(self._as_work(tasks))

    def prepare(self, tasks: Stage) -> None:
        """Record tasks that read only weights or labels. They run before the pass, where they break no chain."""
        self._prepared.append(self._as_work(tasks))

    def prepare_here(self) -> None:
        """Run the tasks that are prepared from now on at this point of the pass, since it has changed the labels."""
        self._prepared = []
        self._add_step(self._prepared)

    def defer(self, tasks: Stage) -> None:
        """Record tasks whose results nothing reads before `settle`."""
        self._deferred.append(self._as_work(tasks))

    def defer_product(self, product: Product, tasks: Stage) -> None:
        """Defer the tasks of a product that makes a whole gradient, unless the update withdraws it to fuse it."""
        self._products.append((product, self._as_work(tasks)))

    def withdraw_products(self) -> list[tuple[Product, tuple[str, str]]]:
        """Take back the deferred products, each with its label, for the caller to compute."""
        withdrawn, self._products = self._products, []
        return [(product, work.label) for product, work in withdrawn]

    def defer_table(self, gradient: TableGradient, tasks: Stage) -> None:
        """As `defer_product`, for a gradient of which most rows are zeros."""
        self._tables.append((gradient, self._as_work(tasks)))

    def withdraw_tables(self) -> list[TableGradient]:
        withdrawn, self._tables = self._tables, []
        return [gradient for gradient, _ in withdrawn]

    def settle(self) -> None:
        """Record all that was deferred as one stage."""
        self._add_step([*self._deferred, *(work for _, work in [*self._products, *self._tables])])
        self._deferred, self._products, self._tables = [], [], []

    def timed_as(self, label: tuple[str, str], calls: list[Call]) -> list[Call]:
        """Calls for the middle of a task, whose time counts under another label."""
        return self._timer.as_guest(calls, label, self.label) if self._timer else calls

    def python(self, function: Callable[[], None]) -> None:
        """Record a return to the interpreter."""
        self._add_step(self._timer.around_python(function, self.label, thread_count()) if self._timer else function)

    def finish(self) -> Callable[[], None]:
        """A function that runs all that was recorded."""
        self.settle()
        self._recomputers.clear()  # they refer to this recorder, which would then outlive its last use
        steps = list(filter(None, self._steps))
        arena = place(
            self._temporaries, [step for step in steps if isinstance(step, list)], self._blocks, self._micro_batches
        )
        pieces: list[Callable[[], None]] = []
        for is_python, adjacent in groupby(steps, callable):
            found: list[Any] = list(adjacent)
            if is_python:
                pieces += found
            else:
                make_tasks = self._timer.timed_tasks if self._timer else tasks_of
                stages = [make_tasks(stage, self._blocks) for stage in found]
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


def _cut_into_blocks(micro_batch: Block, size: int) -> list[Block]:
    first, end = micro_batch.samples.start, micro_batch.samples.stop
    return [
        Block(slice(start, min(start + size, end)), micro_batch.micro_batch, start == first, start + size >= end)
        for start in range(first, end, size)
    ]
