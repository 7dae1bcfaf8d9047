"""A checkpoint as a folder: `level1.toml`, and `level2.bin` and `level3.bin` as far as its level goes."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from timlet.errors import DamageError, TimletError, at
from timlet.io import commit
from timlet.io.level1 import Level1, TextWriter, level1_text, manifest_of, parse_level1
from timlet.io.levels import file_name, read_arrays, write_arrays
from timlet.io.recipe import read_text
from timlet.io.snapshot import Manifest, Record, Snapshot

STEP_NAME = re.compile(r"step-([0-9]+)")
FILE_NAMES = {file_name(level) for level in (1, 2, 3)}
ATTEMPTS = 100  # to catch a checkpoint that a writer keeps replacing


class VanishedError(TimletError):
    """The checkpoint was there a moment ago: its run has pruned it."""


@dataclass(frozen=True)
class OpenCheckpoint:
    """Level 1, checked, and the binary files, open. They stay readable if the folder is pruned or replaced."""

    tables: Manifest
    level1: Level1
    files: dict[int, BufferedReader]


def is_checkpoint(folder: Path) -> bool:
    return any((folder / name).exists() for name in FILE_NAMES)


def write_checkpoint(snapshot: Snapshot, path: Path, writer: TextWriter, text: str | None = None) -> None:
    """Whole or not at all, in the place of whatever is there. `text` is its `level1.toml`, if that is known."""
    with commit.new_folder(path) as folder:
        indexes = {}
        for level in range(2, snapshot.level + 1):
            records = {name: record for name, record in snapshot.records.items() if record.level == level}
            indexes[level] = write_arrays(folder / file_name(level), records)
        commit.write_unsynced(folder / file_name(1), [(text or level1_text(snapshot, indexes, writer)).encode()])


def read_checkpoint(folder: Path, up_to: int = 3) -> Snapshot:
    """Read and check the files up to a level."""
    records: dict[str, Record] = {}
    with open_checkpoint(folder, up_to) as opened:
        for level, file in opened.files.items():
            with at(folder / file_name(level)):
                records.update(read_arrays(file, opened.level1.index(level), level))
    level = max(opened.files, default=1)
    return Snapshot(level, manifest_of(opened.tables, level), records, folder)


@contextlib.contextmanager
def open_checkpoint(folder: Path, up_to: int = 3) -> Iterator[OpenCheckpoint]:
    with contextlib.ExitStack() as stack:
        with at(folder):
            found = _open_together(folder, stack)

        def file(level: int) -> BufferedReader:
            if level not in found:
                raise DamageError(f"{folder / file_name(level)}: the file is missing")
            return found[level]

        first = file(1)
        with at(folder / file_name(1)):
            try:
                text = read_text(first)
            except TimletError as error:
                raise DamageError(str(error)) from error
            tables, level1 = parse_level1(text)
        levels = range(2, min(level1.checkpoint.level, up_to) + 1)
        yield OpenCheckpoint(tables, level1, {level: file(level) for level in levels})


def _open_together(folder: Path, stack: contextlib.ExitStack) -> dict[int, BufferedReader]:
    """The files that the folder held at one moment."""
    for _ in range(ATTEMPTS):
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as attempt:
            handle = os.open(commit.committed(folder), os.O_RDONLY | os.O_DIRECTORY)
            attempt.callback(os.close, handle)
            files = {}
            for level in (1, 2, 3):
                with contextlib.suppress(FileNotFoundError):
                    if stat.S_ISREG(os.stat(file_name(level), dir_fd=handle).st_mode):  # a pipe would never end
                        descriptor = os.open(file_name(level), os.O_RDONLY, dir_fd=handle)
                        files[level] = attempt.enter_context(os.fdopen(descriptor, "rb"))
            if len(files) == len(FILE_NAMES) or os.path.samestat(os.fstat(handle), commit.committed(folder).stat()):
                stack.enter_context(attempt.pop_all())
                return files
    raise VanishedError("the checkpoint was removed as it was being opened")
