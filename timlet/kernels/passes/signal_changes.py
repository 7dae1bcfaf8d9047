"""Augment signals in place. As in loading.py, each change is a pure function of a key, the epoch and a position."""

import numpy as np

from timlet.kernels.passes.loading import below, sample_key
from timlet.kernels.runtime.language import Floats, Matrix, Words, inline, kernel, single
from timlet.kernels.runtime.scalars import exp, mixed, sqrt
from timlet.kernels.runtime.vectors import dot

_NEPERS_IN_DECIBEL = single(0.11512925464970229)  # ln(10) / 20
_STEPS = 1 << 24  # that a float32 can count
_NOISY_FIFTHS = 4  # the other samples stay clean, as some will be in use
# Each change has its own number among a sample's draws. loading.py takes the first eight.
_GAIN, _IS_NOISY, _EXCERPT, _RATIO, _AXIS = range(8, 13)


@inline
def _between(key: np.uint64, which: int, low: float, high: float) -> float:
    return low + (high - low) * (single(below(key, which, _STEPS)) / single(_STEPS))


@kernel
def amplify(x: Matrix, key: int, clock: Words, first: int, decibels: float, mean: Floats) -> None:
    """Multiply each sample's distance from `mean`, which has a sample's shape."""
    for sample in range(len(x)):
        own, values = sample_key(key, clock, first + sample), x[sample]
        factor = exp(_between(own, _GAIN, -decibels, decibels) * _NEPERS_IN_DECIBEL)
        for i in range(len(values)):
            values[i] = (values[i] - mean[i]) * factor + mean[i]


@kernel
def add_background(
    x: Matrix, key: int, clock: Words, first: int, noise: Floats, channels: int, low: float, high: float
) -> None:
    """Add an excerpt of `noise`, from `low` to `high` decibels below the sample's power."""
    size = x.shape[1]
    starts = (len(noise) - size) // channels + 1
    for sample in range(len(x)):
        own, values = sample_key(key, clock, first + sample), x[sample]
        if below(own, _IS_NOISY, 5) >= _NOISY_FIFTHS:
            continue
        excerpt = noise[below(own, _EXCERPT, starts) * channels :]
        ratio = dot(values, values, size) / dot(excerpt, excerpt, size)
        if ratio < np.inf:  # a silent excerpt can't be brought to any level
            factor = sqrt(ratio) * exp(-_between(own, _RATIO, low, high) * _NEPERS_IN_DECIBEL)
            for i in range(size):
                values[i] += factor * excerpt[i]


@inline
def _in_unit_ball(key: np.uint64) -> tuple[float, float, float]:
    one, which = single(1), 0
    while True:
        a = _between(key, which, -one, one)
        b = _between(key, which + 1, -one, one)
        c = _between(key, which + 2, -one, one)
        if a * a + b * b + c * c <= one:
            return a, b, c
        which += 3


@kernel
def rotate(x: Matrix, key: int, clock: Words, first: int, longest: float) -> None:
    """Turn all of a sample's triples alike, by a unit quaternion whose vector has up to the length sin(angle / 2)."""
    for sample in range(len(x)):
        a, b, c = _in_unit_ball(mixed(sample_key(key, clock, first + sample), _AXIS))
        a, b, c, values = a * longest, b * longest, c * longest, x[sample]
        real = sqrt(max(single(1) - (a * a + b * b + c * c), single(0)))
        for i in range(0, len(values), 3):
            u, v, w = values[i], values[i + 1], values[i + 2]
            p, q, r = b * w - c * v, c * u - a * w, a * v - b * u  # that vector, cross the triple
            values[i] = u + single(2) * (real * p + b * r - c * q)
            values[i + 1] = v + single(2) * (real * q + c * p - a * r)
            values[i + 2] = w + single(2) * (real * r + a * q - b * p)
