"""What training learns about a table's columns, with a note on each choice that it makes for the user.

`survey` sees every row, and fixes only how many inputs there are, so that a network can be built before any split.
`learn_columns` then fills in what the training rows say.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from math import floor, log10
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from timlet.codec.encoding import Column
from timlet.codec.tables import dates, numerals
from timlet.codec.tables.bookkeeping import Kind
from timlet.codec.tables.cells import Cells
from timlet.codec.tables.columns import PlaceIn, inputs_among, numbers_of
from timlet.errors import TimletError
from timlet.support.arrays import shortest
from timlet.support.messages import option
from timlet.support.names import name_of_number, positions_in, some_of

_Rows: TypeAlias = NDArray[Any] | slice

MAX_CATEGORIES = 1000
_OTHERS, _UNSEEN = "(others)", "(unused {})"
_FEWEST_IN_CATEGORY = 5  # or a hundredth of the rows, if that is less
_CODE = re.compile(r"-?(9{2,}(\.9+)?|3276[78]|65535|214748364[78]|4294967295)")
_FEW = 0.05  # of a column's cells
_FAR, _FAR_IF_UNUSUAL = 5, 1000  # times the range of the other values
_LOSES_DIGITS = 2**14  # times its range: float32 then has under 1,000 steps for the column
_ROWS_TO_JUDGE_BY = 5000


class Survey(NamedTuple):
    """The columns as a new network would take them, and notes on the choices that were made for the user."""

    columns: tuple[Column, ...]
    notes: list[str]


def survey(
    table: Mapping[str, Cells],
    place_in: PlaceIn,
    labels: Collection[str],
    ignored: Collection[str],
    kept: Collection[str],
    text: Collection[str],
    bookkeeping: Mapping[str, Kind],
) -> Survey:
    """Give each column its role. `ignored`, `kept` and `text` are the user's own choices."""
    offered = {name: cells for name, cells in table.items() if name not in ignored and name not in labels}
    empty = [name for name, cells in offered.items() if not cells.filled]
    ids = [name for name in offered if name in bookkeeping and name not in empty]
    if len(ids) + len(empty) == len(offered):  # then what counts the rows is all there is to learn from
        ids = [name for name in ids if offered[name].is_text and not offered[name].are_dates]
    used = offered.keys() - {*empty, *ids}
    if not used:
        raise TimletError(f"no column is left to learn from, among {some_of(table)}")
    notes = [f"left out the column {name}, {_why_left_out(bookkeeping[name], offered[name])}" for name in ids]
    if named := [name for name in empty if not name.startswith("Unnamed: ")]:
        notes.append(f"left out the empty columns: {some_of(named)}")
    columns = []
    for name, cells in table.items():
        if name not in used:
            columns.append(Column(name, "label" if name in labels else "unused"))
        elif name not in text and cells.are_dates:
            columns.append(_dated(name, cells, notes))
        elif name in text or cells.is_text:
            columns.append(_categorical(name, cells, pools=name not in kept))
        else:
            cells.numbers(place_in(name))  # refuses what is not a number
            columns.append(Column(name, unit=cells.unit))
    if worded := [f"{column.name} ({len(column.categories)})" for column in columns if column.categories]:
        notes.append(f"text columns, with an input for each category: {some_of(worded)}")
    if pooled := [column.name for column in columns if column.pooled]:
        notes.append(f"rare categories share one input in {some_of(pooled)}; {option('keep')} gives each its own")
    if measured := [f"{column.name} ({column.unit})" for column in columns if column.unit]:
        notes.append(f"numbers with a unit: {some_of(measured)}; {option('text')} takes them as categories")
    return Survey(tuple(columns), notes)


def _why_left_out(kind: Kind, cells: Cells) -> str:
    if kind != "unread numbers":
        return f"which looks like {kind}; {option('keep')} uses it"
    example = next(word for word in cells.spellings()[1] if not numerals.is_number(word))
    return f"since a value such as {example!r} is no plain number; write them all as numbers in one unit to use it"


