"""Sensor logs: tables with a row for each step, and a column for each channel."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import Encoding, RecordingForm
from timlet.codec.recordings import clocks
from timlet.codec.recordings.log_columns import OWN_CLOCK, aligned, learn_columns
from timlet.codec.recordings.log_steps import Log
from timlet.codec.recordings.missing import fill_cells, fill_lost_rows, find_blanks
from timlet.codec.recordings.rates import at_one_rate, with_interval
from timlet.codec.recordings.recordings import Recordings, Wanted
from timlet.codec.recordings.windows import Signal, Stretch
from timlet.codec.tables.columns import inputs_among, numbers_of
from timlet.codec.tables.table import Table
from timlet.errors import TimletError, at
from timlet.support.messages import counted, option, shape_text
from timlet.support.names import name_of_number, names_behind, some_of

_CHANGES_IN_OPENING = 10


class Logs(Recordings):
    """Sensor logs, whose `files` are each a `Table`."""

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
        as_read = [_read(table, encoding, group) for table, group in zip(tables, self.groups, strict=True)]
        keeps_label = wanted.labels == "classes" and form.ahead is None
        logs = fill_lost_rows(self.origin, as_read, keeps_label)
        form = with_interval(encoding.recording or form, logs, wanted.sample_rate)
        logs = at_one_rate(self.origin, logs, form, wanted.sample_rate)

        edges = np.cumsum([0, *(len(log.values) for log in logs)])
        stretches = []
        for number, log in enumerate(logs):
            stretches += _stretches(log, as_read[number], number, int(edges[number]), keeps_label)
        values = np.concatenate([log.values for log in logs])
        times, unit = _times_of(logs, wanted.sample_rate)
        targets = _joined([log.targets for log in logs if log.targets is not None]) if labelled else None
        paths, encoding = [log.path for log in logs], replace(encoding, recording=form)
        signal = Signal(paths, edges, stretches, lambda: values, encoding, wanted.sample_rate, times, unit, targets)
        return signal, length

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
                f"{option('keep')} takes in a column of numbers"
            )
        return length


def as_recordings(x: Any, encoding: Encoding | None) -> Any:
    """To a network that was trained on recordings, a table is a log. Other samples stay as they are."""
    return Logs.of(x, RecordingForm()) if isinstance(x, Table) and encoding and encoding.recording else x


def _read(table: Table, encoding: Encoding, group: str | None) -> Log:
    """A table's rows as steps. With a clock, the rows of each group come together, and the oldest comes first."""
    form = encoding.recording or RecordingForm()
    clock, times = table.columns.get(form.clock or OWN_CLOCK), None
    if clock and clock.filled:
        with at(table.origin):
            if not clock.are_dates:
                clock.numbers(table.place_in(form.clock or "of times"))  # refuses a cell that is no time
        times = clocks.read_clock(table, form.clock or OWN_CLOCK)
    groups = np.full(len(table), group or "", object)
    for name in form.group or ():
        if name in table.columns:
            positions, names = table.columns[name].categories()
            groups = groups + np.array([*(f"\n{each}" for each in names), ""], object)[positions]
    has_dates = bool(clock and clock.are_dates)
    values, rows = _channels(table, encoding), np.arange(len(table))
    log = Log(table.origin, values, times, groups, _targets(table), find_blanks(values), rows, has_dates)
    if times is not None:
        order = np.argsort(groups, kind="stable") if form.group else rows
        steps = np.diff(times[order])
        log = log.take(order[::-1] if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0) else order)
    return fill_cells(replace(log, rows=rows))


def _channels(table: Table, encoding: Encoding) -> NDArray[np.float32]:
    columns = inputs_among(encoding.columns or ())
    values = np.empty((len(table), len(columns)), np.float32)
    with at(table.origin):
        for position, column in enumerate(columns):
            values[:, position] = numbers_of(column, table.columns[column.name], table.place_in(column.name))
            if np.isnan(values[:, position]).all():
                raise TimletError(f"the column {column.name} is empty")
    return values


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
    """The logs' labels end to end. Where any are words, all become words."""
    if all(each.dtype != object for each in targets):
        return np.concatenate(targets)
    spell = np.frompyfunc(lambda value: "" if np.isnan(value) else name_of_number(value), 1, 1)
    return np.concatenate([each if each.dtype == object else spell(each) for each in targets])


def _stretches(log: Log, as_read: Log, number: int, first: int, keeps_label: bool) -> list[Stretch]:
    """The stretches of the log of this `number`, whose `first` step follows those of the logs before it."""
    breaks = log.breaks
    if keeps_label and log.targets is not None:
        labels = log.targets if log.targets.dtype == object else np.nan_to_num(log.targets, nan=np.inf)
        breaks = breaks | (labels[1:] != labels[:-1]).any(axis=tuple(range(1, labels.ndim)))
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(log.values)]
    is_edge = np.concatenate([[True], log.groups[1:] != log.groups[:-1], [True]])
    stretches = []
    for (start, stop), opening in zip(pairwise(edges), _openings(as_read, log.rows[edges[:-1]]), strict=True):
        is_whole = bool(is_edge[start] and is_edge[stop])  # all that the log has of its group
        if not log.is_blank[start]:
            stretches.append(Stretch(number, first + start, first + stop, log.groups[start], is_whole, opening))
    return stretches


def _openings(log: Log, starts: NDArray[np.intp]) -> list[NDArray[np.float32]]:
    """The readings from each of these rows until they have changed a few times. They stay the same as a log grows."""
    changes = np.flatnonzero((log.values[1:] != log.values[:-1]).any(axis=1)) + 1
    changes = np.append(0, changes)
    lasts = changes.take(np.searchsorted(changes, starts, "right") + _CHANGES_IN_OPENING - 1, mode="clip")
    return [log.values[start : max(start, last) + 1] for start, last in zip(starts, lasts, strict=True)]


def _times_of(logs: Sequence[Log], sample_rate: float | None) -> tuple[NDArray[Any] | None, str]:
    """Each step's time if all logs have a clock, and the unit of a window's time."""
    found = [log.times for log in logs if log.times is not None]
    if len(found) < len(logs):
        return None, "s" if sample_rate else "step"
    times = np.concatenate(found)
    return clocks.as_dates(times) if all(log.has_dates for log in logs) else times, ""
