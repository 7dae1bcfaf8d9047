"""NumPy's own files. Nothing in them is ever unpickled."""

import contextlib
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import Dataset, Split
from timlet.codec.options import DataSettings
from timlet.datasets import cache
from timlet.datasets.listing import files_in
from timlet.datasets.roles import from_named_arrays, role_of
from timlet.errors import TimletError, at
from timlet.support import mapped_files
from timlet.support.arrays import Samples
from timlet.support.mapped_files import NpyHeader

_BYTES_AT_ONCE = 16 << 20
_UNREADABLE = (
    ValueError, EOFError, MemoryError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError,
)  # fmt: skip


def read_npz(path: Path, options: DataSettings) -> Dataset:
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return from_named_arrays(path, archive.files, archive.__getitem__, options)


def read_npy(path: Path, options: DataSettings) -> Dataset:
    """Samples, with the labels in the file that `label` names, or in the one beside it: y_train.npy for x_train.npy."""
    x, role = _array(path), role_of(path.stem)
    if "label" in options.paths():
        beside = [Path(str(options.label)).expanduser()]
    elif options.label is not None:
        raise TimletError(f"{path}: an .npy file holds one array, so --label must name another .npy file")
    else:
        wanted = role._replace(part="labels") if role.part != "labels" else None
        beside = [file for file in files_in(path.parent, ".npy") if role_of(file.stem) == wanted and role.part]
    if len(beside) > 1:
        raise TimletError(
            f"{path}: both {beside[0].name} and {beside[1].name} could be its labels; choose with --label"
        )
    y = _array(beside[0]) if beside else None
    with at(f"{path} and {beside[0].name}" if beside else path):
        return Dataset(Split(x, y))


def read_folder(folder: Path, files: Sequence[Path], options: DataSettings) -> Dataset:
    by_name = {file.stem: file for file in files}
    with at(folder):
        return from_named_arrays(folder, list(by_name), lambda name: _array(by_name[name]), options)


def _array(path: Path) -> Samples:
    """A large array in Fortran order, as pandas gives them, is put in order once, so that samples can be read."""
    with _reading(path), path.open("rb") as file:
        shape, is_fortran, dtype, _ = header = NpyHeader.of(file)
        if not is_fortran or prod(shape) * dtype.itemsize <= mapped_files.BYTES_IN_MEMORY or dtype.kind not in "buif":
            return header.values(file, path)
        opened, whole_path = mapped_files.OpenBytes(file, path), path.resolve()
        state = cache.state_of([whole_path])
        return cache.cached(str(whole_path), state, shape, dtype, lambda: _from_columns(opened, header))


def _from_columns(file: mapped_files.OpenBytes, header: NpyHeader) -> Iterator[NDArray[Any]]:
    (count, *sample), size = header.shape, header.dtype.itemsize
    columns = header.start + np.arange(prod(sample)) * count * size
    rows = max(1, _BYTES_AT_ONCE // (len(columns) * size))
    for first in range(0, count, rows):
        part = np.empty((len(columns), min(rows, count - first)), header.dtype)
        yield file.read(columns + first * size, part).reshape(*sample[::-1], -1).T


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    with at(path):
        try:
            yield
        except _UNREADABLE as error:
            if "pickle" in str(error) or "Python objects" in str(error):
                raise TimletError("it holds Python objects, which timlet never unpickles; save plain arrays") from error
            raise TimletError(f"not a readable {path.suffix.lower()} file ({error})") from error
