"""HDF5 files, such as Caffe's with `data` and `label`."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import Dataset, DataSettings
from timlet.codec.encoding import Schema
from timlet.datasets import cache
from timlet.datasets.arrays import from_named_arrays
from timlet.errors import TimletError, at
from timlet.io.untrusted_hdf5 import check_is_inside, datasets_among, hdf5_items
from timlet.support import mapped_files
from timlet.support.arrays import Samples
from timlet.support.messages import shape_text

_BYTES_AT_ONCE = 16 << 20
_BEST_COMPRESSION = 1100  # deflate's limit is 1,032


def read(path: Path, options: DataSettings, schema: Schema) -> Dataset:
    with at(path), hdf5_items(path) as items:
        datasets = datasets_among(items)
        return from_named_arrays(path, list(datasets), lambda name: _array(path, datasets[name]), options, schema)


def _array(path: Path, stored: h5py.Dataset) -> Samples:
    """An array's values. A large one stays in the file, or is cached if it is in chunks, which are slow to shuffle."""
    check_is_inside(stored)
    with at(stored.name.lstrip("/")):
        _check_is_all_here(path, stored)
        if stored.nbytes <= mapped_files.BYTES_IN_MEMORY or stored.dtype.kind not in "buif":
            return np.asarray(stored[()])
        if (offset := stored.id.get_offset()) is not None and stored.id.get_type() == h5py.h5t.py_create(stored.dtype):
            with path.open("rb") as file:
                return mapped_files.array_in(file, path, offset, stored.shape, stored.dtype)
        identity = f"{path.resolve()}:{stored.name}"
        return cache.cached(
            identity, cache.state_of([path.resolve()]), stored.shape, stored.dtype, lambda: _parts(stored)
        )


def _check_is_all_here(path: Path, stored: h5py.Dataset) -> None:
    if stored.shape is None:
        raise TimletError("it holds no values")
    stored_bytes = min(stored.id.get_storage_size(), path.stat().st_size)
    is_whole = stored_bytes > 0 or not stored.size
    if stored.chunks:
        chunks = prod(-(-extent // size) for extent, size in zip(stored.shape, stored.chunks, strict=True))
        is_whole = stored.id.get_num_chunks() >= chunks
    if not is_whole or stored.nbytes > max(mapped_files.BYTES_IN_MEMORY, _BEST_COMPRESSION * stored_bytes):
        raise TimletError(f"it claims {shape_text(stored.shape)} values, but the file doesn't hold them all")


def _parts(stored: h5py.Dataset) -> Iterator[NDArray[Any]]:
    row_bytes, chunk_rows = stored.nbytes // len(stored), (stored.chunks or [1])[0]
    rows = max(1, _BYTES_AT_ONCE // row_bytes)
    if chunk_rows * row_bytes <= 16 * _BYTES_AT_ONCE:  # whole chunks, so that none is unpacked twice
        rows = max(1, rows // chunk_rows) * chunk_rows
    with cache.progress_bar(len(stored), "Unpacking", "sample") as bar:
        for start in range(0, len(stored), rows):
            yield (part := stored[start : start + rows])
            bar.update(len(part))
