"""Where two checkpoints differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet import io
from timlet.io.differences import differences
from timlet.messages import shape_text


@dataclass(frozen=True)
class ArrayDifference:
    """`index` is the first position that differs. It is None where the arrays can't be compared value by value."""

    name: str
    description: str
    index: tuple[int, ...] | None = None
    count: int | None = None
    largest: float | None = None


@dataclass(frozen=True)
class Comparison:
    """`level` is the highest that both have. `arrays` lists those that differ, in the order of the files."""

    equal: bool
    level: int
    compared: int
    settings: list[str]
    arrays: list[ArrayDifference]


def diff(a: io.Source, b: io.Source) -> Comparison:
    """Compare two checkpoints or runs bit for bit: -0.0 differs from 0.0, and a NaN equals itself."""
    first, second = io.read(a), io.read(b)
    level = min(first.level, second.level)
    # A network's own checkpoint says nothing of training, which is no difference from one that does.
    tables = [name for name in first.manifest if name in second.manifest]
    settings = differences(*({name: side.manifest[name] for name in tables} for side in (first, second)))
    names = [name for name, record in (first.records | second.records).items() if record.level <= level]
    found = (_compare(name, first.arrays.get(name), second.arrays.get(name)) for name in names)
    arrays = [difference for difference in found if difference]
    return Comparison(not settings and not arrays, level, len(names), settings, arrays)


def _compare(name: str, a: NDArray[Any] | None, b: NDArray[Any] | None) -> ArrayDifference | None:
    if a is None or b is None:
        return ArrayDifference(name, f"only in the {'second' if a is None else 'first'}")
    if a.shape != b.shape or a.dtype != b.dtype:
        return ArrayDifference(name, f"{a.dtype} {shape_text(a.shape)} against {b.dtype} {shape_text(b.shape)}")
    unequal = a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")
    if not (count := int(np.count_nonzero(unequal))):
        return None
    index = tuple(int(i) for i in np.unravel_index(unequal.argmax(), a.shape))
    with np.errstate(invalid="ignore"):
        largest = float(np.abs(a[unequal].astype(np.float64) - b[unequal]).max())
    description = f"{a[index]!s} against {b[index]!s} at {list(index)}; {count:,} of {a.size:,} values differ"
    return ArrayDifference(name, f"{description}, by up to {largest:.3g}", index, count, largest)
