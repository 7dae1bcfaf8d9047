"""The gradients of one batch: in one pass, or shard by shard."""

import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import at
from timlet.io import Record
from timlet.kernels import shares
from timlet.kernels.buffers import CACHE_LINE, blocks, buffer, ceil_div
from timlet.kernels.ops import Ops
from timlet.kernels.totals import WEIGHT
from timlet.network import Network
from timlet.network.plan import Plan

_PROGRAMS_KEPT = 8  # one is recorded for each batch size
RecordUpdate = Callable[[Ops, Plan], None]


class WholeBatch:
    """Holds up to `capacity` samples. After `step` or `trace`, the plan has their gradients and totals."""

    def __init__(self, network: Network, capacity: int, frozen: Collection[str], record_update: RecordUpdate) -> None:
        self.plan = plan = Plan(network.nodes, network.storage, capacity, training=True, frozen=frozen)
        self.x, self.labels, self.load = plan.raw, plan.labels, plan.load

        @lru_cache(_PROGRAMS_KEPT)
        def program(samples: int, is_traced: bool) -> Callable[[], None]:
            ops = plan.forward(samples, scored=True)
            plan.backward(ops, to_input=is_traced)
            if is_traced:
                return ops.finish()
            record_update(ops, plan)
            return plan.finish(ops)

        self.program = program

    def step(self, samples: int) -> None:
        self.program(samples, False)()

    def trace(self, samples: int, padded_to: int) -> dict[str, Record]:
        if samples:
            self.program(samples, True)()
        return dict(self.plan.trace(samples, padded_to))


class ShardedBatch:
    """The same, with the memory of one shard.

    Each shard's gradient counts by its weight, which is its number of samples unless the cost weighs them, and its
    running statistics by its number of samples. The order is a fixed tree: each sum is of two halves.
    """

    def __init__(
        self, network: Network, capacity: int, frozen: Collection[str], record_update: RecordUpdate, shards: int
    ) -> None:
        self._shards = shards
        self._shard = WholeBatch(network, ceil_div(capacity, shards), frozen, lambda *_: None)
        self.plan = plan = self._shard.plan
        self.x, self.labels = (buffer(capacity, *a.shape[1:], dtype=a.dtype) for a in (plan.raw, plan.labels))
        results = plan.gradients.flat, plan.next_statistics.flat
        self._factors = buffer(len(results))
        sums = [buffer(sum(map(len, results))) for _ in range((shards - 1).bit_length() + 1)]
        pieces = [np.split(flat, [len(results[0])]) for flat in sums]
        self._weigh_into = [shares.scaling(results, self._factors, targets) for targets in pieces]
        self._add_next_to = [shares.adding(*pair) for pair in pairwise(sums)]
        self._take_mean = shares.scaling(pieces[0], self._factors, results)

        @cache
        def update() -> Callable[[], None]:
            record_update(ops := Ops(1, 1), plan)
            return ops.finish()

        self._update = update

    def load(self, x: NDArray[Any], labels: NDArray[Any] | None) -> None:
        self.x[: len(x)] = x
        if labels is not None:
            self.labels[: len(x)] = labels

    def step(self, samples: int) -> None:
        self._combine(samples, lambda rows: self._shard.step(rows.stop - rows.start))
        self._update()()

    def trace(self, samples: int, padded_to: int) -> dict[str, Record]:
        whole = _room_for(self._shard.trace(0, self.plan.capacity), padded_to)
        weights: list[tuple[slice, float]] = []

        def trace_shard(rows: slice) -> None:
            count = rows.stop - rows.start
            for name, record in self._shard.trace(count, count).items():
                if record.axes[:1] == ("samples",):
                    whole[name].values[rows] = record.values
            weights.append((rows, self.plan.totals[WEIGHT]))

        if samples:
            self._combine(samples, trace_shard)
        for name, record in whole.items():
            for rows, weight in weights if name.endswith("/gradient") else ():
                record.values[rows] *= np.float32(weight and weight / self.plan.totals[WEIGHT])
        return whole

    def _combine(self, samples: int, run: Callable[[slice], None]) -> None:
        plan, cuts = self.plan, cut(samples, self._shards)

        def add_up(first: int, end: int, depth: int) -> NDArray[np.float64]:
            if end - first > 1:
                middle = (first + end) // 2
                totals = add_up(first, middle, depth) + add_up(middle, end, depth + 1)
                self._add_next_to[depth]()
                return totals
            rows = cuts[first]
            plan.load(self.x[rows], self.labels[rows])
            plan.clock[1] = rows.start
            run(rows)
            self._factors[:] = plan.totals[WEIGHT], rows.stop - rows.start
            self._weigh_into[depth]()
            return plan.totals.copy()

        plan.totals[:] = add_up(0, len(cuts), 0)
        weight = plan.totals[WEIGHT]
        self._factors[:] = weight and 1 / weight, 1 / samples
        self._take_mean()


def cut(samples: int, shards: int) -> list[slice]:
    """Shards that differ by at most one sample, the larger first. Empty ones are left out."""
    size, larger = divmod(samples, shards)
    ends = [shard * size + min(shard, larger) for shard in range(min(samples, shards) + 1)]
    return [slice(*pair) for pair in pairwise(ends)]


def _room_for(records: dict[str, Record], rows: int) -> dict[str, Record]:
    """The records, with zeros for `rows` samples in those that go by sample.

    Those lie in a temporary file, since shards are for batches whose feature maps would not fit in memory.
    """
    sizes = {name: rows * r.values[0].nbytes for name, r in records.items() if r.axes[:1] == ("samples",)}
    starts = list(accumulate((ceil_div(size, CACHE_LINE) * CACHE_LINE for size in sizes.values()), initial=0))
    with at(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        for block in blocks(starts[-1], 1 << 20):  # a full disk must show here, since a mapped write would crash
            file.write(bytes(block.stop - block.start))
        file.flush()
        room = np.asarray(np.memmap(file, np.uint8, "r+"))
    for (name, size), start in zip(sizes.items(), starts, strict=False):
        like = records[name].values
        values = room[start : start + size].view(like.dtype).reshape(rows, *like.shape[1:])
        records[name] = replace(records[name], values=values)
    return records
