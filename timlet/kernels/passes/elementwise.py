"""Passes that treat each value by itself: add, multiply, standardize and drop, and the sum of a batch's shards."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from timlet.kernels import numerics
from timlet.kernels.matmul.tile import finished
from timlet.kernels.runtime.buffers import blocks, buffer
from timlet.kernels.runtime.language import Call, Floats, Matrix, Words, kernel, primitive, single
from timlet.kernels.runtime.program import Program
from timlet.kernels.runtime.scalars import draw, fma, mixed
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import add as added
from timlet.kernels.runtime.vectors import add_wide, copy_values, fused, load, narrow, splat, store, widen
from timlet.kernels.schedule.recorder import Recorder
from timlet.support.randomness import Draws

_VALUES_IN_TASK = 32768


@kernel
def add_values(a: Floats, b: Floats, total: Floats, ceiling: float) -> None:
    for i in range(0, len(total), LANES):
        store(total, i, finished(added(load(a, i), load(b, i)), ceiling), len(total) - i)


@primitive
def _value_at(builder: ir.IRBuilder, array: Floats, index: int) -> float:
    """The index may lie outside the array, on either side."""
    return builder.load(builder.gep(array, [index]))


@kernel
def _standardize(x: Floats, shift: Words, keeps: bool, mean: Floats, std: Floats, y: Floats) -> None:
    for start in range(0, len(x), len(mean)):
        first, copy, target = shift[0] + start, x[start:], y[start:]
        if keeps and shift[0]:
            for i in range(min(len(mean), len(target))):
                copy[i] = value = _value_at(x, first + i)
                target[i] = (value - mean[i]) / std[i]
        else:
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
    ops.for_each_block(lambda b: [add_values(u[b.samples], v[b.samples], y[b.samples], top) for u, v, top in steps])


def standardize(
    ops: Recorder, x: Floats, mean: Floats, std: Floats, y: Floats, shift: Words | None = None, keeps: bool = False
) -> None:
    """y = (x - mean) / std. `mean` and `std` cover some whole pixels, and repeat.

    When the pass runs, `shift` says how many values away from `x` the batch really lies. If it `keeps` the batch, `x`
    gets a copy on the way.
    """
    distance = buffer(1, dtype=np.int64) if shift is None else shift
    ops.for_each_block(lambda b: [_standardize(x[b.samples], distance, keeps, mean, std, y[b.samples])])


def unstandardize(ops: Recorder, x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    ops.for_each_block(lambda b: [_unstandardize(x[b.samples], mean, std, y[b.samples])])


def drop(ops: Recorder, x: Floats, y: Floats, rate: float, draws: Draws) -> None:
    """Zero a share `rate` of the values, and scale up the rest. The same step and sample give the same mask."""
    settings = min(round(rate * 2**32), 2**32 - 1), 1 / (1 - rate)
    ops.for_each_block(
        lambda b: [_drop(x[b.samples], y[b.samples], x[0].size, draws.key, draws.clock, b.samples.start, *settings)]
    )


@kernel
def _multiply(x: Floats, gate: Matrix, y: Floats) -> None:
    """Each sample's gate repeats along its values."""
    width, size = gate.shape[1], len(x) // len(gate)
    for sample in range(len(gate)):
        factors = gate[sample]
        for start in range(sample * size, (sample + 1) * size, width):
            source, target = x[start:], y[start:]
            for i in range(width):
                target[i] = source[i] * factors[i]


@kernel
def _gate_gradient(x: Floats, dy: Floats, dgate: Matrix) -> None:
    width, size = dgate.shape[1], len(x) // len(dgate)
    block_values = width * numerics.SUM_BLOCK
    for sample in range(len(dgate)):
        end = (sample + 1) * size
        for i in range(0, width, LANES):
            total = widen(splat(0))
            for first in range(sample * size, end, block_values):
                block = splat(0)
                for start in range(first, min(first + block_values, end), width):
                    block = fused(load(x, start + i), load(dy, start + i), block)
                total = add_wide(total, block)
            store(dgate[sample], i, narrow(total), width - i)


def multiply(ops: Recorder, x: Floats, gate: Floats, y: Floats) -> None:
    ops.for_each_block(lambda b: [_multiply(x[b.samples], gate[b.samples].reshape(b.size, -1), y[b.samples])])


def grad_gate(ops: Recorder, x: Floats, dy: Floats, dgate: Floats) -> None:
    ops.for_each_block(lambda b: [_gate_gradient(x[b.samples], dy[b.samples], dgate[b.samples].reshape(b.size, -1))])


@kernel
def _scale(source: Floats, factor: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i] * factor[0]


def scale(ops: Recorder, x: Floats, factor: Floats) -> None:
    """Multiply a batch, in place, by what `factor` starts with when the pass runs."""
    ops.for_each_block(lambda b: [_scale(x[b.samples], factor, x[b.samples])])


def copy_before_pass(ops: Recorder, source: Floats, target: Floats) -> None:
    ops.derive([[copy_values(source, target)]])


def add_into_first(ops: Recorder, sums: Sequence[Sequence[Floats]]) -> None:
    """Once all deferred work is done, add the arrays of each list into its first one, in order."""
    ops.settle()
    ops.parallel_stage([[add_values(total, more, total, 0) for more in others] for total, *others in sums])


def scaling(sources: Sequence[Floats], factors: Floats, targets: Sequence[Floats]) -> Callable[[], None]:
    """A function that sets each target to its source times what `factors` then holds for it."""
    tasks = [
        [_scale(source[block], factors[index:], target[block])]
        for index, (source, target) in enumerate(zip(sources, targets, strict=True))
        for block in blocks(len(source), _VALUES_IN_TASK)
    ]
    return Program([tasks], [], max(1, len(tasks) - 1))


def adding(pairs: Sequence[tuple[Floats, Floats]], copying: tuple[Floats, Floats] | None = None) -> Callable[[], None]:
    """A function that adds the second of each pair to the first, in turn, and then copies a source to a target."""

    def calls(block: slice) -> list[Call]:
        sums = [add_values(total[block], more[block], total[block], 0) for total, more in pairs]
        return [*sums, copy_values(copying[0][block], copying[1][block])] if copying else sums

    tasks = [calls(block) for block in blocks(len((copying or pairs[0])[0]), _VALUES_IN_TASK)]
    return Program([tasks], [], max(1, len(tasks)))
