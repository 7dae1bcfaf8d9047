"""Figures about one array, taken a piece at a time, and slices as users name them: `conv1/weights[0, :, 2:4]`."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError, suggest
from timlet.io.snapshot import ArrayView, Snapshot
from timlet.support.messages import shape_text


@dataclass(frozen=True)
class ArraySummary:
    """An array's index entry, and figures of its finite values, which are None where it has none."""

    name: str
    level: int
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[str, ...]
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    zeros: float | None = None  # as a share
    non_finite: int | None = None  # None where the values were not read
    norm: float | None = None

    @property
    def largest(self) -> float:
        return max(abs(self.min or 0), abs(self.max or 0))


@dataclass(frozen=True)
class Histogram:
    """A histogram of the finite values. There is one more edge than there are counts."""

    edges: list[float]
    counts: list[int]


def listed(array: ArrayView, *figures: Any, **named: Any) -> ArraySummary:
    """What the index says of an array, and any figures given."""
    return ArraySummary(array.name, array.level, array.dtype.name, array.shape, array.axes, *figures, **named)


@np.errstate(all="ignore")
def summarise(array: ArrayView) -> ArraySummary:
    count = zeros = 0
    low, high, mean, squares = math.inf, -math.inf, 0.0, 0.0
    for piece, least, most in _finite_pieces(array):
        low, high = min(low, least), max(high, most)
        zeros += int(np.count_nonzero(piece == 0))
        # Squares about each piece's own mean, merged as Chan, Golub and LeVeque do, so a large mean cancels nothing.
        values = piece.astype(np.float64)
        values -= (own_mean := float(values.mean()))
        shift, weight = own_mean - mean, len(values) / (count + len(values))
        squares += float(np.einsum("i,i", values, values)) + count * weight * shift * shift
        mean += shift * weight
        count += len(values)
    non_finite = math.prod(array.real_shape) - count
    if not count:
        return listed(array, non_finite=non_finite)
    norm = math.sqrt(squares + count * mean * mean)
    return listed(array, low, high, mean, math.sqrt(squares / count), zeros / count, non_finite, norm)


def histogram(array: ArrayView, summary: ArraySummary, bins: int) -> Histogram:
    if summary.min is None or summary.max is None:
        return Histogram([], [])
    if array.dtype.kind != "f":  # whole numbers: each bin takes as many as every other
        width = math.ceil((summary.max - summary.min + 1) / bins)
        edges = summary.min + width * np.arange(math.ceil((summary.max - summary.min + 1) / width) + 1.0)
    else:
        shares = np.linspace(0, 1, 2 if summary.min == summary.max else bins + 1)
        edges = np.maximum.accumulate(summary.min * (1 - shares) + summary.max * shares)
    counts = np.zeros(len(edges) - 1, np.int64)
    for piece, _, _ in _finite_pieces(array):
        counts += np.histogram(piece.astype(np.float64), edges)[0]
    return Histogram(edges.tolist(), counts.tolist())


def constant_share(array: ArrayView) -> float:
    """The share of a feature map's channels that hold one value for every sample and at every pixel."""
    channels = array.shape[-1]
    first, varies = None, np.zeros(channels, bool)
    for piece in array.pieces(multiple_of=channels):
        rows = piece.reshape(-1, channels)
        first = rows[0] if first is None else first
        if not varies.all():
            varies |= (rows != first).any(axis=0)
    return 1 - float(varies.mean())


def distinct_samples(array: ArrayView) -> int:
    width = max(1, math.prod(array.shape[1:]))
    return len({hash(row.tobytes()) for piece in array.pieces(width) for row in piece.reshape(-1, width)})


def share_outside(array: ArrayView, low: float, high: float) -> float:
    """The share of the values that are at or beyond either bound."""
    count = sum(int(np.count_nonzero((piece <= low) | (piece >= high))) for piece in array.pieces())
    return count / max(1, math.prod(array.real_shape))


@np.errstate(invalid="ignore")
def largest_by_sample(array: ArrayView) -> NDArray[np.float64]:
    """Each sample's largest magnitude. It is not finite where one of the sample's values is not."""
    width = max(1, math.prod(array.shape[1:]))
    parts = [np.abs(piece.astype(np.float64)).reshape(-1, width).max(axis=1) for piece in array.pieces(width)]
    return np.concatenate([np.empty(0), *parts])


def _finite_pieces(array: ArrayView) -> Iterator[tuple[NDArray[Any], float, float]]:
    for piece in array.pieces():
        least, most = float(piece.min()), float(piece.max())
        if math.isfinite(least) and math.isfinite(most):
            yield piece, least, most
        elif len(piece := piece[np.isfinite(piece)]):
            yield piece, float(piece.min()), float(piece.max())


def select(stored: Snapshot, text: str) -> ArrayView:
    """The array, or the part of one, that `text` names."""
    if text in stored.views:
        return stored.views[text]
    match = re.fullmatch(r"(.*?) *\[([^\[\]]*)\] *", text, re.DOTALL)
    name = match[1] if match else text
    if not match or name not in stored.views:
        own = [array.name for array in stored.views.values() if array.layer == name]
        hint = f"that layer has {', '.join(own)}" if own else suggest(name, stored.views)
        raise TimletError(f"there is no array {name!r}; {hint if stored.views else 'level 1 holds no arrays'}")
    array = stored.views[name]
    try:
        index = [_axis_index(part.strip()) for part in match[2].split(",")]
        values: NDArray[Any] = np.array(array.view()[tuple(index)])
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        cause = error if isinstance(error, IndexError) else "write it as in NumPy, such as [0, 2:5, ..., -1]"
        raise TimletError(
            f"[{match[2]}] is no part of {name}, which is {shape_text(array.real_shape)}: {cause}"
        ) from None
    # Without a `...`, the axes that are not named come last.
    gap = index.index(...) if ... in index else len(index)
    named = [part for part in index if part is not ...]
    whole = [*named[:gap], *[slice(None)] * (len(array.axes) - len(named)), *named[gap:]]
    axes = tuple(axis for axis, part in zip(array.axes, whole, strict=True) if isinstance(part, slice))
    return ArrayView.of(text, values, array.level, axes)


def _axis_index(text: str) -> int | slice | EllipsisType:
    if text == "...":
        return ...
    return slice(*(int(bound) if bound.strip() else None for bound in text.split(":"))) if ":" in text else int(text)
