"""The one matrix product behind every pass of dense layers and convolutions.

    C[c_rows[m] + n] = sum over k of A[a_rows[m] + a_columns[k]] * B[b_rows[k] + n]

The offset tables stand in for transposing and for im2col. Each output is one chain of FMAs in the order of k,
or a sum of such chains if it is very long. So tile shapes and the split into tasks can't change a bit.

In a *channelwise* product, which is a depthwise convolution, n is also added to the index of A.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from timlet.kernels import numerics
from timlet.kernels.matmul.tile import (
    ACCUMULATE,
    ADD,
    CONTINUE,
    OVERWRITE,
    SHORT,
    TALL,
    WIDEST,
    WIDEST_CHANNELWISE,
    channelwise_tile,
    tile,
)
from timlet.kernels.runtime.buffers import buffer, ceil_div
from timlet.kernels.runtime.language import Call, Floats, Ints, Kernel, single
from timlet.kernels.runtime.target import LANES

EpilogueOperands: TypeAlias = tuple[Floats, float]  # the norm's three rows, or none, and the ceiling
NO_OPERANDS: EpilogueOperands = buffer(0), 0.0


def _product_kernel(name: str, tile: Callable[..., None], widest: int, channelwise: bool) -> Kernel[...]:
    def product(
        a: Floats,
        a_rows: Ints,
        a_columns: Ints,
        b: Floats,
        b_rows: Ints,
        c: Floats,
        c_rows: Ints,
        bias: Floats,
        mode: int,
        first_column: int,
        end_column: int,
        b_first_column: int,
        repeats: int,
        a_step: int,
        b_step: int,
        c_step: int,
        norm: Floats,
        ceiling: float,
    ) -> None:
        height, depth = len(a_rows), len(a_columns)
        depth_block = depth if mode == ADD else ceil_div(depth, ceil_div(depth, numerics.SUM_BLOCK))
        later_mode = CONTINUE if depth <= numerics.LONGEST_CHAIN else ACCUMULATE
        for turn in range(repeats):
            vectors_left = ceil_div(end_column - first_column, LANES)
            # Right to left: overlapping rows of C, given in rising order, then add up in row order at any vector width.
            while vectors_left:
                vectors = min(widest, vectors_left - vectors_left // 2 if vectors_left > widest else vectors_left)
                vectors_left -= vectors
                n = first_column + vectors_left * LANES
                left = a[turn * a_step + n * channelwise :]
                right = b[turn * b_step + n - b_first_column :]
                result = c[turn * c_step + n :]
                tall, short = TALL[vectors - 1], SHORT[vectors - 1]
                k = 0
                while k < depth:
                    m, is_last = 0, k + depth_block >= depth
                    while m < height:
                        rows = height - m
                        tile_height = 1 if rows == 1 else short if rows <= short or tall < rows <= 2 * short else tall
                        tile(
                            tile_height, vectors,
                            left, a_rows[m:], a_columns[k:], right, b_rows[k:], result, c_rows[m:], bias[n:],
                            later_mode if k else mode, rows, min(depth_block, depth - k), end_column - n,
                            norm[n:], is_last * len(norm) // 3, ceiling if is_last else single(0),
                        )  # fmt: skip
                        m += tile_height
                    k += depth_block

    return Kernel(product, name)


_product = _product_kernel("product", tile, WIDEST, channelwise=False)
_channelwise_product = _product_kernel("channelwise_product", channelwise_tile, WIDEST_CHANNELWISE, channelwise=True)


@dataclass(frozen=True, slots=True)
class Product:
    """The operands of one product. `bias` is as wide as C: zeros where there is none.

    With `repeats`, it is that many products, whose A, B and C lie `steps` apart.
    """

    a: Floats
    a_rows: Ints
    a_columns: Ints
    b: Floats
    b_rows: Ints
    c: Floats
    c_rows: Ints
    bias: Floats
    mode: int = OVERWRITE
    channelwise: bool = False
    b_first_column: int = 0  # where B holds only a strip
    repeats: int = 1
    steps: tuple[int, int, int] = (0, 0, 0)

    def call(self, epilogue: EpilogueOperands = NO_OPERANDS, columns: slice | None = None) -> Call:
        first, end = (columns.start, columns.stop) if columns else (0, self.bias.size)
        operands = self.a, self.a_rows, self.a_columns, self.b, self.b_rows, self.c, self.c_rows
        kernel = _channelwise_product if self.channelwise else _product
        return kernel(
            *operands, self.bias, self.mode, first, end, self.b_first_column, self.repeats, *self.steps, *epilogue
        )

    def rows(self, rows: slice) -> Self:
        return replace(self, a_rows=self.a_rows[rows], c_rows=self.c_rows[rows])
