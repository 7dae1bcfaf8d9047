"""Sensor logs: tables with a row for each step, and a column for each channel."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.bookkeeping import times_of
from timlet.codec.columns import inputs_among, numbers_of
from timlet.codec.encoding import Encoding, RecordingForm
from timlet.codec.recordings import clocks
from timlet.codec.recordings.log_columns import OWN_CLOCK, aligned, learn_columns
from timlet.codec.recordings.rates import Log, at_one_rate, with_interval
from timlet.codec.recordings.recordings import Recordings, Wanted
from timlet.codec.recordings.windows import Signal, Stretch
from timlet.codec.table import Table
from timlet.errors import TimletError, at
from timlet.support.messages import counted, option, say, shape_text
from timlet.support.names import name_of_number, names_behind, some_of

_MOST_STEPS_FILLED = 5


class Logs(Recordings):
    """Its files are tables."""

    noun = "log"

    @classmethod
    def of(cls, table: Table, form: RecordingForm) -> Self:
        """One long log."""
        return cls(table.origin, (replace(table, labels=()),), (None,), form)

    def place(self, row: int) -> str:
        return self.files[row].origin

    def _signal(self, wanted: Wanted, form: RecordingForm) -> tuple[Signal, int]:
        encoding = self._encoding(wanted, form)
        length = self._length(wanted, encoding)
        tables = [aligned(table, encoding, wanted.labels is not None) for table in self.files]
        labelled = [table for table in tables if table.labels]
        if labelled and (odd := next((table for table in tables if not table.labels), None)):
            raise TimletError(f"{odd.origin}: it lacks the label column {some_of(labelled[0].labels)}")
        logs = [_read(table, encoding, group) for table, group in zip(tables, self.groups, strict=True)]
        form = with_interval(encoding.recording or form, logs, wanted.sample_rate)
        logs = at_one_rate(self.origin, logs, form, wanted.sample_rate)

        edges = np.cumsum([0, *(len(log.values) for log in logs)])
        keeps_label = wanted.labels == "classes" and form.ahead is None
        stretches = [each for n, log in enumerate(logs) for each in _stretches(log, n, int(edges[n]), keeps_label)]
        values = np.concatenate([log.values for log in logs])
        times, unit = _times_of(logs, wanted.sample_rate)
        targets = _joined([log.targets for log in logs if log.targets is not None]) if labelled else None
        paths, encoding = [log.path for log in logs], replace(encoding, recording=form)
        return Signal(
            paths, edges, stretches, lambda: values, encoding, wanted.sample_rate, times, unit, targets
        ), length

    def _encoding(self, wanted: Wanted, form: RecordingForm) -> Encoding:
        known = wanted.encoding
        if not known.recording:
            return learn_columns(self.origin, self.files, form)
        if not known.columns:
            raise TimletError(f"{self.origin}: it holds logs, but the network was trained on sound")
        first = self.files[0]
        with at(first.origin):
            group = first.names_of(first.choices.group) or form.group
        return replace(known, recording=replace(form, group=group))

    def _length(self, wanted: Wanted, encoding: Encoding) -> int:
        names = [column.name for column in inputs_among(encoding.columns or ())]
        length, channels = wanted.window or (prod(wanted.shape) // len(names), len(names))
        if channels != len(names) or length * channels != prod(wanted.shape):
            raise TimletError(
                f"{self.origin}: it has {counted(len(names), 'channel')} ({some_of(names)}), but the network's "
                f"input_shape is {shape_text(wanted.shape)}; {option('ignore')} leaves a column out, and "
                f"{option('keep')} takes one in"
            )
        return length


def as_recordings(x: Any, encoding: Encoding | None) -> Any:
    """To a network that was trained on recordings, a table is a log. Other samples stay as they are."""
    return Logs.of(x, RecordingForm()) if isinstance(x, Table) and encoding and encoding.recording else x


def _read(table: Table, encoding: Encoding, group: str | None) -> Log:
    """With a clock, the rows of each group come together, and the oldest comes first."""
    form = encoding.recording or RecordingForm()
    clock, times = table.columns.get(form.clock or OWN_CLOCK), None
    if clock and clock.filled:
        with at(table.origin):
            if not clock.are_dates:
                clock.numbers(table.place_in(form.clock or "of times"))  # refuses a cell that is no time
        times = times_of(clock)
    groups = np.full(len(table), group or "", object)
    for name in form.group or ():
        if name in table.columns:
            positions, names = table.columns[name].categories()
            groups = groups + np.array([*(f"\n{each}" for each in names), ""], object)[positions]
    has_dates = bool(clock and clock.are_dates)
    values = _channels(table, encoding)
    log = Log(table.origin, values, times, groups, _targets(table), _find_blanks(values), has_dates)
    if times is not None:
        order = np.argsort(groups, kind="stable") if form.group else np.arange(len(table))
        steps = np.diff(times[order])
        log = log.take(order[::-1] if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0) else order)
    return _without_missing(log)


def _channels(table: Table, encoding: Encoding) -> NDArray[np.float32]:
    columns = inputs_among(encoding.columns or ())
    values = np.empty((len(table), len(columns)), np.float32)
    with at(table.origin):
        for position, column in enumerate(columns):
            values[:, position] = numbers_of(column, table.columns[column.name], table.place_in(column.name))
            if np.isnan(values[:, position]).all():
                raise TimletError(f"the column {column.name} is empty")
    return values


def _find_blanks(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """The steps with no reading at all, but for a few of them between others, which can be filled."""
    is_blank = np.asarray(np.isnan(values).all(axis=1))
    starts, stops = np.flatnonzero(np.diff(is_blank, prepend=False, append=False)).reshape(-1, 2).T
    is_gap = (stops - starts > _MOST_STEPS_FILLED) | (starts == 0) | (stops == len(values))
    is_blank[is_blank] = np.repeat(is_gap, stops - starts)
    return is_blank


def _without_missing(log: Log) -> Log:
    """A missing reading repeats the one before it, as on a device. The log's first take the earliest that there is."""
    if not (is_missing := np.isnan(log.values)).any():
        return log
    if log.is_blank.any():
        say(f"{log.path}: left out {counted(int(log.is_blank.sum()), 'row')} with no reading")
    if filled := int(is_missing[~log.is_blank].sum()):
        say(f"{log.path}: filled {counted(filled, 'missing cell')} with the reading before")
    steps = np.arange(len(log.values))[:, None]
    latest = np.maximum.accumulate(np.where(is_missing, is_missing.argmin(axis=0), steps))
    return replace(log, values=np.take_along_axis(log.values, latest, axis=0))


