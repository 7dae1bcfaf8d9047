"""What each column of a log is: a channel, the clock, the labels or a group."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from timlet.codec.encoding import Column, Encoding, RecordingForm
from timlet.codec.recordings.clocks import clock_of, named_clocks, rest_of_clock
from timlet.codec.tables.bookkeeping import group_among
from timlet.codec.tables.cells import Cells
from timlet.codec.tables.table import Table
from timlet.errors import TimletError, at
from timlet.support.messages import option, say
from timlet.support.names import positions_in, some_of

OWN_CLOCK = ""  # what a log's clock is called, where the logs for training had none

_SENDER = re.compile(r"(sensor|device|node|stream)[ _]?(type|name|id)?", re.IGNORECASE)
_TAKING_TURNS = 0.05  # of the rows come from another sender than the row before


def learn_columns(origin: str, tables: Sequence[Table], form: RecordingForm) -> Encoding:
    """From the longest log with the usual columns, so that it is an odd one that is refused."""
    usual = Counter(tuple(table.columns) for table in tables).most_common(1)[0][0]
    alike = [table for table in tables if tuple(table.columns) == usual]
    table = max(alike, key=len).with_label_columns(Encoding(), needed=True)
    group = table.group_columns or _group_of_whole_logs(alike)
    table = replace(table, choices=table.choices._replace(group=group))
    clock = clock_of(table)
    whole_clock = list(filter(None, (clock, clock and rest_of_clock(table, clock))))
    with at(table.origin):
        ignored, kept = table.names_of(table.choices.ignore), table.names_of(table.choices.keep)
    if form.ahead and not table.labels:
        raise TimletError(f"{origin}: say which column to forecast: {option('label')}")
    forecast = [name for name in table.labels if form.ahead and name not in ignored and not table.columns[name].is_text]
    _check_has_one_sender(table, (*table.labels, *ignored, *group))
    clocks, columns, left_out = (clock, *named_clocks(table)), [], []
    for column in replace(table, labels=tuple(set(table.labels) - set(forecast))).survey.columns:
        name = column.name
        is_reading = column.role == "input" and name not in clocks and not (column.categories or column.parts)
        if name in forecast or is_reading:
            columns.append(Column(name, unit=column.unit))
        elif name in kept and (column.categories or column.parts):
            raise TimletError(
                f"{table.origin}: {option('keep')} can't make a channel of the column {name}, since it holds words or "
                "dates. Write it as numbers, such as 0 and 1"
            )
        else:
            columns.append(Column(name, "label" if name in table.labels else "unused"))
            left_out += [name] if name not in (*table.labels, *ignored, *group, *whole_clock) else []
    channels = [column.name for column in columns if column.role == "input"]
    if not channels:
        raise TimletError(f"{table.origin}: no column of numbers is left to be a channel, among {some_of(usual)}")
    uses = {"channels": channels, "clock": whole_clock, "group": group, "left out": left_out}
    say(f"{origin}: " + "; ".join(f"{use}: {some_of(names)}" for use, names in uses.items() if names))
    form = replace(form, clock=clock, group=group or None, labels=table.labels or None)
    return Encoding(columns=tuple(columns), recording=form, missing=table.missing or None, reading=2)


def _check_has_one_sender(table: Table, settled: Sequence[str]) -> None:
    """Refuse a log in which several sensors take turns, since its rows are no steps of one signal."""
    for name, cells in table.columns.items():
        if _SENDER.fullmatch(name) and name not in settled and cells.is_text:
            senders, names = cells.categories()
            if np.count_nonzero(np.diff(senders)) > _TAKING_TURNS * len(table) + len(names):
                raise TimletError(
                    f"{table.origin}: the column {name} shows that its rows come in turns from {some_of(names)}. Give "
                    f"each its own columns, or take them as separate signals with {option('group', name)}"
                )


def _group_of_whole_logs(tables: Sequence[Table]) -> tuple[str, ...]:
    """A column such as "subject" that has one value in each log, so that no log alone shows what it is."""
    first, found = tables[0], {}
    decided = first.names_of(first.choices.keep) + first.with_label_columns(Encoding(), needed=True).labels
    for name in first.columns:
        if name not in decided and all(table.columns[name].distinct == 1 for table in tables):
            words = [table.columns[name].categories()[1][0] for table in tables]
            positions = np.unique(words, return_inverse=True)
            found[name] = Cells(np.repeat(positions[1], 2), positions[0].tolist())
    return (group,) if (group := group_among(found)) else ()


def aligned(table: Table, encoding: Encoding, is_labelled: bool) -> Table:
    """A log with its columns called as the learned ones are, and with its `labels` if it has them and they count."""
    columns, form = encoding.columns or (), encoding.recording or RecordingForm()
    channels = [column.name for column in columns if column.role == "input"]
    table = table.with_missing(encoding.missing or ())
    if not form.ahead and (table.choices.label or not form.labels):
        table = table.with_label_columns(Encoding(), needed=False)
    with at(table.origin):
        result = table.aligned(columns)
        if absent := [name for name in channels if name not in result.columns]:
            raise TimletError(f"it lacks the channels {some_of(absent)}; its columns are {some_of(table.columns)}")
        if leaked := [name for name in result.labels if name in channels]:
            raise TimletError(f"the network takes the column {leaked[0]} as a channel, so it can't be the label")
    if form.clock not in result.columns and table.clock and positions_in(channels, [table.clock.name])[0] < 0:
        result = replace(result, columns={**result.columns, form.clock or OWN_CLOCK: table.columns[table.clock.name]})
    learned = form.labels if form.labels and all(name in result.columns for name in form.labels) else ()
    return replace(result, labels=(result.labels or learned) if is_labelled else ())
