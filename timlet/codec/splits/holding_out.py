"""Decide the split of one `fit`, with regard to what the weights were trained on, and tell the user."""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from timlet.codec.dataset import DataSettings
from timlet.codec.splits.finding import Finder
from timlet.codec.splits.pool import Pool, Sides
from timlet.codec.splits.record import HeldOut
from timlet.codec.splits.rules import Rule, by_position, hold_out
from timlet.codec.splits.timeline import Timeline
from timlet.errors import TimletError, at
from timlet.support.arrays import are_among, distinct
from timlet.support.messages import counted, option, say

_MOST_EARLIER = 7  # sets of training data that a network remembers, beside the last


class Parting(NamedTuple):
    """A split, what level 1 records of it, and a line for the user if any samples are held out."""

    sides: Sides
    record: HeldOut
    note: str


class Known(NamedTuple):
    """Data that a network was trained on. Its `sides` are None where too much has changed to find them again."""

    record: HeldOut
    rule: Rule
    sides: Sides | None
    has_other_hop: bool = False


def recognise(finder: Finder) -> Known | None:
    return next(filter(None, (_known_by(record, finder) for record in _records(finder))), None)


def _known_by(record: HeldOut, finder: Finder) -> Known | None:
    """Windows are known by their values, so recordings are looked at with the hop that the record was made with."""
    windows = finder.windows
    if not windows or record.by == "group" or record.hop in (0, windows.hop):
        rule = finder.rule_of(record)
        return Known(record, rule, rule.find_again(record)) if rule else None
    as_then = finder.at_hop(record.hop)
    if not (known := _known_by(record, as_then)) or known.sides is None:
        return known
    assert as_then.windows
    sides = Sides(*(windows.between(as_then.windows, side) for side in known.sides))
    return Known(record, Rule(known.rule.by, finder.pool), sides, has_other_hop=True)


def sides_in_training(finder: Finder) -> Sides | None:
    """What the network was trained on and what it was not, if this is data that it knows."""
    if (known := recognise(finder)) and known.sides is None:
        raise TimletError(
            f"{finder.encoder.data.source or 'the data'}: {_lost_track(known)}. "
            f"To take every sample, give {option('split', 'all')}"
        )
    return known.sides if known else None


def _lost_track(known: Known) -> str:
    return (
        f"the network was trained on part of it, but its {known.record.by}s have changed, "
        "so it is not clear what is left to validate on"
    )


def _records(finder: Finder) -> list[HeldOut]:
    last = finder.encoder.codec.held_out
    return [structs.replace(last, earlier=()), *last.earlier] if last else []


def part(finder: Finder, has_test: bool, needs_validation: bool) -> Parting:
    """The sides of the train split. A record by position still lacks its digest."""
    data, options, samples = finder.encoder.data, finder.encoder.options, len(finder.content)
    place, last = data.source or "the data", finder.encoder.codec.held_out
    by_place = last if last and last.is_by_position and last.samples == samples else None
    known = None if by_place else recognise(finder)
    was_divided = bool(by_place or (known and known.record.count))  # then it stays so, also once nothing needs that
    by_default = needs_validation or (data.may_hold_out and (was_divided or not has_test))
    is_asked = options.hold_out or (options.hold_out is None and (by_default or options.has_groups or options.split_by))
    if data.validation and options.hold_out:
        say(f"{place}: it has a validation split, so no samples are held out")
    with at(place):
        if data.validation or not is_asked or samples < (2 if options.hold_out else 3):
            sides, record = _without_any(finder.plain_pool)
            how = ""
        elif by_place:
            _check_options(options, by_place, finder)
            sides, record = by_position(min(by_place.count, samples), by_place.seed, samples, finder.classes), by_place
            how = "by position, as before"
        elif known:
            sides, record = _as_before(known, finder)
            how = f"{_by_what(known.rule, sides)}, as before"
        else:
            pool = finder.pool
            rule, sides, record = hold_out(
                pool, options.hold_out, options.split_seed or 0, options.split_by, options.has_groups
            )
            how = _by_what(rule, sides) + _remark(rule, pool, options)
    earlier = [each for each in _records(finder) if not each.is_by_position and not (known and each == known.record)]
    note = f"Held out {np.count_nonzero(sides.held):,} of {counted(samples, 'sample')} {how}." if record.count else ""
    if note and np.count_nonzero(in_each := finder.plain_pool.per_class(sides.held)) == 1 < len(in_each):
        note += f" They are all of one class, so the score says nothing about another; {option('hold_out')} takes more."
    if finder.windows and not record.hop:
        record = structs.replace(record, hop=finder.windows.hop)
    return Parting(sides, structs.replace(record, earlier=tuple(earlier[:_MOST_EARLIER])), note)


