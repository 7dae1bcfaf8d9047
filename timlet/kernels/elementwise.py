"""Passes that treat each value by itself. The compiler vectorises these plain loops."""

import numpy as np

from timlet.kernels.draws import draw, mixed
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Floats, Words, kernel, single
from timlet.kernels.scalars import fma
from timlet.randomness import Draws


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
    for start in range(0, len(x), len(mean)):
        source, target = x[start:], y[start:]
        for i in range(min(len(mean), len(source))):
            target[i] = (source[i] - mean[i]) / std[i]


@kernel
def _unstandardize(x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    for start in range(0, len(x), len(mean)):
        source, target = x[start:], y[start:]
        for i in range(min(len(mean), len(source))):
            target[i] = fma(source[i], std[i], mean[i])


@kernel
def _drop(x: Floats, y: Floats, size: int, key: int, clock: Words, first: int, threshold: int, scale: float) -> None:
    step_key = mixed(np.uint64(key), clock[0])
    for sample in range(len(x) // size):
        source, target, sample_key = x[sample * size :], y[sample * size :], mixed(step_key, clock[1] + first + sample)
        for i in range(size):
            target[i] = source[i] * (single(0) if draw(sample_key, i) < np.uint32(threshold) else scale)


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
    """y = (x - mean) / std. `mean` and `std` cover some whole pixels, and repeat."""
    ops.for_each_group(lambda g: [_standardize(x[g.samples], mean, std, y[g.samples])])


def unstandardize(ops: Recorder, x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    ops.for_each_group(lambda g: [_unstandardize(x[g.samples], mean, std, y[g.samples])])


def drop(ops: Recorder, x: Floats, y: Floats, rate: float, draws: Draws) -> None:
    """Zero a share `rate` of the values, and scale up the rest. The same step and sample give the same mask."""
    settings = min(round(rate * 2**32), 2**32 - 1), 1 / (1 - rate)
    ops.for_each_group(
        lambda g: [_drop(x[g.samples], y[g.samples], x[0].size, draws.key, draws.clock, g.samples.start, *settings)]
    )
