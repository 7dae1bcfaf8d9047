"""The tables of the feature layers. They are worked out without libm, so they have the same bits everywhere."""

import math
from decimal import Context, Decimal, localcontext

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.operands import Mixing
from timlet.support.trigonometry import cosine_of_turns, sine_of_turns

_MEL_BREAK = 700  # Hz, in HTK's scale: mel = 2595 log10(1 + f / 700)


def hann_window(length: int) -> NDArray[np.float32]:
    """The periodic form."""
    return (0.5 - 0.5 * cosine_of_turns(np.arange(length), length)).astype(np.float32)


def bit_reversed(count: int) -> NDArray[np.int32]:
    """The numbers below a power of two, each with its bits in the opposite order."""
    order = np.zeros(1, np.int32)
    while len(order) < count:
        order = np.concatenate([2 * order, 2 * order + 1])
    return order


def twiddles(points: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The cosine and the sine of 2 pi k / points, for each bin k of a real transform."""
    bins = np.arange(points // 2 + 1)
    return cosine_of_turns(bins, points).astype(np.float32), sine_of_turns(bins, points).astype(np.float32)


def mel_triangles(bands: int, points: int, sample_rate: float, low: float, high: float) -> Mixing:
    """Triangles of height 1, whose corners are evenly spaced in mel from `low` to `high` Hz."""
    with localcontext(Context(prec=30)):
        first, last = Decimal(low) + _MEL_BREAK, Decimal(high) + _MEL_BREAK
        step = (last / first).ln() / (bands + 1)
        inner = [float(first * (step * corner).exp() - _MEL_BREAK) for corner in range(1, bands + 1)]
    corners = np.array([low, *inner, high])[:, None]
    frequencies = np.arange(points // 2 + 1) * (sample_rate / points)
    rising = (frequencies - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - frequencies) / (corners[2:] - corners[1:-1])
    weights = np.minimum(rising, falling).clip(0).astype(np.float32)
    starts = (weights > 0).argmax(1)
    return Mixing(weights, np.stack([starts, starts + (weights > 0).sum(1)], 1).astype(np.int32))


def cosine_transform(coefficients: int, bands: int) -> Mixing:
    """The first rows of the orthonormal DCT-II."""
    weights = cosine_of_turns(np.outer(np.arange(coefficients), 2 * np.arange(bands) + 1), 4 * bands)
    weights[0] *= math.sqrt(1 / bands)
    weights[1:] *= math.sqrt(2 / bands)
    return Mixing(weights.astype(np.float32), np.tile(np.array([0, bands], np.int32), (coefficients, 1)))
