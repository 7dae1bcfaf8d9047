"""Parse a table with pandas, and refuse what it would let pass."""

import io
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from timlet.datasets.settings import DataSettings
from timlet.datasets.tables import cells
from timlet.datasets.tables.column import Cells
from timlet.datasets.tables.layout import Layout, layout_of
from timlet.datasets.tables.lines import Row, check_width, rows_of
from timlet.datasets.tables.table import Table
from timlet.errors import TimletError, at
from timlet.messages import counted, say
from timlet.names import tidy


def parse(origin: str, text: str, options: DataSettings, expected: Collection[str]) -> Table:
    """`expected` has names that the header would hold."""
    with at(origin):
        layout = layout_of(text, options.header, expected)
        layout = replace(layout, decimal=options.decimal or layout.decimal)
        body = _body(text, layout)
        columns = _columns(body, layout)
        names = layout.names or [str(position) for position in range(layout.width)]
        table = Table.of(origin, names, columns, options, has_header=layout.names is not None)
    if layout.title:
        lines, start = counted(len(layout.title), "line"), layout.separator.join(layout.title[0].filled)[:60]
        say(f"{origin}: skipped {lines} above the table: {start!r}")
    return replace(table, row_name=lambda row: f"line {next(islice(_rows(body, layout), row, None)).line}")


def from_frame(frame: pd.DataFrame, options: DataSettings) -> Table:
    columns = [_cells_of(series, options.decimal) for _, series in frame.items()]
    with at("the data frame"):
        return Table.of("the data frame", [tidy(str(name)) for name in frame], columns, options, has_header=True)


def _body(text: str, layout: Layout) -> bytes:
    """From the first row of data on. Rows of nothing but separators are made empty lines, which pandas skips."""
    start = 0
    for _ in range(layout.first_line - 1):
        start = text.index("\n", start) + 1
    nothing = rf'\n(?:[ \t\xa0`{re.escape(layout.separator)}]|"")+(?![^\n])'
    return re.sub(nothing, "\n", text[start:]).encode(errors="replace")


def _rows(body: bytes, layout: Layout, strict: bool = False) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(body), "utf-8", newline="\n")
    return rows_of(lines, layout.separator, layout.first_line, strict)


def _columns(body: bytes, layout: Layout) -> list[Cells]:
    try:
        frame = _read(body, layout, dtype=dict.fromkeys([*layout.wordy, *layout.doubtful], "category"))
    except (ValueError, OverflowError) as error:
        _check_rows(body, layout)
        raise TimletError(f"not a readable table ({error})") from error
    series = dict(frame.items())
    if mixed := [position for position, column in series.items() if _is_mixed(column)]:
        series |= dict(_read(body, layout, dtype=str, usecols=mixed).items())
    columns = [_cells_of(column, layout.decimal) for column in series.values()]
    if _may_be_ragged(body, layout, columns):
        _check_rows(body, layout)
    return columns


def _read(body: bytes, layout: Layout, **options: Any) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again, as text
        return pd.read_csv(
            io.BytesIO(body),
            sep=layout.separator,
            decimal="," if layout.decimal == "," != layout.separator else ".",
            names=range(layout.width),
            skipinitialspace=True,
            keep_default_na=False,
            na_values=cells.MISSING,
            **options,
        )


def _is_mixed(column: "pd.Series[Any]") -> bool:
    return column.dtype == object and pd.api.types.infer_dtype(column) != "string"


def _cells_of(column: "pd.Series[Any]", decimal: str | None) -> Cells:
    if column.dtype.kind in "iuf":
        return Cells(
            column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)
        )
    positions, words = pd.factorize(column)
    return Cells(positions.astype(np.int32), list(map(str, words.tolist())), decimal)


def _may_be_ragged(body: bytes, layout: Layout, columns: list[Cells]) -> bool:
    """pandas pads a short row with missing cells, and lets a stray quotation mark swallow rows."""
    separator, quoted = layout.separator, 0
    for column in columns if b'"' in body else ():
        if "\n" in (text := "".join(column.words or ())):
            return True
        if separator in text:
            quoted += int(np.array([*(word.count(separator) for word in column.words or ()), 0])[column.values].sum())
    separators = len(columns[-1].values) * (layout.width - 1) + quoted
    return bool(columns[-1].missing.any()) and (separator == " " or body.count(separator.encode()) != separators)


def _check_rows(body: bytes, layout: Layout) -> None:
    for row in _rows(body, layout, strict=True):
        check_width(row, layout.width)