def _targets(table: Table) -> NDArray[Any] | None:
    """Each row's label: numbers with NaN for none, or words with "" for none."""
    if not table.labels:
        return None
    table = replace(table, columns={**table.columns, **{n: table.columns[n].as_labels() for n in table.labels}})
    text = [key for key in table.choices.text if key in table.labels]
    values = replace(table, choices=table.choices._replace(text=tuple(text))).label_values(table.labels)
    names = names_behind(values)
    return np.array([*names, ""], object)[np.asarray(values)] if names else values.astype(np.float64)


def _joined(targets: list[NDArray[Any]]) -> NDArray[Any]:
    """Where any log's labels are words, all are."""
    if all(each.dtype != object for each in targets):
        return np.concatenate(targets)
    spell = np.frompyfunc(lambda value: "" if np.isnan(value) else name_of_number(value), 1, 1)
    return np.concatenate([each if each.dtype == object else spell(each) for each in targets])


def _stretches(log: Log, number: int, first: int, keeps_label: bool) -> list[Stretch]:
    """A stretch is whole if it is all that the log has of its group."""
    breaks = log.breaks
    if keeps_label and log.targets is not None:
        labels = log.targets if log.targets.dtype == object else np.nan_to_num(log.targets, nan=np.inf)
        breaks = breaks | (labels[1:] != labels[:-1]).any(axis=tuple(range(1, labels.ndim)))
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(log.values)]
    is_edge = np.concatenate([[True], log.groups[1:] != log.groups[:-1], [True]])
    return [
        Stretch(number, first + start, first + stop, log.groups[start], bool(is_edge[start] and is_edge[stop]))
        for start, stop in pairwise(edges)
        if not log.is_blank[start]
    ]


def _times_of(logs: Sequence[Log], sample_rate: float | None) -> tuple[NDArray[Any] | None, str]:
    """Each step's time if all logs have a clock, and the unit of a window's time."""
    found = [log.times for log in logs if log.times is not None]
    if len(found) < len(logs):
        return None, "s" if sample_rate else "step"
    times = np.concatenate(found)
    return clocks.as_dates(times) if all(log.has_dates for log in logs) else times, ""
