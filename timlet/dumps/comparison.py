"""Where two arrays, two checkpoints or two runs differ, and by how much."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.dumps.graph import in_order_of_execution
from timlet.dumps.history import Epoch, epochs_of
from timlet.errors import TimletError
from timlet.io.differences import differences
from timlet.io.snapshot import ArrayView, Snapshot
from timlet.io.sources import Source, open_snapshot
from timlet.support.messages import counted, shape_text

_FIRST = {"layer": 0, "network": 1}  # the topology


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


@dataclass(frozen=True)
class MetricDifference:
    """The first epoch whose metrics differ, the first column in which they do, and its two values."""

    epoch: int
    metric: str
    first: float | None
    second: float | None


@dataclass(frozen=True)
class Comparison:
    """How two checkpoints differ.

    `level` is the highest that both have. `arrays` lists those that differ, in the order of execution.
    Where a trace shows only the first samples of its batch, `shown_samples` says how many both show. Their feature maps
    are compared for just those.
    """

    equal: bool
    level: int
    compared: int
    settings: list[str]
    arrays: list[ArrayDifference]
    parting: MetricDifference | None
    shown_samples: int | None = None

    def __repr__(self) -> str:
        arrays = f"{len(self.arrays)} of {counted(self.compared, 'array')}"
        first = f", first {self.arrays[0].name}" if self.arrays else ""
        outcome = "equal" if self.equal else f"{counted(len(self.settings), 'setting')} and {arrays} differ{first}"
        return f"<Comparison up to level {self.level}: {outcome}>"


def diff(
    a: Source, b: Source, *, atol: float | None = None, rtol: float | None = None, ulp: int | None = None
) -> Comparison:
    """Compare two checkpoints or runs. By default that is bit for bit: -0.0 differs from 0.0, and a NaN equals itself.

    With a tolerance, two values agree if |a - b| <= atol + rtol * |b|, or if they are at most `ulp` floats apart.
    """
    tolerance = Tolerance(atol, rtol, ulp)
    first, second = open_snapshot(a), open_snapshot(b)
    level = min(first.level, second.level)
    shared = (array for array in (second.views | first.views).values() if array.level <= level)
    names = [array.name for array in in_order_of_execution(first, shared)]
    shown = _samples_in_common(first, second)
    found = (_compare(name, first.views.get(name), second.views.get(name), tolerance, shown) for name in names)
    arrays = [difference for difference in found if difference]
    settings = _settings(first, second, tolerance)
    parting = _first_metric_difference(epochs_of(first), epochs_of(second), tolerance)
    return Comparison(not (settings or arrays or parting), level, len(names), settings, arrays, parting, shown)


def _samples_in_common(first: Snapshot, second: Snapshot) -> int | None:
    """How many samples both traces show, if their batches are of one size and either shows only some."""
    shown = min(first.shown_samples, second.shown_samples)
    return shown if 0 < shown < first.traced_samples == second.traced_samples else None


def _compare(
    name: str, a: ArrayView | None, b: ArrayView | None, tolerance: Tolerance, shown: int | None
) -> ArrayDifference | None:
    if a is None or b is None:
        return ArrayDifference(name, f"only in the {'second' if a is None else 'first'}")
    if a.axes[:1] == b.axes[:1] == ("samples",) and min(a.real_shape[0], b.real_shape[0]) == shown:
        a, b = (replace(array, real_shape=(shown, *array.real_shape[1:])) for array in (a, b))
    return compare_arrays(a, b, tolerance)


def _settings(first: Snapshot, second: Snapshot, tolerance: Tolerance) -> list[str]:
    # A network's own checkpoint says nothing of training, which is no difference from one that does.
    names = sorted((name for name in first.manifest if name in second.manifest), key=lambda n: _FIRST.get(n, 2))
    ours, theirs = ({name: side.manifest[name] for name in names} for side in (first, second))
    if "training" in names:  # `trace` says what is kept, and changes no value
        ours["training"], theirs["training"] = (side["training"] | {"trace": None} for side in (ours, theirs))
    if tolerance and "state" in names:  # its sums round as the arrays do, and one digest is of the weights' bits
        ours["state"] = _rounded_to(ours["state"], theirs["state"], tolerance)
        ours["state"] |= {key: value for key, value in theirs["state"].items() if key == "origin_digest"}
    return differences(ours, theirs)


def _rounded_to(ours: Any, theirs: Any, tolerance: Tolerance) -> Any:
    """Our values, but theirs wherever the two agree."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: _rounded_to(value, theirs.get(key), tolerance) for key, value in ours.items()}
    return theirs if _agree(ours, theirs, tolerance) else ours


def _first_metric_difference(
    ours: Sequence[Epoch], theirs: Sequence[Epoch], tolerance: Tolerance
) -> MetricDifference | None:
    columns = {column for epoch in ours for column in epoch} & {column for epoch in theirs for column in epoch}
    for number, (a, b) in enumerate(zip(ours, theirs, strict=False), start=1):
        for column in a | b:
            if column in columns and not _agree(a.get(column), b.get(column), tolerance):
                return MetricDifference(number, column, a.get(column), b.get(column))
    return None


def _agree(a: Any, b: Any, tolerance: Tolerance) -> bool:
    if not isinstance(a, float) or not isinstance(b, float):
        return a == b
    if a == b or (math.isnan(a) and math.isnan(b)):
        return True
    with np.errstate(over="ignore"):  # metrics come from float32, so that is the size of their last place
        x, y = (ArrayView.of("", np.array(value, np.float32), 3, ()) for value in (a, b))
    return bool(tolerance) and compare_arrays(x, y, tolerance) is None
