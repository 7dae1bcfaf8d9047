"""Work out from a table's first lines how it is written: its separator, its title and its header."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from timlet.datasets.tables import cells
from timlet.datasets.tables.header import could_be_data, is_header, names_in, top_row
from timlet.datasets.tables.lines import Row, check_width, rows_of, untabbed
from timlet.errors import TimletError

MAX_COLUMNS = 1 << 17
_HEAD_CELLS = 1 << 15
_TITLE_ROWS = 30
_ALIGNED_NUMBERS = re.compile(r"(?:^|\t)-?[\d.]+(?: {2,}-?[\d.]+){2}")


@dataclass(frozen=True)
class Layout:
    """`names` is None without a header. `wordy` lists the columns that start with a few words, repeated.

    `doubtful` lists those that start with numbers such as 3.750, where a point may be what separates thousands.
    `has_signs` says that a column of words has + or -, which may be classes.
    """

    separator: str
    width: int
    title: list[Row]
    names: list[str] | None
    first_line: int
    decimal: str | None
    wordy: list[int]
    doubtful: list[int]
    has_spaces: bool
    has_signs: bool


def layout_of(lines: list[str], header: bool | None, expected: Collection[str]) -> Layout:
    """`expected` has names that the header would hold. `header` says whether there is one, if that is known."""
    separator = _separator(lines)
    rows = list(rows_of((f"{untabbed(line, separator)}\n" for line in lines), separator))
    if not rows:
        raise TimletError("it is empty, or its first lines are empty or over 4 MiB long")
    widths = Counter(len(row.cells) for row in rows if not row.is_comment or len(rows) == 1)
    width = max(widths, key=lambda count: (widths[count], count), default=len(rows[-1].cells))
    if width > MAX_COLUMNS:
        raise TimletError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    full = [row for row in rows if len(row.cells) == width]
    numeric = _numeric(_columns(full[len(full) // 2 :], width))  # the later rows are surely data

    top = top_row(rows[:_TITLE_ROWS], width, numeric)
    below = rows[top + 1 :]
    if header is None:
        header = is_header(rows[top], below, numeric, {name.casefold() for name in expected})
    if not header:  # with nothing to mark the start, what looks like a title may be a row with gaps
        top = next((position for position, row in enumerate(rows[:top]) if could_be_data(row, width)), top)
    title, data = rows[:top], below if header else rows[top:]
    if not data:
        raise TimletError("it has a header, but no rows")
    check_width(data[0], width)
    columns = _columns(data, width)
    numeric = _numeric(columns)
    names = names_in(rows[top], width, columns) if header else None
    decimal = cells.proven_mark(cell for i in numeric for cell in columns[i])
    others = set(range(width)) - set(numeric)
    wordy = [i for i in others if 2 * len(set(columns[i])) <= len(columns[i]) > 0]
    doubtful = [i for i in numeric if "." in "".join(columns[i])] if separator == ";" and not decimal else []
    has_spaces = separator == " " or any(f"{separator} " in f"{separator}{line}" for line in lines)
    has_signs = any(row.cells[i].strip() in ("+", "-") for row in data if len(row.cells) == width for i in others)
    return Layout(separator, width, title, names, data[0].line, decimal, wordy, doubtful, has_spaces, has_signs)


def _separator(lines: list[str]) -> str:
    """The one that most lines hold. A comma comes last, because it may be a decimal mark."""
    bare = re.sub(r'"[^"]*"', "", "\n".join(line.strip(" ") for line in lines if line.strip())).split("\n")
    holding = {separator: sum(separator in line for line in bare) for separator in "\t;|,"}
    best = max(holding, key=holding.__getitem__)
    if 2 * holding[best] < len(bare) and any(map(cells.is_number, bare[-1].split())) and " " in bare[-1]:
        return " "
    if best == "\t" and all(_ALIGNED_NUMBERS.search(line) for line in bare[-3:]):  # with a tab among the spaces
        return " "
    return best if holding[best] else ","


def _columns(rows: list[Row], width: int) -> list[list[str]]:
    """The cells of some of the whole rows, without the missing ones."""
    whole = [row.cells for row in rows if len(row.cells) == width][: max(3, _HEAD_CELLS // width)]
    return [[cell for cell in column if not cells.is_missing(cell)] for column in zip(*whole, strict=True)]


def _numeric(columns: list[list[str]]) -> list[int]:
    return [i for i, column in enumerate(columns) if 2 * sum(map(cells.is_number, column)) > len(column)]
