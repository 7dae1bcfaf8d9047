"""Norms within one sample: of groups of channels over all pixels, and of each pixel's length."""

import numpy as np

from timlet.kernels.runtime.buffers import buffer, by_pixel, constant
from timlet.kernels.runtime.language import Call, Doubles, Floats, Matrix, inline, kernel, single
from timlet.kernels.runtime.scalars import fma, sqrt
from timlet.kernels.runtime.vectors import dot
from timlet.kernels.schedule.recorder import Block, Recorder

_LEAST_LENGTH = single(1e-12)


@inline
def _group_means(
    a: Matrix, b: Matrix, is_product: bool, gamma: Floats, groups: int, sums: Doubles, means: Floats
) -> None:
    """Give each channel its group's mean of gamma * a, or of gamma * a * b. The sums are in float64."""
    pixels, channels = a.shape
    for channel in range(channels):
        sums[channel] = 0
    for pixel in range(pixels):
        for channel in range(channels):
            sums[channel] += np.float64(a[pixel, channel]) * (b[pixel, channel] if is_product else single(1))
    size = channels // groups
    for first in range(0, channels, size):
        total = 0.0
        for channel in range(first, first + size):
            total += sums[channel] * gamma[channel]
        for channel in range(first, first + size):
            means[channel] = total / (pixels * size)


@kernel
def _groups_forward(
    x: Matrix,
    ones: Floats,
    epsilon: float,
    gamma: Floats,
    beta: Floats,
    unit: Matrix,
    inverse_std: Floats,
    y: Matrix,
    sums: Doubles,
    moment: Floats,
) -> None:
    (pixels, channels), groups = x.shape, len(inverse_std)
    _group_means(x, x, False, ones, groups, sums, moment)
    for pixel in range(pixels):
        for channel in range(channels):
            unit[pixel, channel] = x[pixel, channel] - moment[channel]
    _group_means(unit, unit, True, ones, groups, sums, moment)
    for channel in range(channels):
        moment[channel] = single(1) / sqrt(moment[channel] + epsilon)
        inverse_std[channel * groups // channels] = moment[channel]
    for pixel in range(pixels):
        for channel in range(channels):
            unit[pixel, channel] *= moment[channel]
            y[pixel, channel] = fma(unit[pixel, channel], gamma[channel], beta[channel])


@kernel
def _groups_backward(
    dy: Matrix, gamma: Floats, unit: Matrix, inverse_std: Floats, dx: Matrix, sums: Doubles, rows: Matrix
) -> None:
    (pixels, channels), groups = dy.shape, len(inverse_std)
    mean, slope, scale = rows[0], rows[1], rows[2]
    _group_means(dy, dy, False, gamma, groups, sums, mean)
    _group_means(dy, unit, True, gamma, groups, sums, slope)
    for channel in range(channels):
        scale[channel] = inverse_std[channel * groups // channels]
    for pixel in range(pixels):
        for channel in range(channels):
            centred = fma(dy[pixel, channel], gamma[channel], -mean[channel])
            dx[pixel, channel] = fma(-unit[pixel, channel], slope[channel], centred) * scale[channel]


def groups_forward(
    ops: Recorder,
    x: Floats,
    y: Floats,
    gamma: Floats | None,
    beta: Floats | None,
    epsilon: float,
    normalised: Floats,
    inverse_std: Floats,
) -> None:
    """`inverse_std` has a value for each sample and group. A gamma or a beta may be None."""
    ones = constant(1, channels := x.shape[-1])
    settings = ones, epsilon, ones if gamma is None else gamma, buffer(channels) if beta is None else beta
    room = ops.transient(2 * channels).view(np.float64), ops.transient(channels)

    def call(n: int) -> Call:
        source, unit, target = (by_pixel(array[n]) for array in (x, normalised, y))
        return _groups_forward(source, *settings, unit, inverse_std[n], target, *room)

    ops.for_each_block(lambda b: map(call, _samples(b)))


def groups_grad_input(
    ops: Recorder, dy: Floats, gamma: Floats | None, normalised: Floats, inverse_std: Floats, dx: Floats
) -> None:
    channels = dy.shape[-1]
    scale = constant(1, channels) if gamma is None else gamma
    room = ops.transient(2 * channels).view(np.float64), ops.transient(3, channels)

    def call(n: int) -> Call:
        source, unit, target = (by_pixel(array[n]) for array in (dy, normalised, dx))
        return _groups_backward(source, scale, unit, inverse_std[n], target, *room)

    ops.for_each_block(lambda b: map(call, _samples(b)))


def _samples(block: Block) -> range:
    return range(block.samples.start, block.samples.stop)


@kernel
def _length_forward(x: Matrix, y: Matrix, length: Floats) -> None:
    for pixel in range(len(x)):
        length[pixel] = sqrt(dot(x[pixel], x[pixel], x.shape[1]))
        divisor = _LEAST_LENGTH if length[pixel] < _LEAST_LENGTH else length[pixel]
        for channel in range(x.shape[1]):
            y[pixel, channel] = x[pixel, channel] / divisor


@kernel
def _length_backward(length: Floats, y: Matrix, dy: Matrix, dx: Matrix) -> None:
    for pixel in range(len(y)):
        is_short = length[pixel] < _LEAST_LENGTH
        along = single(0) if is_short else dot(y[pixel], dy[pixel], y.shape[1])
        divisor = _LEAST_LENGTH if is_short else length[pixel]
        for channel in range(y.shape[1]):
            dx[pixel, channel] = fma(-along, y[pixel, channel], dy[pixel, channel]) / divisor


def length_forward(ops: Recorder, x: Floats, y: Floats, length: Floats) -> None:
    ops.for_each_block(lambda b: [_length_forward(by_pixel(x[b.samples]), by_pixel(y[b.samples]), length[b.samples])])


def length_backward(ops: Recorder, y: Floats, dy: Floats, dx: Floats, length: Floats) -> None:
    ops.for_each_block(
        lambda b: [_length_backward(length[b.samples], *(by_pixel(array[b.samples]) for array in (y, dy, dx)))]
    )
