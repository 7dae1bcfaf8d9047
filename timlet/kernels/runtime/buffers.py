"""Memory as kernels need it, and the offset tables that address it."""

from itertools import pairwise
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from timlet.errors import TimletError
from timlet.kernels.runtime.language import inline
from timlet.support import system

CACHE_LINE = 64
_SLACK = 64  # kernels load whole vectors, also at the end of an array
_LEAST_BYTES_MAPPED = 1 << 17  # the C library would recycle a freed block, and clear all of it


class Scratch(Protocol):
    """What hands out memory of which each thread has its own copy. The recorder does."""

    def transient(self, *shape: int) -> NDArray[Any]: ...


def buffer(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line and can be read one vector past their end."""
    size = prod(shape) * np.dtype(dtype).itemsize
    padded = size + CACHE_LINE + _SLACK
    raw = np.zeros(padded, np.uint8) if padded < _LEAST_BYTES_MAPPED else system.allocate_pages(padded)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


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
