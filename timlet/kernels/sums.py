"""Sums whose order is fixed by the data's shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.arrays import chunks, rows_at_once
from timlet.kernels import numerics
from timlet.kernels.buffers import blocks, buffer, uncrowded
from timlet.kernels.recorder import Group, Recorder
from timlet.kernels.runtime.language import Doubles, Floats, Matrix, kernel
from timlet.kernels.runtime.program import Program
from timlet.kernels.runtime.target import LANES
from timlet.kernels.vectors import add, add_wide, load, narrow, splat, store, widen

_VALUES_IN_TASK = 8192


@kernel
def sum_rows(matrix: Floats, rows: int, stride: int, totals: Floats, continuing: bool) -> None:
    """totals[n] = matrix[n] + matrix[stride + n] + ..., added in blocks, to zero or to what it holds."""
    width = len(totals)
    for n in range(0, width, LANES):
        total = widen(load(totals, n) if continuing else splat(0))
        for first in range(0, rows, numerics.SUM_BLOCK):
            block = splat(0)
            for row in range(first, min(first + numerics.SUM_BLOCK, rows)):
                block = add(block, load(matrix, row * stride + n))
            total = add_wide(total, block)
        store(totals, n, narrow(total), width - n)


class PartialSums:
    """One partial result for each part of the batch. They are added into `total` in the parts' order."""

    def __init__(self, ops: Recorder, total: Floats) -> None:
        self._size = total.size
        stride = uncrowded(self._size)
        self._parts = buffer(ops.parts, stride)
        flat_parts, flat_total = self._parts.ravel(), total.ravel()
        ops.defer(
            [
                [sum_rows(flat_parts[block.start :], ops.parts, stride, flat_total[block], False)]
                for block in blocks(self._size, _VALUES_IN_TASK)
            ]
        )

    def of(self, group: Group) -> Floats:
        return self._parts[group.part, : self._size]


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
