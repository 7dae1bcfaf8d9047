"""Bring logs of several rates to the network's."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

import numpy as np

from timlet.codec.encoding import RecordingForm
from timlet.codec.recordings import clocks
from timlet.codec.recordings.log_steps import Log
from timlet.codec.recordings.resampling import values_at
from timlet.errors import TimletError
from timlet.support.messages import counted, say

_SAME_RATE = 0.05  # so far a sensor's own oscillator may be off
_MOST_RESAMPLING = 10


def at_one_rate(origin: str, logs: list[Log], form: RecordingForm, sample_rate: float | None) -> list[Log]:
    """Each log at the form's interval, with a note if any is resampled."""
    result, changed = [], {}
    for log in logs:
        parts = [_at_rate(part, form, sample_rate) for part in log.parts]
        for old, new in zip(log.parts, parts, strict=True):
            if new is not old:
                changed[log] = f"{log.path}: {_both_steps(old, _interval_for(old, form.interval, sample_rate))}"
        result.append(Log.joined(parts) if log in changed else log)
    if changed:
        first = next(iter(changed.values()))
        say(f"{origin}: resampled {counted(len(changed), 'log')} of another rate, such as {first}")
    return result


def with_interval(form: RecordingForm, logs: Sequence[Log], sample_rate: float | None) -> RecordingForm:
    """The step of the clock that all logs are brought to: that of the network's rate, or else the usual one."""
    found = {part: part.interval for log in logs for part in log.parts if part.interval}
    if form.interval or not found:
        return form
    usual = median_low(found.values())
    typical = next(part for part, interval in found.items() if interval == usual)
    if not sample_rate or (usual == 1 and not typical.has_dates and clocks.may_count_rows(form.clock)):
        return replace(form, interval=usual)
    return replace(form, interval=_interval_at(sample_rate, typical))


def _interval_at(sample_rate: float, log: Log) -> float:
    """The step that this log's clock would have at that rate."""
    ticks = 1 if log.has_dates else clocks.ticks_in_second(log.interval or 1, sample_rate)
    return float(f"{ticks / sample_rate:.6g}")


def _interval_for(log: Log, usual: float | None, sample_rate: float | None) -> float | None:
    """The network's step, in the unit of this log's clock if the rate tells that."""
    has_other_unit = usual and log.interval and (log.has_dates or not _are_near(usual, log.interval))
    return _interval_at(sample_rate, log) if sample_rate and has_other_unit else usual


def _at_rate(log: Log, form: RecordingForm, sample_rate: float | None) -> Log:
    """The same log if it has the network's rate already."""
    interval = _interval_for(log, form.interval, sample_rate)
    if not interval or not log.interval or abs(interval / log.interval - 1) <= _SAME_RATE:
        return log
    if not _are_near(interval, log.interval):
        hint = "" if sample_rate else "; with a sample_rate, a network takes clocks in any unit"
        raise TimletError(
            f"{log.path}: {_both_steps(log, interval)}, so it has another unit, or a rate that is too far off{hint}"
        )
    return _resampled(log, interval / log.interval, is_forecast=bool(form.ahead))


def _both_steps(log: Log, interval: float | None) -> str:
    return f"its clock steps by {log.interval:g}, where the network's steps by {interval:g}"


def _are_near(interval: float, other: float) -> bool:
    return 1 / _MOST_RESAMPLING <= interval / other <= _MOST_RESAMPLING


def _resampled(log: Log, stride: float, is_forecast: bool) -> Log:
    """With a step for every `stride` rows. A forecast takes the latest row, since a filter would show it the future."""
    edges = [0, *(np.flatnonzero(log.breaks) + 1).tolist(), len(log.values)]
    pieces = [start + stride * np.arange((stop - 1 - start) // stride + 1) for start, stop in pairwise(edges)]
    places, rows = np.concatenate(pieces), np.arange(len(log.values))
    assert log.times is not None
    result = replace(log.take(places.astype(np.intp)), times=np.interp(places, rows, log.times))
    if not is_forecast:
        result = replace(result, values=values_at(log.values, places, np.array(edges), stride))
    ends = np.cumsum([len(piece) for piece in pieces]) - 1
    return replace(result, known_breaks=np.isin(np.arange(len(places) - 1), ends))
