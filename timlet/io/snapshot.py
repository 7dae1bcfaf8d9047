"""A checkpoint in memory: what every format reads and writes."""

from collections.abc import Callable, Iterator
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

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def pieces(self) -> Iterator[NDArray[Any]]:
        """The values in their order, in arrays of any shape. Each is valid until the next is taken."""
        yield self.values

    def copy_into(self, target: NDArray[Any]) -> None:
        target[...] = self.values


class StreamedRecord(Record):
    """A record whose values are read or computed a piece at a time, whenever they are asked for."""

    _pieces: Callable[[], Iterator[NDArray[Any]]]

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        level: int,
        axes: tuple[str, ...],
        pieces: Callable[[], Iterator[NDArray[Any]]],
    ) -> None:
        vars(self).update(shape=shape, dtype=dtype, level=level, axes=axes, _pieces=pieces)

    @property
    def values(self) -> NDArray[Any]:
        values = np.empty(self.shape, self.dtype)
        self.copy_into(values)
        return values

    def pieces(self) -> Iterator[NDArray[Any]]:
        return self._pieces()

    def copy_into(self, target: NDArray[Any]) -> None:
        flat, done = target.reshape(-1) if target.flags.c_contiguous else target.flat, 0
        for piece in self.pieces():
            flat[done : done + piece.size] = piece.ravel()
            done += piece.size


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
        """The true size of the traced batch. Rows past it pad a short batch."""
        return self.manifest.get("trace", {}).get("samples", 0)

    def copy(self) -> Self:
        return replace(self, records={n: Record(r.values.copy(), r.level, r.axes) for n, r in self.records.items()})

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
        record = self.record(name, target.shape)
        if not np.can_cast(record.dtype, target.dtype):
            raise TimletError(f"{self.place}: the array {name!r} is {record.dtype}, but should be {target.dtype}")
        record.copy_into(target)

    def array(self, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
        return self.record(name, shape).values

    def record(self, name: str, shape: tuple[int, ...]) -> Record:
        """A record that must be there, in this shape."""
        if name not in self.records or self.records[name].shape != shape:
            raise TimletError(f"{self.place}: there is no array {name!r} of shape {list(shape)}")
        return self.records[name]


def checked_level(level: int) -> int:
    if level not in (1, 2, 3):
        raise TimletError(f"the level must be 1, 2 or 3, not {level!r}")
    return int(level)
