"""One log's steps, and how logs of several rates are brought to the network's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import median_low
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import RecordingForm
from timlet.codec.recordings import clocks
from timlet.codec.recordings.resampling import values_at
from timlet.errors import TimletError
from timlet.support.messages import counted, say

_SAME_RATE = 0.05  # so far a sensor's own oscillator may be off
_MOST_RESAMPLING = 10
_BY_STEP = "values", "times", "groups", "targets", "is_blank"


@dataclass(frozen=True, eq=False)
class Log:
    """One log's steps, in order. `groups` has the name of each one's group. No window takes a step that `is_blank`."""

    path: str
    values: NDArray[np.float32]
    times: NDArray[np.float64] | None
    groups: NDArray[Any]
    targets: NDArray[Any] | None
    is_blank: NDArray[np.bool_]
    has_dates: bool
    known_breaks: NDArray[np.bool_] | None = None  # once it is resampled, its clock may no longer show them

    def take(self, steps: NDArray[np.intp]) -> Self:
        arrays = {key: getattr(self, key) for key in _BY_STEP}
        return replace(self, **{key: values[steps] for key, values in arrays.items() if values is not None})

    @cached_property
    def breaks(self) -> NDArray[np.bool_]:
        """For each step but the last, whether the next doesn't go on from it."""
        if self.known_breaks is not None:
            return self.known_breaks
        changes = (self.groups[1:] != self.groups[:-1]) | (self.is_blank[1:] != self.is_blank[:-1])
        return changes if self.times is None else changes | clocks.find_gaps(self.times)

    @cached_property
    def parts(self) -> list[Self]:
        """The log, cut where its rate changes."""
        if self.times is None or not (changes := clocks.find_changes_of_rate(self.times, self.breaks)):
            return [self]
        return [
            replace(self.take(np.arange(start, stop)), known_breaks=self.breaks[start : stop - 1])
            for start, stop in pairwise([0, *changes, len(self.values)])
        ]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """With a break between each two."""
        if len(parts) == 1:
            return parts[0]
        keys = [key for key in _BY_STEP if getattr(parts[0], key) is not None]
        arrays: dict[str, Any] = {key: np.concatenate([getattr(part, key) for part in parts]) for key in keys}
        breaks = np.concatenate([np.append(part.breaks, True) for part in parts])[:-1]
        return replace(parts[0], **arrays, known_breaks=breaks)

    @cached_property
    def interval(self) -> float | None:
        return None if self.times is None else clocks.interval_of(self.times, self.breaks)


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
