"""Passes over sequences of unequal length. `real_steps` is (samples, length): 1 at a real step, and 0 at padding."""

import numpy as np

from timlet.kernels.runtime.buffers import by_pixel
from timlet.kernels.runtime.language import Floats, Ints, Matrix, kernel, single
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import (
    add_wide,
    beats,
    copy_slice,
    divide,
    equal,
    fill_slice,
    load,
    narrow,
    splat,
    store,
    store_ints,
    sum_of,
    where,
    widen,
)
from timlet.kernels.schedule.recorder import Recorder


@kernel
def _find_padding(unscaled: Matrix, value: float, x: Matrix, y: Matrix, real_steps: Floats) -> None:
    for step in range(len(x)):
        is_real = False
        for channel in range(x.shape[1]):
            is_real |= unscaled[step, channel] != value
        real_steps[step] = is_real
        if is_real:
            copy_slice(x[step], 0, y[step], 0, x.shape[1])
        else:
            fill_slice(y[step], 0, x.shape[1], 0)


def find_padding(ops: Recorder, unscaled: Floats, value: float, x: Floats, y: Floats, real_steps: Floats) -> None:
    """A step is padding where all of `unscaled` is `value`. y is x, with zeros there."""
    ops.for_each_block(
        lambda b: [
            _find_padding(
                by_pixel(unscaled[b.samples]),
                value,
                by_pixel(x[b.samples]),
                by_pixel(y[b.samples]),
                real_steps[b.samples],
            )
        ]
    )


@kernel
def _zero_padding(x: Matrix, real_steps: Floats) -> None:
    for step in range(len(x)):
        if not real_steps[step]:
            fill_slice(x[step], 0, x.shape[1], 0)


def zero_padding(ops: Recorder, x: Floats, real_steps: Floats) -> None:
    """In place."""
    ops.for_each_block(lambda b: [_zero_padding(by_pixel(x[b.samples]), real_steps[b.samples])])


@kernel
def _fill_padding(x: Matrix, real_steps: Floats, sample: Matrix) -> None:
    for step in range(len(x)):
        if not real_steps[step]:
            copy_slice(sample[step % len(sample)], 0, x[step], 0, x.shape[1])


def fill_padding(ops: Recorder, x: Floats, real_steps: Floats, sample: Matrix) -> None:
    """In place: each padded step gets the values that `sample` has there."""
    ops.for_each_block(lambda b: [_fill_padding(by_pixel(x[b.samples]), real_steps[b.samples], sample)])


@kernel
def _fill_labels(label: Ints, real_steps: Floats, value: int) -> None:
    for step in range(len(label)):
        if not real_steps[step]:
            label[step] = value


def fill_labels(ops: Recorder, label: Ints, real_steps: Floats, value: int) -> None:
    ops.for_each_block(lambda b: [_fill_labels(label[b.samples], real_steps[b.samples], value)])


@kernel
def _undilute(values: Matrix, real_steps: Matrix) -> None:
    length = real_steps.shape[1]
    for sample in range(len(values)):
        factor = single(length) / max(sum_of(real_steps[sample], length), single(1))
        for i in range(values.shape[1]):
            values[sample, i] *= factor


def undilute(ops: Recorder, values: Floats, real_steps: Floats) -> None:
    """In place: turn each sample's mean over all steps, or its gradient, into that over the real ones."""
    rows = values.reshape(len(values), -1)
    ops.for_each_block(lambda b: [_undilute(rows[b.samples], real_steps[b.samples])])


@kernel
def _mean(x: Floats, real_steps: Matrix, y: Matrix) -> None:
    length, channels = real_steps.shape[1], y.shape[1]
    for sample in range(len(y)):
        count = splat(max(sum_of(real_steps[sample], length), single(1)))
        for i in range(0, channels, LANES):
            total = widen(splat(0))
            for t in range(length):
                if real_steps[sample, t]:
                    total = add_wide(total, load(x, (sample * length + t) * channels + i))
            store(y[sample], i, divide(narrow(total), count), channels - i)


@kernel
def _mean_backward(dy: Matrix, real_steps: Matrix, dx: Floats) -> None:
    length, channels = real_steps.shape[1], dy.shape[1]
    for sample in range(len(dy)):
        count = splat(max(sum_of(real_steps[sample], length), single(1)))
        for i in range(0, channels, LANES):
            share = divide(load(dy[sample], i), count)
            for t in range(length):
                store(
                    dx, (sample * length + t) * channels + i, share if real_steps[sample, t] else splat(0), channels - i
                )


@kernel
def _maximum(x: Floats, real_steps: Matrix, y: Matrix, winner: Ints) -> None:
    length, channels = real_steps.shape[1], y.shape[1]
    for sample in range(len(y)):
        for i in range(0, channels, LANES):
            best, best_step = splat(-np.inf), splat(-1)
            for t in range(length):
                if real_steps[sample, t]:
                    value = load(x, (sample * length + t) * channels + i)
                    wins = beats(value, best)
                    best, best_step = where(wins, value, best), where(wins, splat(single(t)), best_step)
            store(y[sample], i, where(equal(best_step, splat(-1)), splat(0), best), channels - i)
            store_ints(winner, sample * channels + i, best_step, channels - i)


def mean(ops: Recorder, x: Floats, real_steps: Floats, y: Floats) -> None:
    """Over each sample's real steps. Where there are none, it is 0."""
    ops.for_each_block(lambda b: [_mean(x[b.samples], real_steps[b.samples], y[b.samples])])


def mean_backward(ops: Recorder, dy: Floats, real_steps: Floats, dx: Floats) -> None:
    ops.for_each_block(lambda b: [_mean_backward(dy[b.samples], real_steps[b.samples], dx[b.samples])])


def maximum(ops: Recorder, x: Floats, real_steps: Floats, y: Floats, winner: Ints) -> None:
    """Over each sample's real steps. Where there are none, it is 0 and the winner is -1."""
    ops.for_each_block(lambda b: [_maximum(x[b.samples], real_steps[b.samples], y[b.samples], winner[b.samples])])
