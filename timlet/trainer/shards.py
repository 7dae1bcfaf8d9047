"""A batch that runs shard by shard, and the sum of its shards in one fixed order, however many ranks share them.

The sum of a range of shards is that of its first half plus that of its second. Each rank sums the largest such ranges
that it has whole. Then each rank finishes the tree for its own slice of the values, and they swap the slices.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xxhash
from numpy.typing import NDArray

from timlet.errors import at
from timlet.io import Record
from timlet.kernels.operands import WEIGHT
from timlet.kernels.ops import Ops
from timlet.kernels.passes import elementwise
from timlet.kernels.runtime.buffers import CACHE_LINE, buffer, ceil_div, cut
from timlet.layers.base import CostLayer
from timlet.network.graph import TRAINER
from timlet.network.plan import Arrays
from timlet.ranks import Communicator
from timlet.trainer.batches import Fetch, StepParts, TraceFile, WholeBatch, row_bytes, zeroed_file


class ShardedBatch:
    """A batch that needs only one shard's memory. The ranks share out a step's shards, but each can trace alone."""

    def __init__(self, parts: StepParts, capacity: int, shards: int, world: Communicator) -> None:
        self.capacity, self._shards, self._world = capacity, shards, world
        self._shard = WholeBatch(replace(parts, record_update=lambda *_: None), ceil_div(capacity, shards))
        self.plan = plan = self._shard.plan
        self._batch = {name: buffer(capacity, *room.shape[1:], dtype=room.dtype) for name, room in plan.batch.items()}
        self._costs = {node.name: node.layer for node in plan.nodes if isinstance(node.layer, CostLayer)}
        self._batch_weight = 0.0
        self._fetch: Fetch | None = None  # where the batch is not held here
        self._digest = ""
        self._tree_sum = TreeSum([plan.gradients.flat, plan.next_statistics.flat], plan.totals.size + 1)

        @cache
        def update() -> Callable[[], None]:
            ops = Ops(1, 1, parts.timer)
            ops.label = TRAINER, "update"
            parts.record_update(ops, plan, False)
            return ops.finish()

        self._update = update

    def load(self, batch: Arrays) -> None:
        self._fetch, digest = None, xxhash.xxh3_64()
        for name, values in batch.items():
            self._batch[name][: len(values)] = values
            if self._world.size > 1:  # ranks that were given different batches would each drop most of theirs
                digest.update(self._batch[name][: len(values)].data)
        self._digest = digest.hexdigest() if self._world.size > 1 else ""

    def load_from(self, fetch: Fetch, samples: int) -> None:
        """Of several ranks, each fetches only the shards that it runs, unless several heads need all the labels."""
        self._fetch, self._digest = fetch, ""
        if self._world.size == 1 or len(self._costs) > 1:
            self._fetch = None
            fetch(slice(0, samples), self._batch)

    def load_and_run(self, batch: Arrays, run: Callable[[], None]) -> None:
        self.load(batch)
        run()

    def step(self, samples: int, fused_update: bool = False) -> None:
        """The shards' gradients must be added up, so the update is never fused."""
        self._combine(self._world, samples, lambda rows: self._shard.step(rows.stop - rows.start))
        self._update()()

    def trace(self, samples: int, padded_to: int) -> dict[str, Record]:
        whole = _room_for(self._shard.trace(0, 0), padded_to)

        def trace_shard(rows: slice) -> None:
            count = rows.stop - rows.start
            for name, record in self._shard.trace(count, count).items():
                if record.axes[:1] == ("samples",):
                    whole[name].values[rows] = record.values

        scales = self._trace_shards(samples, padded_to, trace_shard)
        for name, record in whole.items():
            if name.endswith("/gradient"):
                record.values.reshape(padded_to, -1)[...] *= scales[:, None]
        return whole

    def bounded_trace(self, samples: int, padded_to: int, folder: Path) -> dict[str, Record]:
        with self._shard.in_place_of_steps():
            file = TraceFile(self.plan, padded_to, folder)

            def trace_shard(rows: slice) -> None:
                self._shard.trace_into(file, rows.stop - rows.start, fused_update=False)

            return file.records(self._trace_shards(samples, padded_to, trace_shard))

    def _trace_shards(self, samples: int, padded_to: int, trace_shard: Callable[[slice], None]) -> NDArray[np.float32]:
        """Gives, for each sample, what turns a gradient of its shard's mean cost into one of the batch's."""
        weights = np.zeros(padded_to)

        def run(rows: slice) -> None:
            trace_shard(rows)
            weights[rows] = self._weight_of_shard(rows)

        if samples:
            self._combine(Communicator(), samples, run)
        return (weights / (self._batch_weight or 1)).astype(np.float32)

    def _held(self, rows: slice, into: Arrays) -> None:
        for name, room in into.items():
            room[: rows.stop - rows.start] = self._batch[name][rows]

    def _combine(self, world: Communicator, samples: int, run: Callable[[slice], None]) -> None:
        plan, cuts = self.plan, cut(samples, min(self._shards, samples))
        in_batch = self._mean_label_weights(slice(0, samples))

        def run_shard(number: int) -> tuple[NDArray[np.float64], int]:
            rows = cuts[number]
            self._shard.load_from(self._fetch or self._held, rows.stop - rows.start, rows.start)
            plan.clock[1] = rows.start
            for name, weight in self._mean_label_weights(rows).items():
                share = weight / in_batch[name] if weight else 0
                plan.head_weights[plan.costs.index(name)] = self._costs[name].weight * share
            run(rows)
            return np.append(plan.totals, self._weight_of_shard(rows)), rows.stop - rows.start

        purpose = f"step {plan.clock[0] + 1}" + (self._digest and f", with the batch {self._digest}")
        totals = self._tree_sum(world, len(cuts), samples, run_shard, purpose)
        plan.totals[...], self._batch_weight = totals[:-1].reshape(plan.totals.shape), totals[-1]

    def _weight_of_shard(self, rows: slice) -> float:
        """What the last shard's gradient counts for. With several heads, their own weights allow for their labels."""
        return self.plan.totals[0, WEIGHT] if len(self._costs) == 1 else rows.stop - rows.start

    def _mean_label_weights(self, rows: slice) -> dict[str, float]:
        """Of several heads: what a sample counts for in each, which class weights and ignored labels change."""
        labelled = self._costs.keys() & self._batch.keys() if len(self._costs) > 1 else ()
        count, weights = rows.stop - rows.start, self.plan.storage.class_weights
        return {
            name: self._costs[name].total_weight(self._labels(name, rows), weights[name]) / count for name in labelled
        }

    def _labels(self, head: str, rows: slice) -> NDArray[Any]:
        """As the cost layer will see them, with the ignored label at padded steps."""
        target, labels = self.plan.storage.codec.heads[head].target, self._batch[head][rows]
        if target.padding and target.ignored is not None:
            return np.where(target.padding.real_steps(self._batch, rows), labels, target.ignored)
        return labels


