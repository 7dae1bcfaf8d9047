"""What a log lacks: cells with no reading, and rows that were lost. A few steps are filled, and more are a gap.

A filled step repeats the reading before it, as a device would. So it holds nothing of the future.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from timlet.codec.recordings import clocks
from timlet.codec.recordings.log_steps import Log
from timlet.codec.recordings.windows import time_text
from timlet.support.messages import counted, say

_MOST_STEPS_FILLED = 5


def find_blanks(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """The steps with no reading at all, but for a few of them between others, which can be filled."""
    is_blank = np.asarray(np.isnan(values).all(axis=1))
    starts, stops = np.flatnonzero(np.diff(is_blank, prepend=False, append=False)).reshape(-1, 2).T
    is_gap = (stops - starts > _MOST_STEPS_FILLED) | (starts == 0) | (stops == len(values))
    is_blank[is_blank] = np.repeat(is_gap, stops - starts)
    return is_blank


def fill_cells(log: Log) -> Log:
    """The log with no missing cell. Those at its start take the earliest reading that there is."""
    if not (is_missing := np.isnan(log.values)).any():
        return log
    if log.is_blank.any():
        say(f"{log.path}: left out {counted(int(log.is_blank.sum()), 'row')} with no reading")
    if filled := int(is_missing[~log.is_blank].sum()):
        say(f"{log.path}: filled {counted(filled, 'missing cell')} with the reading before")
    steps = np.arange(len(log.values))[:, None]
    latest = np.maximum.accumulate(np.where(is_missing, is_missing.argmin(axis=0), steps))
    return replace(log, values=np.take_along_axis(log.values, latest, axis=0))


def fill_lost_rows(origin: str, logs: Sequence[Log], keeps_label: bool) -> list[Log]:
    """The logs with a step for each of a few lost rows, and with notes on those and on the gaps that remain.

    Where a log `keeps_label` for long, a filled step has that of the row before. Any other target is unknown there.
    """
    lost = [_count_lost_rows(log) for log in logs]
    if total := sum(int(each.sum()) for each in lost):
        rows = sum(len(log.values) for log in logs) + total
        say(
            f"{origin}: the clock shows that {total:,} of {counted(rows, 'row')} were lost, the first "
            f"{_first_place(logs, lost)}; each repeats the reading before"
        )
    filled = [_filled(log, each, keeps_label) if each.any() else log for log, each in zip(logs, lost, strict=True)]
    gaps = [log.breaks & ~log.changes for log in filled]
    if total := sum(int(each.sum()) for each in gaps):
        say(f"{origin}: cut at {counted(total, 'gap')} in the clock, the first {_first_place(filled, gaps)}")
    return filled


def _count_lost_rows(log: Log) -> NDArray[np.intp]:
    """For each step but the last, how many rows are to be filled in after it."""
    if log.times is None or not log.interval:
        return np.zeros(len(log.breaks), np.intp)
    steps = np.diff(log.times)
    usual = np.median(steps[(steps > 0) & ~log.breaks])  # longer than the interval, if rows come in packets
    counts = np.maximum(np.rint((steps - usual) / log.interval), 1)
    is_jump = log.breaks & ~log.changes & (steps > 0)
    return np.where(is_jump & (counts <= _MOST_STEPS_FILLED), counts, 0).astype(np.intp)


def _filled(log: Log, lost: NDArray[np.intp], keeps_label: bool) -> Log:
    copies = np.append(lost + 1, 1)
    sources, real = np.repeat(np.arange(len(copies)), copies), np.cumsum(copies) - copies
    steps, result = np.arange(len(sources)), log.take(sources)
    if result.targets is not None and not keeps_label:
        result.targets[real[sources] != steps] = "" if result.targets.dtype == object else np.nan
    assert log.times is not None
    breaks = (log.breaks & (lost == 0))[sources[:-1]]
    return replace(result, times=np.interp(steps, real, log.times), known_breaks=breaks)


def _first_place(logs: Sequence[Log], marks: Sequence[NDArray[np.generic]]) -> str:
    """The log and the time of the first step that is marked."""
    log, own = next((log, own) for log, own in zip(logs, marks, strict=True) if own.any())
    assert log.times is not None
    times = log.times[np.flatnonzero(own)[:1]]
    return f"in {log.path} after {time_text((clocks.as_dates(times) if log.has_dates else times)[0], '')}"
