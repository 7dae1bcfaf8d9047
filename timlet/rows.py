"""Samples that stay in their file, or in their own form, until some of them are asked for."""

from collections.abc import Callable
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Positions: TypeAlias = slice | NDArray[np.intp]
Samples: TypeAlias = Any  # an array, or `Rows`, which stands in for one


class Rows:
    """Like a read-only array: a slice or an array of positions gives a real one."""

    def __init__(self, count: int, read: Callable[[Positions], NDArray[Any]]) -> None:
        first = read(slice(0, 1))
        self._read = read
        self.shape, self.dtype = (count, *first.shape[1:]), first.dtype
        self.ndim, self.size = len(self.shape), prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray[Any]:
        if isinstance(key, slice):
            return self._read(key)
        if isinstance(key, tuple):
            return self[key[0]][(slice(None),) * (isinstance(key[0], slice) or np.ndim(key[0]) > 0) + key[1:]]
        positions = np.asarray(key)
        if positions.ndim == 0:
            return self._read(positions[None])[0]
        return self._read(np.flatnonzero(positions) if positions.dtype == bool else positions)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain array, since an open file can't travel."""
        return np.asarray, (self[:],)

    def __repr__(self) -> str:
        return f"<Rows {self.shape} of {self.dtype}>"


def taken(samples: Samples, positions: NDArray[np.intp]) -> Rows:
    """`samples[positions]`, without a copy."""
    return Rows(len(positions), lambda chosen: samples[positions[chosen]])


def mapped(samples: Samples, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Rows:
    """`change(samples)`, made a batch at a time."""
    return Rows(len(samples), lambda chosen: change(samples[chosen]))


def reshaped(samples: Samples, shape: tuple[int, ...]) -> Samples:
    """With each sample in this shape, and without a copy."""
    if samples.shape[1:] == shape:
        return samples
    if isinstance(samples, np.ndarray) and samples.flags.c_contiguous:
        return samples.reshape(len(samples), *shape)
    return mapped(samples, lambda batch: batch.reshape(len(batch), *shape))
