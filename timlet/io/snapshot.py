"""A checkpoint as an object: the tables of level 1, and arrays that are in memory or are read on demand."""

import contextlib
import copy
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.errors import DamageError, TimletError, at
from timlet.support.messages import counted, option

Manifest: TypeAlias = dict[str, Any]  # the tables of level 1

EARLY_STOPPING = "early_stopping"  # as `stopped_by` in [state]
VALUES_IN_PIECE = 1 << 16
_LARGEST_COPY = 1 << 26  # bytes
_ALIGNMENT = 64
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

    def flat_pieces(self, size: int) -> Iterator[NDArray[Any]]:
        """The values in their order, `size` at a time."""
        flat = self.values.reshape(-1)
        return (flat[start : start + size] for start in range(0, flat.size, size))

    def with_level(self, level: int) -> Self:
        other = copy.copy(self)
        vars(other)["level"] = level
        return other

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
class ArrayView:
    """A record as it is shown to people: with its name, and in `real_shape`, without the rows that pad a batch."""

    name: str
    record: Record
    real_shape: tuple[int, ...]

    @classmethod
    def of(cls, name: str, values: NDArray[Any], level: int, axes: tuple[str, ...]) -> Self:
        return cls(name, Record(values, level, axes), values.shape)

    @property
    def layer(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def slot(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def level(self) -> int:
        return self.record.level

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.record.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.record.shape

    @property
    def axes(self) -> tuple[str, ...]:
        return self.record.axes

    def pieces(self, multiple_of: int = 1) -> Iterator[NDArray[Any]]:
        """The real values, flat, a few at a time. Damage is raised after the last piece, so take them all."""
        left = prod(self.real_shape)
        for piece in self.record.flat_pieces(max(1, VALUES_IN_PIECE // multiple_of) * multiple_of):
            if left > 0:
                yield piece[:left]
            left -= len(piece)

    def read(self) -> NDArray[Any]:
        return StreamedRecord(self.real_shape, self.dtype, self.level, self.axes, self.pieces).values

    def view(self) -> NDArray[Any]:
        """As `read`, but a large array is mapped, so that only the parts that are looked at take memory.

        What is mapped is a copy that has no name. The checkpoint's own file could shrink, which would kill the process.
        """
        if not isinstance(self.record, StreamedRecord) or prod(self.real_shape) * self.dtype.itemsize <= _LARGEST_COPY:
            return self.read()
        with contextlib.ExitStack() as stack:
            place = f"the temporary folder {tempfile.gettempdir()}, which TMPDIR moves"
            with at(place):
                copy = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            for piece in self.pieces():
                with at(place):
                    piece.tofile(copy)
            return np.asarray(np.memmap(copy, self.dtype, "r", 0, self.real_shape))

    def first(self) -> Self:
        """Only its first row, such as the first sample's."""
        return replace(self, real_shape=(1, *self.real_shape[1:]))


@dataclass(frozen=True)
class Snapshot:
    """A checkpoint. Its records are named `<layer>/<slot>`, and stand in the order of the files.

    Those of a snapshot that was opened stay in their files, so memory doesn't grow with it. `loaded` reads them.
    """

    level: int
    manifest: Manifest
    records: dict[str, Record] = field(default_factory=dict)
    path: Path | None = None  # where it was read from
    best_step: int | None = None  # where these are the best weights that a checkpoint kept: the step they are from
    run: Path | None = None  # the run that `open_snapshot` chose it from

    @cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: record.values for name, record in self.records.items()}

    @cached_property
    def views(self) -> dict[str, ArrayView]:
        views = {}
        for name, record in self.records.items():
            shape = record.shape
            if record.axes[:1] == ("samples",):
                shape = (min(shape[0], self.traced_samples), *shape[1:])
            views[name] = ArrayView(name, record, shape)
        return views

    def __repr__(self) -> str:
        step = f", step {self.step:,}" if self.step >= 0 else ""
        where = f" of {self.path}" if self.path else ""
        return f"<Snapshot{where}: level {self.level}{step}, {counted(len(self.records), 'array')}>"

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

    @property
    def shown_samples(self) -> int:
        """How many of the `traced_samples` have their feature maps here. A run keeps only those of the first."""
        maps = (record for name, record in self.records.items() if name.endswith("/feature_map"))
        first = next(maps, None)  # an input's
        return min(self.traced_samples, first.shape[0]) if first and first.shape else self.traced_samples

    def up_to(self, level: int) -> Self:
        """The same checkpoint without the higher levels."""
        if level >= self.level:
            return self
        records = {name: record for name, record in self.records.items() if record.level <= level}
        return replace(self, level=level, manifest=manifest_of(self.manifest, level), records=records)

    def best(self) -> Self:
        """Level 2 as it was after the best epoch, which a run keeps in level 3."""
        if self.best_step is not None:
            return self
        step, weights, records = best_step(self.manifest, self.place), self.up_to(2), {}
        for name, latest in weights.records.items():
            kept = self.records.get(best_name(name))
            if kept is None or kept.shape != latest.shape:
                raise DamageError(f"{self.place}: there is no array {best_name(name)!r} of shape {list(latest.shape)}")
            records[name] = kept.with_level(2)
        return replace(weights, records=records, best_step=step)

    def averaged(self) -> Self:
        """Level 2 with the moving average of the weights, which a run keeps in level 3."""
        weights = self.up_to(2)
        records = {
            name: self.record(average_name(name), live.shape).with_level(2) if live.dtype == np.float32 else live
            for name, live in weights.records.items()
        }
        return replace(weights, records=records)

    def checked(self) -> Self:
        """Read every array once, and keep none. That raises any damage."""
        for record in self.records.values():
            for _ in record.pieces():
                pass
        return self

    def loaded(self) -> Self:
        """A copy with every array in memory, in one block: that takes far fewer page faults than many would."""
        sizes = [prod(record.shape) * record.dtype.itemsize for record in self.records.values()]
        starts = list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))
        try:
            block = np.empty(starts[-1], np.uint8)
        except MemoryError as error:
            raise TimletError(f"{self.place}: its arrays don't fit in memory") from error
        records = {}
        for (name, record), start, size in zip(self.records.items(), starts, sizes, strict=False):
            values = block[start : start + size].view(record.dtype).reshape(record.shape)
            record.copy_into(values)
            records[name] = Record(values, record.level, record.axes)
        return replace(self, records=records)

    def copy(self) -> Self:
        """A copy in which each array has memory of its own."""
        return replace(self, records={n: Record(r.values.copy(), r.level, r.axes) for n, r in self.records.items()})

    def require_level(self, level: int, purpose: str) -> None:
        if self.level < level and self.best_step is not None:
            raise TimletError(
                f"{self.place}: {purpose} needs level {level}, but the best weights are only level 2; "
                f"{option('which', 'last')} takes the whole checkpoint"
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


def file_name(level: int) -> str:
    return "level1.toml" if level == 1 else f"level{level}.bin"


def manifest_of(tables: Manifest, level: int) -> Manifest:
    """The tables that a snapshot of this level has."""
    left_out = {"checkpoint", "arrays"} | (set() if level == 3 else {"state", "trace"})
    return {name: table for name, table in tables.items() if name not in left_out}


def best_name(name: str) -> str:
    """What level 3 calls the best value of an array of level 2."""
    return f"{name}_best"


def average_name(name: str) -> str:
    """What level 3 calls the moving average of an array of level 2."""
    return f"{name}_average"


def has_average(manifest: Manifest) -> bool:
    optimizer = manifest.get("training", {}).get("optimizer")
    return (
        isinstance(optimizer, dict) and bool(optimizer.get("average")) and bool(manifest.get("state", {}).get("step"))
    )


def ended_by_early_stopping(manifest: Manifest) -> bool:
    """Whether that rule has chosen the weights that the run ends on: it stopped the run, or the epochs ran out."""
    state = manifest.get("state", {})
    return (state.get("stopped_by") == EARLY_STOPPING or state.get("ends_on_best") is True) and "best" in state


def best_step(manifest: Manifest, place: object) -> int:
    if "best" not in manifest.get("state", {}):
        raise TimletError(
            f"{place}: it holds no best weights. A run keeps them, in level 3, "
            "once it has finished an epoch with validation samples"
        )
    return manifest["state"]["best"]["step"]
