"""Convolutions with fewer multiplies (Winograd, 1980; Lavin and Gray, 2016).

A tile of the input and the kernel are each evaluated, as polynomials, at a few *points*. There the convolution is one
matrix product for each point, whose results give a tile of the output. A 3 x 3 kernel then takes a quarter of the
multiplies, and a 5 x 5 one a sixth. The rounding differs from the direct sum's by some parts in a million.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce
from math import prod
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from llvmlite import ir

from timlet.kernels.matmul.product import Product
from timlet.kernels.matmul.tile import OVERWRITE, emit_finished
from timlet.kernels.runtime.buffers import Scratch, buffer, ceil_div, offsets, uncrowded
from timlet.kernels.runtime.instructions import (
    F32,
    I64,
    VECTOR,
    fused_multiply_add,
    load_vector,
    repeat,
    store_lanes,
    store_vector,
)
from timlet.kernels.runtime.language import Call, Floats, Images, Ints, Kernel, primitive
from timlet.kernels.runtime.target import LANES

OUTPUTS = {1: 1, 3: 4, 5: 4, 7: 2}  # along one axis of a tile, by the kernel's size there
INPUT, WEIGHTS, OUTPUT = SIDES = range(3)
MASK_BITS = 8  # a tile's mask has a bit for each row that is inside the image, and then one for each column
_Matrix: TypeAlias = list[list[Fraction]]  # a row for each point: 0, then pairs of p and -p, then infinity


@cache
def _matrices(size: int) -> tuple[_Matrix, _Matrix, _Matrix]:
    """For the input, the weights and the output. The gradients take the transposes."""
    count = OUTPUTS[size] + size - 1
    points = [Fraction(p) for p in (0, 1, -1, 2, -2, 0.5, -0.5)[: count - 1]]

    def with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
        product = reduce(np.convolve, ([-root, Fraction(1)] for root in roots), np.array([Fraction(1)]))
        return [*product, *[Fraction(0)] * (count - len(product))]

    def powers(length: int) -> _Matrix:
        return [[p**k for k in range(length)] for p in points] + [[Fraction(k == length - 1) for k in range(length)]]

    others = [[q for q in points if q != p] for p in points]
    scales = [prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
    weights = [[value / scale for value in row] for row, scale in zip(powers(size), [*scales, 1], strict=True)]
    return [with_roots(roots) for roots in (*others, points)], weights, powers(OUTPUTS[size])


def _combine(builder: ir.IRBuilder, factors: Sequence[Fraction], values: Sequence[ir.Value]) -> ir.Value:
    terms = sorted(((f, value) for f, value in zip(factors, values, strict=True) if f), key=lambda term: term[0] != 1)
    (first, total), *others = terms
    if first != 1:
        total = builder.fmul(VECTOR([float(first)] * LANES), total)
    for factor, value in others:
        if abs(factor) == 1:
            total = (builder.fadd if factor == 1 else builder.fsub)(total, value)
        else:
            total = fused_multiply_add(builder, VECTOR([float(factor)] * LANES), value, total)
    return total


def _to_points(builder: ir.IRBuilder, matrix: _Matrix, values: list[ir.Value]) -> list[ir.Value]:
    """The rows for p and -p differ only in the signs of their odd terms."""
    if len(matrix) == 1:
        return values
    results = [_combine(builder, matrix[0], values)]
    for row in matrix[1:-1:2]:
        even, odd = (_combine(builder, row[parity::2], values[parity::2]) for parity in (0, 1))
        results += builder.fadd(even, odd), builder.fsub(even, odd)
    return [*results, _combine(builder, matrix[-1], values)]


def _from_points(builder: ir.IRBuilder, matrix: _Matrix, values: list[ir.Value]) -> list[ir.Value]:
    if len(matrix) == 1:
        return values
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    by_parity = [[values[0], *(join(*pair) for pair in pairs), values[-1]] for join in (builder.fadd, builder.fsub)]
    rows = [matrix[0], *matrix[1:-1:2], matrix[-1]]
    return [_combine(builder, [row[k] for row in rows], by_parity[k % 2]) for k in range(len(matrix[0]))]


class _Tile(NamedTuple):
    """One vector's worth of channels of a tile, in the image and at the points."""

    builder: ir.IRBuilder
    image: ir.Value
    row_step: ir.Value
    column_step: ir.Value
    mask: ir.Value
    points: ir.Value
    point_step: ir.Value

    def room(self, vectors: int) -> ir.Value:
        with self.builder.goto_entry_block():
            return self.builder.bitcast(self.builder.alloca(VECTOR, vectors), F32.as_pointer())

    def cell(self, row: ir.Value, column: ir.Value, outside: ir.Value) -> ir.Value:
        b = self.builder
        bits = b.and_(b.lshr(self.mask, row), b.lshr(self.mask, b.add(column, I64(MASK_BITS))))
        inside = b.gep(self.image, [b.add(b.mul(row, self.row_step), b.mul(column, self.column_step))])
        return b.select(b.trunc(bits, ir.IntType(1)), inside, outside)

    def at(self, row: ir.Value, columns: int, column: ir.Value, step: ir.Value = I64(LANES)) -> ir.Value:  # noqa: B008
        return self.builder.mul(self.builder.add(self.builder.mul(row, I64(columns)), column), step)


