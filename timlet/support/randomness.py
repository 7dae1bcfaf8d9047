"""Random numbers as a pure function of a seed, a name and a position, so a resume needs no generator state.

The generator is SplitMix64 (Steele, Lea and Flood, 2014). NumPy's own methods may change between its versions.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
import xxhash
from numpy.typing import NDArray

GOLDEN = 0x9E3779B97F4A7C15
MIXING = (30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB))
_WORDS_AT_ONCE = 1 << 14  # which stay in the cache


def _key(seed: int, name: str, round_: int) -> int:
    return xxhash.xxh3_64_intdigest(f"{seed}/{round_}/{name}".encode())


def random_bits(count: int, seed: int, name: str, round_: int = 0, first: int = 0) -> NDArray[np.uint64]:
    """`count` words, all different, from position `first` of the stream."""
    positions = np.arange(first + 1, first + count + 1, dtype=np.uint64)
    return mixed(positions * np.uint64(GOLDEN) + np.uint64(_key(seed, name, round_)))


def mixed(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each word another, which looks random. Different words stay different."""
    result = bits.copy()
    for start in range(0, len(result), _WORDS_AT_ONCE):
        block = result[start : start + _WORDS_AT_ONCE]
        for shift, multiplier in MIXING:
            block ^= block >> np.uint64(shift)
            block *= multiplier
        block ^= block >> np.uint64(31)
    return result


def uniform(count: int, seed: int, name: str, round_: int = 0, first: int = 0) -> NDArray[np.float64]:
    """Values in [-1, 1)."""
    return (random_bits(count, seed, name, round_, first) >> np.uint64(11)) * 2.0**-52 - 1


def normal(count: int, seed: int, name: str, first: int = 0) -> NDArray[np.float64]:
    """Bell-shaped values of variance 1, none beyond 6. Each is a sum of twelve uniform ones, which needs no libm."""
    total = np.zeros(count)
    for round_ in range(12):
        total += uniform(count, seed, name, round_, first)
    return total / 2


def permutation(count: int, seed: int, name: str, round_: int) -> NDArray[np.intp]:
    return np.argsort(random_bits(count, seed, name, round_))  # no ties, so any sort gives the same order


@dataclass(frozen=True)
class Draws:
    """A layer's random numbers. `clock` holds the step, and the position in its batch of this pass's first sample."""

    seed: int
    name: str
    clock: NDArray[np.int64]

    @property
    def key(self) -> int:
        return _key(self.seed, self.name, 0) >> 1

    def uniform(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Values in [0, 1) for a batch of this shape. Every pass of one step gets the same."""
        step, first_sample = self.clock.tolist()
        bits = random_bits(prod(shape), self.seed, f"{self.name}/draws", step, first_sample * prod(shape[1:]))
        return ((bits >> np.uint64(40)) * 2.0**-24).astype(np.float32).reshape(shape)
