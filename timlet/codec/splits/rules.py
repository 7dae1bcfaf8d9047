"""The rules of a split, of which the first that gives usable sides decides: groups, time, content, single rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from timlet.codec.splits.lottery import Lottery, is_mostly_one_for_each_class
from timlet.codec.splits.pool import Hashes, Origins, Pool, Sides
from timlet.codec.splits.record import HeldOut, SplitBy, marks_in, sketch, top_bits
from timlet.codec.splits.timeline import Timeline
from timlet.errors import TimletError
from timlet.support import randomness
from timlet.support.arrays import are_among, distinct
from timlet.support.messages import option

By: TypeAlias = Literal["group", "time", "content", "row"]

DEFAULT_SHARE = 0.2
MOST_BY_DEFAULT = 10_000
_MOST_SERIES = 64  # with more groups than this, a table's clock is taken to be one for all


@dataclass(frozen=True)
class Rule:
    """A way to split a pool, which has only the origins that this rule uses."""

    by: By
    pool: Pool

    @property
    def keys(self) -> Hashes:
        """What shares one stays together, unless the split is by time."""
        groups = self.pool.origins.groups
        if self.by == "group" and groups is not None:
            return groups
        return self.pool.rows if self.by == "row" else self.pool.content

    @property
    def identities(self) -> Hashes:
        """What the samples are recognised by."""
        if self.by == "group" and self.pool.origins.stretches is not None:
            return self.pool.origins.stretches
        return self.pool.rows if self.by == "row" else self.pool.identities

    def hold_out(self, share: float | None, seed: int) -> tuple[Sides, HeldOut]:
        """The sides, and the record by which `find_again` gives them."""
        share = share or self._default_share()
        if self.by != "time":
            lottery, sides = Lottery.holding(share, self.keys, self.pool, seed)
            return self.with_record(sides, share=share, **vars(lottery))
        timeline = Timeline(self.pool)
        gap = timeline.gap_for(stretches := timeline.stretches(share))
        sides = timeline.sides(stretches, gap, 1 - share)
        return self.with_record(sides, seed=seed, share=share, gap=gap, spans=timeline.spans_of(sides.train))

    def folds(self, count: int, seed: int) -> list[Sides]:
        """Sides for cross-validation, which hold each sample out once."""
        if self.by == "time":
            return Timeline(self.pool).folds(count)
        return Lottery(seed).folds(count, self.keys, self.pool)

    def find_again(self, record: HeldOut) -> Sides | None:
        """The sides of data that the record recognises. None if samples that were trained on would be held out."""
        origins = self.pool.origins
        if {"group": origins.groups, "time": origins.times}.get(self.by, ()) is None:
            return None
        if self.by == "time":
            sides = Timeline(self.pool).found_again(record.spans, record.gap)
        else:
            sides = Lottery.from_record(record).sides(self.keys)
        marks, ours = marks_in(record.digest), top_bits(self.identities)
        return sides if (are_among(marks, ours) == are_among(marks, ours[sides.train])).all() else None

    def go_on(self, record: HeldOut, before: Sides) -> tuple[Sides, HeldOut]:
        """The sides for more training on that data, which may have grown. What was trained on stays so."""
        if self.by != "time":
            lottery, sides = Lottery.from_record(record).sparing(self.keys, self.pool)
            return self.with_record(sides, share=record.share, **vars(lottery))
        timeline, sides = Timeline(self.pool), before
        if len(self.pool) > record.samples:
            ends = timeline.sides(timeline.stretches(record.share), record.gap, 1 - record.share).held
            sides = timeline.around(ends & before.held, record.gap)
        spans = timeline.spans_of(sides.train)
        return self.with_record(sides, seed=record.seed, share=record.share, gap=record.gap, spans=spans)

    def with_record(self, sides: Sides, **details: Any) -> tuple[Sides, HeldOut]:
        origins = self.pool.origins
        count, digest = int(np.count_nonzero(sides.held)), sketch(self.identities, sides.train)
        record = HeldOut(len(self.pool), count, digest=digest, **details)
        found_in = {"group": origins.group_columns, "clock": origins.clock_column, "hop": origins.hop}
        return sides, structs.replace(record, by=self.by, has_time_last=origins.has_time_last, **found_in)

    def _default_share(self) -> float:
        """It is halved in steps, so that adding rows seldom moves any. A short end of a long log would say little."""
        if self.by == "time":
            return DEFAULT_SHARE
        if self.by == "group":
            return _share_of(self.pool.group_count)
        share = _share_of(len(distinct(top_bits(self.keys))))  # which are quicker to sort, and nearly as many
        return share if share == _share_of(len(self.keys)) else _share_of(len(distinct(self.keys)))


def _share_of(units: int) -> float:
    share = DEFAULT_SHARE
    while share * units > MOST_BY_DEFAULT:
        share /= 2
    return share


def rules_for(pool: Pool, asked: SplitBy | None = None) -> Iterator[Rule]:
    """The rules that may suit these samples, best first. Where groups or time are `asked` for, only that one."""
    origins = pool.origins
    if asked in (None, "group") and origins.groups is not None:
        if not is_mostly_one_for_each_class(origins.groups, pool):
            yield Rule("group", replace(pool, origins=replace(origins, times=None, clock_column="")))
    elif asked == "group":
        raise TimletError(f"it has no groups to split by; {option('group')} names a table's column of them")
    if asked in (None, "time") and origins.times is not None:
        if origins.group_columns and pool.group_count > _MOST_SERIES:
            origins = replace(origins, groups=None, group_columns=())
        yield Rule("time", replace(pool, origins=origins))
    elif asked == "time":
        raise TimletError("it has no clock to split by: a column of dates, or one called such as time that never falls")
    if asked in (None, "sample"):
        plain = replace(pool, origins=Origins())
        if not pool.are_combinations and not is_mostly_one_for_each_class(pool.content, pool):
            yield Rule("content", plain)
        yield Rule("row", plain)


def hold_out(
    pool: Pool, share: float | None, seed: int, asked: SplitBy | None = None, insists: bool = False
) -> tuple[Rule, Sides, HeldOut]:
    """By the first usable rule. If the user `insists` on the groups, any size of validation will do."""
    for rule in rules_for(pool, asked):
        sides, record = rule.hold_out(share, seed)
        is_about_right = 0.25 <= record.count / (record.share * len(pool)) <= 2 or record.count == 1
        is_wanted = asked == rule.by or (insists and rule.by == "group")
        if rule.by == "row" or (_is_usable(sides, pool) and (is_about_right or is_wanted)):
            return rule, sides, record
    raise _too_few(asked)


def deal_folds(pool: Pool, count: int, seed: int = 0, asked: SplitBy | None = None) -> tuple[Rule, list[Sides]]:
    """The sides of `count` folds, by the first rule that gives each some samples, and every class to train on."""
    if not 2 <= count <= len(pool):
        raise TimletError(f"{len(pool):,} samples can be dealt into 2 to {len(pool):,} folds, not {count:,}")
    for rule in rules_for(pool, asked):
        folds = rule.folds(count, seed)
        if rule.by == "row" or all(_is_usable(sides, pool, least=2) for sides in folds):
            return rule, folds
    raise _too_few(asked)


def _is_usable(sides: Sides, pool: Pool, least: int = 1) -> bool:
    """Whether some samples are held out, and each class with at least so many samples keeps one for training."""
    return bool(sides.held.any() and pool.per_class(sides.train)[pool.class_sizes >= least].all())


def _too_few(asked: SplitBy | None) -> TimletError:
    return TimletError(
        f"a split by {asked} leaves nothing to validate on, or a class with nothing to train on; "
        f"leave out {option('split_by')}"
    )


def by_position(count: int, seed: int, samples: int, classes: NDArray[Any] | None) -> Sides:
    """The split that runs of version 0.2.0 have: `count` samples, evenly from each class, which keeps at least one."""
    order = randomness.permutation(samples, seed, "held-out samples", 0)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    chosen = order[(2 * np.arange(count) + 1) * samples // (2 * max(count, 1))]
    held = np.zeros(samples, bool)
    held[chosen] = True
    if classes is not None:
        present, first = np.unique(classes[chosen], return_index=True)
        held[chosen[first[~np.isin(present, classes[~held])]]] = False
    return Sides(~held, held)
