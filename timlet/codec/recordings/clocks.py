"""A log's clock: which column it is, where it has gaps, and how long a step takes."""

import re
from math import log
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from timlet.codec.tables import dates
from timlet.codec.tables.bookkeeping import filled_forward, times_of
from timlet.codec.tables.cells import Cells
from timlet.codec.tables.table import Table

_FEWEST_ROWS = 20
_MOSTLY = 0.95
_USUAL_STEP, _GAP = 0.9, 1.75  # a gap is so many times longer than this quantile of the steps
_TICKS_COMPARED, _OTHER_RATE = 100, 1.25  # before and after a row, and the ratio of their rates
_OF_TIME = re.compile(r"time|stamp|elapsed|clock|tick|epoch|seconds|millis|micros|nanos", re.IGNORECASE)
_UNIT = re.compile(r"(?<![a-z])(s|secs?|seconds|ms|millis|milliseconds)(?![a-z])|(?-i:[a-z]Ms$)", re.IGNORECASE)


def clock_of(table: Table) -> str | None:
    """The table's own clock, or else a column that runs like one, if it is the first or its name speaks of time."""
    if table.clock:
        return table.clock.name
    first = next(iter(table.columns))
    return first if _keeps_running(table, first) else next(iter(named_clocks(table)), None)


def rest_of_clock(table: Table, clock: str) -> str | None:
    """Many loggers write the day and the time of day apart. This is the column that has what the clock lacks."""
    if not (own := _half_of_date(table.columns[clock])):
        return None
    for name, cells in table.columns.items():
        if name not in table.labels and _half_of_date(cells) not in (None, own):
            times = filled_forward(table.columns[clock].seconds + cells.seconds)
            steps, days = np.diff(times), times // dates.DAY
            has_rows_in_a_day = 2 * np.count_nonzero(np.diff(days)) <= len(steps)  # or it may be the time of sunrise
            if steps.size and has_rows_in_a_day and max(np.mean(steps >= 0), np.mean(steps <= 0)) >= _MOSTLY:
                return name
    return None


def read_clock(table: Table, clock: str) -> NDArray[np.float64]:
    """Each row's time, in seconds if the clock has dates."""
    if rest := rest_of_clock(table, clock):
        return filled_forward(table.columns[clock].seconds + table.columns[rest].seconds)
    return times_of(table.columns[clock])


def _half_of_date(cells: Cells) -> Literal["day", "time of day"] | None:
    words = cells.some_words(_FEWEST_ROWS) if cells.is_text else []
    if not words or not all(map(dates.is_date, words)) or np.isnan(cells.seconds).all():
        return None
    if all(map(dates.is_time_of_day, words)):
        return "time of day"
    return None if np.nansum(cells.seconds % dates.DAY) else "day"


def named_clocks(table: Table) -> list[str]:
    """Phones write several, such as "time" and "seconds_elapsed". As a channel, one would give the label away."""
    return [name for name in table.columns if _OF_TIME.search(name) and _keeps_running(table, name)]


def may_count_rows(name: str | None) -> bool:
    """Whether a clock that steps by 1 may be a mere counter, as one that names its unit is not."""
    return not _UNIT.search(name or "")


def _keeps_running(table: Table, name: str) -> bool:
    cells = table.columns[name]
    is_taken = name in (*table.labels, *table.group_columns, *table.names_of(table.choices.keep))
    if is_taken or cells.is_text or len(table) < _FEWEST_ROWS or len(table.columns) - len(table.labels) < 2:
        return False
    values = cells.readable_numbers
    return bool(max(np.mean(values[1:] > values[:-1]), np.mean(values[1:] < values[:-1])) >= _MOSTLY)


def find_gaps(times: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For each step from one row to the next, whether the clock falls or jumps. Jitter and bursts are no gaps."""
    steps = np.diff(times)
    if not (forward := steps[steps > 0]).size:
        return steps < 0
    usual = float(np.quantile(forward, _USUAL_STEP, method="lower"))
    is_rounded = not (times % 1).any()  # then a steady step may come out one longer
    return (steps < 0) | (steps > max(_GAP * usual, usual + 1 if is_rounded else 0))


def find_changes_of_rate(times: NDArray[np.float64], breaks: NDArray[np.bool_]) -> list[int]:
    """The rows at which another rate begins, as where a phone wakes up, or where the next person's phone takes over."""
    steps, span = np.where(breaks, 0, np.diff(times)), _TICKS_COMPARED
    ticks = np.flatnonzero(steps)
    elapsed, rows = np.cumsum(steps)[ticks], np.cumsum(~breaks)[ticks]
    intervals = (elapsed[span:] - elapsed[:-span]) / (rows[span:] - rows[:-span])
    before, after = intervals[:-span], intervals[span:]
    ratios = np.maximum(before, after) / np.minimum(before, after)
    runs = np.flatnonzero(np.diff(ratios > _OTHER_RATE, prepend=False, append=False)).reshape(-1, 2)
    return [int(ticks[span + start + ratios[start:stop].argmax()]) + 1 for start, stop in runs]


def interval_of(times: NDArray[np.float64], breaks: NDArray[np.bool_]) -> float | None:
    """The mean time from one row to the next, but for these breaks. None if the clock shows too little."""
    steps = np.diff(times)[~breaks]
    ticks = np.flatnonzero(steps)  # a coarse clock stands still for several rows, so its ends say nothing
    if len(ticks) < 2:
        return None
    return float(f"{steps[ticks[1:]].sum() / (ticks[-1] - ticks[0]):.6g}")


def ticks_in_second(interval: float, sample_rate: float) -> int:
    """Whether a clock of plain numbers counts seconds, milliseconds or less: whichever brings it nearest the rate."""
    return 1000 ** min(3, max(0, round(log(interval * sample_rate, 1000))))


def as_dates(seconds: NDArray[np.float64]) -> NDArray[Any]:
    unit = "ms" if (seconds % 1).any() else "s"
    return np.rint(seconds * 1000).astype("datetime64[ms]").astype(f"datetime64[{unit}]")
