"""The innermost loop of every product: a tile of C that stays in registers through the whole sum and the epilogue.

The layers' own kernels use the epilogue's formulas too, so fusing them changes no bit.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from llvmlite import ir

from timlet.kernels.runtime.instructions import (
    F32,
    I64,
    VECTOR,
    broadcast,
    fused_multiply_add,
    load_vector,
    repeat,
    store_lanes,
    store_vector,
    variable,
)
from timlet.kernels.runtime.language import Floats, Ints, Vector, primitive
from timlet.kernels.runtime.target import LANES, VECTOR_REGISTERS

# How the sums relate to what C holds.
OVERWRITE = 0  # they start from the bias
CONTINUE = 1  # they start from C, so a sum in several calls is still one chain
ADD = 2  # they start from the bias and are then added to C, row after row, so rows of C may overlap
ACCUMULATE = 3  # they start from zero, and C is added before the epilogue: the next block of a long sum

# Rows in a tile that is 1, 2, ... vectors wide: as many as the registers hold, and fewer for the last rows.
# Each row also needs an address register, and x86 runs out of those after nine. A lone row has a tile of its own.
TALL = (9, 9, 8, 6) if VECTOR_REGISTERS == 32 else (9, 6, 4)
SHORT = (5, 5, 4, 4) if VECTOR_REGISTERS == 32 else (5, 4, 2)

_Sums: TypeAlias = list[list[ir.Value]]  # variables, by row and vector


def emit_normalised(builder: ir.IRBuilder, x: Vector, centre: Vector, scale: Vector, offset: Vector) -> Vector:
    return fused_multiply_add(builder, builder.fsub(x, centre), scale, offset)


def emit_has_relu(builder: ir.IRBuilder, ceiling: float) -> bool:
    return builder.fcmp_unordered("!=", ceiling, F32(0))


def emit_rectified(builder: ir.IRBuilder, x: Vector, ceiling: float) -> Vector:
    """The ReLU with a ceiling, in a form in which NaN propagates."""
    zeros, top = VECTOR(None), broadcast(builder, ceiling)
    capped = builder.select(builder.fcmp_ordered("<", top, x), top, x)
    return builder.select(builder.fcmp_ordered("<=", x, zeros), zeros, capped)


def emit_finished(builder: ir.IRBuilder, x: Vector, ceiling: float) -> Vector:
    """`x` after the ReLU, if there is one."""
    return builder.select(emit_has_relu(builder, ceiling), emit_rectified(builder, x, ceiling), x)


normalised, finished = primitive(emit_normalised), primitive(emit_finished)


class _Operands(NamedTuple):
    a: ir.Value
    a_rows: ir.Value
    a_columns: ir.Value
    b: ir.Value
    b_rows: ir.Value
    c: ir.Value
    c_rows: ir.Value
    bias: ir.Value
    mode: ir.Value
    rows: ir.Value
    depth: ir.Value
    width: ir.Value
    norm: ir.Value
    norm_step: ir.Value
    ceiling: ir.Value
    channelwise: bool


def _tile(shapes: list[tuple[int, ...]], channelwise: bool) -> Callable[..., None]:
    """`shapes` has the heights of the tiles that are 1, 2, ... vectors wide."""

    @primitive
    def tile(
        builder: ir.IRBuilder,
        height: int,
        vectors: int,
        a: Floats,
        a_rows: Ints,
        a_columns: Ints,
        b: Floats,
        b_rows: Ints,
        c: Floats,
        c_rows: Ints,
        bias: Floats,
        mode: int,
        rows: int,
        depth: int,
        width: int,
        norm: Floats,
        norm_step: int,
        ceiling: float,
    ) -> None:
        """The top left `height` rows and `vectors` vectors of a product that has `rows` rows and `width` columns.

        `norm` has the epilogue's centres, scales and offsets, `norm_step` apart. That is 0 where there are none.
        """
        arrays = a, a_rows, a_columns, b, b_rows, c, c_rows, bias
        operands = _Operands(*arrays, mode, rows, depth, width, norm, norm_step, ceiling, channelwise)
        for tile_vectors, heights in enumerate(shapes, start=1):
            for tile_height in heights:
                has_height = builder.icmp_signed("==", height, I64(tile_height))
                with builder.if_then(builder.and_(has_height, builder.icmp_signed("==", vectors, I64(tile_vectors)))):
                    _emit_tile(builder, operands, tile_height, tile_vectors)

    return tile


WIDEST, WIDEST_CHANNELWISE = len(TALL), 2
WIDEST_ROW = 8  # a product of one row needs so many sums side by side to hide an FMA's latency
_SHAPES: list[tuple[int, ...]] = [(tall, short, 1) for tall, short in zip(TALL, SHORT, strict=True)]
tile, channelwise_tile = _tile(_SHAPES, channelwise=False), _tile(_SHAPES[:WIDEST_CHANNELWISE], channelwise=True)
row_tile = _tile([(1,)] * WIDEST_ROW, channelwise=False)


def _emit_tile(builder: ir.IRBuilder, o: _Operands, height: int, vectors: int) -> None:
    columns = [I64(vector * LANES) for vector in range(vectors)]
    # Rows past the end repeat the last one, and are not stored.
    last_row = builder.sub(o.rows, I64(1))
    rows = [builder.select(builder.icmp_signed("<", I64(row), last_row), I64(row), last_row) for row in range(height)]

    accumulating = builder.icmp_signed("==", o.mode, I64(ACCUMULATE))
    bias = [builder.select(accumulating, VECTOR(None), load_vector(builder, o.bias, column)) for column in columns]
    sums = [[variable(builder, start) for start in bias] for _ in rows]

    def held_in_c() -> Iterator[tuple[ir.Value, ir.Value]]:
        """Each row is tested anew, so that no address has to outlive the sum in a register."""
        for row, row_sums in enumerate(sums):
            with builder.if_then(builder.icmp_signed("<", I64(row), o.rows), likely=True):
                for column, total in zip(columns, row_sums, strict=True):
                    yield load_vector(builder, _row(builder, o.c, o.c_rows, I64(row)), column), total

    with builder.if_then(builder.icmp_signed("==", o.mode, I64(CONTINUE))):
        for held, total in held_in_c():
            builder.store(held, total)
    _emit_sum(builder, o, [_row(builder, o.a, o.a_rows, row) for row in rows], columns, sums)
    with builder.if_then(accumulating):
        for held, total in held_in_c():
            builder.store(builder.fadd(held, builder.load(total)), total)
    _emit_epilogue(builder, o, columns, sums)
    _emit_stores(builder, o, columns, sums)


def _emit_sum(
    builder: ir.IRBuilder, o: _Operands, a_rows: list[ir.Value], columns: list[ir.Value], sums: _Sums
) -> None:
    """for k in range(depth): sums[row][column] = fma(A[row, k], B[k, column], sums[row][column])"""
    with repeat(builder, o.depth) as k:
        b_row = _row(builder, o.b, o.b_rows, k)
        b_vectors = [load_vector(builder, b_row, column) for column in columns]
        for a_row, row_sums in zip(a_rows, sums, strict=True):
            place = _row(builder, a_row, o.a_columns, k)
            for column, b_vector, total in zip(columns, b_vectors, row_sums, strict=True):
                a = load_vector(builder, place, column) if o.channelwise else broadcast(builder, builder.load(place))
                builder.store(fused_multiply_add(builder, a, b_vector, builder.load(total)), total)


def _emit_epilogue(builder: ir.IRBuilder, o: _Operands, columns: list[ir.Value], sums: _Sums) -> None:
    with builder.if_then(builder.icmp_signed("!=", o.norm_step, I64(0))):
        for column, column_sums in zip(columns, zip(*sums, strict=True), strict=True):
            places = (builder.add(builder.mul(o.norm_step, I64(kind)), column) for kind in range(3))
            constants = [load_vector(builder, o.norm, place) for place in places]
            for total in column_sums:
                builder.store(emit_normalised(builder, builder.load(total), *constants), total)
    with builder.if_then(emit_has_relu(builder, o.ceiling)):
        for total in (total for row_sums in sums for total in row_sums):
            builder.store(emit_rectified(builder, builder.load(total), o.ceiling), total)


def _emit_stores(builder: ir.IRBuilder, o: _Operands, columns: list[ir.Value], sums: _Sums) -> None:
    adding = builder.icmp_signed("==", o.mode, I64(ADD))
    for row, row_sums in enumerate(sums):
        with builder.if_then(builder.icmp_signed("<", I64(row), o.rows), likely=True):
            c_row = _row(builder, o.c, o.c_rows, I64(row))
            with builder.if_then(adding):
                for column, total in zip(columns, row_sums, strict=True):
                    builder.store(builder.fadd(load_vector(builder, c_row, column), builder.load(total)), total)
            for column, total in zip(columns[:-1], row_sums[:-1], strict=True):
                store_vector(builder, c_row, column, builder.load(total))
            store_lanes(builder, c_row, columns[-1], builder.load(row_sums[-1]), builder.sub(o.width, columns[-1]))


def _row(builder: ir.IRBuilder, array: ir.Value, table: ir.Value, index: ir.Value) -> ir.Value:
    """The address of array[table[index]]."""
    return builder.gep(array, [builder.sext(builder.load(builder.gep(table, [index])), I64)])
