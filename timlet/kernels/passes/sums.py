"""Sums over the batch and by channel, in an order that the shapes alone fix, and the passes that scale by channel.

For work by channel, a feature map is read as rows of several pixels, so that whole vectors are used however few the
channels are. The width of a row fixes the order of the sums.
"""

from collections.abc import Iterator
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet.kernels import numerics
from timlet.kernels.matmul.tile import finished, normalised
from timlet.kernels.runtime.buffers import blocks, buffer, ceil_div, uncrowded
from timlet.kernels.runtime.language import Call, Doubles, Floats, Matrix, WideVector, inline, kernel
from timlet.kernels.runtime.program import Program
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import (
    add,
    add_wide,
    copy_slice,
    fill_slice,
    fused,
    load,
    narrow,
    splat,
    store,
    subtract,
    widen,
)
from timlet.kernels.schedule.recorder import Block, Recorder
from timlet.support.arrays import chunks, rows_at_once

_VALUES_IN_TASK = 8192


@inline
def _first_total(totals: Floats, index: int, continuing: bool) -> WideVector:
    return widen(load(totals, index) if continuing else splat(0))


@inline
def _sum_four_vectors(matrix: Floats, rows: int, stride: int, totals: Floats, continuing: bool) -> None:
    """Four sums side by side don't wait for each other, and use all of each cache line that they fetch."""
    total0, total1 = _first_total(totals, 0, continuing), _first_total(totals, LANES, continuing)
    total2, total3 = _first_total(totals, 2 * LANES, continuing), _first_total(totals, 3 * LANES, continuing)
    for first in range(0, rows, numerics.SUM_BLOCK):
        block0 = block1 = block2 = block3 = splat(0)
        for row in range(first, min(first + numerics.SUM_BLOCK, rows)):
            at = row * stride
            block0, block1 = add(block0, load(matrix, at)), add(block1, load(matrix, at + LANES))
            block2, block3 = add(block2, load(matrix, at + 2 * LANES)), add(block3, load(matrix, at + 3 * LANES))
        total0, total1 = add_wide(total0, block0), add_wide(total1, block1)
        total2, total3 = add_wide(total2, block2), add_wide(total3, block3)
    store(totals, 0, narrow(total0), LANES)
    store(totals, LANES, narrow(total1), LANES)
    store(totals, 2 * LANES, narrow(total2), LANES)
    store(totals, 3 * LANES, narrow(total3), LANES)


@kernel
def sum_rows(matrix: Floats, rows: int, stride: int, totals: Floats, continuing: bool) -> None:
    """totals[n] = matrix[n] + matrix[stride + n] + ..., added in blocks, to zero or to what it holds."""
    width = len(totals)
    in_fours = width - width % (4 * LANES)
    for n in range(0, in_fours, 4 * LANES):
        _sum_four_vectors(matrix[n:], rows, stride, totals[n:], continuing)
    for n in range(in_fours, width, LANES):
        total = _first_total(totals, n, continuing)
        for first in range(0, rows, numerics.SUM_BLOCK):
            block = splat(0)
            for row in range(first, min(first + numerics.SUM_BLOCK, rows)):
                block = add(block, load(matrix, row * stride + n))
            total = add_wide(total, block)
        store(totals, n, narrow(total), width - n)


class PartialSums:
    """One partial result for each micro-batch. They are added into `total` in order."""

    def __init__(self, ops: Recorder, total: Floats) -> None:
        self._size = total.size
        stride = uncrowded(self._size)
        self._partials = buffer(ops.micro_batches, stride)
        flat_partials, flat_total = self._partials.ravel(), total.ravel()
        ops.defer(
            [
                [sum_rows(flat_partials[block.start :], ops.micro_batches, stride, flat_total[block], False)]
                for block in blocks(self._size, _VALUES_IN_TASK)
            ]
        )

    def of(self, block: Block) -> Floats:
        return self._partials[block.micro_batch, : self._size]


@kernel
def _add_moments(rows: Matrix, origin: Floats, sums: Doubles, squares: Doubles) -> None:
    for row in range(len(rows)):
        for column in range(len(origin)):
            distance = np.float64(rows[row, column]) - np.float64(origin[column])
            sums[column] += distance
            squares[column] += distance * distance


def moments_about(origin: Floats, samples: NDArray[Any]) -> tuple[Doubles, Doubles]:
    """At each position of a sample, the sums of its distances from `origin` and of their squares, in sample order."""
    sums, squares = np.zeros((2, origin.size))
    rows = buffer(rows_at_once(samples), origin.size)
    add_rows = Program([[[_add_moments(rows, origin, sums, squares)]]], private=[], max_threads=1)
    for _, chunk in chunks(samples):
        rows[: len(chunk)], rows[len(chunk) :] = chunk.reshape(len(chunk), -1), origin
        add_rows()
    return sums, squares


def row_width(x: Floats) -> int:
    channels = x.shape[-1]
    unit = channels * 16 // gcd(channels, 16)
    return min(x[0].size, ceil_div(numerics.LEAST_ROW_WIDTH, unit) * unit)


def as_rows(x: Floats, *constants: ArrayLike) -> Matrix:
    """Each constant, which is one value or one for each channel, as a row for the feature map `x`."""
    rows = buffer(len(constants), row_width(x))
    for row, values in zip(rows, constants, strict=True):
        row.reshape(-1, x.shape[-1])[...] = values
    return rows


@inline
def repeat_along(row: Floats, channels: int) -> None:
    """Fill a row from its first pixel."""
    for i in range(channels, len(row)):
        row[i] = row[i - channels]