def _dated(name: str, cells: Cells, notes: list[str]) -> Column:
    parts, example = dates.parts_for(_real_dates(cells.seconds)), cells.some_words(1)[0]
    order = f", {cells.date_order}" if dates.has_order(example) else ""
    notes.append(
        f"the column {name} holds dates{order}, and gives their {', '.join(parts)}; "
        f"{option('text')} takes them as categories"
    )
    return Column(name, parts=parts, date_order=cells.date_order)


def _categorical(name: str, cells: Cells, pools: bool) -> Column:
    positions, names = cells.categories()
    fewest = min(_FEWEST_IN_CATEGORY, len(positions) / 100) if pools else 0
    common = tuple(each for each, count in zip(names, cells.category_sizes, strict=True) if count >= fewest)
    if len(common or names) > MAX_CATEGORIES:
        raise TimletError(
            f"the column {name} has {len(names):,} different values, and the limit for categories is "
            f"{MAX_CATEGORIES:,}; leave it out with {option('ignore')}"
        )
    if len(common) in (0, len(names)):
        return Column(name, categories=names)
    return Column(name, categories=(*common, _OTHERS), pooled=True)


def learn_columns(
    columns: Sequence[Column], table: Mapping[str, Cells], rows: _Rows, kept: Collection[str], is_flat: bool
) -> Survey:
    """The columns with what these rows say. Unless the input `is_flat`, they are pixels or steps, taken as they are."""
    learned, notes = [], list[str]()
    for column in columns:
        if column.role == "input":
            cells, is_judged = table[column.name], is_flat and column.name not in kept
            if column.categories:
                column = _with_seen_categories(column, cells[rows], is_judged)
            elif column.parts:
                known = _real_dates(cells.seconds[rows])
                middle = float(np.median(known)) if len(known) else 0.0
                column = structs.replace(column, fill=middle, offset=middle)
            else:
                column = _with_codes(column, cells, notes) if is_judged else column
                column = _with_fill(column, _known(numbers_of(column, cells, str)[rows]), is_judged, notes)
        learned.append(column)
    if constant := [column.name for column in learned if column.constant]:
        notes.append(
            f"constant in training, so of no effect later: {some_of(constant)}; {option('keep')} lets them vary"
        )
    return Survey(tuple(learned), notes)


def unless_varying(columns: Sequence[Column], table: Mapping[str, Cells], rows: _Rows) -> tuple[Column, ...]:
    """The columns of a network that trains further. One that is no longer constant can be learned from."""

    def varies(column: Column) -> bool:
        return column.constant and column.name in table and not _is_constant(column, table[column.name][rows])

    return tuple(structs.replace(column, constant=False) if varies(column) else column for column in columns)


def _is_constant(column: Column, cells: Cells) -> bool:
    if column.categories:
        return not cells.missing.any() and len(cells.categories()[1]) == 1
    return cells.distinct <= 1


def _known(values: NDArray[Any]) -> NDArray[Any]:
    return values[~gaps] if values.dtype.kind == "f" and (gaps := np.isnan(values)).any() else values


