"""The passes of TFLite's int8 scheme, where real = (q - zero point) * scale. Each gives TFLite Micro's bytes."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.integer.convolution import Finish, Products
from timlet.kernels.integer.fixed_point import (
    INT32_MAX,
    Multiplier,
    high_product,
    rescaled,
    rounding_shift,
    two_over_one_plus,
)
from timlet.kernels.integer.instructions import I8, Bytes, Int8s, larger
from timlet.kernels.integer.moves import gather
from timlet.kernels.runtime.buffers import buffer, constant
from timlet.kernels.runtime.instructions import F32, I32, I64, INT_VECTOR, call
from timlet.kernels.runtime.language import Floats, Ints, inline, kernel, primitive, single
from timlet.kernels.runtime.scalars import sqrt
from timlet.kernels.runtime.target import LANES
from timlet.kernels.schedule.recorder import Recorder

_WIDE = ir.VectorType(I64, LANES // 2)  # processors multiply the even lanes of int32 vectors to these
_JUST_UNDER_A_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))
_SUM_BITS = 12  # the integer bits of a softmax's sum


def _wide_products(builder: ir.IRBuilder, x: ir.Value, even: ir.Value, odd: ir.Value) -> list[ir.Value]:
    """The products of x's even lanes, and of its odd ones. Both rows of factors have them in their even lanes."""

    def widened(lanes: ir.Value) -> ir.Value:
        return builder.ashr(builder.shl(builder.bitcast(lanes, _WIDE), _WIDE(32)), _WIDE(32))

    moved_down = builder.shuffle_vector(x, x, INT_VECTOR([lane | 1 for lane in range(LANES)]))
    return [builder.mul(widened(x), widened(even)), builder.mul(widened(moved_down), widened(odd))]


def _interleaved(builder: ir.IRBuilder, halves: list[ir.Value], high: bool) -> ir.Value:
    lanes = [lane % 2 * LANES + lane // 2 * 2 + high for lane in range(LANES)]
    return builder.shuffle_vector(*(builder.bitcast(half, INT_VECTOR) for half in halves), INT_VECTOR(lanes))


def _as_int8(builder: ir.IRBuilder, x: ir.Value, zero_point: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
    x = larger(builder, builder.add(x, zero_point), low)
    return builder.trunc(builder.select(builder.icmp_signed("<", x, high), x, high), ir.VectorType(I8, LANES))


def _rescale_rectified(builder: ir.IRBuilder, sums: ir.Value, *rows: ir.Value) -> ir.Value:
    """Where results below 0 are clamped away, both roundings are one addition, and the high words hold the answer."""
    products = _wide_products(builder, sums, *rows[:2])
    halves = [builder.add(p, builder.bitcast(nudge, _WIDE)) for p, nudge in zip(products, rows[2:4], strict=True)]
    return _as_int8(builder, builder.ashr(_interleaved(builder, halves, high=True), rows[4]), *rows[5:])


def _rescale(builder: ir.IRBuilder, sums: ir.Value, left: ir.Value, *rows: ir.Value) -> ir.Value:
    halves = []
    for half, product in enumerate(_wide_products(builder, builder.shl(sums, left), *rows[:2])):
        nudge, nudge_below_zero, bits = (builder.bitcast(row, _WIDE) for row in rows[2 + half : 8 : 2])
        nudge = builder.select(builder.icmp_signed("<", product, _WIDE(0)), nudge_below_zero, nudge)
        halves.append(builder.ashr(builder.add(product, nudge), bits))
    return _as_int8(builder, _interleaved(builder, halves, high=False), *rows[8:])


_RECTIFIED, _ANY = Products.of("affine_rectified", _rescale_rectified, 8), Products.of("affine", _rescale, 12)


def rescaling(ops: Recorder, multiplier: Multiplier, zero_point: int, low: int, high: int) -> Finish:
    """The end of a convolution: y = clamp(multiplier(sum) + zero point, low, high), with a multiplier by filter."""
    value, shift = multiplier
    right = np.where(value == 0, 1, np.maximum(-shift, 0))
    nudge = (1 << 30) + ((1 << right) >> 1 << 31)
    limits = [np.full(len(value), number) for number in (zero_point, low, high)]
    if low >= zero_point and right.all():
        return Finish(_RECTIFIED, [*_wide_rows(value, nudge), right - 1, *limits])
    nudge_below_zero = nudge - ((right > 0) << 31)
    return Finish(_ANY, [np.maximum(shift, 0), *_wide_rows(value, nudge, nudge_below_zero, 31 + right), *limits])


def _wide_rows(*arrays: NDArray[np.int64]) -> list[Ints]:
    """Each array as two rows of words: its even int64 values, and its odd ones."""
    pairs = [np.pad(values, (0, len(values) % 2)).reshape(-1, 2) for values in arrays]
    return [np.ascontiguousarray(pair[:, half], np.int64).view(np.int32) for pair in pairs for half in (0, 1)]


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
        target = y[sample * channels :]
        for i in range(channels):
            target[i] = min(max(rescaled(np.int64(sums[i]), multiplier, shift) + zero_point, -128), 127)


@kernel
def _multiply_matrices(a: Int8s, b: Int8s, sums: Ints, rows: int, numbers: Ints, y: Int8s) -> None:
    a_zero, b_zero, multiplier, shift, zero_point = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    columns = len(sums)
    terms = len(a) // (len(y) // columns)
    for row in range(len(y) // columns):
        for i in range(columns):
            sums[i] = 0
        for term in range(terms):
            factor, values = np.int32(a[row * terms + term] - a_zero), b[(row // rows * terms + term) * columns :]
            for i in range(columns):
                sums[i] += factor * np.int32(values[i] - b_zero)
        target = y[row * columns :]
        for i in range(columns):
            steps = rescaled(np.int64(sums[i]), np.int64(multiplier), np.int64(shift))
            target[i] = min(max(steps + zero_point, -128), 127)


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
    numbers = np.array([*zero_points, *multiplier, zero_point], np.int32)
    ops.for_each_block(
        lambda k: [_multiply_matrices(a[k.samples], b[k.samples], sums, y.shape[-2], numbers, y[k.samples])]
    )


def softmax(ops: Recorder, x: Int8s, exponentials: Ints, y: Int8s) -> None:
    """`exponentials` has e^-d in Q0 for each distance d, from 0 to 255 steps, below a pixel's largest value."""
    ops.for_each_block(lambda b: [_softmax(x[b.samples], exponentials, x.shape[-1], y[b.samples])])


def normalise_in_place(ops: Recorder, x: Floats, gamma: Floats, beta: Floats, epsilon: float) -> None:
    gamma, beta = constant(gamma, len(gamma)), constant(beta, len(beta))
    ops.for_each_block(lambda b: [_normalise(x[b.samples], gamma, beta, epsilon)])
