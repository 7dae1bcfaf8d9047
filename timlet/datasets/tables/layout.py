"""How a table is written, worked out from its first lines: its separator, its title and its header.

Throughout, `numeric` lists the columns that hold numbers, and `width` counts all the columns.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from timlet.codec.tables import numerals
from timlet.codec.tables.table import LABEL_WORDS
from timlet.errors import TimletError
from timlet.support.messages import counted
from timlet.support.names import tidy

MAX_COLUMNS = 1 << 17
WITHIN_LINE = "\r"  # ends a row that shares its line with the next
_HEAD_CELLS = 1 << 15
_ROW_END = re.compile(r';("?(?:,(?:"")?)*)$')  # a spreadsheet may have put a quote or empty cells after it
_TITLE_ROWS = 30
_ALIGNED_NUMBERS = re.compile(r"(?:^|\t)-?[\d.]+(?: {2,}-?[\d.]+){2}")


class Row(NamedTuple):
    """A row's cells, and the `line` where it starts, from 1."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#") and self.cells[0] not in ("#", "#N/A")


def rows_of(lines: Iterable[str], separator: str, first_line: int = 1, strict: bool = False) -> Iterator[Row]:
    """The rows that are not empty. This is slow, so it serves only the first rows, and messages."""
    line = next_line = first_line

    def counting() -> Iterator[str]:
        nonlocal next_line
        for text in lines:
            next_line += not text.endswith(WITHIN_LINE)
            yield text

    try:
        for row in csv.reader(counting(), delimiter=separator, skipinitialspace=True, strict=strict):
            if "".join(row).strip():
                yield Row(line, row)
            line = next_line
    except csv.Error as error:
        raise TimletError(f"line {line}: a quotation mark is not closed, or is out of place ({error})") from error


def untabbed(text: str, separator: str) -> str:
    """The text with spaces for tabs, if spaces separate its cells."""
    return text.replace("\t", " ") if separator == " " else text


def check_width(row: Row, width: int) -> None:
    if len(row.cells) != width:
        raise TimletError(
            f"line {row.line} has {counted(len(row.cells), 'cell')}, but the table has {counted(width, 'column')}"
        )


