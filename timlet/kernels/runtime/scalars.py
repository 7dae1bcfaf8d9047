"""Scalar functions and random bits that are the same on every processor. libm's functions differ between systems."""

import math

import numpy as np
from llvmlite import ir

from timlet.kernels.runtime.instructions import F32, I32, I64, call
from timlet.kernels.runtime.language import inline, primitive, single
from timlet.support.randomness import GOLDEN, MIXING

_LOG2_E = single(1.4426950408889634)
_LN2_HIGH, _LN2_LOW = single(0.693145751953125), single(1.4286068203094173e-06)  # the first has few bits
_EXP_RANGE = single(-87.0), single(88.0)  # where the result is a normal float32
_EXP_SERIES = tuple(single(1 / math.factorial(power)) for power in range(7, -1, -1))
_ATANH_SERIES = tuple(single(2 / power) for power in range(9, 1, -2))
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_BITS_OF_ROOT_HALF = 0x3F3504F3
_GOLDEN = np.uint64(GOLDEN)
_MULTIPLIERS = 0x7FEB352D, 0x846CA68B  # Wellons's "lowbias32" hash


@primitive
def fma(builder: ir.IRBuilder, a: float, b: float, c: float) -> float:
    """a * b + c, rounded once."""
    return call(builder, "llvm.fma.f32", F32, a, b, c)


@primitive
def sqrt(builder: ir.IRBuilder, value: float) -> float:
    return call(builder, "llvm.sqrt.f32", F32, value)


@primitive
def _to_bits(builder: ir.IRBuilder, value: float) -> int:
    return builder.sext(builder.bitcast(value, I32), I64)


@primitive
def _from_bits(builder: ir.IRBuilder, bits: int) -> float:
    return builder.bitcast(builder.trunc(bits, I32), F32)


@inline
def exp(x: float) -> float:
    """e^x = 2^n e^r, with r within half of ln 2. It is 0 below -87 and infinite above 88."""
    shifter = single(1.5 * 2**_MANTISSA_BITS)  # adding it leaves the nearest integer in the low bits
    shifted = fma(x, _LOG2_E, shifter)
    n = shifted - shifter
    r = fma(-n, _LN2_LOW, fma(-n, _LN2_HIGH, x))
    series = single(0)
    for coefficient in _EXP_SERIES:
        series = fma(series, r, coefficient)
    result = series * _from_bits((_to_bits(shifted) + _EXPONENT_BIAS) << _MANTISSA_BITS)
    return single(0) if x < _EXP_RANGE[0] else single(np.inf) if x > _EXP_RANGE[1] else result


@inline
def log(x: float) -> float:
    """ln x = n ln 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor of root 2 of 1. For x > 0, and NaN."""
    n = (_to_bits(x) - _BITS_OF_ROOT_HALF) >> _MANTISSA_BITS
    m = _from_bits(_to_bits(x) - (n << _MANTISSA_BITS))
    s = (m - single(1)) / (m + single(1))
    series = single(0)
    for coefficient in _ATANH_SERIES:
        series = fma(series, s * s, coefficient)
    result = fma(single(n), _LN2_HIGH, fma(single(n), _LN2_LOW, fma(series, s * s * s, s + s)))
    return result if x < np.inf else x


@inline
def sigmoid(x: float) -> float:
    return single(1) / (single(1) + exp(-x))


@inline
def tanh(x: float) -> float:
    """Near 0, where the exponentials would cancel, it is Lambert's continued fraction."""
    size, square = abs(x), x * x
    grown = exp(single(20) if size > 10 else size + size)
    is_small = size < 0.625
    above = size * fma(square + single(105), square, single(945)) if is_small else grown - single(1)
    below = fma(fma(square, single(15), single(420)), square, single(945)) if is_small else grown + single(1)
    return -(above / below) if x < 0 else above / below


@inline
def mixed(bits: np.uint64, count: int) -> np.uint64:
    """Word number `count` of the SplitMix64 stream that `bits` starts."""
    bits += np.uint64(count + 1) * _GOLDEN
    for shift, multiplier in MIXING:
        bits = (bits ^ bits >> np.uint64(shift)) * multiplier
    return bits ^ bits >> np.uint64(31)


@inline
def draw(key: np.uint64, index: int) -> np.uint32:
    """32 random bits. Unlike SplitMix64, this takes only multiplies that all vector units have."""
    bits = np.uint32(np.uint32(index) + np.uint32(key))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(16)) * np.uint32(_MULTIPLIERS[0]))
    bits = np.uint32(bits ^ np.uint32(key >> np.uint64(32)))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(15)) * np.uint32(_MULTIPLIERS[1]))
    return np.uint32(bits ^ bits >> np.uint32(16))
