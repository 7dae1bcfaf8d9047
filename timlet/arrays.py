"""Checks and conversions of the user's arrays."""

import sys
from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from timlet.errors import TimletError

_VALUES_AT_ONCE = 1 << 16


def as_numbers(values: ArrayLike, what: str) -> NDArray[Any]:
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
    return ((start, array[start : start + rows]) for start in range(0, len(array), rows))


def digest_of(arrays: Iterable[NDArray[Any]]) -> str:
    """A hash of the values as float32, so the dtype that they are stored in doesn't matter."""
    digest = xxhash.xxh3_64()
    for array in arrays:
        for _, chunk in chunks(array):
            digest.update(np.ascontiguousarray(chunk, "<f4").data)
    return digest.hexdigest()
