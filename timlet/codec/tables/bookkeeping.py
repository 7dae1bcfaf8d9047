"""The columns that say which row this is, and not what was measured: ids, groups, counters, clocks and free text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.tables import numerals
from timlet.codec.tables.cells import Cells

Kind: TypeAlias = Literal["a row id", "an id", "a counter", "a clock", "free text", "unread numbers"]

_NUMBERED = r"( ?(id|no|nr|num|number|code|name|#))?"
_ID = re.compile(r"(.* )?(id|uuid|guid)|row ?(id|index|names?|n(o|um|umber))|unnamed: 0")
_ROW_ID = re.compile(r"(.* )?(index|idx)|row|no|#")  # a body mass index is none, so every value must differ
_PERSON = re.compile(
    r"(patient|subject|subj|person|participant|individual|volunteer|user|customer|speaker|writer|animal)" + _NUMBERED
)
_OCCASION = re.compile(r"(recording|session|encounter)" + _NUMBERED + r"|(visit|trial|run|record) ?id")
_OR_A_CATEGORY = "animal", "customer", "session"  # as with cat and dog, new and returning, or morning and evening
_PERSONAL = re.compile(
    r"(.* )?(e ?mail|phone|address|surname|ssn)( (no|number))?|name|(.* )?(first|last|full|given|family|user) ?name"
    r"|(doctor|physician|nurse|employee|operator|driver|owner|client|student|teacher|author|contact) ?name"
)
_REFERENCE = re.compile(r"(account|card|order|invoice|ticket|policy|serial|member) ?(id|no|nr|num|number|#)|mrn")
_COUNTER = re.compile(r"(sample|record|case|obs|observation|seq|sequence|serial|frame|line|counter)" + _NUMBERED)
_UNIT = r"( ?[(\[]?(s|secs?|seconds|ms|millis|us|µs|ns|min|h|utc)[)\]]?)?"
_STAMP = re.compile(r"(.* )?(time ?stamp|date ?time|unix ?time)" + _UNIT)
_UNIX_TIMES = 946_684_800, 2**31  # in seconds, from the year 2000
_CLOCK = re.compile(
    r"(t|ts|time|date|clock|epoch|uptime|ticks?|millis|micros|seconds|year|week|day"
    r"|(\w+ )?elapsed( time| seconds)?|(sample|sensor|device|system|gps|log|relative|rel) time)" + _UNIT
)
_REMARK = re.compile(r"(.* )?(comment|note|remark|description)s?")
_COMPOUND = re.compile(  # such as 4:35, 2:05 pm, 1h 20m or 5'11"
    r"""\d{1,3}(:\d\d){1,2}([.,]\d+)?( ?[ap]m)?|(\d+ ?([dhms]|min|sec|hrs?|ft|in|['"]) ?){2,4}""", re.IGNORECASE
)
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")

_FEWEST_TO_JUDGE = 10  # rows, or different values
_FEWEST_GROUPS = 3
_MOST_RESTARTS = 0.05  # of the steps from row to row, as where a log holds several recordings
_LONGEST_CYCLE = 60  # so few values that come round, as hours and weeks do, are worth learning from
_WORDS_TO_JUDGE_BY = 200
_MOST_UNITS = 5  # in one column; a code such as 4711B ends in more ways
_EVEN_STEPS = 0.9  # of a counter's, since rows get deleted
_ROWS_AT_FIRST = 200  # which settle it for nearly every column


def kind_of(name: str, cells: Cells) -> Kind | None:
    """What a column is, if it is nothing to learn from. Groups are found apart, by `group_among`.

    It stays so in any selection of its rows, such as a fold, although a counter has gaps there.
    """
    if (kind := _kind_of(_spaced(name), cells)) or not (whole := cells.whole):
        return kind
    reads_alike = (whole.is_text, whole.are_dates) == (cells.is_text, cells.are_dates)  # a row of totals may not
    return kind_of(name, whole) if reads_alike else None


def _kind_of(name: str, cells: Cells) -> Kind | None:
    if cells.are_dates:
        return "a clock" if _is_clock(name, cells) else None
    if cells.is_categorical and not _PERSONAL.fullmatch(name):
        return "a row id" if cells.distinct > 0.9 * cells.filled >= _FEWEST_TO_JUDGE else None
    if cells.is_text:
        return _kind_of_words(name, cells)
    values = cells.readable_numbers
    if _is_clock(name, cells):
        return "a clock"
    is_named = any(pattern.fullmatch(name) for pattern in (_ID, _PERSON, _OCCASION, _REFERENCE))
    if (is_named or _ROW_ID.fullmatch(name)) and _are_whole(values) and cells.distinct == len(values) > 1:
        return "a row id"
    if (is_named or _PERSONAL.fullmatch(name)) and _are_whole(values) and _has_many_values(cells):
        return "an id"
    if len(values) < _FEWEST_TO_JUDGE:
        return None
    if _numbers_the_rows(cells):
        return "a row id"
    is_counter = _COUNTER.fullmatch(name) and _are_whole(values) and _runs_forward(cells, values)
    return "a counter" if is_counter or _steps_evenly(values) else None


def group_among(table: Mapping[str, Cells]) -> str | None:
    """The column that plainly is a person, or else a recording, or else another id that several rows share."""
    for pattern in _PERSON, _OCCASION, _ID:
        for name, cells in table.items():
            if not pattern.fullmatch(spaced := _spaced(name)):
                continue
            for each in filter(None, (cells, cells.whole)):
                if _are_groups(spaced, each) and (pattern is not _ID or _has_many_values(each)):
                    return name
    return None


def _are_groups(name: str, cells: Cells) -> bool:
    if not _FEWEST_GROUPS <= cells.distinct < cells.filled:
        return False
    if not cells.is_text:
        return _are_whole(cells.readable_numbers)
    is_numbered = any(map(str.isdigit, "".join(cells.some_words(_WORDS_TO_JUDGE_BY))))
    return name not in _OR_A_CATEGORY or is_numbered or cells.distinct >= _FEWEST_TO_JUDGE


def times_of(cells: Cells) -> NDArray[np.float64]:
    """A clock's times, in seconds if they are dates. A row that lacks one has that of the row before."""
    return filled_forward(np.asarray(cells.seconds if cells.are_dates else cells.readable_numbers, np.float64))


def filled_forward(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """With the time before it for each NaN, or at the start the first that is known."""
    if (is_known := ~np.isnan(times)).all():
        return times
    return times[np.maximum.accumulate(np.where(is_known, np.arange(len(times)), is_known.argmax()))]


def _spaced(name: str) -> str:
    """In lower case, with a space between its words."""
    return re.sub(r"[\s_.-]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()


def _kind_of_words(name: str, cells: Cells) -> Kind | None:
    words = cells.some_words(_WORDS_TO_JUDGE_BY)
    is_prose = sum(len(word.split()) for word in words) >= 4 * len(words)
    is_named = any(pattern.fullmatch(name) for pattern in (_ID, _ROW_ID, _PERSON, _OCCASION, _REFERENCE, _PERSONAL))
    all_differ = cells.distinct > 0.9 * cells.filled and cells.filled >= (2 if is_named else _FEWEST_TO_JUDGE)
    most_differ = cells.distinct >= 50 and cells.distinct > 0.3 * cells.filled
    has_remarks = _REMARK.fullmatch(name) and any(len(word.split()) >= 4 for word in words)
    if has_remarks or (is_prose and (all_differ or most_differ)):
        return "free text"
    if (all_differ or most_differ) and not is_named and _are_amounts(words):
        return "unread numbers"
    if all_differ:
        return "a row id"
    is_personal = _PERSONAL.fullmatch(name) and cells.distinct >= _FEWEST_TO_JUDGE
    are_addresses = 2 * sum(bool(_EMAIL.fullmatch(word.strip())) for word in words) > len(words)
    return "an id" if most_differ or is_personal or are_addresses or (is_named and _has_many_values(cells)) else None


def _are_amounts(words: Sequence[str]) -> bool:
    """Whether most are amounts in a form that no number is read from, such as 4:35, or 61k beside 1.2M."""
    units = [unit for word in words if (unit := numerals.without_unit(word)[1])]
    worded = len(units) if len(set(units)) <= _MOST_UNITS else 0
    worded += sum(bool(_COMPOUND.fullmatch(word.strip())) for word in words)
    return 2 * worded > sum(not numerals.is_number(word) for word in words)


def _is_clock(name: str, cells: Cells) -> bool:
    if _STAMP.fullmatch(name):
        return cells.distinct >= _FEWEST_TO_JUDGE
    if cells.are_dates:  # an export may have the newest first
        return _runs_forward(cells, cells.seconds) or _runs_forward(cells, -cells.seconds)
    values = cells.readable_numbers
    return bool(_CLOCK.fullmatch(name) or _are_unix_times(values)) and _runs_forward(cells, values)


def _are_unix_times(values: NDArray[Any]) -> bool:
    """In seconds, or in thousandths of those and so on. Sorted amounts would hardly all lie in that span."""
    start, end = _UNIX_TIMES
    for unit in 1, 1e3, 1e6, 1e9:
        if start * unit <= values[0] < end * unit:
            return bool(start * unit <= np.nanmin(values) and np.nanmax(values) < end * unit)
    return False


def _runs_forward(cells: Cells, values: NDArray[Any]) -> bool:
    values = values[~np.isnan(values)]
    falls, rises = np.count_nonzero(values[1:] < values[:-1]), np.count_nonzero(values[1:] > values[:-1])
    if falls:
        return bool(falls <= _MOST_RESTARTS * rises and cells.distinct > _LONGEST_CYCLE)
    return cells.distinct >= _FEWEST_TO_JUDGE


def _steps_evenly(values: NDArray[Any]) -> bool:
    for some in values[:_ROWS_AT_FIRST], values:
        steps = np.diff(some.astype(np.float64))
        if not ((steps > 0).all() or (steps < 0).all()):
            return False
        steps = np.abs(steps)
        if np.mean(steps <= 1.002 * steps.min()) < _EVEN_STEPS:
            return False
    return True


def _numbers_the_rows(cells: Cells) -> bool:
    """In any order, and perhaps with a few rows deleted."""
    values = cells.readable_numbers
    rows = len(values)
    if not _are_whole(values[:100]) or len(np.unique(values[:100])) < min(rows, 100):
        return False
    return bool(
        values.min() in (0, 1) and rows - 1 <= values.max() <= 1.1 * rows and _are_whole(values)
    ) and cells.distinct == len(values)


def _are_whole(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "iu" or not (np.floor(values) < values).any()


def _has_many_values(cells: Cells) -> bool:
    """Too many for categories. A store_id with a few values is one of those."""
    return cells.distinct >= _FEWEST_TO_JUDGE and cells.distinct > min(cells.filled / 20, 1000)
