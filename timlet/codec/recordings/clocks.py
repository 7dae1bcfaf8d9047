"""A log's clock: which column it is, where it has gaps, and how long a step takes."""

from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.table import Table

_FEWEST_ROWS = 20
_MOSTLY = 0.95
_USUAL_STEP, _GAP = 0.9, 1.75  # a gap is so many times longer than this quantile of the steps


def clock_of(table: Table) -> str | None:
    """The table's own clock, or else a first column that keeps rising or falling, as a clock with no name does."""
    if table.clock:
        return table.clock.name
    name, cells = next(iter(table.columns.items()))
    is_taken = name in (*table.labels, *table.group_columns, *table.names_of(table.choices.keep))
    if is_taken or cells.is_text or len(table) < _FEWEST_ROWS or len(table.columns) - len(table.labels) < 2:
        return None
    values = cells.readable_numbers
    return name if max(np.mean(values[1:] > values[:-1]), np.mean(values[1:] < values[:-1])) >= _MOSTLY else None


def find_gaps(times: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For each step from one row to the next, whether the clock falls or jumps. Jitter and bursts are no gaps."""
    steps = np.diff(times)
    if not (forward := steps[steps > 0]).size:
        return steps < 0
    usual = float(np.quantile(forward, _USUAL_STEP, method="lower"))
    is_rounded = not (times % 1).any()  # then a steady step may come out one longer
    return (steps < 0) | (steps > max(_GAP * usual, usual + 1 if is_rounded else 0))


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
