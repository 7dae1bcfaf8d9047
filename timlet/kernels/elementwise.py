"""Passes that treat each value by itself. The compiler vectorises these plain loops."""

import numpy as np
from llvmlite import ir

from timlet.kernels.buffers import buffer
from timlet.kernels.draws import draw, mixed
from timlet.kernels.epilogue import finished
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Floats, Words, kernel, primitive, single
from timlet.kernels.runtime.target import LANES
from timlet.kernels.scalars import fma
from timlet.kernels.vectors import add as added
from timlet.kernels.vectors import load, store
from timlet.randomness import Draws


@kernel
def add_values(a: Floats, b: Floats, total: Floats, ceiling: float) -> None:
    for i in range(0, len(total), LANES):
        store(total, i, finished(added(load(a, i), load(b, i)), ceiling), len(total) - i)


@primitive
def _value_at(builder: ir.IRBuilder, array: Floats, index: int) -> float:
    """The index may lie outside the array, on either side."""
    return builder.load(builder.gep(array, [index]))


@kernel
def _fetch(x: Floats, shift: Words) -> None:
    distance = shift[0]
    for i in range(len(x) if distance else 0):
        x[i] = _value_at(x, distance + i)


@kernel
def _standardize(x: Floats, shift: Words, mean: Floats, std: Floats, y: Floats) -> None:
    for start in range(0, len(x), len(mean)):
        first, target = shift[0] + start, y[start:]
        for i in range(min(len(mean), len(target))):
            target[i] = (_value_at(x, first + i) - mean[i]) / std[i]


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


def add(ops: Recorder, xs: list[Floats], y: Floats, ceiling: float = 0.0) -> None:
    """y = xs[0] + xs[1] + ..., in that order. `ceiling` is an `Epilogue`'s."""
    steps = [(y if n else xs[0], x, ceiling if n == len(xs) - 2 else 0.0) for n, x in enumerate(xs[1:])]
    ops.for_each_group(lambda g: [add_values(a[g.samples], b[g.samples], y[g.samples], top) for a, b, top in steps])


def fetch(ops: Recorder, x: Floats, shift: Words) -> None:
    """Copy into `x` the batch that lies `shift` values away from it when the pass runs."""
    ops.for_each_group(lambda g: [_fetch(x[g.samples], shift)])


def standardize(ops: Recorder, x: Floats, mean: Floats, std: Floats, y: Floats, shift: Words | None = None) -> None:
    """y = (x - mean) / std. `mean` and `std` cover some whole pixels, and repeat.

    When the pass runs, `shift` says how many values away from `x` the batch really lies.
    """
    distance = buffer(1, dtype=np.int64) if shift is None else shift
    ops.for_each_group(lambda g: [_standardize(x[g.samples], distance, mean, std, y[g.samples])])


def unstandardize(ops: Recorder, x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    ops.for_each_group(lambda g: [_unstandardize(x[g.samples], mean, std, y[g.samples])])


def drop(ops: Recorder, x: Floats, y: Floats, rate: float, draws: Draws) -> None:
    """Zero a share `rate` of the values, and scale up the rest. The same step and sample give the same mask."""
    settings = min(round(rate * 2**32), 2**32 - 1), 1 / (1 - rate)
    ops.for_each_group(
        lambda g: [_drop(x[g.samples], y[g.samples], x[0].size, draws.key, draws.clock, g.samples.start, *settings)]
    )
