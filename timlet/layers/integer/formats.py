"""An int8 format: what the integers of a feature map stand for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

ROUNDINGS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "half_even": np.rint,
    "half_up": lambda values: np.floor(values + np.float64(0.5)),
    "half_away": lambda values: np.trunc(values + np.copysign(0.5, values, dtype=np.float64)),
    "toward_zero": np.trunc,
    "down": np.floor,
}


class Format(NamedTuple):
    """real = (q - zero_point) * scale, for q from -128 to 127. In NNoM's scheme that is q * 2^-dec."""

    scale: float
    zero_point: int = 0

    @classmethod
    def of_dec(cls, dec: int) -> "Format":
        return cls(2.0 ** -int(dec))

    @property
    def dec(self) -> int:
        """The fraction bits, where the scale is a power of two."""
        return 1 - int(np.frexp(self.scale)[1])

    def steps(self, values: ArrayLike, rounding: str = "half_away") -> NDArray[Any]:
        """Real values as q: whole numbers, still as floats."""
        return (ROUNDINGS[rounding](np.divide(values, np.float32(self.scale))) + self.zero_point).clip(-128, 127)

    def real(self, steps: ArrayLike) -> NDArray[np.float32]:
        return np.subtract(steps, self.zero_point, dtype=np.float32) * np.float32(self.scale)

    def rounded(self, values: ArrayLike, rounding: str = "half_away") -> NDArray[np.float32]:
        return self.real(self.steps(values, rounding))
