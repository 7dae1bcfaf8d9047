"""A product that is made a few rows at a time, as in a fused update, and so goes through all of B again and again.

Where tiles are small, B is first copied into *panels*, each as wide as a tile, which are then read straight through.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from timlet.kernels.matmul.product import Product, gains_from_packing
from timlet.kernels.matmul.tile import WIDEST
from timlet.kernels.runtime.buffers import Scratch, blocks, buffer, offsets
from timlet.kernels.runtime.language import Call, Floats, Ints
from timlet.kernels.runtime.program import Task
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import copy_columns

_WIDTH = WIDEST * LANES
_LEAST_SPAN = 1 << 14  # values of B. One copy serves all the rows, so it pays sooner than a copy in each task


class FewRowsAtATime:
    """Makes at most `height` rows of a product with no bias. The tasks of `packing` must have run before."""

    def __init__(self, scratch: Scratch, product: Product, height: int) -> None:
        self._product, self.packing = product, list[Task]()
        depth, width = len(product.a_columns), product.bias.size
        self._b_stride = _even_step(product.b_rows[:depth]) if gains_from_packing(product, _LEAST_SPAN) else 0
        if not self._b_stride:
            return
        strips = blocks(width, _WIDTH)
        self._panels, self._panel_rows = buffer(len(strips), depth, _WIDTH), offsets((depth, _WIDTH))
        for strip, panel in zip(strips, self._panels, strict=True):
            source = product.b.ravel()[strip.start :], self._b_stride
            self.packing.append([copy_columns(*source, panel, _WIDTH, depth, strip.stop - strip.start)])
        # A dense layer's A is its transposed input, whose columns lie as far apart as B's rows.
        self._a_stride = _even_step(product.a_columns) if _even_step(product.a_rows) == 1 else 0
        self._a, self._a_tables = scratch.transient(depth, height), (offsets((height, 1)), offsets((depth, height)))

    def calls(self, rows: slice, c: Floats) -> Iterator[Call]:
        """Put these rows at the start of `c`."""
        count = rows.stop - rows.start
        few = replace(self._product.rows(rows), c=c, c_rows=self._product.c_rows[:count])
        if not self._b_stride:
            yield few.call()
            return
        if self._a_stride:
            (depth, height), (a_rows, a_columns) = self._a.shape, self._a_tables
            source = few.a.ravel()[few.a_rows[0] + few.a_columns[0] :], self._a_stride
            yield copy_columns(*source, self._a, height, depth, count)
            few = replace(few, a=self._a, a_rows=a_rows[:count], a_columns=a_columns)
        whole, rest = divmod(few.bias.size, _WIDTH)
        few = replace(few, b_rows=self._panel_rows, steps=(0, self._panels[0].size, _WIDTH))
        yield replace(few, b=self._panels, bias=few.bias[:_WIDTH], repeats=whole).call()
        if rest:
            yield replace(few, b=self._panels[whole], c=c[whole * _WIDTH :], bias=few.bias[:rest]).call()


def _even_step(table: Ints) -> int:
    """The distance between a table's neighbouring offsets, or 0 if it varies."""
    steps = np.unique(np.diff(table))
    return int(steps[0]) if len(steps) == 1 else 0
