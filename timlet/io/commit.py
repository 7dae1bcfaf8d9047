"""Make files and folders appear and go whole or not at all, and stay so after a power cut."""

import contextlib
import ctypes
import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from timlet.errors import TimletError

_UNFINISHED = ".timlet-unfinished"
_BYTES_PER_WRITE = 1 << 18  # small arrays share a system call
_BYTES_PER_WRITEBACK = 4 << 20
_CANT_SYNC_FOLDERS = (
    errno.EINVAL,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
    errno.EBADF,
    errno.EACCES,
    errno.EPERM,
)
_CURRENT_FOLDER, _RENAME_EXCHANGE = -100, 2  # from Linux's headers
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)


def write_unsynced(path: Path, chunks: Iterable[Any]) -> None:
    """Write a file, and set the disk to work on each part while the next is made. That shortens the `sync`."""
    with path.open("wb", buffering=_BYTES_PER_WRITE) as file:
        started = written = 0
        for chunk in chunks:
            written += file.write(chunk)
            if written - started >= _BYTES_PER_WRITEBACK:
                _start_writeback(file.fileno(), started, written)
                started = written
        file.flush()
        _start_writeback(file.fileno(), started, written)


def sync(path: Path) -> None:
    """Wait until a file, or the names in a folder, are on the disk. Some file systems have no way to sync a folder."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANT_SYNC_FOLDERS or not path.is_dir():
            raise


def make_folder(path: Path) -> None:
    if not path.is_dir():
        if path.exists():
            raise TimletError(f"the file {path} is in the way of its folder")
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Give a path to write, which then takes the place of `path`."""
    with _aside(path) as aside:
        yield aside
        sync(aside)
        aside.replace(path)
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
            aside.rename(path)
        elif not _exchange(aside, path):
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
    return path.with_name(f"{_aside_prefix(path)}{os.getpid()}-{secrets.token_hex(4)}{_UNFINISHED}")


def _is_abandoned(aside: Path) -> bool:
    """Whether the process that its name gives is gone."""
    try:
        os.kill(int(aside.name.split("-")[1]), 0)  # signal 0 only asks
    except PermissionError:
        return False
    except (ProcessLookupError, ValueError, OverflowError):
        return True
    return False


def _previous(path: Path) -> Path:
    return path.with_name(f".{path.name}.previous")


def _exchange(a: Path, b: Path) -> bool:
    """Swap two names in one step, where the system and the file system can."""
    places = _CURRENT_FOLDER, os.fsencode(a), _CURRENT_FOLDER, os.fsencode(b)
    return _renameat2 is not None and _renameat2(*places, _RENAME_EXCHANGE) == 0


def _replace_in_two_steps(new: Path, path: Path) -> None:
    """A plain rename can't replace a folder that has files. Between the steps, `committed` finds the old one."""
    previous = _previous(path)
    _delete(previous)
    try:
        path.rename(previous)
        new.rename(path)
    finally:
        if not path.exists():
            previous.rename(path)


def _start_writeback(descriptor: int, start: int, end: int) -> None:
    if hasattr(os, "posix_fadvise"):  # pages that aren't on the disk yet are sent there, and stay in the cache
        os.posix_fadvise(descriptor, start, end - start, os.POSIX_FADV_DONTNEED)


def _delete(path: Path) -> None:
    """What can't be deleted now is left for the next writer, and hides no earlier error."""
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
