"""Random bits inside kernels, as a pure function of a key and a position."""

import numpy as np

from timlet.kernels.runtime.language import inline
from timlet.randomness import GOLDEN, MIXING

_GOLDEN = np.uint64(GOLDEN)
_MULTIPLIERS = 0x7FEB352D, 0x846CA68B  # Wellons's "lowbias32" hash


@inline
def mixed(bits: np.uint64, count: int) -> np.uint64:
    """Word number `count` of the SplitMix64 stream that `bits` starts."""
    bits += np.uint64(count + 1) * _GOLDEN
    for shift, multiplier in MIXING:
        bits = (bits ^ bits >> np.uint64(shift)) * multiplier
    return bits ^ bits >> np.uint64(31)


@inline
def draw(key: np.uint64, index: int) -> np.uint32:
    """32 random bits. Unlike SplitMix64, this takes only multiplies that all vector units have."""
    bits = np.uint32(np.uint32(index) + np.uint32(key))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(16)) * np.uint32(_MULTIPLIERS[0]))
    bits = np.uint32(bits ^ np.uint32(key >> np.uint64(32)))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(15)) * np.uint32(_MULTIPLIERS[1]))
    return np.uint32(bits ^ bits >> np.uint32(16))
