"""Take chosen samples out of a data set, as float32, and tell whether they have changed."""

from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.runtime.language import ArrayType, Floats, Kernel, Words, inline, kernel

_Bits: TypeAlias = Annotated[NDArray[np.uint32], ArrayType(np.uint32, 1)]
_Fingerprints: TypeAlias = Annotated[NDArray[np.uint64], ArrayType(np.uint64, 1)]


def _taker(dtype: type[np.generic]) -> Kernel[...]:
    def take(x: Any, rows: Words, batch: Floats) -> None:
        size = len(batch) // len(rows)
        for sample, row in enumerate(rows):
            source, target = x[row * size :], batch[sample * size :]
            for i in range(size):
                target[i] = source[i]

    take.__annotations__["x"] = Annotated[Any, ArrayType(dtype, 1)]
    return Kernel(take, f"take_{dtype.__name__}")


TAKERS: dict[np.dtype[Any], Kernel[...]] = {np.dtype(dtype): _taker(dtype) for dtype in (np.uint8, np.float32)}


@inline
def _fingerprint(values: _Bits, keys: _Bits) -> np.uint64:
    """A multilinear hash. With random keys it notices any one changed value, and misses several once in 2**32."""
    total = np.uint64(0)
    for i in range(len(keys)):
        total += np.uint64(values[i]) * np.uint64(keys[i])
    return total


@kernel
def take_fingerprints(batch: _Bits, keys: _Bits, fingerprints: _Fingerprints) -> None:
    for sample in range(len(fingerprints)):
        fingerprints[sample] = _fingerprint(batch[sample * len(keys) :], keys)


@kernel
def compare_fingerprints(batch: _Bits, keys: _Bits, rows: Words, fingerprints: _Fingerprints, changed: Words) -> None:
    """Leaves the number of a row that differs in `changed`."""
    for sample, row in enumerate(rows):
        if _fingerprint(batch[sample * len(keys) :], keys) != fingerprints[row]:
            changed[0] = row
