"""A table's columns as a network's input, encoded as training recorded them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from timlet.codec.encoding import Column
from timlet.codec.tables import dates
from timlet.codec.tables.cells import Cells, Place
from timlet.codec.tables.numerals import is_missing
from timlet.errors import TimletError
from timlet.support.arrays import Samples, map_rows
from timlet.support.messages import counted
from timlet.support.names import fold_name, positions_in, some_of

PlaceIn: TypeAlias = Callable[[str], Place]  # takes a column's name

_FLAGS = {"0": "false", "1": "true"}
_VALUES_AT_ONCE = 1 << 20


def with_labels(columns: tuple[Column, ...], labels: tuple[str, ...]) -> tuple[Column, ...]:
    """The same inputs, for a network that goes on to learn other labels."""
    if not labels or {column.name for column in columns if column.role == "label"} == set(labels):
        return columns
    others = [column for column in columns if column.role == "input" or column.name not in labels]
    unlabelled = [column if column.role == "input" else Column(column.name, "unused") for column in others]
    return (*unlabelled, *(Column(name, "label") for name in labels))


def inputs_among(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.role == "input"]


def like_twins(columns: Sequence[Column], twins: Sequence[Column]) -> tuple[Column, ...]:
    """Columns that enter the same weights as `twins` do, with the same fill values and offsets."""
    shared = {
        own.name: structs.replace(own, fill=other.fill, offset=other.offset, constant=own.constant and other.constant)
        for own, other in zip(inputs_among(columns), inputs_among(twins), strict=False)
        if not (own.categories or other.categories) and own.parts == other.parts
    }
    return tuple(shared.get(column.name, column) for column in columns)


def as_ids(columns: Sequence[Column]) -> tuple[Column, ...]:
    """Columns whose numbers are ids, so that each stays as it is. An empty cell is 0, which is the usual padding."""
    ids = {
        column.name: Column(column.name, fill=0.0, unit=column.unit)
        for column in inputs_among(columns)
        if not (column.categories or column.parts)
    }
    return tuple(ids.get(column.name, column) for column in columns)


def width_of(columns: Sequence[Column]) -> int:
    """How many values a row gives: one for each column of numbers, one for each category, and a few for a date."""
    return sum(len(column.categories or ()) or dates.width_of(column.parts) or 1 for column in inputs_among(columns))


def explain(columns: Sequence[Column]) -> list[str]:
    """What a program that feeds an exported network must do to a row, besides filling its gaps."""
    used, lines = inputs_among(columns), []
    if any(c.categories or c.role == "unused" for c in columns):
        order = [f"{c.name} (a 0 or 1 for each of {some_of(c.categories)})" if c.categories else c.name for c in used]
        lines.append(f"Give a row's columns in the order of level 1: {some_of(order)}.")
    if offsets := [f"{c.offset:.17g} from {c.name}" for c in used if c.offset and not c.parts]:
        lines.append(f"Before a row becomes float32, subtract {', '.join(offsets)}.")
    if constants := [f"{c.fill:.17g} for {c.name}" for c in used if c.constant and c.fill is not None]:
        lines.append(f"Some columns were constant in training, so always give {some_of(constants)}.")
    if coded := [c.name for c in used if c.codes]:
        lines.append(f"Give the recorded fill value in place of the recorded codes of {some_of(coded)}.")
    if dated := [f"{c.name} ({', '.join(c.parts)})" for c in used if c.parts]:
        lines.append(f"A date is given as its parts, which the page on tables defines: {some_of(dated)}.")
    return lines


def encode(table: Mapping[str, Cells], place_in: PlaceIn, used: Sequence[Column]) -> tuple[Samples, list[str]]:
    """The rows as numbers, and notes. Bytes stay bytes, and categories stay numbers, until a batch is asked for."""
    notes: list[str] = []
    values: list[NDArray[Any]] = []
    gaps = {}
    for column in used:
        cells, place = table[column.name], place_in(column.name)
        gaps[column.name] = len(cells.values) - cells.filled
        if column.categories:
            values.append(_positions(column, cells, place, notes))
        elif column.parts:
            seconds = _seconds(column, cells, place)
            gaps[column.name] = int(np.isnan(seconds).sum())
            values += dates.as_numbers(_filled(column, seconds, place), column.parts, column.offset)
        else:
            numbers = numbers_of(column, cells, place)
            if column.codes:
                gaps[column.name] = int(np.isnan(numbers).sum())
            numbers = _filled(column, numbers, place) if gaps[column.name] or column.constant else numbers
            values.append(numbers.astype(np.float64) - column.offset if column.offset else numbers)
    if total := sum(gaps.values()):
        where = some_of(f"{count:,} in {name}" for name, count in gaps.items() if count)
        notes.append(f"filled {counted(total, 'missing cell')}: {where}")
    compact = _side_by_side(values)
    return map_rows(compact, _OneHot(used)) if any(column.categories for column in used) else compact, notes


def _are_flags(words: Iterable[str]) -> bool:
    """True and False are words in a file, but 1 and 0 in a frame of inputs. A network takes either for the other."""
    return all(fold_name(word) in _FLAGS.values() for word in words)


def numbers_of(column: Column, cells: Cells, place: Place) -> NDArray[Any]:
    """With NaN for a missing cell, and for one of the column's codes."""
    if column.unit and cells.unit not in ("", column.unit):
        raise TimletError(
            f"{place(int(cells.missing.argmin()))}: it is in {cells.unit}, but training had {column.unit}"
        )
    words = (word for word in cells.words or () if not is_missing(word))
    values = (cells.as_binary() if cells.words and _are_flags(words) else cells).numbers(place)
    return np.where(np.isin(values, column.codes), np.nan, values) if column.codes else values