def _emit_to_points(tile: _Tile, down: _Matrix, across: _Matrix) -> None:
    b, rows, columns = tile.builder, len(down[0]), len(across[0])
    halfway, zeros = tile.room(len(down) * columns), tile.room(1)
    store_vector(b, zeros, I64(0), VECTOR(None))
    with repeat(b, I64(columns)) as column:
        values = [load_vector(b, tile.cell(I64(row), column, zeros), I64(0)) for row in range(rows)]
        for row, value in enumerate(_to_points(b, down, values)):
            store_vector(b, halfway, tile.at(I64(row), columns, column), value)
    with repeat(b, I64(len(down))) as point:
        values = [load_vector(b, halfway, tile.at(point, columns, I64(column))) for column in range(columns)]
        for other, value in enumerate(_to_points(b, across, values)):
            store_vector(b, tile.points, tile.at(point, len(across), I64(other), tile.point_step), value)


def _emit_from_points(
    tile: _Tile, down: _Matrix, across: _Matrix, bias: ir.Value | None, count: ir.Value, ceiling: ir.Value | None
) -> None:
    """With no bias, the tile is added to the image, since the input's tiles overlap."""
    b, rows, width = tile.builder, len(down[0]), len(across)
    halfway, nowhere = tile.room(rows * width), tile.room(1)
    store_vector(b, nowhere, I64(0), VECTOR(None))
    with repeat(b, I64(width)) as point:
        places = [tile.at(I64(other), width, point, tile.point_step) for other in range(len(down))]
        for row, value in enumerate(_from_points(b, down, [load_vector(b, tile.points, place) for place in places])):
            store_vector(b, halfway, tile.at(I64(row), width, point), value)
    with repeat(b, I64(rows)) as line:
        values = [load_vector(b, halfway, tile.at(line, width, I64(other))) for other in range(width)]
        cells = [tile.cell(line, I64(column), nowhere) for column in range(len(across[0]))]
        starts = [load_vector(b, bias or cell, I64(0)) for cell in cells]
        for cell, start, value in zip(cells, starts, _from_points(b, across, values), strict=True):
            total = b.fadd(start, value)
            store_lanes(b, cell, I64(0), emit_finished(b, total, ceiling) if ceiling else total, count)


