"""The one matrix product behind every pass of dense layers and convolutions, and its cuts into tasks.

    C[c_rows[m] + n] = sum over k of A[a_rows[m] + a_columns[k]] * B[b_rows[k] + n]

The offset tables stand in for transposing and for im2col. Each output is one chain of FMAs in the order of k,
or a sum of such chains if it is very long. So tile shapes and the split into tasks can't change a bit.

In a *channelwise* product, which is a depthwise convolution, n is also added to the index of A.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from llvmlite import ir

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
    WIDEST_ROW,
    channelwise_tile,
    row_tile,
    tile,
)
from timlet.kernels.runtime.buffers import Scratch, blocks, buffer, ceil_div, cut, offsets
from timlet.kernels.runtime.instructions import I64, INT_VECTOR, load_vector, store_vector
from timlet.kernels.runtime.language import Call, Floats, Ints, Kernel, Matrix, kernel, primitive, single
from timlet.kernels.runtime.program import Stage, Task
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import copy_slice
from timlet.support.threads import thread_count

TASK_WORK = 1 << 18  # multiply-adds that make a task worth handing to another core
STRIP_COLUMNS = 64
LONG_STRIP = 1024
_LEAST_TASK_ROWS = 24
_MOST_TASKS, _MOST_TASKS_PACKED = 64, 16  # unless there are many threads
_TASKS_FOR_THREAD = 4
_HAS_SMALL_TILES = LANES < 16
_LEAST_ROWS_PACKED, _LEAST_DEPTH_PACKED = 24, 64  # with fewer, the copy costs more than it saves
_LEAST_SPAN_PACKED = 1 << 15  # values of B
_VALUES_IN_TASK = 8192


EpilogueOperands: TypeAlias = tuple[Floats, float]  # the norm's three rows, or none, and the ceiling
NO_OPERANDS: EpilogueOperands = buffer(0), 0.0

Packing: TypeAlias = tuple[Floats, Ints]  # room for a tile's columns of B, and where its rows start
_NO_PACKING: Packing = buffer(0), buffer(0, dtype=np.int32)


def _product_kernel(
    name: str, tile: Callable[..., None], talls: tuple[int, ...], shorts: tuple[int, ...], channelwise: bool = False
) -> Kernel[...]:
    """`talls` and `shorts` are the heights of the tiles that are 1, 2, ... vectors wide."""
    widest = len(talls)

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
        room: Floats,
        room_rows: Ints,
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
                right = b[turn * b_step + n :]
                result = c[turn * c_step + n :]
                tall, short = talls[vectors - 1], shorts[vectors - 1]
                k = 0
                while k < depth:
                    m, terms, is_last = 0, min(depth_block, depth - k), k + depth_block >= depth
                    strip, strip_rows = right, b_rows[k:]
                    if len(room_rows):
                        for term in range(terms):
                            copy_slice(right, strip_rows[term], room, room_rows[term], vectors * LANES)
                        strip, strip_rows = room, room_rows
                    while m < height:
                        rows = height - m
                        tile_height = 1 if rows == 1 else short if rows <= short or tall < rows <= 2 * short else tall
                        tile(
                            tile_height, vectors,
                            left, a_rows[m:], a_columns[k:], strip, strip_rows, result, c_rows[m:], bias[n:],
                            later_mode if k else mode, rows, terms, end_column - n,
                            norm[n:], is_last * len(norm) // 3, ceiling if is_last else single(0),
                        )  # fmt: skip
                        m += tile_height
                    k += depth_block

    return Kernel(product, name)


_product = _product_kernel("product", tile, TALL, SHORT)
_row_product = _product_kernel("row_product", row_tile, (1,) * WIDEST_ROW, (1,) * WIDEST_ROW)
_channelwise_product = _product_kernel(
    "channelwise_product", channelwise_tile, TALL[:WIDEST_CHANNELWISE], SHORT, channelwise=True
)
PRODUCT_KERNELS = _product, _row_product, _channelwise_product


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
    packing: Packing = _NO_PACKING
    repeats: int = 1
    steps: tuple[int, int, int] = (0, 0, 0)

    def call(self, epilogue: EpilogueOperands = NO_OPERANDS, columns: slice | None = None) -> Call:
        first, end = (columns.start, columns.stop) if columns else (0, self.bias.size)
        operands = self.a, self.a_rows, self.a_columns, self.b, self.b_rows, self.c, self.c_rows
        packing = self.packing if len(self.a_rows) >= _LEAST_ROWS_PACKED else _NO_PACKING
        is_wide_row = len(self.a_rows) == 1 and end - first > WIDEST * LANES
        kernel = _channelwise_product if self.channelwise else _row_product if is_wide_row else _product
        return kernel(*operands, self.bias, self.mode, first, end, *packing, self.repeats, *self.steps, *epilogue)

    def packed(self, scratch: Scratch) -> Self:
        """The same product. Where that pays, it copies each tile's columns of B side by side before it uses them."""
        if self.packing is not _NO_PACKING or not gains_from_packing(self):
            return self
        depth = len(self.a_columns) if self.mode == ADD else numerics.SUM_BLOCK
        return replace(self, packing=(scratch.transient(depth, WIDEST * LANES), offsets((depth, WIDEST * LANES))))

    def rows(self, rows: slice) -> Self:
        return replace(self, a_rows=self.a_rows[rows], c_rows=self.c_rows[rows])


