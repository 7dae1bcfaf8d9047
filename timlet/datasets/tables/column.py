"""The cells of one column, which can be read as numbers or as categories."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.datasets.tables import cells
from timlet.errors import TimletError
from timlet.names import folded, in_order, name_of_number, positions_in, tidy

Place: TypeAlias = Callable[[int], str]
_LARGEST = float(np.finfo(np.float32).max)
_CELLS_TO_JUDGE_BY = 2000
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


@dataclass(frozen=True, eq=False)
class Cells:
    """`values` are numbers, with NaN for none. Or, if there are `words`, they are positions there, with -1 for none.

    With `has_signs`, a minus sign is a word like any other, and not a missing cell.
    """

    values: NDArray[Any]
    words: list[str] | None = field(default=None, repr=False)
    decimal: str | None = None
    has_signs: bool = False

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
        spread = self.values[:: 1 + len(self.values) // _CELLS_TO_JUDGE_BY]
        spread = spread[spread >= 0] if (spread >= 0).any() else self.values[self.values >= 0][:_CELLS_TO_JUDGE_BY]
        counts = Counter(self.words[position] for position in spread.tolist())
        return sum(n * (-1 if cells.is_number(word) else not self._is_missing(word)) for word, n in counts.items()) > 0

    def distinct(self) -> int:
        if self.words is None:
            return len(np.unique(self.values[~self.missing]))
        return int(np.count_nonzero(np.bincount(self.values[self.values >= 0])))

    def numbers(self, place: Place) -> NDArray[Any]:
        """With NaN for a missing cell. `place` says where a row is, for a message."""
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
        for word, count in zip(
            spellings, np.bincount(positions + 1, minlength=len(words) + 1)[1:].tolist(), strict=True
        ):
            if count and not self._is_missing(word):
                counts[word] += count
        commonest = {
            _caseless(word): word for word in sorted(counts, key=lambda word: (counts[word], -len(word), word))
        }
        names = in_order(commonest.values())
        found = positions_in(names, [commonest.get(_caseless(word), "") for word in spellings])
        return np.append(found, np.int32(-1))[positions], names

    def as_labels(self) -> "Cells":
        """Beside the class "+", "-" is a class too."""
        return replace(self, has_signs="+" in map(str.strip, self.words or ()))

    def as_flags(self) -> "Cells":
        """With 1 and 0 for true and false, as pandas and spreadsheets write flags and one-hot columns."""
        return replace(self, words=self.words and [_FLAGS.get(folded(word), word) for word in self.words])

    def _is_missing(self, word: str) -> bool:
        return cells.is_missing(word) and not (self.has_signs and word.strip() == "-")

    def _parsed(self, words: list[str], place: Place) -> NDArray[np.float64]:
        used = {i: words[i] for i in np.unique(self.values[~self.missing]).tolist()}
        mark = cells.proven_mark(used.values()) or self.decimal
        is_sure = mark is not None and self.decimal in (None, mark)
        numbers, faults = np.full(len(words) + 1, np.nan), {}
        for position, word in used.items():
            fits = cells.marks_that_fit(word)
            if not fits:
                faults[position] = "is not a number; correct it, or name the column with --text or --ignore"
            elif mark and mark not in fits:
                faults[position] = f"is not a number with the decimal mark {mark!r}, which the column uses"
            elif not is_sure and len(fits) == 2 and cells.number(word, ".") != cells.number(word, ","):
                faults[position] = "could hold a decimal mark or separate thousands; give the mark with --decimal"
            else:
                numbers[position] = cells.number(word, mark or ".")
        if faults:
            row = int(np.isin(self.values, list(faults)).argmax())
            raise TimletError(f"{place(row)}: {words[self.values[row]][:60]!r} {faults[self.values[row]]}")
        return numbers[self.values]


def _caseless(word: str) -> str:
    return folded(word) if len(word) > 1 else word  # single letters, as classes of handwriting, differ by case
