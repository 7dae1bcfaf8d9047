"""Batch normalisation over all axes but the last. A gamma or a beta may be None, and so may its gradient."""

import numpy as np

from timlet.kernels.operands import Norm, Running
from timlet.kernels.passes.sums import gradient_sums, partial_moments, repeat_along, row_width, shift_and_scale
from timlet.kernels.runtime.buffers import buffer, constant
from timlet.kernels.runtime.language import Call, Doubles, Floats, Matrix, inline, kernel, single
from timlet.kernels.runtime.scalars import sqrt
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import copy_values, fused, load, store, subtract
from timlet.kernels.schedule.recorder import Recorder


@kernel
def _combine_moments(
    partials: Doubles, per_partial: int, count: int, sums: Doubles, mean: Floats, variance: Floats
) -> None:
    """The batch's mean and variance. A channel has `per_partial` values in a micro-batch, and `count` in all."""
    channels = len(mean)
    centre, squares = sums[:channels], sums[channels:]
    for i in range(len(sums)):
        sums[i] = 0
    for first in range(0, count, per_partial):
        partial, n = partials[first // per_partial * 3 * channels :], min(per_partial, count - first)
        for c in range(channels):
            centre[c] += (n * partial[c] + partial[channels + c]) / count
    for first in range(0, count, per_partial):
        partial, n = partials[first // per_partial * 3 * channels :], min(per_partial, count - first)
        for c in range(channels):
            shift = centre[c] - partial[c]
            squares[c] += partial[2 * channels + c] + shift * (n * shift - 2 * partial[channels + c])
    for c in range(channels):
        mean[c], variance[c] = centre[c], 0 if squares[c] < 0 else squares[c] / count


@kernel
def _blend(running: Floats, batch: Floats, keep: float, take: float, following: Floats) -> None:
    for c in range(len(running)):
        following[c] = keep * running[c] + take * batch[c]


@kernel
def _count_batch(batches: Floats, most: float, following: Floats) -> None:
    following[0] = min(batches[0] + single(1), most)


@kernel
def _average(running: Floats, batch: Floats, factor: float, batches: Floats, following: Floats) -> None:
    for c in range(len(running)):
        following[c] = running[c] + (factor * batch[c] - running[c]) / batches[0]


def _follow(running: Running, norm: Norm, count: int) -> list[Call]:
    """Move the running statistics towards those of a batch that has `count` values of each channel."""
    kept = running.momentum
    if not running.batches:
        return [
            _blend(running.mean, norm.mean, kept, 1 - kept, running.next_mean),
            _blend(running.variance, norm.variance, kept, (1 - kept) * count / (count - 1), running.next_variance),
        ]
    so_far, batches = running.batches
    return [
        _count_batch(so_far, 1 / (1 - kept), batches),
        _average(running.mean, norm.mean, 1, batches, running.next_mean),
        _average(running.variance, norm.variance, count / (count - 1), batches, running.next_variance),
    ]


@inline
def _inverse_std(variance: float, epsilon: float) -> float:
    return single(1) / sqrt(variance + epsilon)


@kernel
def _forward_rows(mean: Floats, variance: Floats, epsilon: float, gamma: Floats, beta: Floats, rows: Matrix) -> None:
    centre, scale, offset = rows[0], rows[1], rows[2]
    for c in range(len(mean)):
        scale[c] = gamma[c] * _inverse_std(variance[c], epsilon)
    for c in range(len(mean)):
        centre[c], offset[c] = mean[c], beta[c]
    for row in range(3):
        repeat_along(rows[row], len(mean))


@kernel
def _backward_rows(
    mean: Floats,
    variance: Floats,
    epsilon: float,
    gamma: Floats,
    dgamma: Floats,
    dbeta: Floats,
    share: float,
    rows: Matrix,
) -> None:
    """Finish dgamma, which comes as the sum of dy * (x - mean), and give `_input_gradient` its constants."""
    for c in range(len(mean)):
        inverse_std = _inverse_std(variance[c], epsilon)
        dgamma[c] *= inverse_std
        scale = gamma[c] * inverse_std
        rows[0, c], rows[1, c] = mean[c], -scale * (dgamma[c] * share) * inverse_std
        rows[2, c], rows[3, c] = scale, -scale * (dbeta[c] * share)
    for row in range(4):
        repeat_along(rows[row], len(mean))


@kernel
def _input_gradient(x: Floats, dy: Floats, rows: Matrix, dx: Floats) -> None:
    mean, slope, scale, offset = rows[0], rows[1], rows[2], rows[3]
    for start in range(0, len(x), len(mean)):
        count = min(len(mean), len(x) - start)
        for i in range(0, count, LANES):
            direct = fused(load(dy, start + i), load(scale, i), load(offset, i))
            store(dx, start + i, fused(subtract(load(x, start + i), load(mean, i)), load(slope, i), direct), count - i)


def _scaling(norm: Norm) -> tuple[Floats, Floats, float, Floats]:
    return norm.mean, norm.variance, norm.epsilon, constant(1, len(norm.mean)) if norm.gamma is None else norm.gamma


def _rows(x: Floats, norm: Norm) -> tuple[Matrix, Call]:
    rows = buffer(3, row_width(x))
    return rows, _forward_rows(*_scaling(norm), buffer(len(norm.mean)) if norm.beta is None else norm.beta, rows)


def prepare_rows(ops: Recorder, x: Floats, norm: Norm) -> Matrix:
    """The centres, scales and offsets of a norm whose mean and variance are known before the pass."""
    rows, fill_rows = _rows(x, norm)
    ops.prepare([[fill_rows]])
    return rows


def forward(ops: Recorder, x: Floats, y: Floats, norm: Norm, ceiling: float) -> None:
    shift_and_scale(ops, x, prepare_rows(ops, x, norm), y, ceiling)


def forward_in_training(ops: Recorder, x: Floats, y: Floats, norm: Norm, running: Running, ceiling: float) -> None:
    """Normalise with the batch's own mean and variance, which are left in `norm`."""
    channels = x.shape[-1]
    count = x.size // channels
    partials, sums = partial_moments(ops, x), buffer(2, channels, dtype=np.float64)
    rows, fill_rows = _rows(x, norm)
    task = [
        _combine_moments(partials, count // len(x) * ops.micro_batch_size, count, sums, norm.mean, norm.variance),
        *_follow(running, norm, count),
        fill_rows,
    ]
    ops.parallel_stage([task])
    shift_and_scale(ops, x, rows, y, ceiling)


def keep_statistics(ops: Recorder, running: Running) -> None:
    task = [copy_values(running.mean, running.next_mean), copy_values(running.variance, running.next_variance)]
    ops.prepare([[*task, copy_values(*running.batches)] if running.batches else task])


def backward(
    ops: Recorder,
    x: Floats,
    dy: Floats,
    dx: Floats | None,
    norm: Norm,
    dgamma: Floats | None,
    dbeta: Floats | None,
    of_batch: bool,
) -> None:
    """`of_batch` says that the mean and the variance are the batch's, so that the gradient flows through them too."""
    channels, needs_sums = x.shape[-1], dgamma is not None or dbeta is not None
    dgamma, dbeta = (buffer(channels) if gradient is None else gradient for gradient in (dgamma, dbeta))
    rows = buffer(4, row_width(x))
    fill_rows = _backward_rows(*_scaling(norm), dgamma, dbeta, channels / x.size if of_batch else 0, rows)
    if of_batch:
        ops.parallel_stage([[gradient_sums(ops, x, norm.mean, dy, dbeta, dgamma), fill_rows]])
    else:  # dx needs no sums, so no sample waits for the others, and no feature map need be held for the whole batch
        ops.prepare([[_backward_rows(*_scaling(norm), buffer(channels), buffer(channels), 0, rows)]])
        if needs_sums:
            ops.defer([[gradient_sums(ops, x, norm.mean, dy, dbeta, dgamma), fill_rows]])
    if dx is not None:
        ops.for_each_block(lambda b: [_input_gradient(x[b.samples], dy[b.samples], rows, dx[b.samples])])
