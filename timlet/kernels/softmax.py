"""Softmax over the channels at every pixel, with the cross-entropy against one label for each pixel."""

import numpy as np

from timlet.kernels.buffers import buffer
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Doubles, Floats, Ints, Matrix, kernel, single
from timlet.kernels.scalars import exp, log


@kernel
def _subtract_max(x: Matrix, y: Matrix, largest: Floats) -> None:
    for pixel in range(len(x)):
        top = x[pixel, 0]
        for channel in range(1, x.shape[1]):
            top = max(top, x[pixel, channel])
        largest[pixel] = top
        for channel in range(x.shape[1]):
            y[pixel, channel] = x[pixel, channel] - top


@kernel
def _exponentiate(y: Floats) -> None:
    for i in range(len(y)):
        y[i] = exp(y[i])


@kernel
def _normalise(y: Matrix, sums: Floats) -> None:
    for pixel in range(len(y)):
        total = single(0)
        for channel in range(y.shape[1]):
            total += y[pixel, channel]
        sums[pixel] = total
        for channel in range(y.shape[1]):
            y[pixel, channel] /= total


@kernel
def _cross_entropy(x: Matrix, largest: Floats, sums: Floats, label: Ints, cost: Floats) -> None:
    pixels = len(x) // len(cost)
    for sample in range(len(cost)):
        total = 0.0
        for pixel in range(sample * pixels, (sample + 1) * pixels):
            total += log(sums[pixel]) + (largest[pixel] - x[pixel, label[pixel]])
        cost[sample] = total / pixels


@kernel
def _cross_entropy_backward(y: Matrix, label: Ints, dx: Matrix, share: float) -> None:
    for pixel in range(len(y)):
        for channel in range(y.shape[1]):
            dx[pixel, channel] = (y[pixel, channel] - single(channel == label[pixel])) * share


@kernel
def _count_hits(y: Matrix, label: Ints, hits: Ints) -> None:
    pixels = len(y) // len(hits)
    for sample in range(len(hits)):
        hits[sample] = 0
        for pixel in range(sample * pixels, (sample + 1) * pixels):
            best = 0
            for channel in range(1, y.shape[1]):
                if y[pixel, channel] > y[pixel, best]:
                    best = channel
            hits[sample] += best == label[pixel]


@kernel
def _add_scores(cost: Floats, hits: Ints, pixels: int, totals: Doubles) -> None:
    total_cost, total_hits = 0.0, 0
    for sample in range(len(cost)):
        total_cost += np.float64(cost[sample])
        total_hits += hits[sample]
    totals[0], totals[1] = total_cost, total_hits / pixels


def _by_pixel(array: Floats) -> Matrix:
    return array.reshape(-1, array.shape[-1])


def forward(ops: Recorder, x: Floats, y: Floats, largest: Floats, sums: Floats) -> None:
    ops.for_each_group(
        lambda g: [
            _subtract_max(_by_pixel(x[g.samples]), _by_pixel(y[g.samples]), largest[g.samples]),
            _exponentiate(y[g.samples]),
            _normalise(_by_pixel(y[g.samples]), sums[g.samples]),
        ]
    )


def cross_entropy(ops: Recorder, x: Floats, largest: Floats, sums: Floats, label: Ints, cost: Floats) -> None:
    """Each sample's cost, as the mean over its pixels. The labels must be in range."""
    ops.for_each_group(
        lambda g: [
            _cross_entropy(
                _by_pixel(x[g.samples]), largest[g.samples], sums[g.samples], label[g.samples], cost[g.samples]
            )
        ]
    )


def cross_entropy_backward(ops: Recorder, y: Floats, label: Ints, dx: Floats) -> None:
    """The gradient of the batch's mean cost with respect to the softmax's input."""
    share = 1 / label.size
    ops.for_each_group(
        lambda g: [_cross_entropy_backward(_by_pixel(y[g.samples]), label[g.samples], _by_pixel(dx[g.samples]), share)]
    )


def score(ops: Recorder, y: Floats, label: Ints, cost: Floats, totals: Doubles) -> None:
    """Set `totals` to the sums over the samples of the cost and of the share of pixels that are right."""
    hits = buffer(len(y), dtype=np.int32)
    ops.for_each_group(lambda g: [_count_hits(_by_pixel(y[g.samples]), label[g.samples], hits[g.samples])])
    ops.defer([[_add_scores(cost, hits, label.size // len(label), totals)]])
