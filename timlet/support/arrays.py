"""The user's arrays: checks, conversions, and `Rows`, which leaves samples where they are until they are read."""

import sys
from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import ArrayLike, DTypeLike, NDArray

from timlet.errors import TimletError
from timlet.support.threads import thread_count

Positions: TypeAlias = slice | NDArray[np.intp]
Samples: TypeAlias = Any  # an array, or `Rows`, which stands in for one


_VALUES_AT_ONCE = 1 << 17
_CHUNKS_AHEAD = 4
_FEW_TO_COUNT = 6  # a pass for each is then quicker than `np.bincount`


def is_masked(values: object) -> bool:
    return "numpy.ma" in sys.modules and isinstance(values, np.ma.MaskedArray) and bool(np.ma.is_masked(values))


def check_unmasked(values: object, what: str) -> None:
    """A plain array would show what lies under the mask."""
    if is_masked(values):
        raise TimletError(f"some values of {what} are masked; fill them, or leave those samples out")


def as_numbers(values: ArrayLike, what: str) -> NDArray[Any]:
    check_unmasked(values, what)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise TimletError(f"{what} are not all of one shape") from error
    if array.dtype.kind not in "buif":
        found = "text" if array.dtype.kind in "SU" else f"of type {array.dtype}"
        raise TimletError(f"{what} must be an array of numbers, but they are {found}")
    return array


def shortest(value: Any) -> float:
    """A float32 as a person would write it: 1e-05, not 9.99999974e-06."""
    return float(str(np.float32(value)))


def is_frame(source: object) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def rows_at_once(array: NDArray[Any]) -> int:
    return max(1, _VALUES_AT_ONCE // max(1, prod(array.shape[1:])))


def chunks(array: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Runs of rows, each with its start, small enough that a converted copy stays in the cache."""
    rows = rows_at_once(array)
    if is_in_file(array) and thread_count() > 1 and len(array) > rows * _CHUNKS_AHEAD:
        return _chunks_read_ahead(array, rows)
    return ((start, array[start : start + rows]) for start in range(0, len(array), rows))


def _chunks_read_ahead(samples: Samples, rows: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Another thread reads the next few chunks while these are in use."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    span = rows * _CHUNKS_AHEAD
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(samples.__getitem__, slice(0, span))
        for first in range(0, len(samples), span):
            values = coming.result()
            coming = reader.submit(samples.__getitem__, slice(first + span, first + 2 * span))
            yield from ((first + start, values[start : start + rows]) for start in range(0, len(values), rows))


def is_in_file(samples: Samples) -> bool:
    return isinstance(samples, Rows) and samples.is_in_file


def count_each(numbers: NDArray[Any], limit: int) -> NDArray[np.intp]:
    """How often each whole number from 0 to below `limit` is there."""
    if limit > _FEW_TO_COUNT:
        return np.bincount(numbers, minlength=limit)
    return np.array([np.count_nonzero(numbers == number) for number in range(limit)], np.intp)


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """In order. For many whole numbers, this is several times quicker than `np.unique`."""
    if values.dtype.kind == "i" and len(values) and values.min() >= 0 and (last := int(values.max())) < len(values):
        return np.flatnonzero(count_each(values, last + 1)).astype(values.dtype)
    if (values[1:] > values[:-1]).all():
        return values
    ordered = np.sort(values)
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    return ordered if is_new.all() else ordered[is_new]


def are_among(values: NDArray[Any], others: NDArray[Any]) -> NDArray[np.bool_]:
    """As `np.isin`, which takes a second for a million hashes."""
    ordered = np.sort(others)
    if not len(ordered):
        return np.zeros(values.shape, bool)
    found: NDArray[np.bool_] = ordered.take(ordered.searchsorted(values), mode="clip") == values
    return found


def digest_of(arrays: Iterable[Samples]) -> str:
    """A hash of the values as float32, so the dtype that they are stored in doesn't matter."""
    digest = xxhash.xxh3_64()
    for array in arrays:
        for _, chunk in chunks(array):
            digest.update(np.ascontiguousarray(chunk, "<f4").data)
    return digest.hexdigest()


class Rows:
    """Like a read-only array: a slice or an array of positions gives a real one.

    If it `is_in_file`, to `read` is only to copy, which any thread may do at any time.
    """

    def __init__(self, count: int, read: Callable[[Positions], NDArray[Any]], is_in_file: bool = False) -> None:
        first = read(slice(0, 1))
        self._read, self.is_in_file = read, is_in_file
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


class SelectedRows(Rows):
    """Some of the `samples`. Whoever can read those directly needs only the `positions`."""

    def __init__(self, samples: Samples, positions: NDArray[np.intp]) -> None:
        super().__init__(len(positions), lambda chosen: samples[positions[chosen]], is_in_file(samples))
        self.samples, self.positions = samples, positions


def select_rows(samples: Samples, positions: NDArray[np.intp]) -> Rows:
    """`samples[positions]`, without a copy."""
    if isinstance(samples, SelectedRows):
        return SelectedRows(samples.samples, samples.positions[positions])
    return SelectedRows(samples, positions)


def map_rows(samples: Samples, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Rows:
    """`change(samples)`, made a batch at a time."""
    return Rows(len(samples), lambda chosen: change(samples[chosen]))


def reshape_samples(samples: Samples, shape: tuple[int, ...]) -> Samples:
    """With each sample in this shape, and without a copy."""
    if samples.shape[1:] == shape:
        return samples
    if isinstance(samples, np.ndarray) and samples.flags.c_contiguous:
        return samples.reshape(len(samples), *shape)
    return map_rows(samples, lambda batch: batch.reshape(len(batch), *shape))
