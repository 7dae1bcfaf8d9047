"""Arrays that lie in files, such as .npy files and `np.memmap`, read through system calls.

To touch a mapping whose file has shrunk kills the process, and a file can shrink at any moment. A call only fails.
"""

import functools
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError, at
from timlet.support import files, system
from timlet.support.arrays import Positions, Rows, Samples

BYTES_IN_MEMORY = 64 << 20  # a smaller array is read at once
_LONGEST_SPAN = 16 << 20  # bytes that are read at once, to pick most of their samples
_GAPS_COPIED = 2048  # bytes between the values of one sample, besides three times its own
_SHRANK = "the file was cut short, or became unreadable, while timlet was reading it"

_RUNS_IN_CALL = 1024  # IOV_MAX
_BYTES_IN_CALL = 1 << 30  # a call moves under 2 GiB


def array_in(file: BinaryIO, path: Path, start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Samples:
    """The values from `start` on, in C order. Many numbers stay in the file, which is kept open under any name."""
    opened = OpenBytes(file, path)
    if prod(shape) * dtype.itemsize <= BYTES_IN_MEMORY or dtype.kind not in "buif":
        return opened.read(np.array([start]), np.empty((1, *shape), dtype))[0, ...]
    mapping = _rows_of(np.memmap(file, dtype, "r", start, shape), str(path)) if is_available() else None
    row_bytes = prod(shape[1:]) * dtype.itemsize

    def read_run(first: int, count: int) -> NDArray[Any]:
        run = np.empty((count, *shape[1:]), dtype)
        opened.read(np.array([start + first * row_bytes]), run[None])
        return run

    def read(chosen: Positions) -> NDArray[Any]:
        """Neighbours are quickest to read from the file, and scattered samples to copy from the mapping in one call."""
        if isinstance(chosen, slice) and (rows := range(shape[0])[chosen]).step == 1:
            return read_run(rows.start, len(rows))
        numbers = _numbers(chosen, shape[0])
        if len(numbers):
            first, span = int(numbers.min()), int(np.ptp(numbers)) + 1
            if span <= 2 * len(numbers) and span * row_bytes <= _LONGEST_SPAN:
                return read_run(first, span)[numbers - first]
        if mapping is not None:
            return mapping[numbers]
        return opened.read(start + numbers * row_bytes, np.empty((len(numbers), *shape[1:]), dtype))

    return FileRows(shape[0], read, opened.descriptor, start)


class FileRows(Rows):
    """Samples that lie back to back from `start` on, in a file that stays open for as long as they live."""

    def __init__(self, count: int, read: Callable[[Positions], NDArray[Any]], descriptor: int, start: int) -> None:
        super().__init__(count, read, is_in_file=True)
        self.descriptor, self.start = descriptor, start


class OpenBytes:
    """A file that stays open for as long as this object lives."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._path, self.descriptor = path, os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)

    def read(self, starts: NDArray[np.int64], into: NDArray[Any]) -> NDArray[Any]:
        """Fill each row of a contiguous array from its start in the file."""
        rows = into.reshape(len(starts), prod(into.shape[1:])).view(np.uint8)
        with at(self._path):
            for row, start in zip(rows, starts.tolist(), strict=True):
                done = 0
                while done < len(row):
                    if not (more := files.read_at(self.descriptor, row[done:].data, start + done)):
                        raise TimletError(_SHRANK)
                    done += more
        return into


def guard_mapping(values: Any) -> Samples:
    """An `np.memmap`, or a view of one, as samples that the system copies out of it. Anything else stays as it is.

    So does a large array whose samples lie scattered, as in Fortran order, which would be copied value by value.
    """
    if not isinstance(values, np.ndarray) or values.base is None or not (name := _file_of(values)):
        return values
    if not (values.ndim and values.size and is_available()):
        return values
    if values.nbytes <= BYTES_IN_MEMORY or values.dtype.kind not in "buif":
        axes = np.argsort([-abs(stride) for stride in values.strides], kind="stable")
        return _rows_of(values.transpose(axes), name)[:].transpose(np.argsort(axes))
    low, high = np.lib.array_utils.byte_bounds(values[:1])
    return _rows_of(values, name) if high - low <= 4 * values[:1].nbytes + _GAPS_COPIED else values


def _rows_of(mapped: NDArray[Any], name: str) -> Rows:
    """Each sample is copied from its lowest address to its highest."""
    array = np.asarray(mapped)
    low, high = np.lib.array_utils.byte_bounds(array[:1])
    is_dense = array[:1].flags.c_contiguous

    def read(chosen: Positions) -> NDArray[Any]:
        addresses = low + _numbers(chosen, len(array)) * array.strides[0]
        shape = len(addresses), *array.shape[1:]
        if not len(addresses):
            return np.empty(shape, array.dtype)
        copy = np.empty(shape, array.dtype) if is_dense else np.empty((len(addresses), high - low), np.uint8)
        is_one_run = isinstance(chosen, slice) and chosen.step in (None, 1) and array.strides[0] == high - low
        if not _copy_rows(addresses[:1] if is_one_run else addresses, copy):
            raise TimletError(f"{name}: {_SHRANK}")
        if is_dense:
            return copy
        return np.ndarray(shape, array.dtype, copy, array.ctypes.data - low, (high - low, *array.strides[1:]))

    return Rows(len(array), read, is_in_file=True)


def _numbers(chosen: Positions, count: int) -> NDArray[np.int64]:
    if isinstance(chosen, slice):
        return np.arange(*chosen.indices(count), dtype=np.int64)
    numbers = chosen.astype(np.int64, casting="same_kind", copy=False) if chosen.size else np.empty(0, np.int64)
    if not numbers.size or numbers.view(np.uint64).max() < count:
        return numbers
    if not -count <= numbers.min() <= numbers.max() < count:
        raise IndexError(f"there are only {count} samples")
    return numbers % count


def _file_of(array: NDArray[Any]) -> str | None:
    """What to call the file behind an array, if there is one."""
    if type(array.base) is np.ndarray and array.base.base is None:  # a plain slice, as in many a small `predict`
        return None
    owner: Any = array
    name = None
    while isinstance(owner, np.ndarray | memoryview):
        name = getattr(owner, "filename", None) or name
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return str(name or "the mapped array") if isinstance(owner, mmap.mmap) else None


class NpyHeader(NamedTuple):
    """The header of a .npy file, and the offset at which its values start."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    start: int

    @classmethod
    def of(cls, file: BinaryIO) -> Self:
        """Checked against the file's size. One that makes no sense raises as it does in NumPy."""
        npy = np.lib.format
        # Version 3 differs from 2 only in the spelling of fields' names, and an array of numbers has none.
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        header = cls(*read(file), file.tell())
        if header.dtype.hasobject:
            raise TimletError("it holds Python objects, which timlet never unpickles; save plain arrays")
        if min(header.shape, default=0) < 0 or not header.dtype.itemsize:
            raise ValueError("its shape or its type is impossible")
        if header.start + prod(header.shape) * header.dtype.itemsize > os.fstat(file.fileno()).st_size:
            raise TimletError("it is cut short: its header promises more values than follow")
        return header

    def values(self, file: BinaryIO, path: Path) -> Samples:
        """As `array_in`. In Fortran order no sample lies in one piece, so those are all read at once."""
        if self.is_fortran and self.shape:
            return array_in(file, path, self.start, self.shape[::-1], self.dtype)[:].T
        return array_in(file, path, self.start, self.shape, self.dtype)


@functools.cache
def is_available() -> bool:
    """Whether the system can copy out of a mapping. Only Linux has the call, and a sandbox may forbid it."""
    probe = np.zeros((2, 1), np.uint8)
    try:
        return sys.platform == "linux" and _copy_rows(np.array([probe.ctypes.data]), probe[1:])
    except (AttributeError, OSError):
        return False


def _copy_rows(addresses: NDArray[np.int64], into: NDArray[Any]) -> bool:
    """Fill each row of a contiguous array from an address. False if some of that memory has no file behind it."""
    target, size = into.ctypes.data, into.nbytes // len(addresses)
    if size > _BYTES_IN_CALL:
        return all(
            _copy_rows(np.array([address + done]), row[done : done + _BYTES_IN_CALL])
            for address, row in zip(addresses, into.reshape(len(addresses), -1).view(np.uint8), strict=True)
            for done in range(0, size, _BYTES_IN_CALL)
        )
    most = min(_RUNS_IN_CALL, _BYTES_IN_CALL // size)
    for first in range(0, len(addresses), most):
        if not system.copy_memory(addresses[first : first + most], size, target + first * size):
            return False
    return True
