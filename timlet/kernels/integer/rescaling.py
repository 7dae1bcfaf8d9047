"""The end of an affine convolution: `fixed_point.rescaled` on vectors of int32 sums, with a multiplier for each filter.

Its two roundings become one addition, of a *nudge*, to the 64-bit product. Processors multiply only the even lanes to
64 bits, so a vector goes in two halves, and each number by filter has a row for the even filters and one for the odd.
"""

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.integer.convolution import Finish, Products
from timlet.kernels.integer.fixed_point import Multiplier
from timlet.kernels.integer.instructions import I8, larger
from timlet.kernels.runtime.instructions import I64, INT_VECTOR
from timlet.kernels.runtime.language import Ints
from timlet.kernels.runtime.target import LANES
from timlet.kernels.schedule.recorder import Recorder

_WIDE = ir.VectorType(I64, LANES // 2)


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
    """Where results below 0 are clamped away, one nudge serves all sums, and the high words hold the answer."""
    multipliers, nudges, bits, limits = rows[:2], rows[2:4], rows[4], rows[5:]
    products = _wide_products(builder, sums, *multipliers)
    halves = [builder.add(p, builder.bitcast(nudge, _WIDE)) for p, nudge in zip(products, nudges, strict=True)]
    return _as_int8(builder, builder.ashr(_interleaved(builder, halves, high=True), bits), *limits)


def _rescale(builder: ir.IRBuilder, sums: ir.Value, left: ir.Value, *rows: ir.Value) -> ir.Value:
    multipliers, roundings, limits = rows[:2], rows[2:8], rows[8:]
    halves = []
    for half, product in enumerate(_wide_products(builder, builder.shl(sums, left), *multipliers)):
        nudge, nudge_below_zero, bits = (builder.bitcast(row, _WIDE) for row in roundings[half::2])
        nudge = builder.select(builder.icmp_signed("<", product, _WIDE(0)), nudge_below_zero, nudge)
        halves.append(builder.ashr(builder.add(product, nudge), bits))
    return _as_int8(builder, _interleaved(builder, halves, high=False), *limits)


_RECTIFIED, _ANY = Products.of("affine_rectified", _rescale_rectified, 8), Products.of("affine", _rescale, 12)


def rescaling(ops: Recorder, multiplier: Multiplier, zero_point: int, low: int, high: int) -> Finish:
    """y = clamp(multiplier(sum) + zero point, low, high), with a multiplier by filter."""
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
