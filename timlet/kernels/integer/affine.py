"""The passes of TFLite's int8 scheme, where real = (q - zero point) * scale. Each gives TFLite Micro's bytes."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.integer.fixed_point import (
    INT32_MAX,
    Multiplier,
    high_product,
    rescaled,
    rounding_shift,
    two_over_one_plus,
)
from timlet.kernels.integer.instructions import Int8s
from timlet.kernels.integer.moves import gather
from timlet.kernels.runtime.buffers import buffer, constant
from timlet.kernels.runtime.instructions import F32, I32, I64, call
from timlet.kernels.runtime.language import Bytes, Floats, Ints, inline, kernel, primitive, single
from timlet.kernels.runtime.scalars import sqrt
from timlet.kernels.schedule.recorder import Recorder

_JUST_UNDER_A_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))
_SUM_BITS = 12  # the integer bits of a softmax's sum


@primitive
def _half_away(builder: ir.IRBuilder, value: float) -> int:
    """Adding a whole half would carry the float just under it up to 1."""
    nudge = call(builder, "llvm.copysign.f32", F32, F32(_JUST_UNDER_A_HALF), value)
    return builder.sext(builder.fptosi(builder.fadd(value, nudge), I32), I64)


@inline
def _steps(value: float, scale: float, zero_point: int) -> int:
    """The nearest number of steps from 0 that the format has. NaN gives the lowest."""
    steps, low, high = value / scale, single(-128 - zero_point), single(127 - zero_point)
    return _half_away(high if steps > high else steps if steps > low else low)


@kernel
def _quantize(x: Floats, scale: float, zero_point: int, y: Int8s) -> None:
    for i in range(len(x)):
        y[i] = _steps(x[i], scale, zero_point) + zero_point


@kernel
def _dequantize(x: Int8s, scale: float, zero_point: int, y: Floats) -> None:
    for i in range(len(x)):
        y[i] = (single(x[i]) - single(zero_point)) * scale


@kernel
def _round_to_format(x: Floats, scale: float, zero_point: int, y: Floats) -> None:
    for i in range(len(x)):
        steps: Any = np.int32(_steps(x[i], scale, zero_point))
        y[i] = single(steps) * scale if x[i] == x[i] else x[i]


@kernel
def _look_up_pairs(a: Bytes, b: Bytes, table: Int8s, y: Int8s) -> None:
    """`b` repeats if it is shorter."""
    for start in range(0, len(y), len(b)):
        first, target = a[start:], y[start:]
        for i in range(len(b)):
            target[i] = table[np.uint32(first[i]) * np.uint32(256) + np.uint32(b[i])]


@inline
def _store_rescaled(sums: Ints, multiplier: int, shift: int, zero_point: int, y: Int8s) -> None:
    for i in range(len(sums)):
        steps = rescaled(np.int64(sums[i]), multiplier, shift)
        y[i] = min(max(steps + zero_point, -128), 127)


@kernel
def _mean(x: Int8s, sums: Ints, start: int, multiplier: int, shift: int, zero_point: int, y: Int8s) -> None:
    channels = len(sums)
    sample_size = len(x) // (len(y) // channels)
    for sample in range(len(y) // channels):
        for i in range(channels):
            sums[i] = start
        for place in range(sample * sample_size, (sample + 1) * sample_size, channels):
            pixel = x[place:]
            for i in range(channels):
                sums[i] += pixel[i]
        _store_rescaled(sums, multiplier, shift, zero_point, y[sample * channels :])


@kernel
def _multiply_matrices(
    a: Int8s, b: Int8s, sums: Ints, rows: int, a_zero: int, b_zero: int, multiplier: int, shift: int, zero_point: int,
    y: Int8s,
) -> None:  # fmt: skip
    columns = len(sums)
    terms = len(a) // (len(y) // columns)
    for row in range(len(y) // columns):
        for i in range(columns):
            sums[i] = 0
        for term in range(terms):
            factor, values = np.int32(a[row * terms + term] - a_zero), b[(row // rows * terms + term) * columns :]
            for i in range(columns):
                sums[i] += factor * np.int32(values[i] - b_zero)
        _store_rescaled(sums, multiplier, shift, zero_point, y[row * columns :])


@kernel
def _softmax(x: Int8s, exponentials: Ints, channels: int, y: Int8s) -> None:
    for start in range(0, len(x), channels):
        row, top, total = x[start : start + channels], -128, 0
        for value in row:
            top = max(top, value)
        for value in row:
            total += rounding_shift(np.int64(exponentials[top - value]), _SUM_BITS)
        bits = 0  # of the total's whole part, after the first
        while total >> (32 - _SUM_BITS + bits):
            bits += 1
        fraction = (total << _SUM_BITS >> bits) - (1 << 31)
        reciprocal = min(two_over_one_plus(fraction) << 1, INT32_MAX)
        for i in range(channels):
            share = high_product(reciprocal, np.int64(exponentials[top - row[i]]))
            y[start + i] = min(rounding_shift(share, bits + 23), 255) - 128


@kernel
def _normalise(x: Floats, gamma: Floats, beta: Floats, epsilon: float) -> None:
    """In place. Each operation is rounded by itself and each sum goes in order, as in the exported operators."""
    for start in range(0, len(x), len(gamma)):
        row, count = x[start : start + len(gamma)], single(len(gamma))
        total = squares = single(0)
        for value in row:
            total += value
        for i in range(len(row)):
            row[i] -= total / count
            squares += row[i] * row[i]
        factor = single(1) / sqrt(squares / count + epsilon)
        for i in range(len(row)):
            row[i] = row[i] * factor * gamma[i] + beta[i]


def quantize(ops: Recorder, x: Floats, scale: float, zero_point: int, y: Int8s) -> None:
    ops.for_each_block(lambda b: [_quantize(x[b.samples], scale, zero_point, y[b.samples])])


def dequantize(ops: Recorder, x: Int8s, scale: float, zero_point: int, y: Floats) -> None:
    ops.for_each_block(lambda b: [_dequantize(x[b.samples], scale, zero_point, y[b.samples])])


def round_to_format(ops: Recorder, x: Floats, scale: float, zero_point: int, y: Floats) -> None:
    ops.for_each_block(lambda b: [_round_to_format(x[b.samples], scale, zero_point, y[b.samples])])


def look_up_pairs(ops: Recorder, a: Int8s, b: Int8s, table: Int8s, y: Int8s) -> None:
    """y = table[a + 128, b + 128]. Samples broadcast as in NumPy, and a `b` with no axis of samples is a constant."""
    by_bytes, first = np.roll(table, (128, 128), (0, 1)), _expanded(ops, a, y)
    if b.ndim < y.ndim:
        repeated = np.broadcast_to(b, y.shape[1:]).flatten().view(np.uint8)
        ops.for_each_block(lambda k: [_look_up_pairs(first[k.samples], repeated, by_bytes, y[k.samples])])
    else:
        second = _expanded(ops, b, y)
        ops.for_each_block(lambda k: [_look_up_pairs(first[k.samples], second[k.samples], by_bytes, y[k.samples])])


def _expanded(ops: Recorder, x: Int8s, y: Int8s) -> NDArray[Any]:
    if x.size < y.size:
        places, whole = np.arange(x[0].size).reshape(x.shape[1:]), buffer(*y.shape, dtype=np.int8)
        gather(ops, x, np.broadcast_to(places, y.shape[1:]), whole)
        x = whole
    return x.view(np.uint8)


def mean(ops: Recorder, x: Int8s, input_zero_point: int, multiplier: Multiplier, zero_point: int, y: Int8s) -> None:
    """y = saturate(multiplier(each channel's sum of x - input_zero_point) + zero_point)"""
    sums = ops.scratch(y.shape[-1]).view(np.int32)[: y.shape[-1]]
    numbers = -input_zero_point * prod(x.shape[1:-1]), int(multiplier.value), int(multiplier.shift), zero_point
    ops.for_each_block(lambda b: [_mean(x[b.samples], sums, *numbers, y[b.samples])])


def matrix_product(
    ops: Recorder, a: Int8s, b: Int8s, zero_points: Sequence[int], multiplier: Multiplier, zero_point: int, y: Int8s
) -> None:
    """y = saturate(multiplier((a - its zero point) @ (b - its zero point)) + zero_point), over the last two axes."""
    sums = ops.scratch(y.shape[-1]).view(np.int32)[: y.shape[-1]]
    a_zero, b_zero = zero_points
    numbers = y.shape[-2], a_zero, b_zero, int(multiplier.value), int(multiplier.shift), zero_point
    ops.for_each_block(lambda k: [_multiply_matrices(a[k.samples], b[k.samples], sums, *numbers, y[k.samples])])


def softmax(ops: Recorder, x: Int8s, exponentials: Ints, y: Int8s) -> None:
    """`exponentials` has e^-d in Q0 for each distance d, from 0 to 255 steps, below a pixel's largest value."""
    ops.for_each_block(lambda b: [_softmax(x[b.samples], exponentials, x.shape[-1], y[b.samples])])


def normalise_in_place(ops: Recorder, x: Floats, gamma: Floats, beta: Floats, epsilon: float) -> None:
    gamma, beta = constant(gamma, len(gamma)), constant(beta, len(beta))
    ops.for_each_block(lambda b: [_normalise(x[b.samples], gamma, beta, epsilon)])
