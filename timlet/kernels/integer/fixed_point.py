"""TFLite Micro's fixed-point arithmetic, which is gemmlowp's, on int64 values that each hold an int32.

A Qn number has n integer bits and 31 - n fraction bits. The `inline` functions serve kernels and NumPy arrays alike.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet.kernels.runtime.language import inline

INT32_MAX = 2**31 - 1  # which stands for 1 in Q0

# e^(-2^k) in Q0, by k
_EXPONENTIALS = {-2: 1672461947, -1: 1302514674, 0: 790015084, 1: 290630308, 2: 39332535, 3: 720401, 4: 242}
_EXP_OF_MINUS_AN_EIGHTH, _A_THIRD = 1895147668, 715827883
_48_OVER_17, _MINUS_32_OVER_17, _ONE_IN_Q2 = 1515870810, -1010580540, 1 << 29


@inline
def high_product(a: Any, b: Any) -> Any:
    """a * b / 2^31, with halves rounded up: the doubling high multiply."""
    return (a * b + (1 << 30)) >> 31


@inline
def rounding_shift(x: Any, bits: Any) -> Any:
    """x / 2^bits, with halves rounded away from zero."""
    return (x + ((1 << bits) >> 1) - ((x < 0) & (bits > 0))) >> bits


@inline
def rescaled(x: Any, multiplier: Any, shift: Any) -> Any:
    """x * multiplier * 2^(shift - 31), rounded twice."""
    left = shift * (shift > 0)
    return rounding_shift(high_product(x << left, multiplier), left - shift)


class Multiplier(NamedTuple):
    """A real factor as `value` * 2^(shift - 31), where `value` is 0 or from 2^30 to 2^31 - 1. Call it on integers."""

    value: NDArray[np.int64]
    shift: NDArray[np.int64]

    @classmethod
    def of(cls, real: ArrayLike) -> "Multiplier":
        fraction, shift = np.frexp(np.asarray(real, np.float64))
        value = np.floor(np.ldexp(fraction, 31) + 0.5).astype(np.int64)
        carry = value >> 31
        value, shift = value >> carry, shift + carry
        return cls(np.where(shift < -31, 0, value), np.where(shift < -31, 0, shift))

    def __call__(self, x: ArrayLike) -> NDArray[np.int64]:
        return rescaled(np.asarray(x, np.int64), self.value, self.shift)


@inline
def two_over_one_plus(x: Any) -> Any:
    """2 / (1 + x) in Q2, for x from 0 to 1 in Q0, by three of Newton's steps."""
    half_sum = (x + INT32_MAX + 1) >> 1
    guess = _48_OVER_17 + high_product(half_sum, _MINUS_32_OVER_17)
    for _ in range(3):
        guess = guess + (high_product(guess, _ONE_IN_Q2 - high_product(half_sum, guess)) << 2)
    return guess


def exp_of_negative(x: NDArray[np.int64], integer_bits: int) -> NDArray[np.int64]:
    """e^x in Q0, for x <= 0 with at most 5 integer bits: a series for the last quarter, and a factor for each bit."""
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    rest = (x & (quarter - 1)) - quarter
    t = (rest << integer_bits) + (1 << 28)  # the series is around -1/8
    square = high_product(t, t)
    higher = rounding_shift(high_product(square, square), 2) + high_product(square, t)
    series = t + rounding_shift(high_product(higher, _A_THIRD) + square, 1)
    result = _EXP_OF_MINUS_AN_EIGHTH + high_product(_EXP_OF_MINUS_AN_EIGHTH, series)
    for power, factor in _EXPONENTIALS.items():
        if power < integer_bits:
            result = np.where((rest - x) >> (fraction_bits + power) & 1, high_product(result, factor), result)
    return np.where(x == 0, INT32_MAX, result)


def logistic(x: NDArray[np.int64]) -> NDArray[np.int64]:
    """From Q4 to Q0."""
    above = np.minimum(two_over_one_plus(exp_of_negative(-np.abs(x), 4)) << 1, INT32_MAX)
    return np.select([x > 0, x < 0], [above, INT32_MAX - above], 1 << 30)


def tanh(x: NDArray[np.int64]) -> NDArray[np.int64]:
    """From Q4 to Q0."""
    size = (two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - _ONE_IN_Q2) << 2
    return np.sign(x) * np.minimum(size, INT32_MAX)