def _without_any(pool: Pool) -> tuple[Sides, HeldOut]:
    everything = np.ones(len(pool), bool)
    rule = Rule("row" if pool.are_combinations else "content", pool)
    sides, record = rule.with_record(Sides(everything, ~everything), seed=0)
    return sides, structs.replace(record, by=None) if rule.by == "content" else record


def _as_before(known: Known, finder: Finder) -> tuple[Sides, HeldOut]:
    others = f"Give other samples with {option('validation')}, or do without with {option('hold_out', 0)}"
    if known.sides is None:
        raise TimletError(f"{_lost_track(known)}. {others}")
    sides, record = (known.sides, known.record) if known.has_other_hop else known.rule.go_on(known.record, known.sides)
    if not sides.held.any():
        raise TimletError(f"the network was trained on these samples, so none is left to validate on. {others}")
    _check_options(finder.encoder.options, known.record, finder)
    return sides, record


def _check_options(options: DataSettings, record: HeldOut, finder: Finder) -> None:
    """Refuse a wish for another split, which would validate on samples that the weights were trained on."""
    share, by = options.hold_out, record.by if record.by in ("group", "time") else "sample"
    differs = {
        "hold_out": share and share != record.share and max(1, round(share * record.samples)) != record.count,
        "split_seed": options.split_seed not in (None, record.seed),
        "split_by": options.split_by not in (None, by),
        "group": options.group is not None
        and finder.pool.origins.group_columns != record.group
        and hold_out(finder.pool, share, record.seed, options.split_by, insists=True)[0].by == "group",
    }
    if key := next((key for key, is_other in differs.items() if is_other), None):
        raise TimletError(
            f"the network was trained on it with another {option(key)}, so this one would validate on samples that "
            "it has seen. Leave that out to keep the split, or train from the start"
        )


def _by_what(rule: Rule, sides: Sides) -> str:
    origins = rule.pool.origins
    if rule.by == "group":
        return f"by {origins.noun} ({len(distinct(rule.keys[sides.held])):,} of {rule.pool.group_count:,})"
    if rule.by == "time":
        gap = np.count_nonzero(~sides.train & ~sides.held)
        ends = len(Timeline(rule.pool).spans_of(sides.train))
        clock = f" ({origins.clock_column})" if origins.clock_column else ""
        where = f"the end of each of {ends:,} stretches" if ends > 1 else "the end"
        return f"by time{clock}: {where}" + (f", with {gap:,} left out as a gap" if gap else "")
    return "by content" if rule.by == "content" else "as single rows"


def _remark(rule: Rule, pool: Pool, options: DataSettings) -> str:
    """What the score means where a better rule was not usable, or else the option that overrides the choice."""
    origins, is_free = pool.origins, options.split_by is None
    if is_free and rule.by != "group" and pool.group_count > (rule.by == "time"):
        return (
            f". A split by {origins.noun} needs more than these {pool.group_count:,}, so the score says nothing "
            "about a new one"
        )
    if is_free and rule.by not in ("group", "time") and origins.times is not None:
        return ". A split by time would leave too little on one side, so the score says nothing about later data"
    if rule.by == "row" and (different := len(distinct(pool.content))) < len(pool):
        return f". Only {different:,} differ, so the score is for rows that training has seen too"
    if rule.by in ("group", "time"):
        return f"; {option('split_by', 'sample')} splits single samples"
    return f"; {option('hold_out', 0)} trains on all"


def say_what_is_shared(train: Finder, other: Finder) -> None:
    """Tell the user where a split that they gave is not apart from the training data."""
    place, found = train.encoder.data.source or "the data", []
    if copies := np.count_nonzero(are_among(other.content, train.content)):
        found.append(f"{copies:,} of its {counted(len(other.content), 'sample')}")
    ours = train.named_origins()
    theirs = other.of_columns(ours.group_columns, "") if ours.group_columns else other.named_origins()
    if ours.groups is not None and theirs and theirs.groups is not None:
        groups = distinct(theirs.groups)
        if shared := np.count_nonzero(are_among(groups, ours.groups)):
            found.append(f"{shared:,} of its {counted(len(groups), 'group')} by {ours.noun}")
    if found:
        say(f"{place}: the {other.name} split shares {' and '.join(found)} with training, which lifts its score")
    elif recognise(other):
        say(f"{place}: the {other.name} split has samples that the weights were trained on, which lifts its score")