def row_blocks(product: Product, width: int, strips: int = 1) -> list[slice]:
    """Rows of C in blocks that are each worth a task, for each of so many `strips` of `width` columns."""
    usual = _MOST_TASKS if product.packing is _NO_PACKING else _MOST_TASKS_PACKED  # each task packs anew
    most = ceil_div(max(usual, _TASKS_FOR_THREAD * thread_count()), strips)
    height, tall = len(product.a_rows), TALL[min(ceil_div(width, LANES), WIDEST) - 1]
    worth = min(height * len(product.a_columns) * width // TASK_WORK, height // _LEAST_TASK_ROWS, most)
    tiles = cut(ceil_div(height, tall), 1 << max(worth.bit_length() - 1, 0))  # a power of two shares out evenly
    return [slice(block.start * tall, min(block.stop * tall, height)) for block in tiles]


def by_rows(scratch: Scratch, product: Product) -> Stage:
    """Tasks in the order of C's rows, so that a thread's share of C is in one piece."""
    product = product.packed(scratch)
    return [[product.rows(rows).call()] for rows in row_blocks(product, product.bias.size)]


def by_strips(scratch: Scratch, product: Product, epilogue: EpilogueOperands = NO_OPERANDS) -> list[tuple[slice, Task]]:
    """Tasks that each read a narrow strip of B, so that a thread needs only its share. Each comes with its rows."""
    product, strips = product.packed(scratch), blocks(product.bias.size, STRIP_COLUMNS)
    row_pieces = row_blocks(product, strips[0].stop, len(strips))
    return [(rows, [product.rows(rows).call(epilogue, strip)]) for strip in strips for rows in row_pieces]


def by_transposed_strips(scratch: Scratch, product: Product) -> Stage:
    """For a C so narrow that most lanes would be empty: each task makes a strip of its transpose, and turns it over.

    Vectors then run down A's columns, so A's rows must be neighbours. C must be contiguous, and start from zero.
    """
    width = product.bias.size
    c, b_columns = product.c.reshape(-1, width), offsets((width, 1))
    room, zeros = scratch.transient(width * LONG_STRIP), buffer(LONG_STRIP)

    def task(rows: slice) -> Task:
        a, height = product.a.ravel()[rows.start :], rows.stop - rows.start
        swapped = product.b, b_columns, product.b_rows[: len(product.a_columns)], a, product.a_columns
        strip = room[: width * height].reshape(width, height)
        return [Product(*swapped, strip, b_columns * height, zeros[:height]).call(), transpose(strip, c[rows])]

    return [task(rows) for rows in blocks(len(c), LONG_STRIP)]


def by_repeats(product: Product) -> list[Call]:
    (a, b, c), once = product.steps, replace(product, repeats=1)
    return [
        replace(once, a=once.a[n * a :], b=once.b[n * b :], c=once.c[n * c :]).call() for n in range(product.repeats)
    ]


def gains_from_packing(product: Product, least_span: int = _LEAST_SPAN_PACKED) -> bool:
    """Whether B's rows lie too far apart to stay in L1, and the tiles are too small to hide that."""
    depth = len(product.a_columns)
    if not _HAS_SMALL_TILES or len(product.a_rows) < _LEAST_ROWS_PACKED or depth < _LEAST_DEPTH_PACKED:
        return False
    stride = int(product.b_rows[1] - product.b_rows[0])
    return stride > STRIP_COLUMNS and depth * stride >= least_span


def transposing(source: Matrix, target: Matrix) -> Stage:
    """Tasks that together make target = source.T. The target's rows may be longer than they need be."""
    # Sixteen rows fill a cache line of the target.
    height = 16 * max(1, _VALUES_IN_TASK // (16 * source.shape[1]))
    return [[transpose(source[rows], target, rows.start)] for rows in blocks(len(source), height)]


def transpose(source: Matrix, target: Matrix, first_column: int = 0) -> Call:
    """Put source.T into the target, from a column on."""
    return _transpose(source, target.ravel()[first_column:], target.shape[1])


@kernel
def _transpose(source: Matrix, target: Floats, target_stride: int) -> None:
    rows, columns = source.shape
    if rows < LANES or columns < LANES:
        for i in range(rows):
            for j in range(columns):
                target[j * target_stride + i] = source[i, j]
        return
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            i, j = min(row, rows - LANES), min(column, columns - LANES)  # the last squares overlap the ones before
            _transpose_square(source[i, j:], columns, target[j * target_stride + i :], target_stride)


@primitive
def _transpose_square(
    builder: ir.IRBuilder, source: Floats, source_stride: int, target: Floats, target_stride: int
) -> None:
    """Transpose LANES x LANES values. Interleaving the two halves of the rows log2(LANES) times does that."""
    rows = [load_vector(builder, source, builder.mul(source_stride, I64(row))) for row in range(LANES)]
    half = LANES // 2
    zipped = [lane + side for lane in range(LANES) for side in (0, LANES)]
    for _ in range(LANES.bit_length() - 1):
        rows = [
            builder.shuffle_vector(upper, lower, INT_VECTOR(lanes))
            for upper, lower in zip(rows[:half], rows[half:], strict=True)
            for lanes in (zipped[:LANES], zipped[LANES:])
        ]
    for row, values in enumerate(rows):
        store_vector(builder, target, builder.mul(target_stride, I64(row)), values)
