"""A log's values between its rows, with the frequencies taken out that a lower rate can't hold."""

from functools import cache
from math import ceil

import numpy as np
from numpy.typing import NDArray

from timlet.support.trigonometry import cosine_of_turns, sine_of_turns

_LOBES = 10  # of the kernel, on each side
_POINTS = 4096  # of its table, in each lobe


def values_at(
    values: NDArray[np.float32], places: NDArray[np.float64], edges: NDArray[np.intp], stride: float
) -> NDArray[np.float32]:
    """The (rows, channels) `values` at these `places`, which are `stride` rows apart, by a windowed sinc.

    No row counts across one of the `edges`: there the last one repeats. Audio resamplers would take silence instead,
    which a sensor at rest doesn't read.
    """
    rows, width, kernel = places.astype(np.intp), max(stride, 1), _kernel()
    piece = np.searchsorted(edges, rows, "right")
    first, last, fractions = edges[piece - 1], edges[piece] - 1, places - rows
    sums, total = np.zeros((len(places), values.shape[1])), np.zeros(len(places))
    reach = ceil(_LOBES * width)
    for offset in range(1 - reach, reach + 1):
        distances = np.rint(np.abs(offset - fractions) * (_POINTS / width)).astype(np.intp)
        weights = kernel.take(distances, mode="clip")
        sums += weights[:, None] * values[np.clip(rows + offset, first, last)]
        total += weights
    return (sums / total[:, None]).astype(np.float32)


@cache
def _kernel() -> NDArray[np.float64]:
    """One side of a sinc under a Hann window, down to the 0 at its end."""
    points = np.arange(1, _LOBES * _POINTS + 1)
    sinc = sine_of_turns(points, 2 * _POINTS) / (points * (np.pi / _POINTS))
    return np.append(1, sinc * (1 + cosine_of_turns(points, 2 * _LOBES * _POINTS)) / 2)
