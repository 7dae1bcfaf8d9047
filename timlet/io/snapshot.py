"""A checkpoint in memory: what every format reads and writes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError

Manifest: TypeAlias = dict[str, Any]  # the tables of level 1

_WHAT_LEVELS_ADD = {2: "weights", 3: "optimizer state or position in the data"}


@dataclass(frozen=True)
class Record:
    """One array, the level that stores it, and a name for each of its axes."""

    values: NDArray[Any]
    level: int
    axes: tuple[str, ...]


@dataclass(frozen=True)
class Snapshot:
    """Records are named `<layer>/<slot>`, and stand in the order of the files."""

    level: int
    manifest: Manifest
    records: dict[str, Record] = field(default_factory=dict)
    path: Path | None = None  # where it was read from
    best_step: int | None = None  # where these are the best weights that a checkpoint kept: the step they are from

    @cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: record.values for name, record in self.records.items()}

    @property
    def place(self) -> str:
        return str(self.path or "the snapshot")

    @property
    def step(self) -> int:
        """How many updates the weights have had, or -1 where it doesn't say."""
        return self.manifest.get("state", {}).get("step", -1) if self.best_step is None else self.best_step

    @property
    def traced_samples(self) -> int:
        """How many rows of the trace are real. The rest pad a short batch."""
        return self.manifest.get("trace", {}).get("samples", 0)

    def copy(self) -> Self:
        return replace(self, records={name: replace(r, values=r.values.copy()) for name, r in self.records.items()})

    def require_level(self, level: int, purpose: str) -> None:
        if self.level < level and self.best_step is not None:
            raise TimletError(
                f"{self.place}: {purpose} needs level {level}, but the best weights are only level 2; "
                "--last takes the whole checkpoint"
            )
        if self.level < level:
            raise TimletError(
                f"{self.place}: {purpose} needs a level-{level} checkpoint; "
                f"this is level {self.level}, which holds no {_WHAT_LEVELS_ADD[self.level + 1]}"
            )

    def copy_into(self, name: str, target: NDArray[Any]) -> None:
        values = self.array(name, target.shape)
        if not np.can_cast(values.dtype, target.dtype):
            raise TimletError(f"{self.place}: the array {name!r} is {values.dtype}, but should be {target.dtype}")
        target[...] = values

    def array(self, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        """An array that must be there, in this shape."""
        if name not in self.records or self.arrays[name].shape != shape:
            raise TimletError(f"{self.place}: there is no array {name!r} of shape {list(shape)}")
        return self.arrays[name]


def checked_level(level: int) -> int:
    if level not in (1, 2, 3):
        raise TimletError(f"the level must be 1, 2 or 3, not {level!r}")
    return int(level)