@cache
def transform_kernel(size: tuple[int, int], to_points: bool) -> Kernel[...]:
    @primitive
    def one_tile(
        builder: ir.IRBuilder,
        side: int,
        image: Floats,
        start: int,
        row_step: int,
        column_step: int,
        mask: int,
        points: Floats,
        point_step: int,
        bias: Floats,
        count: int,
        ceiling: float,
    ) -> None:
        tile = _Tile(builder, builder.gep(image, [start]), row_step, column_step, mask, points, point_step)
        for case, down, across in zip(SIDES, _matrices(size[0]), _matrices(size[1]), strict=True):
            with builder.if_then(builder.icmp_signed("==", side, I64(case))):
                if to_points:
                    _emit_to_points(tile, down, across)
                else:
                    _emit_from_points(
                        tile, down, across, None if case == INPUT else bias, count, ceiling if case == OUTPUT else None
                    )

    def transform(
        side: int,
        image: Floats,
        tiles: Ints,
        row_step: int,
        column_step: int,
        channels: int,
        points: Floats,
        tile_step: int,
        point_step: int,
        bias: Floats,
        ceiling: float,
    ) -> None:
        """`tiles` has each one's start in the image, which may lie outside it, and then its mask."""
        for tile in range(len(tiles) // 2):
            start, mask = tiles[2 * tile], tiles[2 * tile + 1]
            for c in range(0, channels, LANES):
                one_tile(
                    side, image, start + c, row_step, column_step, mask,
                    points[tile * tile_step + c :], point_step, bias[c:], channels - c, ceiling,
                )  # fmt: skip

    return Kernel(transform, f"{'to' if to_points else 'from'}_points_{size[0]}x{size[1]}")


def point_grid(size: tuple[int, int]) -> tuple[int, int]:
    return OUTPUTS[size[0]] + size[0] - 1, OUTPUTS[size[1]] + size[1] - 1


def tile_grid(size: tuple[int, int], y: Images) -> tuple[int, int]:
    return ceil_div(y.shape[1], OUTPUTS[size[0]]), ceil_div(y.shape[2], OUTPUTS[size[1]])


class Points:
    """For each point, a matrix of `rows` rows, one for each tile, and `width` columns."""

    def __init__(self, size: tuple[int, int], rows: int, width: int, hot_in: Scratch | None = None) -> None:
        self.count, self.rows, self.width = prod(point_grid(size)), rows, width
        self.row_step = uncrowded(width)
        self.point_step = uncrowded(rows * self.row_step)
        self.values = (hot_in.transient if hot_in else buffer)(self.count * self.point_step)
        self.row_starts, self.columns = offsets((rows, self.row_step)), offsets((width, 1))
        self._zeros = buffer(width)

    def product(self, a: "Points", b: "Points", rows: int) -> Product:
        """self = a b, at each point, for the first `rows` rows of a."""
        return self._product(a, a.row_starts[:rows], a.columns, b, OVERWRITE)

    def transposed_product(self, a: "Points", b: "Points", depth: int, mode: int) -> Product:
        """self = a' b, at each point, over the first `depth` rows of both."""
        return self._product(a, a.columns, a.row_starts[:depth], b, mode)

    def _product(self, a: "Points", a_rows: Ints, a_columns: Ints, b: "Points", mode: int) -> Product:
        operands = a.values, a_rows, a_columns, b.values, b.row_starts, self.values, self.row_starts, self._zeros
        return Product(*operands, mode, repeats=self.count, steps=(a.point_step, b.point_step, self.point_step))


@dataclass(frozen=True, slots=True)
class Tiles:
    """The tiles of an input, an output or the weights."""

    size: tuple[int, int]
    side: int
    table: Ints  # for each tile, its start and its mask
    row_step: int
    column_step: int

    @classmethod
    def of_images(
        cls, size: tuple[int, int], side: int, images: Images, grid: tuple[int, int], first: tuple[int, int]
    ) -> Self:
        """The first tile starts at the row and the column `first`."""
        samples, height, width, channels = images.shape
        corners = [first[axis] + np.arange(grid[axis]) * OUTPUTS[size[axis]] for axis in (0, 1)]
        cells = [np.add.outer(starts, np.arange(MASK_BITS)) for starts in corners]
        bits = 1 << np.arange(MASK_BITS)
        down, across = (((c >= 0) & (c < extent)) @ bits for c, extent in zip(cells, (height, width), strict=True))
        table = np.empty((samples, *grid, 2), np.int32)
        table[..., 0] = np.add.outer(
            offsets((samples, images[0].size)), np.add.outer(corners[0] * width, corners[1]) * channels
        )
        table[..., 1] = np.add.outer(down, across << MASK_BITS)
        return cls(size, side, table.reshape(-1, 2), width * channels, channels)

    @classmethod
    def of_weights(cls, size: tuple[int, int], count: int, step: int, cell_step: int) -> Self:
        """`count` kernels that lie `step` apart."""
        table = np.stack([offsets((count, step)), np.full(count, (1 << 2 * MASK_BITS) - 1, np.int32)], axis=1)
        return cls(size, WEIGHTS, table, size[1] * cell_step, cell_step)

    def to_points(self, image: Floats, tiles: slice, points: Points, row: int) -> Call:
        return self._call(True, image, tiles, points, row, image, 0.0)

    def from_points(
        self, points: Points, row: int, image: Floats, tiles: slice, bias: Floats, ceiling: float = 0.0
    ) -> Call:
        return self._call(False, image, tiles, points, row, bias, ceiling)

    def _call(
        self, to_points: bool, image: Floats, tiles: slice, points: Points, row: int, bias: Floats, ceiling: float
    ) -> Call:
        in_image = image, self.table[tiles], self.row_step, self.column_step, points.width
        at_points = points.values[row * points.row_step :], points.row_step, points.point_step
        return transform_kernel(self.size, to_points)(self.side, *in_image, *at_points, bias, ceiling)
