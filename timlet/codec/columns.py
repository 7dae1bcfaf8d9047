"""A table's columns as a network's input: which are used, with what categories and fill values, and their encoding."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from timlet.codec.bookkeeping import Kind
from timlet.codec.cells import Cells, Place, is_missing
from timlet.codec.encoding import Column
from timlet.errors import TimletError
from timlet.support.arrays import Samples, map_rows, shortest
from timlet.support.messages import counted, option
from timlet.support.names import fold_name, positions_in, some_of

PlaceIn: TypeAlias = Callable[[str], Place]  # takes a column's name

MAX_CATEGORIES = 1000
_FLAGS = {"0": "false", "1": "true"}
_VALUES_AT_ONCE = 1 << 20


class Survey(NamedTuple):
    """The columns as a new network would take them, and notes on the choices that were made for the user."""

    columns: tuple[Column, ...]
    notes: list[str]


def survey(
    table: Mapping[str, Cells],
    place_in: PlaceIn,
    labels: Collection[str],
    ignored: Collection[str],
    bookkeeping: Mapping[str, Kind],
    text: Collection[str],
) -> Survey:
    """Give each column its role. `ignored` and `text` are the user's own choices."""
    offered = {name: cells for name, cells in table.items() if name not in ignored and name not in labels}
    empty = [name for name, cells in offered.items() if cells.missing.all()]
    ids = [name for name in offered if name in bookkeeping and name not in empty]
    if len(ids) + len(empty) == len(offered):  # then numbers that count the rows are all there is to learn from
        ids = [name for name in ids if offered[name].is_text]
    used = offered.keys() - {*empty, *ids}
    if not used:
        raise TimletError(f"no column is left to learn from, among {some_of(table)}")
    columns = []
    for name, cells in table.items():
        if name not in used:
            columns.append(Column(name, "label" if name in labels else "unused"))
        elif name in text or cells.is_text:
            columns.append(_categorical(name, cells))
        else:
            cells.numbers(place_in(name))  # refuses what is not a number
            columns.append(Column(name))
    notes = [
        f"left out the column {name}, which looks like {bookkeeping[name]}; {option('keep')} uses it" for name in ids
    ]
    if named := [name for name in empty if not name.startswith("Unnamed: ")]:
        notes.append(f"left out the empty columns: {some_of(named)}")
    if worded := [f"{column.name} ({len(column.categories)})" for column in columns if column.categories]:
        notes.append(f"text columns, with an input for each category: {some_of(worded)}")
    return Survey(tuple(columns), notes)


def _categorical(name: str, cells: Cells) -> Column:
    categories = cells.categories()[1]
    if len(categories) > MAX_CATEGORIES:
        raise TimletError(
            f"the column {name} has {len(categories):,} different values, and the limit for categories is "
            f"{MAX_CATEGORIES:,}; leave it out with {option('ignore')}"
        )
    return Column(name, categories=categories)


def with_fill(column: Column, cells: Cells, place: Place, rows: NDArray[Any] | None) -> Column:
    """A column of numbers with the median of these rows as its fill, also if only a later table has gaps."""
    if column.role != "input" or column.categories:
        return column
    values = cells.numbers(place)[slice(None) if rows is None else rows]
    values = values[~np.isnan(values)]
    return structs.replace(column, fill=shortest(np.median(values)) if len(values) else 0.0)


def with_labels(columns: tuple[Column, ...], labels: tuple[str, ...]) -> tuple[Column, ...]:
    """The same inputs, for a network that goes on to learn other labels."""
    if not labels or {column.name for column in columns if column.role == "label"} == set(labels):
        return columns
    others = [column for column in columns if column.role == "input" or column.name not in labels]
    unlabelled = [column if column.role == "input" else Column(column.name, "unused") for column in others]
    return (*unlabelled, *(Column(name, "label") for name in labels))


def inputs_among(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.role == "input"]


def width_of(columns: Sequence[Column]) -> int:
    """How many values a row gives: one for each column of numbers, and one for each category."""
    return sum(len(column.categories) if column.categories else 1 for column in inputs_among(columns))


def encode(table: Mapping[str, Cells], place_in: PlaceIn, used: Sequence[Column]) -> tuple[Samples, list[str]]:
    """The rows as numbers, and notes. Bytes stay bytes, and categories stay numbers, until a batch is asked for."""
    notes: list[str] = []
    values, gaps = [], {}
    for column in used:
        cells, place = table[column.name], place_in(column.name)
        values.append(_positions(column, cells, place, notes) if column.categories else _numbers(column, cells, place))
        gaps[column.name] = int(np.count_nonzero(cells.missing))
    if total := sum(gaps.values()):
        where = some_of(f"{count:,} in {name}" for name, count in gaps.items() if count)
        notes.append(f"filled {counted(total, 'missing cell')}: {where}")
    compact = _side_by_side(values)
    return map_rows(compact, _OneHot(used)) if any(column.categories for column in used) else compact, notes


def _are_flags(words: Iterable[str]) -> bool:
    """True and False are words in a file, but 1 and 0 in a frame of inputs. A network takes either for the other."""
    return all(fold_name(word) in _FLAGS.values() for word in words)


def _numbers(column: Column, cells: Cells, place: Place) -> NDArray[Any]:
    words = (word for word in cells.words or () if not is_missing(word))
    values = (cells.as_binary() if _are_flags(words) else cells).numbers(place)
    if not cells.missing.any():
        return values
    if column.fill is None:
        raise TimletError(f"{place(int(cells.missing.argmax()))}: it is empty, and the network records no fill value")
    return np.where(cells.missing, column.fill, values)


def _positions(column: Column, cells: Cells, place: Place, notes: list[str]) -> NDArray[np.int32]:
    """Each cell's position among the column's categories, or -1 if it is missing or unknown."""
    positions, names = cells.categories()
    if _are_flags(column.categories or ()):
        names = tuple(_FLAGS.get(name, name) for name in names)
    found = np.append(positions_in(column.categories or (), names), np.int32(-1))[positions]
    if (unknown := (found < 0) & (positions >= 0)).any():
        row = int(unknown.argmax())
        notes.append(
            f"{counted(int(unknown.sum()), 'cell')} of the column {column.name} counted as missing, "
            f"since training had no such category: first {names[positions[row]][:60]!r} at {place(row)}"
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


class _OneHot:
    """Widens rows, so that each category has a value of its own, which is 1 where a row has it."""

    def __init__(self, used: Sequence[Column]) -> None:
        self._source = np.repeat(np.arange(len(used)), [width_of([column]) for column in used])
        self._is_category = np.array([bool(column.categories) for column in used])[self._source]
        self._category = np.concatenate([np.arange(width_of([column]), dtype=np.float32) for column in used])

    def __call__(self, compact: NDArray[Any]) -> NDArray[np.float32]:
        wide = compact.take(self._source, axis=1).astype(np.float32, copy=False)
        np.copyto(wide, wide == self._category, where=self._is_category)
        return wide
