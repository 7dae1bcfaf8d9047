"""Parse a table with pandas, and refuse what it would let pass."""

import contextlib
import io
import re
import warnings
from array import array
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from timlet.codec.dataset import DataSettings
from timlet.codec.tables import numerals
from timlet.codec.tables.cells import Cells
from timlet.codec.tables.table import Table
from timlet.datasets.tables.layout import WITHIN_LINE, Layout, Row, check_width, layout_of, rows_of, untabbed
from timlet.datasets.text_files import Text
from timlet.errors import TimletError, at
from timlet.support.messages import counted, say
from timlet.support.names import fold_name

_SEPARATORS: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}
_TOTALS = "total", "totals", "grand total", "sum", "summe", "gesamt"

# Before 3.1, pandas reads only a number's first 17 digits, leading zeros included. From 3.1 on it deprecates the cure.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EVERY_DIGIT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


def parse(text: Text, options: DataSettings, expected: Collection[str], is_first_reading: bool = False) -> Table:
    """The table in a text. `expected` has names that its header would hold.

    The first reading is that of 0.2.0, which its runs keep: with pandas' own precision, and any unlabelled sums.
    """
    head, precision = text.head, {} if is_first_reading else _EVERY_DIGIT
    with at(text.name):
        separator = _SEPARATORS.get(options.separator, options.separator)
        layout = layout_of(head, options.header, expected, separator, may_end_rows=not is_first_reading)
        layout = replace(layout, decimal=options.decimal or layout.decimal)
        columns = _straight_from_file(text, layout, precision) if text.is_plain else None
    body = b"" if columns else _body(text, layout)
    with at(text.name):
        columns = columns or _checked_columns(body, layout, precision)
        table = Table.of(text.name, layout.names, columns, options.choices)
    if layout.title:
        lines, start = counted(len(layout.title), "line"), layout.separator.join(layout.title[0].filled)[:60]
        say(f"{text.name}: skipped {lines} above the table: {start!r}")
    table = replace(table, row_name=_RowLines(text.afresh(), layout, len(table)), is_as_first_read=not precision)
    if word := _word_for_totals(table):
        say(f"{table.origin}: left out the last row, {word!r}, which is not a sample")
        return table[:-1]
    if not is_first_reading and _ends_with_sums(table):
        say(f"{table.origin}: left out the last row, {table.place(-1)}, which holds the sums of the others")
        return replace(table[:-1], is_as_first_read=False)
    return table


def _word_for_totals(table: Table) -> str | None:
    """What marks a spreadsheet's last row of sums, which would pass for one huge sample."""
    first = next((column for column in table.columns.values() if column.words and column.values[-1] >= 0), None)
    if first is None or not first.words or len(table) < 3:
        return None
    word = first.words[first.values[-1]]
    return word if fold_name(word).rstrip(": ") in _TOTALS and first.values[-1] not in first.values[:-1] else None


def _ends_with_sums(table: Table) -> bool:
    """Whether most numbers in the last row are the sums of those above, but for a spreadsheet's rounding."""
    numeric = [cells for cells in table.columns.values() if not cells.missing[-1] and not cells.is_text]
    sums = 0
    for seen, cells in enumerate(numeric):
        if 2 * (seen - sums) > len(numeric):
            return False
        values = cells.readable_numbers
        if np.count_nonzero(values[:100]) > 4 and values[-1] not in values[:-1][:100]:
            above = values[:-1] if cells.filled == len(values) else values[~cells.missing][:-1]
            with np.errstate(all="ignore"):
                sums += bool(abs(above.sum(dtype=float) - values[-1]) < 1e-4 * abs(float(values[-1])))
    return 2 * sums > len(numeric) or (sums > 1 and 2 * sums == len(numeric))


def _straight_from_file(text: Text, layout: Layout, precision: dict[str, Any]) -> list[Cells] | None:
    """The columns, read by pandas from the path, which is quickest. None if anything needs a closer look."""
    if layout.title or layout.first_line > 2 or layout.separator == " " or layout.has_row_ends:
        return None
    kinds = dict.fromkeys(layout.wordy, "category") | dict.fromkeys(layout.doubtful, str)
    with ThreadPoolExecutor(1) as beside:
        counting = beside.submit(text.count, layout.separator)
        try:
            frame = _read(text.path, layout, skiprows=layout.first_line - 1, dtype=kinds, compression=None, **precision)
        except (ValueError, TypeError, OverflowError):
            return None
    if (separators := counting.result()) is None or any(_is_mixed(column) for _, column in frame.items()):
        return None
    columns = [Cells.from_series(column, layout.decimal) for _, column in frame.items()]
    has_empty_row = columns[-1].missing.any() and np.logical_and.reduce([column.missing for column in columns]).any()
    in_header = text.head[0].count(layout.separator) if layout.first_line == 2 else 0
    return None if has_empty_row or _may_be_ragged(separators - in_header, layout, columns) else columns


