"""Turn a table into a network's input, with exactly the columns, categories and fill values that were learned."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from timlet.encoding import Column
from timlet.errors import TimletError
from timlet.messages import counted, say, shape_text
from timlet.names import positions_in, some_of
from timlet.rows import Samples, mapped

if TYPE_CHECKING:
    from timlet.datasets.tables.table import Table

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
