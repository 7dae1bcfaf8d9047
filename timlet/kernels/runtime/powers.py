"""Whole powers with the same bits everywhere, for kernels and for Python alike. libm's pow differs between systems."""

from timlet.kernels.runtime.language import inline


@inline
def power(base: float, exponent: int) -> float:
    result = 1.0
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result