def _real_dates(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    return _known(seconds[~dates.are_placeholders(seconds)])


def _with_seen_categories(column: Column, cells: Cells, may_be_constant: bool) -> Column:
    """A category that no training row has keeps its input, which stays 0, but its name is not recorded."""
    names = column.categories or ()
    positions, words = cells.spellings()
    used = np.flatnonzero(np.bincount(positions + 1)[1:])
    seen = {
        *positions_in(names, [words[position] for position in used]).tolist(),
        len(names) - 1 if column.pooled else -1,
    }
    categories = tuple(name if position in seen else _UNSEEN.format(position) for position, name in enumerate(names))
    is_constant = may_be_constant and len(names) == 1 and _is_constant(column, cells)
    return structs.replace(column, categories=categories, constant=is_constant)


def _with_fill(column: Column, values: NDArray[Any], may_be_constant: bool, notes: list[str]) -> Column:
    """The median is the fill, also if only a later table has gaps."""
    if not len(values):
        return structs.replace(column, fill=0.0, constant=may_be_constant)
    low, high = float(values.min()), float(values.max())
    if low == high:
        return structs.replace(column, fill=low, constant=may_be_constant)
    middle = float(np.median(values))
    if not loses_digits(middle, high - low):
        return structs.replace(column, fill=shortest(middle))
    offset = round(middle, -floor(log10(high - low)) - 1)
    notes.append(f"{name_of_number(offset)} is taken off the column {column.name}, so that float32 keeps its digits")
    return structs.replace(column, fill=middle, offset=offset)


def loses_digits(size: Any, reach: Any) -> Any:
    """Whether values of this size, which differ by up to `reach`, need an offset before they become float32."""
    return (reach > 0) & (abs(size) >= _LOSES_DIGITS * reach)


def _with_codes(column: Column, cells: Cells, notes: list[str]) -> Column:
    """A rare value far from all others means that there is none. A frequent one may too, but the user must say so."""
    values = _known(cells.readable_numbers)
    some = values[:: 1 + len(values) // _ROWS_TO_JUDGE_BY]
    if len(different := np.unique(some).astype(np.float64)) < 10:
        return column
    reach = different[-3] - different[2]  # of the values that are surely no codes
    codes = []
    for value in float(values.min()), float(values.max()):
        if different[2] - reach / 4 <= value <= different[-3] + reach:
            continue
        others = values[values != value]
        inner = others[(others >= different[2] - _FAR * reach) & (others <= different[-3] + _FAR * reach)]
        distance = float(np.abs(others.astype(np.float64) - value).min() / np.ptp(inner.astype(np.float64)))
        share, name = 1 - len(others) / len(values), name_of_number(value)
        is_far = distance > (_FAR if _CODE.fullmatch(name) else _FAR_IF_UNUSUAL)
        if is_far and share <= _FEW:
            codes.append(value)
            notes.append(
                f"{name} counts as missing in the column {column.name}, far as it is from the rest; "
                f"{option('keep')} uses it"
            )
        elif is_far or (share > 0.01 and len(values) - len(others) >= 5 and value < 0 and distance > 0.1):
            notes.append(
                f"{share:.0%} of the column {column.name} is {name}, apart from the rest; "
                f"if that means no value, say {option('missing', int(value) if value.is_integer() else value)}"
            )
    return structs.replace(column, codes=tuple(codes))


def give_away(columns: Sequence[Column], table: Mapping[str, Cells], labels: Sequence[str]) -> list[str]:
    """A note for each input that is the label in another form."""
    if len(labels) != 1 or (rows := len(table[labels[0]].values)) < 30:
        return []
    some = np.random.default_rng(0).integers(rows, size=_ROWS_TO_JUDGE_BY) if rows > _ROWS_TO_JUDGE_BY else slice(None)
    label = table[labels[0]][some]
    return [
        f"the column {column.name} gives the label away; if it won't be known beforehand, "
        f"leave it out with {option('ignore')}"
        for column in inputs_among(columns)
        if label.distinct > 1 and _tells(table[column.name][some], label)
    ]


def _tells(cells: Cells, label: Cells) -> bool:
    """Whether each of a few values goes with one label only, or the numbers of the two lie on a line."""
    if 1 < cells.distinct <= min(len(cells.values) / 10, 3 * label.distinct):
        own, theirs = (np.unique(each.values, return_inverse=True)[1] for each in (cells, label))
        return len(np.unique(own * len(theirs) + theirs)) == own.max() + 1
    if cells.words or label.words or cells.distinct < 3 or label.distinct < 10:
        return False
    both = ~(cells.missing | label.missing)
    with np.errstate(all="ignore"):
        return bool(both.sum() >= 30 and abs(np.corrcoef(cells.values[both], label.values[both])[0, 1]) > 0.9999)
