"""A checkpoint whose arrays stay in their files until they are asked for, so that memory doesn't grow with it."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from io import FileIO
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from timlet.errors import DamageError, at
from timlet.io.levels import IndexEntry
from timlet.io.snapshot import Manifest, Record, Snapshot, StreamedRecord

_VALUES_IN_PIECE = 1 << 16
_LARGEST_COPY = 1 << 26  # bytes


class OpenFile:
    """It stays open while an array refers to it, so a run may prune the checkpoint meanwhile."""

    def __init__(self, path: Path, descriptor: int | None = None) -> None:
        self.path, self.file = path, FileIO(path if descriptor is None else os.dup(descriptor))
        weakref.finalize(self, self.file.close)
        self.size = os.fstat(self.file.fileno()).st_size


@dataclass(frozen=True)
class Extent:
    """Where an array's bytes are."""

    file: OpenFile
    start: int
    entry: IndexEntry

    def pieces(self, values: int) -> Iterator[NDArray[Any]]:
        dtype, digest = self.entry.stored_dtype, xxhash.xxh3_64()
        end, step = self.start + self.entry.end - self.entry.offset, values * dtype.itemsize
        with at(self.file.path):
            for start in range(self.start, end, step):
                content = os.pread(self.file.file.fileno(), wanted := min(step, end - start), start)
                if len(content) < wanted:
                    break
                digest.update(content)
                yield np.frombuffer(content, dtype)
            if digest.hexdigest() != self.entry.checksum:
                raise DamageError(f"the array {self.entry.name!r} fails its checksum")


@dataclass(frozen=True)
class StoredArray:
    """`shape` is the stored one. `real_shape` leaves out the rows that pad a short batch."""

    name: str
    level: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    real_shape: tuple[int, ...]
    axes: tuple[str, ...]
    content: Extent | NDArray[Any]

    @classmethod
    def of(cls, name: str, values: NDArray[Any], level: int, axes: tuple[str, ...]) -> Self:
        return cls(name, level, values.dtype, values.shape, values.shape, axes, values)

    @property
    def layer(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def slot(self) -> str:
        return self.name.rpartition("/")[2]

    def pieces(self, multiple_of: int = 1, padded: bool = False) -> Iterator[NDArray[Any]]:
        """The real values, flat, a few at a time. Damage is raised after the last piece, so take them all."""
        size, left = max(1, _VALUES_IN_PIECE // multiple_of) * multiple_of, prod(self._shape(padded))
        if isinstance(self.content, Extent):
            pieces = self.content.pieces(size)
        else:
            flat = self.content.reshape(-1)
            pieces = (flat[start : start + size] for start in range(0, flat.size, size))
        for piece in pieces:
            if left > 0:
                yield piece[:left]
            left -= len(piece)

    def check(self) -> None:
        for _ in self.pieces():
            pass

    def read(self, padded: bool = False) -> NDArray[Any]:
        values, done = np.empty(prod(self._shape(padded)), self.dtype), 0
        for piece in self.pieces(padded=padded):
            values[done : done + len(piece)] = piece
            done += len(piece)
        return values.reshape(self._shape(padded))

    def view(self) -> NDArray[Any]:
        """As `read`, but a large array is mapped, so that only the parts that are looked at take memory.

        What is mapped is a copy that has no name. The checkpoint's own file could shrink, which would kill the process.
        """
        if not isinstance(self.content, Extent) or prod(self.real_shape) * self.dtype.itemsize <= _LARGEST_COPY:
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

    def _shape(self, padded: bool) -> tuple[int, ...]:
        return self.shape if padded else self.real_shape


class Stored:
    """What a `Snapshot` holds, with the arrays unread."""

    def __init__(self, level: int, manifest: Manifest, path: Path | None, best_step: int | None = None) -> None:
        self.level, self.manifest, self.path, self.best_step = level, manifest, path, best_step
        self.arrays: dict[str, StoredArray] = {}
        self.run: Path | None = None  # if it was chosen from a run
        described = Snapshot(level, manifest, {}, path, best_step)
        self.place, self.step, self.traced_samples = described.place, described.step, described.traced_samples

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        stored = cls(snapshot.level, snapshot.manifest, snapshot.path, snapshot.best_step)
        for name, record in snapshot.records.items():
            values = record.values
            stored._add(name, record.level, values.dtype, values.shape, record.axes, values)
        return stored

    @property
    def shown_samples(self) -> int:
        """How many of the `traced_samples` have their feature maps here. A run keeps only those of the first."""
        first = self.arrays.get("input/feature_map")
        return min(self.traced_samples, *first.shape[:1]) if first and first.shape else self.traced_samples

    def add(self, level: int, extent: Extent) -> None:
        entry = extent.entry
        self._add(entry.name, level, entry.stored_dtype, entry.shape, entry.axes, extent)

    def checked(self) -> Self:
        for array in self.arrays.values():
            array.check()
        return self

    def snapshot(self, is_wanted: Callable[[StoredArray], bool] = lambda _: True) -> Snapshot:
        records = {
            name: Record(a.read(padded=True), a.level, a.axes) for name, a in self.arrays.items() if is_wanted(a)
        }
        return Snapshot(self.level, self.manifest, records, self.path, self.best_step)

    def streamed(self) -> Snapshot:
        """A snapshot whose arrays stay in their files, so that copying one to its place takes no other memory."""
        records: dict[str, Record] = {
            name: StreamedRecord(a.shape, a.dtype, a.level, a.axes, partial(a.pieces, padded=True))
            for name, a in self.arrays.items()
        }
        return Snapshot(self.level, self.manifest, records, self.path, self.best_step)

    def _add(
        self,
        name: str,
        level: int,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        axes: tuple[str, ...],
        content: Extent | NDArray[Any],
    ) -> None:
        real = (min(shape[0], self.traced_samples), *shape[1:]) if axes[:1] == ("samples",) else shape
        self.arrays[name] = StoredArray(name, level, dtype, shape, real, axes, content)
