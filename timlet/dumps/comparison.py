"""Where two checkpoints, or two runs, differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from timlet.dumps.array_differences import ArrayDifference, Tolerance, compare_arrays
from timlet.dumps.history import Epoch, epochs_of
from timlet.dumps.order import in_order_of_execution
from timlet.io.differences import differences
from timlet.io.snapshot import ArrayView, Snapshot
from timlet.io.sources import Source, open_snapshot

_FIRST = {"layer": 0, "network": 1}  # the topology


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
