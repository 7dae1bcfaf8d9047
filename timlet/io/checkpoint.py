"""A checkpoint as a folder: `level1.toml`, and arrays back to back in `level2.bin` and `level3.bin`."""

import contextlib
import os
import stat
import weakref
from collections.abc import Iterable, Iterator
from io import FileIO
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from timlet.errors import DamageError, TimletError, at
from timlet.io import commit
from timlet.io.level1 import DTYPE_NAMES, MOST_VALUES, IndexEntry, Level1, TextWriter, level1_text, parse_level1
from timlet.io.recipe import read_text
from timlet.io.snapshot import VALUES_IN_PIECE, Manifest, Record, Snapshot, StreamedRecord, file_name, manifest_of
from timlet.support.files import is_at, read_at

FILE_NAMES = {file_name(level) for level in (1, 2, 3)}
ATTEMPTS = 100  # to catch a checkpoint that a writer keeps replacing
_PIECE_BYTES = 1 << 19


class VanishedError(TimletError):
    """The checkpoint was there a moment ago: its run has pruned it."""


class OpenFile:
    """A file that stays open while a record refers to it, so a run may prune the checkpoint meanwhile."""

    def __init__(self, path: Path, now_at: Path | None = None) -> None:
        self.path, self.file = path, FileIO(now_at or path)
        weakref.finalize(self, _close, self.file)
        self.size = os.fstat(self.file.fileno()).st_size


def _close(file: FileIO) -> None:
    with contextlib.suppress(OSError):  # nothing was written, so nothing is lost
        file.close()


