"""What a new network learns from its training table: which columns to use, their categories and fill values."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from timlet.codec.cells import Cells
from timlet.codec.encoding import Column
from timlet.codec.options import ColumnKey, listed
from timlet.errors import TimletError
from timlet.support.arrays import Samples, mapped, shortest
from timlet.support.messages import counted, say, shape_text
from timlet.support.names import positions_in, some_of

if TYPE_CHECKING:
    from timlet.codec.table import Table
if TYPE_CHECKING:
    from timlet.codec.table import Table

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

    return tuple(
        structs.replace(c, fill=median(c.name)) if c.role == "input" and not c.categories else c for c in columns
    )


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


# JOINED Turn a table into a network's input, with exactly the columns, categories and fill values that were
# JOINED learned.


_VALUES_AT_ONCE = 1 << 20


def width_of(columns: Sequence[Column]) -> int:
    return sum(len(column.categories or "1") for column in columns if column.role == "input")


def aligned(table: "Table", columns: Sequence[Column]) -> "Table":
    """The table with its columns called as the learned ones are. Without a header on either side, order decides."""
    known, own = [column.name for column in columns], list(table.columns)
    if known == own or table.is_aligned:
        return table
    if table.has_header and known != list(map(str, range(len(known)))):
        positions = positions_in(own, known).tolist()
        renamed = {own[position]: name for name, position in zip(known, positions, strict=True) if position >= 0}
    else:
        renamed = _by_position(table, columns)
    names = {name: f"label {name}" if name in renamed.values() else name for name in table.labels} | renamed
    by_name = {new: table.columns[old] for old, new in names.items()}
    return replace(table, columns=by_name, labels=tuple(names[name] for name in table.labels), is_aligned=True)


def _by_position(table: "Table", columns: Sequence[Column]) -> dict[str, str]:
    own = [name for name in table.columns if name not in table.labels]
    for roles in ("input", "unused", "label"), ("input", "unused"), ("input",):
        known = [column.name for column in columns if column.role in roles]
        if len(known) == len(own) and not (table.labels and "label" in roles):
            given = (name for name in table.columns if name in table.labels)
            labels = zip(given, (column.name for column in columns if column.role == "label"), strict=False)
            return dict(zip(own, known, strict=True)) | dict(labels)
    raise TimletError(
        f"it has {counted(len(table.columns), 'column')}, which can only be matched by their order, "
        f"but the training table had {len(columns):,}"
    )


def has_inputs(table: "Table", columns: Sequence[Column]) -> bool:
    try:
        table = aligned(table, columns)
    except TimletError:
        return False
    return {column.name for column in columns if column.role == "input"} <= table.columns.keys() - {*table.labels}


def check_labels_are_no_inputs(table: "Table", columns: Sequence[Column]) -> None:
    labels = aligned(table, columns).labels
    if leaked := [column.name for column in columns if column.role == "input" and column.name in labels]:
        raise TimletError(f"the network takes the column {leaked[0]} as an input, so it can't be the label")


def encoded(table: "Table", columns: Sequence[Column], input_shape: tuple[int, ...]) -> Samples:
    """Bytes stay bytes, and categories stay numbers, until a batch is asked for."""
    used = [column for column in columns if column.role == "input"]
    if absent := [column.name for column in used if column.name not in table.columns]:
        raise TimletError(f"it lacks these columns, which the network was trained on: {some_of(absent)}")
    if width_of(used) != prod(input_shape):
        raise TimletError(
            f"its columns give {counted(width_of(used), 'input')}, but the network's input_shape is "
            f"{shape_text(input_shape)}" + ("" if table.labels else "; if one holds the labels, say so with --label")
        )
    values = [_categories(table, column) if column.categories else _numbers(table, column) for column in used]
    gaps = {column.name: np.count_nonzero(table.columns[column.name].missing) for column in used}
    if total := sum(gaps.values()):
        where = some_of([f"{count:,} in {name}" for name, count in gaps.items() if count])
        say(f"{table.origin}: filled {counted(int(total), 'missing cell')}: {where}")
    compact = _side_by_side(values)
    return mapped(compact, _Expansion(used)) if any(column.categories for column in used) else compact


def _numbers(table: "Table", column: Column) -> NDArray[Any]:
    cells, place = table.columns[column.name], table.place_in(column.name)
    values = cells.numbers(place)
    if not cells.missing.any():
        return values
    if column.fill is None:
        raise TimletError(f"{place(int(cells.missing.argmax()))}: it is empty, and the network records no fill value")
    return np.where(cells.missing, column.fill, values)


def _categories(table: "Table", column: Column) -> NDArray[np.int32]:
    """A missing or unknown value is none of the categories."""
    positions, names = table.columns[column.name].categories()
    found = np.append(positions_in(column.categories or (), names), np.int32(-1))[positions]
    if (unknown := (found < 0) & (positions >= 0)).any():
        row = int(unknown.argmax())
        say(
            f"{table.origin}: {counted(int(unknown.sum()), 'cell')} of the column {column.name} counted as missing, "
            f"since training had no such category: first {names[positions[row]][:60]!r} at {table.place(row)}"
        )
    return found


def _side_by_side(values: Sequence[NDArray[Any]]) -> NDArray[Any]:
    are_bytes = all(column.dtype.kind in "iu" and column.min() >= 0 and column.max() <= 255 for column in values)
    matrix = np.empty((len(values[0]), len(values)), np.uint8 if are_bytes else np.float32)
    rows = max(1024, _VALUES_AT_ONCE // len(values))  # a block that stays in the cache while it is filled
    for start in range(0, len(matrix), rows):
        for position, column in enumerate(values):
            matrix[start : start + rows, position] = column[start : start + rows]
    return matrix


class _Expansion:
    """Gives each category an input of its own, which is 1 where a row has it."""

    def __init__(self, used: Sequence[Column]) -> None:
        self._source = np.repeat(np.arange(len(used)), [width_of([column]) for column in used])
        self._is_category = np.array([bool(column.categories) for column in used])[self._source]
        self._category = np.concatenate([np.arange(width_of([column]), dtype=np.float32) for column in used])

    def __call__(self, compact: NDArray[Any]) -> NDArray[np.float32]:
        wide = compact.take(self._source, axis=1).astype(np.float32, copy=False)
        np.copyto(wide, wide == self._category, where=self._is_category)
        return wide
