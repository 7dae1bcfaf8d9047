"""Hashes of samples' values. The same numbers give the same hash in an array of any dtype and in a table."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from timlet.codec.splits.pool import Hashes
from timlet.support.arrays import Samples, chunks
from timlet.support.randomness import mixed, random_bits
from timlet.support.threads import map_in_threads

_ROWS_AT_ONCE = 1 << 16  # which stay in the cache


@lru_cache(maxsize=4)
def _factors(count: int) -> NDArray[np.uint32]:
    return random_bits(count, 0, "content").astype(np.uint32) | np.uint32(1)


def _bits(values: NDArray[Any]) -> NDArray[np.uint32]:
    """As float32. The sum makes -0 into 0."""
    with np.errstate(over="ignore"):
        return np.add(values, np.float32(0), dtype=np.float32, order="C").view(np.uint32)


def hash_samples(x: Samples) -> Hashes:
    from timlet.kernels.passes.loading import take_fingerprints  # loads LLVM, which building a network doesn't need
    from timlet.kernels.runtime.program import as_function

    sums, factors = np.zeros(len(x), np.uint64), _factors(prod(x.shape[1:]))
    for start, chunk in chunks(x):
        bits = _bits(chunk)  # named, since a call holds only its address
        as_function(take_fingerprints(bits, factors, sums[start : start + len(chunk)]))()
    return mixed(sums)


def hash_columns(columns: Sequence[NDArray[Any]]) -> Hashes:
    """Of the rows that these columns of numbers make."""
    sums = np.zeros(len(columns[0]), np.uint64)

    def hash_block(start: int) -> None:
        rows = slice(start, start + _ROWS_AT_ONCE)
        for values, factor in zip(columns, _factors(len(columns)), strict=True):
            sums[rows] += np.multiply(_bits(values[rows]), factor, dtype=np.uint64)
        sums[rows] = mixed(sums[rows])

    map_in_threads(hash_block, range(0, len(sums), _ROWS_AT_ONCE))
    return sums


def hash_names(names: Iterable[str]) -> Hashes:
    return np.array([xxhash.xxh3_64_intdigest(name.encode(errors="replace")) for name in names], np.uint64)