def _seconds(column: Column, cells: Cells, place: Place) -> NDArray[np.float64]:
    seconds = cells.seconds_if(column.date_order)
    if (unread := np.isnan(seconds) & ~cells.missing).any():
        positions, words = cells[unread].spellings()
        raise TimletError(
            f"{place(int(unread.argmax()))}: {words[positions[0]][:60]!r} is not a date, "
            f"with the year or the {column.date_order} as in training"
        )
    return np.where(dates.are_placeholders(seconds), np.nan, seconds)


def _filled(column: Column, values: NDArray[Any], place: Place) -> NDArray[Any]:
    if column.constant and column.fill is not None and (values != column.fill).any():
        return np.full(len(values), column.fill)
    if not (gaps := np.isnan(values)).any():
        return values
    if column.fill is None:
        raise TimletError(f"{place(int(gaps.argmax()))}: it is empty, and the network records no fill value")
    return np.where(gaps, column.fill, values)


def _positions(column: Column, cells: Cells, place: Place, notes: list[str]) -> NDArray[np.int32]:
    """Each cell's position among the column's categories, or -1 if it is missing, or unknown and not pooled."""
    positions, words = cells.spellings()
    if column.constant:
        return np.zeros(len(positions), np.int32)
    known = column.categories or ()
    if _are_flags(known):
        words = [_FLAGS.get(word, word) for word in words]
    places = positions_in(known, words)
    if (places < 0).any() and dates.is_date(known[0]):  # a data frame spells them otherwise than a file
        theirs = Cells(np.arange(len(known)), list(known)).seconds.tolist()
        by_time = {time: position for position, time in enumerate(theirs)}
        places = np.where(
            places < 0, [by_time.get(t, -1) for t in dates.seconds_of(words, "month first").tolist()], places
        )
    found = np.append(places, -1).astype(np.int32)[positions]
    unknown = (found < 0) & (positions >= 0)
    if column.pooled:
        found[unknown] = len(known) - 1
    elif unknown.any():
        row = int(unknown.argmax())
        notes.append(
            f"{counted(int(unknown.sum()), 'cell')} of the column {column.name} counted as missing, "
            f"since training had no such category: first {words[positions[row]][:60]!r} at {place(row)}"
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
        widths, is_category = [], []  # for each column of the compact rows
        for column in used:
            slots = 1 if column.categories else width_of([column])
            widths += [len(column.categories or ()) or 1] * slots
            is_category += [bool(column.categories)] * slots
        self._source = np.repeat(np.arange(len(widths)), widths)
        self._is_category = np.array(is_category)[self._source]
        self._category = np.concatenate([np.arange(width, dtype=np.float32) for width in widths])

    def __call__(self, compact: NDArray[Any]) -> NDArray[np.float32]:
        wide = compact.take(self._source, axis=1).astype(np.float32, copy=False)
        np.copyto(wide, wide == self._category, where=self._is_category)
        return wide
