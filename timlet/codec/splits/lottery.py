"""The split by groups or by content: a sample's side follows from a hash, and never from its position."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.splits.pool import Hashes, Mask, Pool, Sides
from timlet.codec.splits.record import HeldOut, top_bits
from timlet.support.arrays import chunks, distinct
from timlet.support.randomness import mixed, random_bits

_TICKETS = 1 << 32
_FEWEST_BY_CHANCE = 20  # held-out samples; with fewer, chance would sway their number too much
_MOST_DRAWS, _SAMPLES_IN_DRAWS = 100, 1 << 22
_SAMPLES_AT_FIRST = 4096  # which nearly always show that the classes have several keys


@dataclass(frozen=True)
class Lottery:
    """Each key gets a ticket, and those below `cut` are held out, but for the `spared` ones.

    A key is the hash of a group or of a sample's content, so what shares one stays together.
    """

    seed: int
    draw: int = 0
    cut: int = 0
    spared: tuple[int, ...] = ()

    @classmethod
    def holding(cls, share: float, keys: Hashes, pool: Pool, seed: int) -> tuple[Self, Sides]:
        """The plain cut at `share`, which no other sample can move. Where that turns out lopsided, the best of many."""
        wanted = share * len(pool)
        plain, sides = cls(seed, 0, round(share * _TICKETS)).sparing(keys, pool)
        if wanted >= _FEWEST_BY_CHANCE and _is_fair(sides.held, share, keys, pool):
            return plain, sides
        best, least = (plain, sides), np.inf
        for draw in range(min(_MOST_DRAWS, max(4, _SAMPLES_IN_DRAWS // len(pool)))):
            lottery, sides = cls(seed, draw)._cut_at(wanted, keys).sparing(keys, pool)
            counts = pool.per_class(sides.held)
            error = np.abs(counts - share * pool.class_sizes).sum() if counts.any() else np.inf
            if error < least:
                best, least = (lottery, sides), error
        return best

    @classmethod
    def from_record(cls, record: HeldOut) -> Self:
        return cls(record.seed, record.draw, record.cut, record.spared)

    def tickets(self, keys: Hashes) -> NDArray[np.uint32]:
        salt, tickets = random_bits(1, self.seed, "held-out samples", self.draw), np.empty(len(keys), np.uint32)
        for start, some in chunks(keys):
            tickets[start : start + len(some)] = top_bits(mixed(some ^ salt))
        return tickets

    def held(self, keys: Hashes) -> Mask:
        tickets = self.tickets(keys)
        held = tickets < self.cut
        return held & ~np.isin(tickets, self.spared) if self.spared else held

    def sides(self, keys: Hashes) -> Sides:
        held = self.held(keys)
        return Sides(~held, held)

    def sparing(self, keys: Hashes, pool: Pool) -> tuple[Self, Sides]:
        """With one more key spared for each class that would have no training sample."""
        lottery, sides = self, self.sides(keys)
        for lacking in np.flatnonzero(pool.per_class(sides.train) == 0):
            members = keys[pool.classes == lacking]
            if lottery.held(members).all():
                lottery = replace(lottery, spared=(*lottery.spared, int(self.tickets(members).max())))
        return lottery, sides if lottery is self else lottery.sides(keys)

    def _cut_at(self, wanted: float, keys: Hashes) -> Self:
        """With the cut that comes nearest to so many samples, and takes at least one."""
        tickets, last = self.tickets(keys), max(round(wanted), 1) - 1
        edge = int(np.partition(tickets, last)[last])
        below, through = np.count_nonzero(tickets < edge), np.count_nonzero(tickets <= edge)
        return replace(self, cut=edge if below and wanted - below < through - wanted else edge + 1)

    def folds(self, count: int, keys: Hashes, pool: Pool) -> list[Sides]:
        """The keys dealt out in turn, class after class."""
        units, unit_of = np.unique(keys, return_inverse=True)
        classes = np.zeros(len(units), np.intp)
        np.maximum.at(classes, unit_of, pool.classes)
        fold_of = np.empty(len(units), np.intp)
        fold_of[np.lexsort((self.tickets(units), classes))] = np.arange(len(units)) % count
        folds = fold_of[unit_of]
        return [Sides(folds != fold, folds == fold) for fold in range(count)]


def _is_fair(held: Mask, share: float, keys: Hashes, pool: Pool) -> bool:
    """Whether it holds about its share, with some of each class that has enough keys for that."""
    counts = pool.per_class(held)
    if not 0.5 <= counts.sum() / (share * len(pool)) <= 1.5:
        return False
    absent = np.flatnonzero((counts == 0) & (share * pool.class_sizes >= 3))
    return not any(share * len(distinct(keys[pool.classes == each])) >= 1 for each in absent)


def is_mostly_one_for_each_class(keys: Hashes, pool: Pool) -> bool:
    """Whether most samples are of classes that have a single key, which training can't do without."""
    for rows in slice(None, None, 1 + len(pool) // _SAMPLES_AT_FIRST), slice(None):
        classes, some_key = pool.classes[rows], np.zeros(len(pool.class_sizes), np.uint64)
        some_key[classes] = keys[rows]
        has_others = np.bincount(classes[keys[rows] != some_key[classes]], minlength=len(some_key)) > 0
        if 2 * pool.class_sizes[~has_others].sum() <= len(pool):
            return False
    return True
