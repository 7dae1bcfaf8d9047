"""Add up the results of a batch's shards in one fixed order, however many ranks share the shards out.

The sum of a range of shards is that of its first half plus that of its second. Each rank sums the largest such ranges
that it has whole. Then each rank finishes the tree for its own slice of the values, and they swap the slices.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.passes import elementwise
from timlet.kernels.runtime.buffers import buffer, cut
from timlet.ranks import Communicator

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
    """After each shard's pass, `results` hold its gradients and its running statistics. In the end they hold the mean.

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
