"""Make files and folders appear whole or not at all, and stay after a power cut."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_UNFINISHED = ".timlet-unfinished"


def write_synced(path: Path, chunks: Iterable[Any]) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    aside = _aside(path)
    try:
        write_synced(aside, [content])
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Give a folder to fill, which then takes the place of `path`.

    A rename can't replace a folder that has files, so the old one steps aside first. If the process dies just then,
    `committed` still finds it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    aside, previous = _aside(path), _previous(path)
    aside.mkdir()
    try:
        yield aside
        _sync_folder(aside)
        if path.exists():
            shutil.rmtree(previous, ignore_errors=True)
            path.rename(previous)
        aside.rename(path)
        _sync_folder(path.parent)
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        for leftover in (aside, previous):
            shutil.rmtree(leftover, ignore_errors=True)


def committed(path: Path) -> Path:
    """Where the folder that was last committed as `path` is."""
    return _previous(path) if not path.exists() and _previous(path).is_dir() else path


def remove_unfinished(folder: Path) -> None:
    """Delete what killed writers left. Only the folder's one writer may call this."""
    for leftover in folder.glob(f".*{_UNFINISHED}"):
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()


def _aside(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(6)}{_UNFINISHED}")


def _previous(path: Path) -> Path:
    return path.with_name(f".{path.name}.previous")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
