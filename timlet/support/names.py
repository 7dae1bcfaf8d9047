"""The names of classes, categories and columns: how they are spelled, ordered and matched."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.support.arrays import as_numbers, check_unmasked
from timlet.support.mapped_files import guard_mapping
from timlet.support.messages import abridged


def column_stems(heads: Sequence[str]) -> dict[str, str]:
    """What stands for each head in the history's columns: letters, digits and _, and a number where two would clash."""
    stems, taken = {}, set(heads)
    for head in heads:
        stem = plain = re.sub(r"\W", "_", head)
        number = 1
        while stem != head and stem in taken:
            number += 1
            stem = f"{plain}_{number}"
        stems[head] = stem
        taken.add(stem)
    return stems


def tidy(name: str) -> str:
    """Without the differences that nobody can see."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def fold_name(name: str) -> str:
    """What is left of a word without its letter case, the width of its letters, or a full stop after it."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().removesuffix(".")


def name_of_number(value: Any) -> str:
    return str(int(value)) if float(value).is_integer() else str(value)


def number_of_name(name: str) -> float | None:
    try:
        value = float(name)
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in name else None


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers by their value, and then the other names by their characters."""
    return tuple(
        sorted(set(names), key=lambda name: (n, name) if (n := number_of_name(name)) is not None else (math.inf, name))
    )


def positions_in(known: Sequence[str], names: Iterable[str]) -> NDArray[np.int32]:
    """Where each name is among the known ones, or -1. Case and a number's spelling count only where they must."""
    exact = {name: position for position, name in enumerate(known)}
    keys = [_loosely(name) for name in known]
    uses = Counter(keys)
    loose = {key: position for position, key in enumerate(keys) if uses[key] == 1}
    return np.array([exact[name] if name in exact else loose.get(_loosely(name), -1) for name in names], np.int32)


def some_of(names: Iterable[object]) -> str:
    """The start of a list of the user's names, each cut short, for a message."""
    return abridged((str(name)[:60] for name in names), 12)


class NamePositions(np.ndarray[Any, np.dtype[Any]]):
    """Labels that are positions in `names`. A selection still knows that; what is computed from them doesn't."""

    names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, positions: NDArray[Any], names: tuple[str, ...] | None) -> Self:
        labels = positions.view(cls)
        labels.names = names
        return labels

    def __getitem__(self, key: Any) -> Any:
        chosen = super().__getitem__(key)
        return self.of(chosen, self.names) if isinstance(chosen, np.ndarray) else chosen

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


def names_behind(labels: Any) -> tuple[str, ...] | None:
    return labels.names if isinstance(labels, NamePositions) and labels.size else None


def number_labels(labels: Any) -> tuple[NDArray[Any], tuple[str, ...] | None]:
    """Labels as numbers. If they were text, also the names that the numbers stand for."""
    check_unmasked(labels, "the labels")
    try:
        array = np.asarray(labels)
    except ValueError as error:
        raise TimletError("the labels are not all of one shape") from error
    if array.dtype.kind not in "SUOT" or not array.size:
        return as_numbers(array, "the labels"), None
    values = guard_mapping(array).ravel().tolist()
    if not any(isinstance(value, str | bytes) for value in values):  # numbers, kept as Python objects
        return as_numbers(array.tolist(), "the labels"), None
    if (odd := next((i for i, v in enumerate(values) if not isinstance(v, str | bytes) or not v), None)) is not None:
        raise TimletError(f"the labels must all be numbers or all be text, but label {odd} is {values[odd]!r}")
    spelling = {value: as_text(value) for value in set(values)}
    names = in_order(spelling.values())
    number = dict(zip(spelling, positions_in(names, spelling.values()).tolist(), strict=True))
    return np.array([number[value] for value in values], np.int32).reshape(array.shape), names


def as_text(value: object) -> str:
    return tidy(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))


def _loosely(name: str) -> float | str:
    number = number_of_name(name)
    is_exact = number is not None and abs(number) < 2**53
    return number if number is not None and is_exact else re.sub(r"[\s_]+", " ", fold_name(name))
