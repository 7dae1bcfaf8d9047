"""The cells of a table's column. Each is missing, a number as people write it, or a word."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.tables import dates
from timlet.codec.tables.numerals import (
    LONGEST_MISSING,
    is_missing,
    is_number,
    marks_that_fit,
    number,
    proven_mark,
    without_brackets,
    without_unit,
)
from timlet.errors import TimletError
from timlet.support.arrays import count_each, distinct
from timlet.support.messages import option
from timlet.support.names import fold_name, in_order, name_of_number, number_of_name, positions_in, tidy

if TYPE_CHECKING:
    import pandas as pd

Place: TypeAlias = Callable[[int], str]  # where a row's cell is, for a message
_LARGEST = float(np.finfo(np.float32).max)
_CELLS_TO_JUDGE_BY = 2000
_DATES_TO_JUDGE_BY = 20
_MOST_TIMES_AS_CATEGORIES = 48
_MOST_LEVELS = 10  # so few doses or sizes, such as "5 mg", are categories
_SHORT_WORDS = {"no", "ok", "on"}
_YES_AND_NO = {"true": "1", "yes": "1", "false": "0", "no": "0"}


@dataclass(frozen=True, eq=False)
class Cells:
    """One column, which can be read as numbers or as categories.

    `values` are numbers, with NaN for none. Or, if there are `words`, they are positions there, with -1 for none.
    With `has_signs`, a minus sign is a word like any other, and not a missing cell. With `is_categorical`, the source
    says that these are categories, whatever they look like. `whole` is the column that these are some rows of.
    """

    values: NDArray[Any]
    words: list[str] | None = field(default=None, repr=False)
    decimal: str | None = None
    has_signs: bool = False
    is_categorical: bool = False
    whole: "Cells | None" = field(default=None, repr=False)

    @classmethod
    def from_series(cls, series: "pd.Series[Any]", decimal: str | None) -> Self:
        if series.dtype.kind in "iuf":
            is_numpys = isinstance(series.dtype, np.dtype)
            return cls(series.to_numpy() if is_numpys else series.to_numpy(float, na_value=np.nan))
        if series.dtype.kind == "m":
            return cls(series.dt.total_seconds().to_numpy())
        words: Any
        if series.dtype.name == "category":
            positions, words = series.cat.codes.to_numpy(), series.cat.categories
        else:
            positions, words = series.factorize()
        words = (words.astype(str) if series.dtype.kind == "M" else words).tolist()
        if set(map(type, words)) != {str}:
            if not any(isinstance(word, str) and is_number(word) for word in words):
                decimal = "."  # any numbers are Python's own, and so is their text
            words = list(map(str, words))
        return cls(positions.astype(np.int32), words, decimal)

    def __getitem__(self, rows: Any) -> "Cells":
        return replace(self, values=self.values[rows], whole=self.whole or self)

    @cached_property
    def missing(self) -> NDArray[np.bool_]:
        if self.words is None:
            return np.isnan(self.values) if self.values.dtype.kind == "f" else np.zeros(len(self.values), bool)
        if min(map(len, map(str.strip, self.words)), default=0) > LONGEST_MISSING:  # quick for a million timestamps
            return self.values < 0
        gaps = [len(word.strip()) <= LONGEST_MISSING and self._is_missing(word) for word in self.words]
        return np.array([*gaps, True])[self.values] if any(gaps) else self.values < 0

    def without(self, codes: Collection[str]) -> "Cells":
        """The cells with these values missing, however a number among them is spelt."""
        numbers = [value for code in codes if (value := number_of_name(code.replace(",", "."))) is not None]
        if self.words is None:
            is_code = np.isin(
                self.values, np.array(numbers, self.values.dtype if self.values.dtype.kind == "f" else float)
            )
            return replace(self, values=np.where(is_code, np.nan, self.values)) if is_code.any() else self
        folded, mark = set(map(fold_name, codes)), self.decimal or "."

        def is_coded(word: str) -> bool:
            bare = without_unit(word)[0]
            return fold_name(word) in folded or (mark in marks_that_fit(bare) and number(bare, mark) in numbers)

        return replace(self, words=["" if is_coded(word) else word for word in self.words])

    @cached_property
    def is_text(self) -> bool:
        """Whether it holds mostly words. A few words among numbers are mistakes."""
        if self.words is None:
            return False
        if self.is_categorical:
            return True
        words = self._some_counts
        shown = Counter({word: count for word, count in words.items() if is_number(word)})
        if shown or len(words) > _MOST_LEVELS:
            shown = Counter({word: count for word, count in words.items() if is_number(self._bare(word))})
        return words.total() > 2 * shown.total()

    @cached_property
    def unit(self) -> str:
        """The unit that most of its numbers have. Codes such as 12A and 14B have none."""
        units = Counter(without_unit(word)[1] for word in self._some_counts)
        is_spaced = all(" " in word.strip() for word in self._some_counts)
        unit, count = units.most_common(1)[0] if units else ("", 0)
        return unit if count > (0.5 if is_spaced else 0.9) * units.total() else ""

    @cached_property
    def _some_counts(self) -> Counter[str]:
        return Counter(self.some_words(_CELLS_TO_JUDGE_BY))

    def _bare(self, word: str) -> str:
        """Without the column's unit, and with a minus sign for brackets."""
        if self.unit and (parts := without_unit(word))[1] == self.unit:
            return parts[0]
        return without_brackets(word) if ")" in word else word

    @cached_property
    def filled(self) -> int:
        return len(self.values) - int(np.count_nonzero(self.missing))

    @cached_property
    def distinct(self) -> int:
        if self.words is not None:
            return int(np.count_nonzero(self._word_counts))
        return len(distinct(self._filled_values()))

    def _filled_values(self) -> NDArray[Any]:
        return self.values if self.filled == len(self.values) else self.values[~self.missing]

    @cached_property
    def _word_counts(self) -> NDArray[np.intp]:
        return count_each(self._filled_values(), len(self.words or ()))

    def some_words(self, count: int) -> list[str]:
        """The words of up to so many filled cells, from all over the column."""
        if not self.words:
            return []
        values = self._filled_values()
        return [self.words[i] for i in values[:: 1 + len(values) // count].tolist()]

    @cached_property
    def are_dates(self) -> bool:
        """Whether it holds dates, or more times of day than would do as categories."""
        words = [] if self.is_categorical else self.some_words(_DATES_TO_JUDGE_BY)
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
        if not dates.has_order(first):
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
        if self._has_huge_values if self.words is None else _has_huge(values):
            huge = np.abs(values) > _LARGEST
            raise TimletError(f"{place(int(huge.argmax()))}: {values[huge.argmax()]} is not a finite float32")
        return values

    @cached_property
    def _has_huge_values(self) -> bool:
        return _has_huge(self.values)

    def spellings(self) -> tuple[NDArray[Any], list[str]]:
        """Each cell's position among some words, or -1, and those words."""
        if self.words is not None:
            positions = self.values if self.filled == len(self.values) else np.where(self.missing, -1, self.values)
            return positions, [tidy(word) for word in self.words]
        numbers, positions = np.unique(self.values, return_inverse=True)
        return np.where(self.missing, -1, positions), [name_of_number(number) for number in numbers]

    def categories(self) -> tuple[NDArray[np.int32], tuple[str, ...]]:
        """Each cell's position among the names, or -1, and the names. A word has its commonest spelling."""
        return self._categories[:2]

    @property
    def category_sizes(self) -> list[int]:
        """How many cells each of the `categories` has."""
        return self._categories[2]

    @cached_property
    def _categories(self) -> tuple[NDArray[np.int32], tuple[str, ...], list[int]]:
        positions, words = self.spellings()
        uses = count_each(positions[positions >= 0], len(words)) if self.words is None else self._word_counts
        counts: Counter[str] = Counter()
        for word, count in zip(words, uses.tolist(), strict=True):
            if count:
                counts[word] += count
        alike: dict[str, list[str]] = {}
        for word in sorted(counts, key=lambda word: (counts[word], -len(word), word)):
            alike.setdefault(fold_name(word), []).append(word)
        name_of: dict[str, str] = {}
        for rarest_first in alike.values():
            are_apart = _case_tells_apart(rarest_first)
            name_of |= {word: word if are_apart else rarest_first[-1] for word in rarest_first}
        names = in_order(name_of.values())
        found = positions_in(names, [name_of.get(word, "") for word in words])
        sizes = np.bincount(found + 1, uses, len(names) + 1)[1:].astype(int)
        return np.append(found, np.int32(-1))[positions], names, sizes.tolist()

    def as_labels(self) -> "Cells":
        """The cells as labels, where "-" is a class if "+" is one, and the cost layer says what numbers are."""
        return replace(self, has_signs="+" in map(str.strip, self.words or ()), is_categorical=False)

    def as_binary(self) -> "Cells":
        """The cells with 1 and 0 for true and false, as pandas and spreadsheets write one-hot columns."""
        words = self.words and [_YES_AND_NO.get(fold_name(word), word) for word in self.words]
        return self if words == self.words else replace(self, words=words)  # and so with all that it has worked out

    def _is_missing(self, word: str) -> bool:
        return is_missing(word) and not (self.has_signs and word.strip() == "-")

    def _parsed(self, words: list[str], place: Place) -> NDArray[np.float64]:
        used = {i: self._bare(words[i]) for i in np.unique(self.values[~self.missing]).tolist()}
        mark = proven_mark(used.values()) or self.decimal
        is_sure = mark is not None and self.decimal in (None, mark)
        numbers, faults = np.full(len(words) + 1, np.nan), {}
        for position, word in used.items():
            fits = marks_that_fit(word)
            if not fits and self.unit and without_unit(word)[1]:
                faults[position] = f"is not in {self.unit}, as the rest of the column is"
            elif not fits:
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


def _has_huge(values: NDArray[Any]) -> bool:
    """Whether one is beyond float32. This passes over NaN, and makes no copy."""
    if values.dtype.kind != "f":
        return False
    return float(max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))) > _LARGEST


def _case_tells_apart(spellings: Sequence[str]) -> bool:
    """As in the genotypes Aa and aa, or AaBb and AaBB. Male, male and MALE are one word, typed in the usual ways."""
    word = spellings[0]
    if len(spellings) == 1 or len({spelling.casefold() for spelling in spellings}) > 1:
        return False
    unusual = [each for each in spellings if each not in (word.lower(), word.upper(), word.title(), word.capitalize())]
    return len(unusual) > 1 or (len(word) <= 2 and word.lower() not in _SHORT_WORDS)
