"""Copy a checkpoint at some level, to a folder or to an HDF5 file. No layer's code is needed."""

import contextlib
import os
from pathlib import Path

from timlet.errors import TimletError, at
from timlet.io.checkpoint import indexed_bytes
from timlet.io.hdf5 import is_hdf5, is_timlet_hdf5, level1_of_hdf5, open_hdf5, write_hdf5
from timlet.io.level1 import IndexEntry, level1_text, parse_level1
from timlet.io.outputs import OutputKind, check_output, save
from timlet.io.recipe import MAX_CHARACTERS
from timlet.io.snapshot import Snapshot, checked_level, file_name
from timlet.io.sources import Source, read
from timlet.support.paths import PathLike

_HDF5 = OutputKind("one of timlet's HDF5 files", is_timlet_hdf5, level_of=lambda path: open_hdf5(path).level)


def copy_checkpoint(source: Source, path: PathLike, level: int | None = 2, force: bool = False) -> Path:
    """Write a folder. At the source's own level, which None means, its files have the original's bytes."""
    snapshot = _read_at(source, level)
    return save(snapshot, path, sources=[snapshot.path], force=force, text=_level1(snapshot))


def export_hdf5(source: Source, path: PathLike, level: int | None = 2, force: bool = False) -> Path:
    """Write one HDF5 file."""
    snapshot = _read_at(source, level)
    target = check_output(path, _HDF5, [snapshot.path], level=snapshot.level, force=force)
    with at(path):
        write_hdf5(snapshot, _level1(snapshot), target)
    return Path(path).expanduser()


def _read_at(source: Source, level: int | None) -> Snapshot:
    snapshot = read(source, 3 if level is None else checked_level(level), "last" if level == 3 else None)
    level = snapshot.level if level is None else level
    snapshot.require_level(level, f"a copy at level {level}")
    return snapshot.up_to(level)


def _level1(snapshot: Snapshot) -> str:
    """The source's own text, with its number formats, where that describes this very snapshot."""
    text = level1_text(snapshot, {level: _index(snapshot, level) for level in range(2, snapshot.level + 1)})
    if path := snapshot.path:
        with contextlib.suppress(OSError, UnicodeError, TimletError):  # as when its run has pruned it
            if is_hdf5(path):
                original = level1_of_hdf5(path)
            else:
                with (path / file_name(1)).open(encoding="utf-8", newline="") as file:
                    original = file.read(min(os.fstat(file.fileno()).st_size, MAX_CHARACTERS + 1))
            if parse_level1(original.removeprefix("\ufeff"))[1].checkpoint == parse_level1(text)[1].checkpoint:
                return original
    return text


def _index(snapshot: Snapshot, level: int) -> list[IndexEntry]:
    index: list[IndexEntry] = []
    records = {name: record for name, record in snapshot.records.items() if record.level == level}
    for _ in indexed_bytes(records, index):
        pass
    return index
