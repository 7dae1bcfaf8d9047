"""One cell's text as a number, as people and spreadsheets write it, or as no value."""

import re
from collections.abc import Iterable
from functools import lru_cache

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "#N/A", "?", "-", "–", "—")  # noqa: RUF001
_MISSING = {word.casefold() for word in MISSING} - {"na"} | {"n.a.", "."}  # "Na" is sodium
_DECORATION = re.compile(r"^[$€£¥] ?| ?[%$€£¥]$|(?<=^[-+])[$€£¥]|(?<=\d)[ '’](?=\d{3}(?!\d))")  # noqa: RUF001
_AS_ASCII = {ord("\N{MINUS SIGN}"): "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # full-width forms
_BRACKETS = re.compile(r"([$€£¥]?) ?\(([^-+()]+)\)")
_WITH_UNIT = re.compile(r"(.*\d)( ?)((?:[^\W\d]|°)(?:[^\W\d]|[°/]){0,11}[23]?)")
LONGEST_MISSING = max(map(len, _MISSING))


def _number_with(mark: str, grouping: str) -> re.Pattern[str]:
    plain = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+(?:[{mark}]\d*)?"
    return re.compile(rf"[-+]?(?:{plain}|{grouped}|inf|infinity)", re.I | re.A)


_NUMBER = {".": _number_with(".", ","), ",": _number_with(",", ".")}


def is_missing(cell: str) -> bool:
    cell = cell.strip()
    return cell in MISSING or cell.casefold() in _MISSING


@lru_cache(maxsize=1 << 12)  # the first rows of a table are looked at several times
def marks_that_fit(cell: str) -> str:
    """The decimal marks with which it is a number. Both fit 12 and 1,234, and none fits a word."""
    return _marks_of(cell) or _marks_of(_bare(cell))


def is_number(cell: str) -> bool:
    return bool(marks_that_fit(cell))


def number(cell: str, mark: str) -> float:
    return float(_bare(cell).replace("," if mark == "." else ".", "").replace(",", "."))


def proven_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most of the cells that allow only one agree on."""
    fits = [marks_that_fit(cell) for cell in cells]
    points, commas = fits.count("."), fits.count(",")
    return None if points == commas == 0 else "," if commas > points else "."


def _marks_of(text: str) -> str:
    return "".join([mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)])


def _bare(cell: str) -> str:
    """A number's text without currency and percent signs, and without spaces between thousands."""
    return _DECORATION.sub("", " ".join(cell.translate(_AS_ASCII).split()))


def without_unit(cell: str) -> tuple[str, str]:
    """Such as "3.5 kg" as its number and its unit. Any other cell is given back whole."""
    match = _WITH_UNIT.fullmatch(cell.strip()) if len(cell) < 60 else None
    return (match[1], match[3]) if match and is_number(match[1]) and not is_number(cell) else (cell, "")


def without_brackets(cell: str) -> str:
    """Accounts write -12 as (12)."""
    match = _BRACKETS.fullmatch(cell.strip())
    return f"-{match[1]}{match[2].strip()}" if match and is_number(match[2]) else cell
