"""What a checkpoint holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet import io
from timlet.errors import TimletError, suggest


@dataclass(frozen=True)
class ArraySummary:
    """The figures cover the finite values, and are None where there is none. A short batch's padding is left out."""

    name: str
    level: int
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[str, ...]
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: float | None  # as a share
    non_finite: int


@dataclass(frozen=True)
class Inspection:
    """Level 1's tables, and a summary of each array. `traced_samples` counts the real samples that level 3 holds."""

    path: str
    level: int
    network: dict[str, Any]
    training: dict[str, Any] | None
    state: dict[str, Any] | None
    traced_samples: int
    parameters: int
    layers: list[dict[str, Any]]
    arrays: list[ArraySummary]


def inspect(source: io.Source) -> Inspection:
    snapshot = io.read(source)
    manifest = snapshot.manifest
    return Inspection(
        path=snapshot.place,
        level=snapshot.level,
        network=manifest["network"],
        training=manifest.get("training"),
        state=manifest.get("state"),
        traced_samples=snapshot.traced_samples,
        parameters=sum(record.values.size for record in snapshot.records.values() if record.level == 2),
        layers=manifest["layer"],
        arrays=[inspect_array(snapshot, name)[0] for name in snapshot.records],
    )


def inspect_array(source: io.Source, name: str) -> tuple[ArraySummary, NDArray[Any]]:
    """One array's summary, and its values without a short batch's padding."""
    snapshot = io.read(source)
    if name not in snapshot.records:
        hint = suggest(name, snapshot.records) if snapshot.records else "level 1 holds no arrays"
        raise TimletError(f"{snapshot.place}: there is no array {name!r}; {hint}")
    record = snapshot.records[name]
    values = record.values[: snapshot.traced_samples] if record.axes[:1] == ("samples",) else record.values
    finite = values[np.isfinite(values)]
    low = high = mean = std = zeros = None
    if finite.size:
        low, high = float(finite.min()), float(finite.max())
        mean, std = float(finite.mean(dtype=np.float64)), float(finite.std(dtype=np.float64))
        zeros = 1 - int(np.count_nonzero(finite)) / finite.size
    described = name, record.level, values.dtype.name, record.values.shape, record.axes
    return ArraySummary(*described, low, high, mean, std, zeros, values.size - finite.size), values
