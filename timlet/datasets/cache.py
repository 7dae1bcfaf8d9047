"""Arrays that are slow to make, kept on disk as .npy files and read from there a batch at a time."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike, NDArray

from timlet.errors import TimletError, at
from timlet.support.arrays import Samples
from timlet.support.bars import open_bar
from timlet.support.files import change_marks, patiently
from timlet.support.mapped_files import NpyHeader
from timlet.support.paths import cache_folder

_UNUSED_SECONDS = 30 * 24 * 3600
_ABANDONED_SECONDS = 3600


def folder() -> Path:
    return cache_folder("arrays")


def state_of(files: Iterable[str | Path]) -> str:
    """A digest that changes when a file is added, removed, renamed, replaced or written to."""
    digest = xxhash.xxh3_128()
    for file in files:
        with at(file):
            size, written, changed = change_marks(file)
        digest.update(os.fsencode(f"{file}\0{size} {written} {changed}\0"))
    return digest.hexdigest()


def cached(
    identity: str, state: str, shape: tuple[int, ...], dtype: DTypeLike, make: Callable[[], Iterable[NDArray[Any]]]
) -> Samples:
    """The array whose parts `make` gives in turn. One in a new `state` replaces the old one of the same `identity`."""
    prefix = xxhash.xxh3_128_hexdigest(os.fsencode(f"{identity} {shape} {np.dtype(dtype)}"))
    path = folder() / f"{prefix}-{state}.npy"
    with contextlib.suppress(OSError, ValueError, TimletError):  # it is missing or cut short, so it is made again
        array = _opened(path)
        path.touch()
        return array
    with contextlib.ExitStack() as cleanup:
        place = f"the cache {folder()}, which XDG_CACHE_HOME moves"
        with at(place):
            folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            _prune(prefix, path)
            handle, name = tempfile.mkstemp(".part", dir=folder())
            cleanup.callback(Path(name).unlink, missing_ok=True)
            file = cleanup.enter_context(os.fdopen(handle, "wb", buffering=0))
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        for part in make():
            with at(place):
                np.ascontiguousarray(part, dtype).tofile(file)
        with at(place):
            os.fsync(handle)
            file.close()
            with contextlib.suppress(PermissionError):  # on Windows, if another process has made it and is reading it
                patiently(Path(name).replace, path)
            return _opened(path)


def _opened(path: Path) -> Samples:
    with path.open("rb") as file:
        return NpyHeader.of(file).values(file, path)


def progress_bar(total: int, doing: str, unit: str) -> Any:
    """A bar for making such an array. It shows only on a terminal, and only if the work takes a while."""
    return open_bar(total=total, desc=doing, unit=unit, leave=False, disable=None, delay=0.5, dynamic_ncols=True)


def _prune(prefix: str, wanted: Path) -> None:
    """Remove older states of this array, and whatever has lain unused for long. Open files stay readable."""
    for ending, lifetime in ((".npy", _UNUSED_SECONDS), (".part", _ABANDONED_SECONDS)):
        for file in folder().glob(f"*{ending}"):
            with contextlib.suppress(FileNotFoundError, PermissionError):  # another process may prune or read it
                if (file.name.startswith(prefix) and file != wanted) or time.time() - file.stat().st_mtime > lifetime:
                    file.unlink()
