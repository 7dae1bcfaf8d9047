"""Memory as kernels need it, and the offset tables that address it."""

import contextlib
import mmap
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from timlet.errors import TimletError
from timlet.kernels.runtime.language import inline

CACHE_LINE = 64
_SLACK = 64  # kernels load whole vectors, also at the end of an array
_LEAST_BYTES_MAPPED = 1 << 17
_LEAST_BYTES_IN_HUGE_PAGES = 1 << 22  # as in NumPy


def buffer(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line and can be read one vector past their end."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = _zeros(size + CACHE_LINE + _SLACK)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def _zeros(size: int) -> NDArray[np.uint8]:
    """Large ones come straight from the system, so they cost nothing until touched, and go back when dropped.

    The C library would recycle a freed block, and clear all of it.
    """
    if size < _LEAST_BYTES_MAPPED:
        return np.zeros(size, np.uint8)
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"unable to allocate {size:,} bytes") from error
    if size >= _LEAST_BYTES_IN_HUGE_PAGES and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # the system has none
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def constant(values: ArrayLike, *shape: int) -> NDArray[np.float32]:
    filled = buffer(*shape)
    filled[...] = values
    return filled


def uncrowded(width: int) -> int:
    """A length for rows of `width` values: whole cache lines, and an odd number of them unless they are few.

    Rows that lie a large power of two apart would all fall into the same few cache sets.
    """
    return 16 * (-(-width // 16) | (width > 64))


def by_pixel(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(-1, array.shape[-1])


def offsets(*axes: tuple[int, int]) -> NDArray[np.int32]:
    """The flat offsets of a grid that is given as (count, stride) for each axis, the last axis fastest."""
    table = np.zeros(1, np.int64)
    for count, stride in axes:
        table = np.add.outer(table, np.arange(count) * stride).ravel()
    if table[-1] > np.iinfo(np.int32).max:
        raise TimletError("a batch of one feature map would have over 2^31 values; use a smaller batch")
    return table.astype(np.int32)


@inline
def ceil_div(total: int, size: int) -> int:
    return -(-total // size)


def blocks(total: int, size: int) -> list[slice]:
    """`range(total)` cut into slices of `size`; the last may be shorter."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def cut(count: int, pieces: int) -> list[slice]:
    """Pieces that differ by at most one, the larger first. The last ones may be empty."""
    size, larger = divmod(count, pieces)
    return [slice(*ends) for ends in pairwise(piece * size + min(piece, larger) for piece in range(pieces + 1))]
