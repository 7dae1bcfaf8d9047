"""The cells of a table's column. Each is missing, a number as people write it, or a word."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec import dates
from timlet.errors import TimletError
from timlet.support.messages import option
from timlet.support.names import fold_name, in_order, name_of_number, positions_in, tidy

if TYPE_CHECKING:
    import pandas as pd

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "#N/A", "?", "-", "–", "—")  # noqa: RUF001
_MISSING = {word.casefold() for word in MISSING} - {"na"} | {"n.a.", "."}  # "Na" is sodium
_DECORATION = re.compile(r"^[$€£¥] ?| ?[%$€£¥]$|(?<=^[-+])[$€£¥]|(?<=\d)[ '’](?=\d{3}(?!\d))")  # noqa: RUF001
_AS_ASCII = {ord("\N{MINUS SIGN}"): "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # full-width forms


Place: TypeAlias = Callable[[int], str]  # where a row's cell is, for a message
_LARGEST = float(np.finfo(np.float32).max)
_CELLS_TO_JUDGE_BY = 2000
_DATES_TO_JUDGE_BY = 20
_MOST_TIMES_AS_CATEGORIES = 48
_YES_AND_NO = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def _number_with(mark: str, grouping: str) -> re.Pattern[str]:
    plain = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+(?:[{mark}]\d*)?"
    return re.compile(rf"[-+]?(?:{plain}|{grouped}|inf|infinity)", re.I | re.A)


_NUMBER = {".": _number_with(".", ","), ",": _number_with(",", ".")}


def is_missing(cell: str) -> bool:
    cell = cell.strip()
    return cell in MISSING or cell.casefold() in _MISSING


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


@dataclass(frozen=True, eq=False)
class Cells:
    """One column, which can be read as numbers or as categories.

    `values` are numbers, with NaN for none. Or, if there are `words`, they are positions there, with -1 for none.
    With `has_signs`, a minus sign is a word like any other, and not a missing cell.
    """

    values: NDArray[Any]
    words: list[str] | None = field(default=None, repr=False)
    decimal: str | None = None
    has_signs: bool = False

    @classmethod
    def from_series(cls, series: "pd.Series[Any]", decimal: str | None) -> Self:
        if series.dtype.kind in "iuf":
            is_numpys = isinstance(series.dtype, np.dtype)
            return cls(series.to_numpy() if is_numpys else series.to_numpy(float, na_value=np.nan))
        words: Any
        if series.dtype.name == "category":
            positions, words = series.cat.codes.to_numpy(), series.cat.categories
        else:
            positions, words = series.factorize()
        words = words.tolist()
        if not any(isinstance(word, str) and is_number(word) for word in words):
            decimal = "."  # any numbers are Python's own, and so is their text
        return cls(positions.astype(np.int32), list(map(str, words)), decimal)

    def __getitem__(self, rows: Any) -> "Cells":
        return replace(self, values=self.values[rows])

    @cached_property
    def missing(self) -> NDArray[np.bool_]:
        if self.words is None:
            return np.isnan(self.values) if self.values.dtype.kind == "f" else np.zeros(len(self.values), bool)
        return np.array([*map(self._is_missing, self.words), True])[self.values]

    @cached_property
    def is_text(self) -> bool:
        """Whether it holds mostly words. A few words among numbers are mistakes."""
        if self.words is None:
            return False
        sample = self.values[:: 1 + len(self.values) // _CELLS_TO_JUDGE_BY]
        if not (sample >= 0).any():
            sample = self.values[self.values >= 0][:_CELLS_TO_JUDGE_BY]
        counts = Counter(self.words[position] for position in sample[sample >= 0].tolist())
        numbers = sum(count for word, count in counts.items() if is_number(word))
        filled = sum(count for word, count in counts.items() if not self._is_missing(word))
        return filled > 2 * numbers

    @cached_property
    def filled(self) -> int:
        return len(self.values) - int(np.count_nonzero(self.missing))

    @cached_property
    def distinct(self) -> int:
        values = self.values[~self.missing]
        if self.words is not None:
            return int(np.count_nonzero(np.bincount(values)))
        values.sort()
        return int(np.count_nonzero(values[1:] != values[:-1])) + bool(len(values))

    def some_words(self, count: int) -> list[str]:
        """The words of up to so many filled cells, from all over the column."""
        values = self.values[~self.missing]
        return [self.words[i] for i in values[:: 1 + len(values) // count].tolist()] if self.words else []

    @cached_property
    def are_dates(self) -> bool:
        """Whether it holds dates, or more times of day than would do as categories."""
        words = self.some_words(_DATES_TO_JUDGE_BY) if self.words else []
        if not words or not all(map(dates.is_date, words)):
            return False
        if dates.is_time_of_day(words[0]) and self.distinct <= _MOST_TIMES_AS_CATEGORIES:
            return False
        return not np.isnan(self.seconds[~self.missing]).any()

    @property
    def has_days(self) -> bool:
        return self.are_dates and not dates.is_time_of_day(self.some_words(1)[0])

    @property
    def seconds(self) -> NDArray[np.float64]:
        return self.seconds_if(self.date_order)

    @cached_property
    def date_order(self) -> dates.Order:
        """The order in which more cells are dates, or else in which they jump back less, or else the usual one."""
        first = self.some_words(1)[0].strip()
        if not re.match(r"\d\d?[-/.]\d", first):
            return "month first"

        def faults(order: dates.Order) -> tuple[int, int, bool]:
            seconds = self.seconds_if(order)
            is_usual = (order == "month first") == ("/" in first)
            return int(np.isnan(seconds).sum()), int((np.diff(seconds) < 0).sum()), not is_usual

        return "day first" if faults("day first") < faults("month first") else "month first"

    def seconds_if(self, order: dates.Order) -> NDArray[np.float64]:
        """The cells as seconds since 1970, with NaN for one that is no date."""
        if self.words is None:
            return np.full(len(self.values), np.nan)
        if order not in self._seconds:
            self._seconds[order] = np.append(dates.seconds_of(self.words, order), np.nan)
        return self._seconds[order][self.values]

    @cached_property
    def _seconds(self) -> dict[dates.Order, NDArray[np.float64]]:
        return {}

    @cached_property
    def readable_numbers(self) -> NDArray[Any]:
        """The cells as numbers, or all NaN if `numbers` would refuse one."""
        try:
            return self.values if self.words is None else self.numbers(str)
        except TimletError:
            return np.full(len(self.values), np.nan)

    def numbers(self, place: Place) -> NDArray[Any]:
        """The cells as numbers, with NaN for a missing one."""
        values = self.values if self.words is None else self._parsed(self.words, place)
        if values.dtype.kind == "f" and (huge := np.abs(values) > _LARGEST).any():
            raise TimletError(f"{place(int(huge.argmax()))}: {values[huge.argmax()]} is not a finite float32")
        return values

    def categories(self) -> tuple[NDArray[np.int32], tuple[str, ...]]:
        """Each cell's position among the names, or -1, and the names. A word has its commonest spelling."""
        if self.words is None:
            numbers, positions = np.unique(self.values, return_inverse=True)
            words = [name_of_number(number) for number in numbers]
        else:
            words, positions = self.words, self.values
        counts: Counter[str] = Counter()
        spellings = [tidy(word) for word in words]
        uses = np.bincount(positions + 1, minlength=len(words) + 1)[1:]
        for word, count in zip(spellings, uses.tolist(), strict=True):
            if count and not self._is_missing(word):
                counts[word] += count
        rarest_first = sorted(counts, key=lambda word: (counts[word], -len(word), word))
        commonest = {_caseless(word): word for word in rarest_first}
        names = in_order(commonest.values())
        found = positions_in(names, [commonest.get(_caseless(word), "") for word in spellings])
        return np.append(found, np.int32(-1))[positions], names

    def as_labels(self) -> "Cells":
        """The cells as labels, where "-" is a class if "+" is one."""
        return replace(self, has_signs="+" in map(str.strip, self.words or ()))

    def as_binary(self) -> "Cells":
        """The cells with 1 and 0 for true and false, as pandas and spreadsheets write one-hot columns."""
        return replace(self, words=self.words and [_YES_AND_NO.get(fold_name(word), word) for word in self.words])

    def _is_missing(self, word: str) -> bool:
        return is_missing(word) and not (self.has_signs and word.strip() == "-")

    def _parsed(self, words: list[str], place: Place) -> NDArray[np.float64]:
        used = {i: words[i] for i in np.unique(self.values[~self.missing]).tolist()}
        mark = proven_mark(used.values()) or self.decimal
        is_sure = mark is not None and self.decimal in (None, mark)
        numbers, faults = np.full(len(words) + 1, np.nan), {}
        for position, word in used.items():
            fits = marks_that_fit(word)
            if not fits:
                faults[position] = (
                    f"is not a number; correct it, or name the column with {option('text')} or {option('ignore')}"
                )
            elif mark and mark not in fits:
                faults[position] = f"is not a number with the decimal mark {mark!r}, which the column uses"
            elif not is_sure and len(fits) == 2 and number(word, ".") != number(word, ","):
                faults[position] = (
                    f"could hold a decimal mark or separate thousands; give the mark with {option('decimal')}"
                )
            else:
                numbers[position] = number(word, mark or ".")
        if faults:
            row = int(np.isin(self.values, list(faults)).argmax())
            raise TimletError(f"{place(row)}: {words[self.values[row]][:60]!r} {faults[self.values[row]]}")
        return numbers[self.values]


def _caseless(word: str) -> str:
    return fold_name(word) if len(word) > 1 else word  # single letters, as classes of handwriting, differ by case
