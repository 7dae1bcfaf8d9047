"""Cosines and sines with the same bits everywhere. libm's differ between systems."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_SERIES = tuple((-1) ** n / math.factorial(2 * n) for n in range(11, -1, -1))


def cosine(angle: Any) -> Any:
    """Taylor's series, for a number or an array of angles up to a right one."""
    square, result = angle * angle, 0.0
    for coefficient in _SERIES:
        result = result * square + coefficient
    return result


def cosine_of_turns(steps: ArrayLike, turn: int) -> NDArray[np.float64]:
    """cos(2 pi steps / turn) for whole numbers. It is exact at right angles."""
    steps = np.mod(steps, turn)
    quarters = 4 * np.minimum(steps, turn - steps)  # in these units, a right angle is `turn`
    return np.sign(turn - quarters) * np.abs(cosine(np.minimum(quarters, 2 * turn - quarters) * (math.pi / 2 / turn)))


def sine_of_turns(steps: ArrayLike, turn: int) -> NDArray[np.float64]:
    return cosine_of_turns(np.multiply(steps, 4) - turn, 4 * turn)