def _checked_columns(body: bytes, layout: Layout, precision: dict[str, Any]) -> list[Cells]:
    rows = body.replace(WITHIN_LINE.encode(), b"\n")
    try:
        series = dict(_read(io.BytesIO(rows), layout, dtype=dict.fromkeys(layout.doubtful, str), **precision).items())
    except (ValueError, OverflowError) as error:
        _check_rows(body, layout)
        raise TimletError(f"not a readable table ({error})") from error
    if mixed := [position for position, column in series.items() if _is_mixed(column)]:
        series |= dict(_read(io.BytesIO(rows), layout, dtype=str, usecols=mixed).items())
    columns = [Cells.from_series(column, layout.decimal) for column in series.values()]
    if _may_be_ragged(body.count(layout.separator.encode()), layout, columns):
        _check_rows(body, layout)
    return columns


def _body(text: Text, layout: Layout) -> bytes:
    """The text from the first row of data on. Rows of only separators are made empty lines, which pandas skips."""
    nothing = rf'\n(?:[ \t\xa0`{re.escape(layout.separator)}]|"")+(?![^\n])'
    rows = untabbed(text.whole.split("\n", layout.first_line - 1)[-1], layout.separator)
    if layout.has_row_ends:
        rows = "\n".join(map(layout.without_row_end, rows.split("\n")))
    return re.sub(nothing, "\n", rows).encode(errors="replace")


def _rows(body: bytes, layout: Layout, strict: bool = False) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(body), "utf-8", newline="")
    return rows_of(lines, layout.separator, layout.first_line, strict)


@dataclass
class _RowLines:
    """Where each of a table's rows is in its file. Few runs ask, so the file is read again, once, when one does."""

    text: Text
    layout: Layout
    rows: int

    def __call__(self, row: int) -> str:
        return f"line {self._lines[row]}" if row < len(self._lines) else f"row {row}"

    @cached_property
    def _lines(self) -> Sequence[int]:
        text, first = self.text.afresh(), self.layout.first_line
        if not text.path.is_file():
            return ()
        last = text.whole.rstrip("\n").count("\n") + 1
        if last - first + 1 == self.rows and not self.layout.has_row_ends:  # a line for each, which saves parsing
            return range(first, last + 1)
        lines = array("q")
        with contextlib.suppress(TimletError):  # the rows from there on go by their numbers
            lines.extend(row.line for row in _rows(_body(text, self.layout), self.layout))
        return lines


def _read(source: Path | io.BytesIO, layout: Layout, **options: Any) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again, as text
        return pd.read_csv(
            source,
            sep=layout.separator,
            decimal="," if layout.decimal == "," != layout.separator else ".",
            header=None,
            names=range(layout.width),
            skipinitialspace=layout.has_spaces or not isinstance(source, Path),  # it slows pandas by a third
            keep_default_na=False,
            na_values=[word for word in numerals.MISSING if word != "-" or not layout.has_signs],
            **options,
        )


def _is_mixed(column: "pd.Series[Any]") -> bool:
    return column.dtype == object and pd.api.types.infer_dtype(column) != "string"


def _may_be_ragged(separators: int, layout: Layout, columns: list[Cells]) -> bool:
    """Whether pandas may have padded a short row, cut a long one, or let a stray quotation mark swallow rows."""
    separator, quoted = layout.separator, 0
    for column in columns:
        text = "".join(words := column.words or ())
        if "\n" in text or "\r" in text:
            return True
        if separator in text:
            quoted += int(np.array([*(word.count(separator) for word in words), 0])[column.values].sum())
    return separator == " " or separators != len(columns[0].values) * (layout.width - 1) + quoted


def _check_rows(body: bytes, layout: Layout) -> None:
    for row in _rows(body, layout, strict=True):
        check_width(row, layout.width)
