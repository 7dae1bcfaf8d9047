"""Values in a Q format, and the format that suits them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from timlet.layers.integer.base import MAX_DEC
from timlet.network.editor import Array

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "half_even": np.rint,
    "half_up": lambda values: np.floor(values + np.float64(0.5)),
    "toward_zero": np.trunc,
    "down": np.floor,
}
FINER_FORMATS = 5  # how many are tried beyond the one that saturates nothing


def to_steps(values: Array, dec: ArrayLike, rounding: str = "half_even") -> Array:
    """Whole numbers from -128 to 127, still as floats."""
    return ROUNDINGS[rounding](np.ldexp(values, dec)).clip(-128, 127)


def rounded(values: Array, dec: ArrayLike, rounding: str = "half_even") -> Array:
    return np.ldexp(to_steps(values, dec, rounding), np.negative(dec))


def widest_dec(peak: ArrayLike) -> Array:
    """The finest format whose range holds the peak. For 0, that is the finest of all."""
    finest = MAX_DEC // 2
    return np.where(peak, 7 - np.frexp(peak)[1], finest).clip(-finest, finest)


def least_error_decs(columns: Array) -> Array:
    """For each column, the format with the least squared error. Saturating a few values often pays for a finer step."""
    widest = widest_dec(np.abs(columns).max(0))
    errors = [np.square(rounded(columns, widest + n) - columns, dtype=np.float64).sum(0) for n in range(FINER_FORMATS)]
    return widest + np.argmin(errors, 0)


def energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())
