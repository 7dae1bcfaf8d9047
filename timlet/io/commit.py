"""Make files and folders appear and go whole or not at all, and stay so after a power cut."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from timlet.errors import TimletError
from timlet.support import system
from timlet.support.files import exchange, patiently, start_writeback, sync, with_any_length

_UNFINISHED = ".timlet-unfinished"
_BYTES_PER_WRITE = 1 << 18  # small arrays share a system call
_BYTES_PER_WRITEBACK = 4 << 20


def write_unsynced(path: Path, chunks: Iterable[Any]) -> None:
    """Write a file, and set the disk to work on each part while the next is made. That shortens the `sync`."""
    with path.open("wb", buffering=_BYTES_PER_WRITE) as file:
        started = written = 0
        for chunk in chunks:
            written += file.write(chunk)
            if written - started >= _BYTES_PER_WRITEBACK:
                start_writeback(file.fileno(), started, written)
                started = written
        file.flush()
        start_writeback(file.fileno(), started, written)


def make_folder(path: Path) -> None:
    """With its parents. Another process may be making it too."""
    if not path.exists():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)
    elif not path.is_dir():
        raise TimletError(f"the file {path} is in the way of its folder")


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Give a path to write, which then takes the place of `path`."""
    with _aside(path) as aside:
        yield aside
        sync(aside)
        patiently(aside.replace, path)
        sync(path.parent)


def replace_file(path: Path, content: bytes) -> None:
    with new_file(path) as aside:
        write_unsynced(aside, [content])


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Give a folder to fill with files, which then takes the place of `path`."""
    with _aside(path) as aside:
        aside.mkdir()
        yield aside
        for entry in (*aside.iterdir(), aside):
            sync(entry)
        if not path.exists():
            patiently(aside.rename, path)
        elif not exchange(aside, path):
            _replace_in_two_steps(aside, path)
        sync(path.parent)
        _delete(_previous(path))


def committed(path: Path) -> Path:
    """Where the folder that was last committed as `path` is."""
    return _previous(path) if not path.exists() and _previous(path).is_dir() else path


def remove_folder(path: Path) -> None:
    """It loses its name first, so that no kill can leave half of it there."""
    aside = _aside_name(path)
    path.rename(aside)
    _delete(aside)


def remove_unfinished(folder: Path) -> None:
    """Delete what killed writers left. Only the folder's one writer may call this."""
    for leftover in folder.glob(f".*{_UNFINISHED}"):
        _delete(leftover)


@contextlib.contextmanager
def _aside(path: Path) -> Iterator[Path]:
    """A free name beside `path`, under which nothing remains afterwards."""
    make_folder(path.parent)
    prefix = _aside_prefix(path)
    for name in os.listdir(path.parent):  # noqa: PTH208, as a Path for each of many entries would be slow
        if name.startswith(prefix) and name.endswith(_UNFINISHED) and _is_abandoned(path.with_name(name)):
            _delete(path.with_name(name))
    aside = _aside_name(path)
    try:
        yield aside
    finally:
        _delete(aside)


def _aside_prefix(path: Path) -> str:
    return f".{xxhash.xxh3_64_hexdigest(os.fsencode(path.name))}-"


def _aside_name(path: Path) -> Path:
    name = f"{_aside_prefix(path)}{os.getpid()}-{secrets.token_hex(4)}{_UNFINISHED}"
    return with_any_length(path.with_name(name))


def _is_abandoned(aside: Path) -> bool:
    """Whether the process that its name gives is gone."""
    pid = aside.name.split("-")[1]
    return not (pid.isdecimal() and system.is_running(int(pid)))


def _previous(path: Path) -> Path:
    return path.with_name(f".{path.name}.previous")


def _replace_in_two_steps(new: Path, path: Path) -> None:
    """A plain rename can't replace a folder that has files. Between the steps, `committed` finds the old one."""
    previous = _previous(path)
    if previous.exists():  # an earlier save could not delete it, and perhaps this one can't
        previous.rename(leftover := _aside_name(path))
        _delete(leftover)
    try:
        patiently(path.rename, previous)
        patiently(new.rename, path)
    finally:
        if not path.exists():
            previous.rename(path)


def _delete(path: Path) -> None:
    """What can't be deleted now is left for the next writer, and hides no earlier error."""
    with contextlib.suppress(OSError):
        if (path := with_any_length(path)).is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
