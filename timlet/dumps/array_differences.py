"""Where two arrays differ, and by how much."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.io.snapshot import ArrayView
from timlet.support.messages import shape_text


@dataclass(frozen=True)
class Tolerance:
    """How far two values may differ: by atol + rtol * |b|, or by `ulp` floats. With none given, by no bit."""

    atol: float | None = None
    rtol: float | None = None
    ulp: int | None = None

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise TimletError(f"{key} must be a finite number of 0 or more, not {value!r}")

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())


@dataclass(frozen=True)
class ArrayDifference:
    """How two arrays of one name differ.

    `index` is the first position that differs. It is None where the arrays can't be compared value by value.
    The largest differences are absolute, relative to the larger of the two values, and in units in the last place.
    """

    name: str
    description: str
    index: tuple[int, ...] | None = None
    count: int | None = None
    largest: float | None = None
    largest_relative: float | None = None
    largest_ulp: int | None = None


@np.errstate(all="ignore")
def compare_arrays(a: ArrayView, b: ArrayView, tolerance: Tolerance) -> ArrayDifference | None:
    shape = a.real_shape
    if shape != b.real_shape or a.dtype != b.dtype:
        return ArrayDifference(a.name, f"{a.dtype} {shape_text(shape)} against {b.dtype} {shape_text(b.real_shape)}")
    first, done, count, largest, relative, ulps = None, 0, 0, 0.0, 0.0, 0
    for ours, theirs in zip(a.pieces(), b.pieces(), strict=True):
        start, done = done, done + len(ours)
        places = np.flatnonzero(_bits(ours) != _bits(theirs))
        if not len(places):
            continue
        x, y = ours[places].astype(np.float64), theirs[places].astype(np.float64)
        gaps, steps = np.abs(x - y), _steps_between(ours[places], theirs[places])
        if tolerance:
            near = gaps <= (tolerance.atol or 0) + (tolerance.rtol or 0) * np.abs(y)
            near |= steps <= (tolerance.ulp or 0)
            near &= np.isfinite(gaps)
            near |= np.isnan(x) & np.isnan(y)
            places, x, y, gaps, steps = places[~near], x[~near], y[~near], gaps[~near], steps[~near]
            if not len(places):
                continue
        first = first or (start + int(places[0]), ours[places[0]], theirs[places[0]])
        gaps[np.isnan(gaps)] = np.inf
        shares = np.where(np.isinf(gaps), np.inf, gaps / np.maximum(np.maximum(np.abs(x), np.abs(y)), 5e-324))
        count, ulps = count + len(places), max(ulps, int(steps.max()))
        largest, relative = max(largest, float(gaps.max())), max(relative, float(shares.max()))
    if first is None:
        return None
    index = tuple(int(i) for i in np.unravel_index(first[0], shape))
    in_ulp = ulps if a.dtype.kind == "f" and math.isfinite(largest) else None
    size = f"{largest:.3g} (relative {relative:.3g}" + (")" if in_ulp is None else f", {in_ulp:,} ULP)")
    description = f"{first[1]!s} against {first[2]!s} at {list(index)}; {count:,} of {done:,} values differ"
    return ArrayDifference(a.name, f"{description}, by up to {size}", index, count, largest, relative, in_ulp)


def _bits(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"u{values.itemsize}")


def _steps_between(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.uint64]:
    """How many representable values lie from one to the other. The two zeros count as one."""
    x, y = _ranks(a), _ranks(b)
    return np.maximum(x, y).view(np.uint64) - np.minimum(x, y).view(np.uint64)


def _ranks(values: NDArray[Any]) -> NDArray[np.int64]:
    if values.dtype.kind != "f":
        return values.astype(np.int64)
    magnitudes = _bits(np.abs(values)).astype(np.int64)
    return np.where(np.signbit(values), -magnitudes, magnitudes)
