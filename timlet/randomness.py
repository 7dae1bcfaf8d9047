"""Random numbers as a pure function of a seed, a name and a position, so a resume needs no generator state.

The generator is SplitMix64 (Steele, Lea and Flood, 2014). NumPy's own methods may change between its versions.
"""

import numpy as np
import xxhash
from numpy.typing import NDArray


def random_bits(count: int, seed: int, name: str, round_: int = 0) -> NDArray[np.uint64]:
    """`count` words, all different."""
    key = xxhash.xxh3_64_intdigest(f"{seed}/{round_}/{name}".encode())
    bits = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return bits ^ bits >> np.uint64(31)


def uniform(count: int, seed: int, name: str) -> NDArray[np.float64]:
    """Values in [-1, 1)."""
    return (random_bits(count, seed, name) >> np.uint64(11)) * 2.0**-52 - 1


def permutation(count: int, seed: int, name: str, round_: int) -> NDArray[np.intp]:
    return np.argsort(random_bits(count, seed, name, round_))  # no ties, so any sort gives the same order