def _room_for(records: dict[str, Record], rows: int) -> dict[str, Record]:
    """The records, with zeros for `rows` samples in those that go by sample.

    Those lie in a temporary file, since shards are for batches whose feature maps would not fit in memory.
    """
    sizes = {name: rows * size for name, size in row_bytes(records).items()}
    starts = list(accumulate((ceil_div(size, CACHE_LINE) * CACHE_LINE for size in sizes.values()), initial=0))
    with at(tempfile.gettempdir()), zeroed_file(starts[-1]) as file:
        room = np.asarray(np.memmap(file, np.uint8, "r+"))
    for (name, size), start in zip(sizes.items(), starts, strict=False):
        like = records[name].values
        values = room[start : start + size].view(like.dtype).reshape(rows, *like.shape[1:])
        records[name] = replace(records[name], values=values)
    return records


T = TypeVar("T")
Totals = NDArray[np.float64]


def _halves(shards: range) -> tuple[range, range]:
    return shards[: len(shards) // 2], shards[len(shards) // 2 :]


def _whole_ranges(shards: range, own: slice) -> Iterator[range]:
    if own.start <= shards.start and shards.stop <= own.stop:
        yield shards
    elif own.start < shards.stop and shards.start < own.stop and own.start < own.stop:
        for half in _halves(shards):
            yield from _whole_ranges(half, own)


def _fold(shards: range, known: dict[range, T], add: Callable[[T, T], T]) -> T:
    return known[shards] if shards in known else add(*(_fold(half, known, add) for half in _halves(shards)))


class TreeSum:
    """The weighted mean of the shards' results, added up in one fixed order.

    After each shard's pass, `results` hold its gradients and its running statistics. In the end they hold the mean.
    A shard also has so many `totals`. Its gradients count by the last of those, and its statistics by its samples.
    """

    def __init__(self, results: Sequence[NDArray[np.float32]], totals: int) -> None:
        size, factors = sum(map(len, results)), buffer(len(results))
        self._factors, self._size = factors, size
        self._sums = sums = cache(lambda depth: buffer(size))

        def pieces(depth: int) -> list[NDArray[np.float32]]:
            return np.split(sums(depth), [len(results[0])])

        self._weigh_into = cache(lambda depth: elementwise.scaling(results, factors, pieces(depth)))
        self._add_next_to = cache(lambda depth: elementwise.adding([(sums(depth), sums(depth + 1))]))
        self._take_mean = elementwise.scaling(pieces(0), factors, results)
        self._exchange = cache(lambda world, shards: _Exchange(world, shards, sums, totals))

    def __call__(
        self, world: Communicator, shards: int, samples: int, run: Callable[[int], tuple[Totals, int]], purpose: str
    ) -> Totals:
        """`run` does one shard's pass, and gives its totals and its samples. The result is the batch's totals."""
        add_up = partial(self._add_up, run)
        if world.size == 1:
            totals = add_up(range(shards), 0)
        else:
            exchange = self._exchange(world, shards)
            totals = exchange([add_up(numbers, depth) for depth, numbers in enumerate(exchange.own)], purpose)
        self._factors[:] = totals[-1] and 1 / totals[-1], 1 / samples
        self._take_mean()
        return totals

    def _add_up(self, run: Callable[[int], tuple[Totals, int]], numbers: range, depth: int) -> Totals:
        if len(numbers) == 1:
            totals, self._factors[1] = run(numbers[0])
            self._factors[0] = totals[-1]
            self._weigh_into(depth)()
            return totals.copy()
        first, second = _halves(numbers)
        totals = self._add_up(run, first, depth) + self._add_up(run, second, depth + 1)
        self._add_next_to(depth)()
        return totals


class _Exchange:
    """Takes this rank's sums, of which number n is in `sums(n)`, and leaves the whole batch's in `sums(0)`."""

    def __init__(
        self, world: Communicator, shards: int, sums: Callable[[int], NDArray[np.float32]], totals: int
    ) -> None:
        by_rank = [list(_whole_ranges(range(shards), own)) for own in cut(shards, world.size)]
        self._world, self._sums, self._shards, self.own = world, sums, range(shards), by_rank[world.rank]
        self._slices = cut(len(sums(0)), world.size)
        own_slice = sums(0)[self._slices[world.rank]]

        self._rounds = []
        received: dict[range, NDArray[np.float32]] = {}
        for turn in range(max(map(len, by_rank))):
            senders = [rank for rank, ranges in enumerate(by_rank) if turn < len(ranges)]
            self._rounds.append((rows := buffer(len(senders), len(own_slice)), senders))
            received |= {by_rank[rank][turn]: row for rank, row in zip(senders, rows, strict=True)}
        pairs: list[tuple[NDArray[np.float32], NDArray[np.float32]]] = []

        def add(total: NDArray[np.float32], more: NDArray[np.float32]) -> NDArray[np.float32]:
            pairs.append((total, more))
            return total

        self._finish_tree = elementwise.adding(pairs, copying=(_fold(self._shards, received, add), own_slice))

        ranges = [numbers for own in by_rank for numbers in own]
        self._totals = np.zeros((len(ranges), totals))
        self._totals_of = dict(zip(ranges, self._totals, strict=True))
        ends = np.cumsum([0, *(len(own) * totals for own in by_rank)]).tolist()
        self._totals_cuts = [slice(*pair) for pair in pairwise(ends)]

    def __call__(self, totals: Sequence[Totals], purpose: str) -> Totals:
        world = self._world
        for numbers, own in zip(self.own, totals, strict=True):
            self._totals_of[numbers][:] = own
        world.barrier(purpose)
        world.all_gather_into(self._totals, self._totals_cuts)
        for turn, (rows, senders) in enumerate(self._rounds):
            world.all_to_all(self._sums(turn), self._slices, rows, senders)
        self._finish_tree()
        world.all_gather_into(self._sums(0), self._slices)
        return _fold(self._shards, self._totals_of, np.add)
