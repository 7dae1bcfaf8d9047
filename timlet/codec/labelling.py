"""Take the labels out of a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from timlet.codec.columns import aligned
from timlet.codec.dataset import Split
from timlet.codec.encoding import Encoding
from timlet.codec.table import Table
from timlet.errors import TimletError, at
from timlet.support.messages import counted, say
from timlet.support.names import positions_in

LABEL_WORDS = "label", "labels", "class", "target"


def with_label_columns(table: Table, known: Encoding, needed: bool) -> Table:
    """Marks those that --label names, or else those of the training table, or else one that is called so.

    Unless it is `needed`, a column that --label names may be absent.
    """
    with at(table.origin):
        if table.options.label is not None:
            try:
                table = replace(table, labels=table.names_of(table.options.label))
                return aligned(table, known.columns) if known.columns else table
            except TimletError:
                if needed:
                    raise
        if known.columns:
            table, names = aligned(table, known.columns), known.label_columns
            return replace(table, labels=names if all(name in table.columns for name in names) else ())
    if table.options.label is not None:
        return table
    own = list(table.columns)
    called_so = [own[position] for position in positions_in(own, LABEL_WORDS) if position >= 0]
    return replace(table, labels=tuple(called_so)) if len(called_so) == 1 else table


def like_training(table: Table, training: Table, needed: bool) -> Table:
    """A position in --label is one in the training table. Another may have that column elsewhere.

    Unless the labels are `needed`, a table that is just so much narrower has none.
    """
    if training.options.label is None or table is training:
        return table
    with at(training.origin):
        names = training.names_of(training.options.label)
    if table.has_header and training.has_header and (positions_in(list(table.columns), names) >= 0).all():
        return replace(table, options=replace(table.options, label=names))
    if not needed and len(table.columns) == len(training.columns) - len(names):
        return replace(table, options=replace(table.options, label=()))
    return table


def in_known_order(split: Split, known: Encoding, classes: Sequence[str]) -> Split:
    """Each output gets the label column of its name, or else the one that it was trained on, wherever that is now."""
    table = split.x
    if not isinstance(table, Table) or split.y is None or len(table.labels) < 2:
        return split
    for names in classes, known.label_columns:
        order = positions_in(table.labels, names)
        if sorted(order) == list(range(len(table.labels))):
            return Split(replace(table, labels=tuple(table.labels[n] for n in order)), split.y[:, order])
    return split


def labelled(table: Table) -> Split:
    """Rows without a label are left out. If no row has one, the table is without labels."""
    table = replace(
        table, columns={**table.columns, **{name: table.columns[name].as_labels() for name in table.labels}}
    )
    missing = np.logical_or.reduce([table.columns[name].missing for name in table.labels])
    if not table.labels or missing.all():
        return Split(table)
    if missing.any():
        first = table.place(int(missing.argmax()))
        say(f"{table.origin}: left out {counted(int(missing.sum()), 'row')} without a label, the first at {first}")
        table = table[~missing]
    cells = table.columns[table.labels[0]]
    with at(table.origin):
        if len(table.labels) == 1 and (cells.is_text or table.labels[0] in table.names_of(table.options.text)):
            return Split(table, *cells.categories())
        y = [table.columns[name].as_flags().numbers(table.place_in(name)) for name in table.labels]
    return Split(table, y[0] if len(y) == 1 else np.stack(y, axis=1))