@kernel
def _shift_and_scale(x: Floats, rows: Matrix, y: Floats, ceiling: float) -> None:
    centre, scale, offset = rows[0], rows[1], rows[2]
    for start in range(0, len(x), len(scale)):
        count = min(len(scale), len(x) - start)
        for i in range(0, count, LANES):
            value = normalised(load(x, start + i), load(centre, i), load(scale, i), load(offset, i))
            store(y, start + i, finished(value, ceiling), count - i)


def shift_and_scale(ops: Recorder, x: Floats, rows: Matrix, y: Floats, ceiling: float = 0.0) -> None:
    """y = (x - rows[0]) * rows[1] + rows[2]. `ceiling` is an `Epilogue`'s."""

    def record(target: Floats) -> None:
        ops.for_each_block(lambda b: [_shift_and_scale(x[b.samples], rows, target[b.samples], ceiling)])

    record(y)
    ops.can_recompute(y, record)


def rescale(ops: Recorder, x: Floats, scale: ArrayLike, offset: ArrayLike, y: Floats) -> None:
    shift_and_scale(ops, x, as_rows(x, 0, scale, offset), y)


@kernel
def _open_sums(origin: Floats, rows: Matrix, partial: Doubles) -> None:
    """`rows` gets the origin and two rows of float32 sums, and `partial` the same for each channel, in float64."""
    channels = len(partial) // 3
    for channel in range(channels):
        partial[channel] = origin[channel]
    for start in range(0, rows.shape[1], channels):
        copy_slice(origin, 0, rows[0], start, channels)
    fill_slice(rows[1], 0, 2 * rows.shape[1], 0)
    totals = partial[channels:]
    for i in range(len(totals)):
        totals[i] = 0


@inline
def _flush_sums(rows: Matrix, partial: Doubles) -> None:
    channels = len(partial) // 3
    for kind in range(1, 3):
        totals = partial[kind * channels :]
        for start in range(0, rows.shape[1], channels):
            pixel = rows[kind, start:]
            for channel in range(channels):
                totals[channel] += pixel[channel]
    fill_slice(rows[1], 0, 2 * rows.shape[1], 0)


@inline
def _add_vector(x: Floats, weights: Floats, is_weighted: bool, start: int, i: int, count: int, rows: Matrix) -> None:
    distance = subtract(load(x, start + i), load(rows[0], i))
    weight = load(weights, start + i) if is_weighted else distance
    store(rows[1], i, add(load(rows[1], i), weight), count)
    store(rows[2], i, fused(weight, distance, load(rows[2], i)), count)


@inline
def _add_rows(x: Floats, weights: Floats, is_weighted: bool, first: int, end: int, rows: Matrix) -> None:
    for start in range(first, end, rows.shape[1]):
        count, i = min(rows.shape[1], end - start), 0
        while i + LANES <= count:  # whole vectors are stored without a test
            _add_vector(x, weights, is_weighted, start, i, LANES, rows)
            i += LANES
        if i < count:
            _add_vector(x, weights, is_weighted, start, i, count - i, rows)


@kernel
def _add_to_sums(
    x: Floats, weights: Floats, is_weighted: bool, sample_size: int, rows_before: int, rows: Matrix, partial: Doubles
) -> None:
    width, room = rows.shape[1], numerics.SUM_BLOCK - rows_before % numerics.SUM_BLOCK  # rows until the next flush
    for sample in range(0, len(x), sample_size):
        first = sample
        while first < sample + sample_size:
            end = min(sample + sample_size, first + room * width)
            if is_weighted:  # a loop for each case is faster than a choice inside one
                _add_rows(x, weights, True, first, end, rows)
            else:
                _add_rows(x, weights, False, first, end, rows)
            first, room = end, room - ceil_div(end - first, width)
            if not room:
                _flush_sums(rows, partial)
                room = numerics.SUM_BLOCK


@kernel
def _close_sums(rows: Matrix, partial: Doubles) -> None:
    _flush_sums(rows, partial)


def _sums(ops: Recorder, x: Floats, weights: Floats | None, origin: Floats | None) -> Doubles:
    rows, partials = ops.scratch(3, row_width(x)), buffer(ops.micro_batches, 3, x.shape[-1], dtype=np.float64)
    rows_in_sample = ceil_div(x[0].size, row_width(x))

    def calls(b: Block) -> Iterator[Call]:
        values, partial = x[b.samples], partials[b.micro_batch]
        factors = values if weights is None else weights[b.samples]
        rows_before = b.samples.start % ops.micro_batch_size * rows_in_sample
        if b.is_first:
            yield _open_sums(values if origin is None else origin, rows, partial)
        yield _add_to_sums(values, factors, weights is not None, x[0].size, rows_before, rows, partial)
        if b.is_last:
            yield _close_sums(rows, partial)

    ops.for_each_block(calls)
    return partials


def partial_moments(ops: Recorder, x: Floats) -> Doubles:
    """For each micro-batch: its first pixel, and the sums of the distances from that and of their squares.

    Distances from a real value keep the variance exact where a large mean would cancel it.
    """
    return _sums(ops, x, None, None)


def gradient_sums(ops: Recorder, x: Floats, centre: Floats, dy: Floats, plain: Floats, weighted: Floats) -> Call:
    """Record the partial sums of dy and of dy * (x - centre). Gives the call that adds those into the two arrays."""
    return _add_partials(_sums(ops, x, dy, centre), buffer(2, len(plain), dtype=np.float64), plain, weighted)


@kernel
def _add_partials(partials: Doubles, totals: Doubles, plain: Floats, weighted: Floats) -> None:
    channels = len(plain)
    for i in range(len(totals)):
        totals[i] = 0
    for start in range(channels, len(partials), 3 * channels):
        partial = partials[start:]
        for i in range(len(totals)):
            totals[i] += partial[i]
    for channel in range(channels):
        plain[channel], weighted[channel] = totals[channel], totals[channels + channel]
