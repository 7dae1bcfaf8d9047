"""The split by time: the end is held out, after a gap."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from timlet.codec.splits.pool import Mask, Pool, Sides
from timlet.codec.splits.record import top_bits

_GAP_SHARE = 0.01  # of a stretch, since readings that are close in time are alike


@dataclass(frozen=True)
class Timeline:
    """Samples in the order of their times, group after group. A moment is all the samples of one group and time.

    A stretch is a run of moments that is split by itself: a group, or the part of it that starts with a new class.
    """

    pool: Pool

    @cached_property
    def _is_plain(self) -> bool:
        """Whether each sample is a moment of its own, in order, as in most logs."""
        times = self.pool.origins.times
        assert times is not None
        return self.pool.origins.groups is None and bool((times[1:] > times[:-1]).all())

    @cached_property
    def _order(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Each sample's moment, and the first moment of each group."""
        origins, count = self.pool.origins, len(self.pool)
        assert origins.times is not None
        if self._is_plain:
            return np.arange(count), np.zeros(1, np.intp)
        groups = np.zeros(count, np.uint64) if origins.groups is None else origins.groups
        order = np.lexsort((origins.times, groups))
        times, groups = origins.times[order], groups[order]
        starts_group = np.append(True, groups[1:] != groups[:-1])
        in_order = np.cumsum(starts_group | np.append(True, times[1:] != times[:-1])) - 1
        moments = np.empty(count, np.intp)
        moments[order] = in_order
        return moments, in_order[starts_group]

    @property
    def _moments(self) -> NDArray[np.intp]:
        return self._order[0]

    @cached_property
    def _length(self) -> int:
        return len(self.pool) if self._is_plain else int(self._moments.max()) + 1

    @cached_property
    def _group_edges(self) -> NDArray[np.intp]:
        return np.append(0 if self._is_plain else self._order[1], self._length)

    def stretches(self, share: float) -> NDArray[np.intp]:
        """The moments between which they lie. Classes cut them only if the plain end would miss one, or take it all."""
        sizes = self.pool.class_sizes
        counts = self.pool.per_class(self._at_samples(self._part(self._group_edges, 1 - share, 1)))
        if ((2 * counts <= sizes * (1 + share)) & ((counts > 0) | (share * sizes < 3))).all():
            return self._group_edges
        firsts = np.full(len(sizes), self._length)
        np.minimum.at(firsts, self.pool.classes, self._moments)
        return np.union1d(self._group_edges, firsts)

    def gap_for(self, stretches: NDArray[np.intp]) -> int:
        return max(self.pool.origins.overlap, int(_GAP_SHARE * self._length / (len(stretches) - 1)))

    def sides(self, stretches: NDArray[np.intp], gap: int, start: float, stop: float = 1) -> Sides:
        """Hold out the part of each stretch between these two shares of its length."""
        return self.around(self._at_samples(self._part(stretches, start, stop)), gap)

    def around(self, held: Mask, gap: int) -> Sides:
        """These samples held out, and all that are beyond the gap for training."""
        train = ~self._near(held, gap)
        return Sides(train, ~self._near(train, gap))

    def folds(self, count: int) -> list[Sides]:
        stretches = self.stretches(1 / count)
        return [self.sides(stretches, self.gap_for(stretches), n / count, (n + 1) / count) for n in range(count)]

    def spans_of(self, train: Mask) -> tuple[tuple[int, int], ...]:
        """The first and the last sample of each run of training moments, as hashes, since times are private."""
        marks = of_samples = top_bits(self.pool.identities)
        if not self._is_plain:
            marks = np.zeros(self._length, np.uint32)
            np.maximum.at(marks, self._moments, of_samples)
        runs = self._runs_of(self._at_moments(train))
        return tuple((int(marks[start]), int(marks[stop - 1])) for start, stop, *_ in runs)

    def found_again(self, spans: tuple[tuple[int, int], ...], gap: int) -> Sides:
        """The samples in those spans, and those that are beyond the gap. A span that has lost an end reaches on."""
        marks, is_trained = top_bits(self.pool.identities), np.zeros(self._length, bool)
        known = np.flatnonzero(np.isin(marks, np.ravel(spans)))
        moment_of = dict(zip(marks[known].tolist(), self._moments[known].tolist(), strict=True))
        for first, last in spans:
            if (inside := moment_of.get(first, moment_of.get(last))) is not None:
                group = np.searchsorted(self._group_edges, inside, "right")
                start, stop = self._group_edges[group - 1 : group + 1]
                is_trained[moment_of.get(first, start) : moment_of.get(last, stop - 1) + 1] = True
        train = self._at_samples(is_trained)
        return Sides(train, ~self._near(train, gap))

    def _part(self, stretches: NDArray[np.intp], start: float, stop: float) -> Mask:
        chosen = np.zeros(self._length, bool)
        for first, end in pairwise(stretches.tolist()):
            chosen[first + round(start * (end - first)) : first + round(stop * (end - first))] = True
        return chosen

    def _at_moments(self, chosen: Mask) -> Mask:
        if self._is_plain:
            return chosen.copy()
        found = np.zeros(self._length, bool)
        found[self._moments[chosen]] = True
        return found

    def _at_samples(self, chosen: Mask) -> Mask:
        return chosen if self._is_plain else chosen[self._moments]

    def _near(self, chosen: Mask, gap: int) -> Mask:
        """The samples that are at most `gap` moments from one of these, in the same group."""
        near, reached = self._at_moments(chosen), 0
        for first, end, group_start, group_end in self._runs_of(near):
            start, reached = max(first - gap, group_start, reached), min(end + gap, group_end)
            near[start:reached] = True
        return self._at_samples(near)

    def _runs_of(self, chosen: Mask) -> list[list[int]]:
        """Where each run of these moments starts and stops, and where its group does."""
        edges = self._group_edges
        cuts = np.union1d(edges, 1 + np.flatnonzero(chosen[1:] != chosen[:-1]))
        is_run = chosen[cuts[:-1]]
        starts, stops = cuts[:-1][is_run], cuts[1:][is_run]
        groups = np.searchsorted(edges, starts, "right")
        return np.stack([starts, stops, edges[groups - 1], edges[groups]], axis=1).tolist()
