"""Tell a table's title, its header and its first row apart. `numeric` lists the columns that hold numbers."""

from timlet.datasets.tables import cells
from timlet.datasets.tables.lines import Row
from timlet.errors import TimletError
from timlet.names import tidy

LABEL_WORDS = "label", "labels", "class", "target"


def top_row(rows: list[Row], width: int, numeric: list[int]) -> int:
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


def could_be_data(row: Row, width: int) -> bool:
    is_like_the_rest = len(row.cells) == width or any(map(cells.is_number, row.filled))
    return len(row.filled) > 1 and not row.is_comment and is_like_the_rest


def _numbers_in(row: Row, numeric: list[int]) -> int:
    """How many of the columns of numbers have one here, or nothing."""
    found = [row.cells[i] for i in numeric if i < len(row.cells)]
    numbers = sum(map(cells.is_number, found))
    return numbers + sum(cells.is_missing(cell) and bool(numbers or cell.strip()) for cell in found)


def is_header(row: Row, below: list[Row], numeric: list[int], expected: set[str]) -> bool:
    """A header has the expected names, or words above numbers, or words that don't come again below."""
    words = {tidy(cell).casefold() for cell in row.filled}
    repeated = sum(any(other.cells[i : i + 1] == [cell] for other in below) for i, cell in enumerate(row.cells))
    if expected and 2 * len(expected & words) >= len(expected):
        return True
    if words.intersection(LABEL_WORDS) and 2 * repeated < len(row.cells):
        return True
    if not numeric:
        return 2 * repeated < len(row.cells) and not (len(expected) > 1 and not below)
    numbers = [cell.strip() for cell in row.cells if cells.is_number(cell)]
    has_word = any(row.cells[i].strip() for i in numeric if i < len(row.cells)) or not repeated
    counts_up = len(numbers) >= 3 and numbers == list(map(str, range(len(numbers))))  # as pandas names columns
    return (counts_up and not _could_be_answers(below)) or (has_word and 2 * _numbers_in(row, numeric) <= len(numeric))


def _could_be_answers(below: list[Row]) -> bool:
    """Whether the other rows hold only such small whole numbers as well, as answers to a questionnaire do."""
    numbers = [cell.strip() for row in below[:20] for cell in row.cells if cells.is_number(cell)]
    return all(cell.isdecimal() and len(cell) < 6 and int(cell) < len(below[0].cells) <= 10 for cell in numbers)


def names_in(header: Row, width: int, columns: list[list[str]]) -> list[str]:
    names = [tidy(cell) for cell in header.cells[:width]]
    if len(names) == width - 1:  # rows that end with a separator, or that start with a name of their own, as R's do
        has_row_names = len(set(columns[0])) == len(columns[0]) and not cells.proven_mark(columns[0])
        names = [*names, ""] if not columns[-1] else ["", *names] if has_row_names else names
    if len(names) != width or "".join(header.cells[width:]).strip():
        raise TimletError(f"line {header.line} names {len(header.cells):,} columns, but the rows have {width:,} cells")
    names[0] = names[0].removeprefix("#").strip() or names[0]  # as NumPy writes a header
    return [name or f"Unnamed: {position}" for position, name in enumerate(names)]
