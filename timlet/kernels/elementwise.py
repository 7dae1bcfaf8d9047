"""Passes that treat each value by itself. The compiler vectorises these plain loops."""

import numpy as np

from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Floats, Words, inline, kernel, single
from timlet.kernels.scalars import fma
from timlet.randomness import GOLDEN, MIXING, Draws

_GOLDEN = np.uint64(GOLDEN)
_MULTIPLIERS = 0x7FEB352D, 0x846CA68B  # Wellons's "lowbias32" hash


@kernel
def add_values(a: Floats, b: Floats, total: Floats) -> None:
    for i in range(len(total)):
        total[i] = a[i] + b[i]


@kernel
def add_to(total: Floats, more: Floats) -> None:
    for i in range(len(total)):
        total[i] += more[i]


@kernel
def _standardize(x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    for sample in range(len(x) // len(mean)):
        source, target = x[sample * len(mean) :], y[sample * len(mean) :]
        for i in range(len(mean)):
            target[i] = (source[i] - mean[i]) / std[i]


@kernel
def _unstandardize(x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    for sample in range(len(x) // len(mean)):
        source, target = x[sample * len(mean) :], y[sample * len(mean) :]
        for i in range(len(mean)):
            target[i] = fma(source[i], std[i], mean[i])


@inline
def _mixed(bits: np.uint64, count: int) -> np.uint64:
    """Word number `count` of the SplitMix64 stream that `bits` starts."""
    bits += np.uint64(count + 1) * _GOLDEN
    for shift, multiplier in MIXING:
        bits = (bits ^ bits >> np.uint64(shift)) * multiplier
    return bits ^ bits >> np.uint64(31)


@inline
def _draw(key: np.uint64, index: int) -> np.uint32:
    """32 random bits. Unlike SplitMix64, this takes only multiplies that all vector units have."""
    bits = np.uint32(np.uint32(index) + np.uint32(key))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(16)) * np.uint32(_MULTIPLIERS[0]))
    bits = np.uint32(bits ^ np.uint32(key >> np.uint64(32)))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(15)) * np.uint32(_MULTIPLIERS[1]))
    return np.uint32(bits ^ bits >> np.uint32(16))


@kernel
def _drop(x: Floats, y: Floats, size: int, key: int, clock: Words, first: int, threshold: int, scale: float) -> None:
    step_key = _mixed(np.uint64(key), clock[0])
    for sample in range(len(x) // size):
        source, target, sample_key = x[sample * size :], y[sample * size :], _mixed(step_key, clock[1] + first + sample)
        for i in range(size):
            target[i] = source[i] * (single(0) if _draw(sample_key, i) < np.uint32(threshold) else scale)


def add(ops: Recorder, xs: list[Floats], y: Floats) -> None:
    """y = xs[0] + xs[1] + ..., in that order."""
    first, second, *others = xs
    ops.for_each_group(
        lambda g: [
            add_values(first[g.samples], second[g.samples], y[g.samples]),
            *(add_to(y[g.samples], other[g.samples]) for other in others),
        ]
    )


def standardize(ops: Recorder, x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    """y = (x - mean) / std. `mean` and `std` have the shape of one sample."""
    ops.for_each_group(lambda g: [_standardize(x[g.samples], mean, std, y[g.samples])])


def unstandardize(ops: Recorder, x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    ops.for_each_group(lambda g: [_unstandardize(x[g.samples], mean, std, y[g.samples])])


def drop(ops: Recorder, x: Floats, y: Floats, rate: float, draws: Draws) -> None:
    """Zero a share `rate` of the values, and scale up the rest. The same step and sample give the same mask."""
    settings = min(round(rate * 2**32), 2**32 - 1), 1 / (1 - rate)
    ops.for_each_group(
        lambda g: [_drop(x[g.samples], y[g.samples], x[0].size, draws.key, draws.clock, g.samples.start, *settings)]
    )