class FileRecord(StreamedRecord):
    """A record whose bytes lie in a file, from `start` on. Each read of it is held against its checksum."""

    _file: OpenFile
    _start: int
    _entry: IndexEntry

    def __init__(self, file: OpenFile, start: int, entry: IndexEntry, level: int) -> None:
        vars(self).update(shape=entry.shape, dtype=entry.stored_dtype, level=level, axes=entry.axes)
        vars(self).update(_file=file, _start=start, _entry=entry)

    def pieces(self) -> Iterator[NDArray[Any]]:
        return self.flat_pieces(VALUES_IN_PIECE)

    def flat_pieces(self, size: int) -> Iterator[NDArray[Any]]:
        count = prod(self.shape)
        return self._filled(np.empty(min(size, count - done), self.dtype) for done in range(0, count, size))

    def copy_into(self, target: NDArray[Any]) -> None:
        if target.dtype != self.dtype or not target.flags.c_contiguous:
            super().copy_into(target)
            return
        for _ in self._filled(_cache_sized(target) if target.nbytes > _PIECE_BYTES else [target]):
            pass

    def _filled(self, buffers: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        """Read the array into these in turn."""
        descriptor, position, checksum = self._file.file.fileno(), self._start, xxhash.xxh3_64()
        try:
            for buffer in buffers:
                content = buffer.data
                if read_at(descriptor, content, position) < content.nbytes:
                    break
                checksum.update(content)
                position += content.nbytes
                yield buffer
        except OSError:
            with at(self._file.path):
                raise
        if checksum.hexdigest() != self._entry.checksum:
            raise DamageError(f"{self._file.path}: the array {self._entry.name!r} fails its checksum")


def is_checkpoint(folder: Path) -> bool:
    return any((folder / name).exists() for name in FILE_NAMES)


def open_checkpoint(folder: Path, up_to: int = 3) -> Snapshot:
    """Level 1 is checked, and held against the sizes of the binary files up to a level. No array is read."""
    files = _open_together(folder)
    tables, level1 = _level1_of(folder, files)
    top = min(level1.checkpoint.level, up_to)
    records: dict[str, Record] = {}
    for level in range(2, top + 1):
        with at(folder / file_name(level)):
            file, index = _required(files, level), level1.index(level)
            _check_index(index, file.size)
        records |= {entry.name: FileRecord(file, entry.offset, entry, level) for entry in index}
    return Snapshot(top, manifest_of(tables, top), records, folder)


def read_tables(folder: Path) -> Manifest:
    """All the tables of a checkpoint's level 1, whatever has become of its binary files."""
    return _level1_of(folder, _open_together(folder))[0]


def write_checkpoint(snapshot: Snapshot, path: Path, writer: TextWriter, text: str | None = None) -> None:
    """Write it whole or not at all, over whatever is there. `text` is its `level1.toml`, if that is known."""
    with commit.new_folder(path) as folder:
        indexes: dict[int, list[IndexEntry]] = {}
        for level in range(2, snapshot.level + 1):
            records = {name: record for name, record in snapshot.records.items() if record.level == level}
            indexes[level] = []
            commit.write_unsynced(folder / file_name(level), indexed_bytes(records, indexes[level]))
        commit.write_unsynced(folder / file_name(1), [(text or level1_text(snapshot, indexes, writer)).encode()])


def indexed_bytes(records: dict[str, Record], index: list[IndexEntry]) -> Iterator[memoryview]:
    """The content of a binary file. Each array joins `index` once its bytes have been taken."""
    for name, record in records.items():
        checksum, stored = xxhash.xxh3_64(), record.dtype.newbyteorder("<")
        if stored not in DTYPE_NAMES:
            raise TimletError(f"the array {name!r} is of type {record.dtype}, which a checkpoint can't hold")
        for values in record.pieces():
            for piece in _cache_sized(np.ascontiguousarray(values, stored)):
                checksum.update(piece.data)
                yield piece.data
        offset = index[-1].end if index else 0
        index.append(IndexEntry(name, DTYPE_NAMES[stored], record.shape, record.axes, offset, checksum.hexdigest()))


def _cache_sized(values: NDArray[Any]) -> Iterator[NDArray[np.uint8]]:
    """An array's bytes, in parts that stay in the cache between the checksum and the copy."""
    content = values.reshape(-1).view(np.uint8)
    return (content[start : start + _PIECE_BYTES] for start in range(0, len(content), _PIECE_BYTES))


def _open_together(folder: Path) -> dict[int, OpenFile]:
    """The files that the folder held at one moment, by level."""
    with at(folder):
        for _ in range(ATTEMPTS):
            with contextlib.suppress(FileNotFoundError):
                now = commit.committed(folder)
                paths = {level: now / file_name(level) for level in (1, 2, 3)}
                plain = {level: path for level, path in paths.items() if _is_plain_file(path)}
                files = {level: OpenFile(folder / path.name, path) for level, path in plain.items()}
                # A folder that was replaced never comes back, so what is still there has been there all along.
                lacks_none = not any(_is_plain_file(paths[level]) for level in paths.keys() - plain)
                is_unchanged = all(is_at(files[level].file, path) for level, path in plain.items())
                if lacks_none and is_unchanged and now.exists() and now == commit.committed(folder):
                    return files
        raise VanishedError("the checkpoint was removed as it was being opened")


def _is_plain_file(path: Path) -> bool:
    """A pipe would never end. Unlike `is_file`, this lets a failing disk be seen."""
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except FileNotFoundError:
        return False


def _required(files: dict[int, OpenFile], level: int) -> OpenFile:
    if level not in files:
        raise DamageError("the file is missing")
    return files[level]


def _level1_of(folder: Path, files: dict[int, OpenFile]) -> tuple[Manifest, Level1]:
    with at(folder / file_name(1)):
        try:
            text = read_text(_required(files, 1).file)
        except TimletError as error:
            raise DamageError(str(error)) from error
        return parse_level1(text)


def _check_index(index: list[IndexEntry], size: int) -> None:
    """Hold an index against the size of its file, before anything is allocated."""
    expected = 0
    for entry in index:
        is_possible = prod(filter(None, entry.shape)) <= MOST_VALUES  # even with no values, NumPy limits the extents
        if entry.offset != expected or len(entry.axes) != len(entry.shape) or not is_possible:
            raise DamageError(f"the index entry of {entry.name!r} is not consistent")
        expected = entry.end
    if size != expected:
        cut = next((f", so the array {entry.name!r} is cut short" for entry in index if entry.end > size), "")
        raise DamageError(f"it has {size:,} bytes, but should have {expected:,}{cut}")
