"""A table's rows one by one, with their line numbers. It is slow, so it serves the first rows and messages."""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from timlet.errors import TimletError
from timlet.messages import counted


class Row(NamedTuple):
    """`line` is where it starts, from 1."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#") and self.cells[0] not in ("#", "#N/A")


def rows_of(lines: Iterable[str], separator: str, first_line: int = 1, strict: bool = False) -> Iterator[Row]:
    """The rows that are not empty."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), first_line
    try:
        for row in reader:
            if "".join(row).strip():
                yield Row(line, row)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise TimletError(f"line {line}: a quotation mark is not closed, or is out of place ({error})") from error


def untabbed(text: str, separator: str) -> str:
    """Where spaces separate the cells, so do tabs."""
    return text.replace("\t", " ") if separator == " " else text


def check_width(row: Row, width: int) -> None:
    if len(row.cells) != width:
        raise TimletError(
            f"line {row.line} has {counted(len(row.cells), 'cell')}, but the table has {counted(width, 'column')}"
        )
