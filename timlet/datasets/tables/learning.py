"""What a new network learns from its training table: which columns to use, their categories and fill values."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from timlet.arrays import shortest
from timlet.datasets.settings import ColumnKey, listed
from timlet.datasets.tables.column import Cells
from timlet.encoding import Column
from timlet.errors import TimletError
from timlet.names import positions_in, some_of

if TYPE_CHECKING:
    from timlet.datasets.tables.table import Table

MAX_CATEGORIES = 1000
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|index|idx)|row[ _.-]?(id|names?|n(o|um|umber))?|no\.?|#|unnamed: 0)|.*[a-z]I[dD]"
)
_FEWEST_ROWS_TO_JUDGE = 10


class Survey(NamedTuple):
    columns: tuple[Column, ...]
    notes: list[str]


def survey(table: "Table") -> Survey:
    options = table.options
    ignored, kept, text = (set(table.names_of(keys)) for keys in (options.ignore, options.keep, options.text))
    offered = {name: cells for name, cells in table.columns.items() if name not in ignored and name not in table.labels}
    empty = [name for name, cells in offered.items() if cells.missing.all()]
    ids = [name for name in offered if name not in kept and name not in empty and _is_row_id(name, offered[name])]
    ids = ids if len(ids) + len(empty) < len(offered) else [name for name in ids if offered[name].is_text]
    used = offered.keys() - {*empty, *ids}
    if not used:
        raise TimletError(f"no column is left to learn from, among {some_of(list(table.columns))}")
    columns = tuple(
        _input(table, name, name in text)
        if name in used
        else Column(name, "label" if name in table.labels else "unused")
        for name in table.columns
    )
    notes = [f"left out the column {name}, which looks like a row id; --keep uses it" for name in ids]
    if named := [name for name in empty if not name.startswith("Unnamed: ")]:
        notes.append(f"left out the empty columns: {some_of(named)}")
    if worded := [f"{column.name} ({len(column.categories)})" for column in columns if column.categories]:
        notes.append(f"text columns, with an input for each category: {some_of(worded)}")
    return Survey(columns, notes)


def with_fills(table: "Table", columns: tuple[Column, ...], rows: NDArray[Any] | None) -> tuple[Column, ...]:
    """Each column of numbers gets the median of these rows, also if only a later table has gaps in it."""

    def median(name: str) -> float:
        values = table.columns[name].numbers(table.place_in(name))[slice(None) if rows is None else rows]
        values = values[~np.isnan(values)]
        return shortest(np.median(values)) if len(values) else 0.0

    return tuple(replace(c, fill=median(c.name)) if c.role == "input" and not c.categories else c for c in columns)


def check_options(table: "Table", columns: tuple[Column, ...]) -> None:
    """A network that has its columns can't follow options that ask for others, and must not seem to."""
    names = [column.name for column in columns]

    def named_by(keys: ColumnKey | tuple[ColumnKey, ...] | None) -> list[Column]:
        return [
            columns[n] for n in positions_in(names, [key for key in listed(keys) if isinstance(key, str)]) if n >= 0
        ]

    ignored, kept, text = map(named_by, (table.options.ignore, table.options.keep, table.options.text))
    usable = [
        c for c in kept if c not in ignored and c.name in table.columns and not table.columns[c.name].missing.all()
    ]
    unmet = [f"leave out the column {c.name}" for c in ignored if c.role == "input"]
    unmet += [f"use the column {c.name}" for c in usable if c.role == "unused"]
    unmet += [f"take the column {c.name} as text" for c in text if c.role == "input" and not c.categories]
    if unmet:
        raise TimletError(
            f"the network has learned its columns, so it can't {unmet[0]}. To learn them anew, train a recipe with "
            "`encoding = {}` in [network]"
        )


def with_labels(columns: tuple[Column, ...], labels: tuple[str, ...]) -> tuple[Column, ...]:
    """The same inputs, for a network that goes on to learn other labels."""
    if not labels or {column.name for column in columns if column.role == "label"} == set(labels):
        return columns
    kept = (
        c if c.role == "input" else Column(c.name, "unused")
        for c in columns
        if c.role == "input" or c.name not in labels
    )
    return (*kept, *(Column(name, "label") for name in labels))


def _input(table: "Table", name: str, as_text: bool) -> Column:
    cells = table.columns[name]
    if not as_text and not cells.is_text:
        cells.numbers(table.place_in(name))  # refuses what is not a number
        return Column(name)
    categories = cells.categories()[1]
    if len(categories) > MAX_CATEGORIES:
        raise TimletError(
            f"the column {name} has {len(categories):,} different values, and the limit for categories is "
            f"{MAX_CATEGORIES:,}; leave it out with --ignore"
        )
    return Column(name, categories=categories)


def _is_row_id(name: str, cells: Cells) -> bool:
    """Text or whole numbers that differ in every row. Numbers must also be named so, or count the rows."""
    values, is_named = cells.values, bool(_ID_NAME.fullmatch(name))
    rows = len(values)
    if rows < (2 if is_named else _FEWEST_ROWS_TO_JUDGE):
        return False
    if cells.words is not None:
        if len(cells.words) < (2 if is_named else _FEWEST_ROWS_TO_JUDGE):
            return False
        return (is_named or cells.is_text) and cells.distinct() > 0.9 * int((values >= 0).sum())
    if not is_named and not (np.floor(values[:100]) == values[:100]).all():
        return False
    counts_rows = values.min() in (0, 1) and rows - 1 <= values.max() <= 1.1 * rows
    return bool((is_named or counts_rows) and (np.floor(values) == values).all() and cells.distinct() == rows)