@dataclass(frozen=True)
class Layout:
    """How a table is written. `names` is None without a header.

    `wordy` lists the columns that start with a few words, repeated.
    `doubtful` lists those that start with numbers such as 3.750, where a point may be what separates thousands.
    `has_signs` says that a column of words has + or -, which may be classes.
    `has_row_ends` says that a semicolon ends each row, and separates no cells.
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
    has_row_ends: bool

    def without_row_end(self, line: str) -> str:
        """A line without its semicolon. Such loggers now and then drop a line feed, or end on a separator as well."""
        line = _without_semicolon(line)
        if line.count(self.separator) < self.width or '"' in line:
            return line
        return WITHIN_LINE.join(self._without_extra_cell(row.strip(" ")) for row in line.split(";"))

    def _without_extra_cell(self, row: str) -> str:
        return row.removesuffix(self.separator) if row.count(self.separator) == self.width else row


def layout_of(
    lines: list[str], header: bool | None, expected: Collection[str], separator: str | None, may_end_rows: bool
) -> Layout:
    """The layout of a table that starts so. `header` says whether it has one, and `expected` names in it, if known."""
    if has_row_ends := may_end_rows and separator != ";" and _has_row_ends(lines):
        lines = [_without_semicolon(line) for line in lines]
    separator = separator or _separator(lines)
    rows = list(rows_of((f"{untabbed(line, separator)}\n" for line in lines), separator))
    if not rows:
        raise TimletError("it is empty, or its first lines are empty or over 4 MiB long")
    widths = Counter(len(row.cells) for row in rows if not row.is_comment or len(rows) == 1)
    width = max(widths, key=lambda count: (widths[count], count), default=len(rows[-1].cells))
    if width > MAX_COLUMNS:
        raise TimletError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    full = [row for row in rows if len(row.cells) == width]
    numeric = _numeric(_columns(full[len(full) // 2 :], width))  # the later rows are surely data

    top = _top_row(rows[:_TITLE_ROWS], width, numeric)
    below = rows[top + 1 :]
    if header is None:
        header = _is_header(rows[top], below, numeric, {name.casefold() for name in expected})
    if not header:  # with nothing to mark the start, what looks like a title may be a row with gaps
        top = next((position for position, row in enumerate(rows[:top]) if _could_be_data(row, width)), top)
    title, data = rows[:top], below if header else rows[top:]
    if not data:
        raise TimletError("it has a header, but no rows")
    check_width(data[0], width)
    columns = _columns(data, width)
    numeric = _numeric(columns)
    names = _names_in(rows[top], width, columns) if header else None
    decimal = numerals.proven_mark(cell for i in numeric for cell in columns[i])
    others = set(range(width)) - set(numeric)
    wordy = [i for i in others if 2 * len(set(columns[i])) <= len(columns[i]) > 0]
    doubtful = [i for i in numeric if "." in "".join(columns[i])] if separator == ";" and not decimal else []
    has_spaces = separator == " " or any(f"{separator} " in f"{separator}{line}" for line in lines)
    has_signs = any(row.cells[i].strip() in ("+", "-") for row in data if len(row.cells) == width for i in others)
    first = data[0].line
    return Layout(separator, width, title, names, first, decimal, wordy, doubtful, has_spaces, has_signs, has_row_ends)


def _has_row_ends(lines: list[str]) -> bool:
    """Whether most lines end in their only semicolon. Where that follows one number, such as 1,5, it is a separator."""
    filled = [line.strip() for line in lines if line.strip()]
    ended = [_without_semicolon(line) for line in filled if line.count(";") == 1 and _ROW_END.search(line)]
    return 2 * sum(not numerals.is_number(line) for line in ended) > len(filled)


def _without_semicolon(line: str) -> str:
    bare = line.rstrip(" \t")
    end = _ROW_END.match(bare, max(0, bare.rfind(";")))
    return bare[: end.start()].rstrip(" ") + end[1] if end else line


def _separator(lines: list[str]) -> str:
    """The separator that most lines hold. A comma comes last, because it may be a decimal mark."""
    bare = re.sub(r'"[^"]*"', "", "\n".join(line.strip(" ") for line in lines if line.strip())).split("\n")
    holding = {separator: sum(separator in line for line in bare) for separator in "\t;|,"}
    best = max(holding, key=holding.__getitem__)
    if 2 * holding[best] < len(bare) and any(map(numerals.is_number, bare[-1].split())) and " " in bare[-1]:
        return " "
    if best == "\t" and all(_ALIGNED_NUMBERS.search(line) for line in bare[-3:]):  # with a tab among the spaces
        return " "
    return best if holding[best] else ","


def _top_row(rows: list[Row], width: int, numeric: list[int]) -> int:
    """Where the table starts. Any title above it fills fewer cells than a header does, or has another width."""
    fullest, most = 0, 0
    for position, row in enumerate(rows):
        count = len(row.filled)
        fits = len(row.cells) >= width - 1 and not "".join(row.cells[width:]).strip()
        is_data = fits and not row.is_comment and _numbers_in(row, numeric) * 2 > len(numeric)
        if is_data and (count > 1 or most == 0 or width <= 2) and len(row.cells) == width:
            has_header = 2 * most > width or (2 * most == width == len(rows[fullest].cells))
            return fullest if has_header else position
        if fits and (count > most or (count == most and rows[fullest].is_comment)):
            fullest, most = position, count
        if most == width and not rows[fullest].is_comment:
            break
    return fullest


def _could_be_data(row: Row, width: int) -> bool:
    is_like_the_rest = len(row.cells) == width or any(map(numerals.is_number, row.filled))
    return len(row.filled) > 1 and not row.is_comment and is_like_the_rest


def _numbers_in(row: Row, numeric: list[int]) -> int:
    """How many of the columns of numbers have one here, or nothing."""
    found = [row.cells[i] for i in numeric if i < len(row.cells)]
    numbers = sum(map(numerals.is_number, found))
    return numbers + sum(numerals.is_missing(cell) and bool(numbers or cell.strip()) for cell in found)


def _is_header(row: Row, below: list[Row], numeric: list[int], expected: set[str]) -> bool:
    """Whether a row has the expected names, or words above numbers, or words that don't come again below."""
    words = {tidy(cell).casefold() for cell in row.filled}
    repeated = sum(any(other.cells[i : i + 1] == [cell] for other in below) for i, cell in enumerate(row.cells))
    if expected and 2 * len(expected & words) >= len(expected):
        return True
    if words.intersection(LABEL_WORDS) and 2 * repeated < len(row.cells):
        return True
    if not numeric:
        return 2 * repeated < len(row.cells) and not (len(expected) > 1 and not below)
    numbers = [cell.strip() for cell in row.cells if numerals.is_number(cell)]
    has_word = any(row.cells[i].strip() for i in numeric if i < len(row.cells)) or not repeated
    counts_up = len(numbers) >= 3 and numbers == list(map(str, range(len(numbers))))  # as pandas names columns
    if counts_up and not _could_be_answers(below):
        return True
    return has_word and 2 * _numbers_in(row, numeric) <= len(numeric)


def _could_be_answers(below: list[Row]) -> bool:
    """Whether the other rows hold only such small whole numbers as well, as answers to a questionnaire do."""
    numbers = [cell.strip() for row in below[:20] for cell in row.cells if numerals.is_number(cell)]
    return all(cell.isdecimal() and len(cell) < 6 and int(cell) < len(below[0].cells) <= 10 for cell in numbers)


def _names_in(header: Row, width: int, columns: list[list[str]]) -> list[str]:
    names = [tidy(cell) for cell in header.cells[:width]]
    if len(names) == width - 1:  # rows that end with a separator, or that start with a name of their own, as R's do
        has_row_names = len(set(columns[0])) == len(columns[0]) and not numerals.proven_mark(columns[0])
        if not columns[-1]:
            names.append("")
        elif has_row_names:
            names.insert(0, "")
    if len(names) != width or "".join(header.cells[width:]).strip():
        raise TimletError(f"line {header.line} names {len(header.cells):,} columns, but the rows have {width:,} cells")
    names[0] = names[0].removeprefix("#").strip() or names[0]  # as NumPy writes a header
    return [name or f"Unnamed: {position}" for position, name in enumerate(names)]


def _columns(rows: list[Row], width: int) -> list[list[str]]:
    """The cells of some of the whole rows, without the missing ones."""
    whole = [row.cells for row in rows if len(row.cells) == width][: max(3, _HEAD_CELLS // width)]
    return [[cell for cell in column if not numerals.is_missing(cell)] for column in zip(*whole, strict=True)]


def _numeric(columns: list[list[str]]) -> list[int]:
    return [i for i, column in enumerate(columns) if 2 * sum(map(numerals.is_number, column)) > len(column)]
