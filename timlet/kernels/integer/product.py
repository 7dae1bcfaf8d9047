"""The register-tiled product over 32-bit words, each of which holds several int8 values or 32 bits.

    C[m, n] = finish(start[n] combined, for each k, with A[a_rows[m] + a_columns[k]] and B[k, n], extras[:, n])

An `Arithmetic` says how words are fetched, combined and finished. Integer sums are the same in any order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.integer.instructions import load, store_before
from timlet.kernels.runtime.buffers import blocks, buffer, ceil_div
from timlet.kernels.runtime.instructions import I32, I64, INT_VECTOR, broadcast, repeat, variable
from timlet.kernels.runtime.language import Bytes, Call, Ints, kernel, primitive
from timlet.kernels.runtime.target import LANES, VECTOR_REGISTERS

# Rows in a tile that is 1, 2, ... vectors wide, and in the tiles for the last few rows.
_TALL = (8, 8, 8, 6) if VECTOR_REGISTERS == 32 else (8, 5)
_SHORT = 1
ONE_ROW = (1,) * 8  # which leaves registers for wider tiles


def same_word(builder: ir.IRBuilder, place: ir.Value, column: ir.Value) -> ir.Value:
    """Every column of C takes the same word of A, as in a matrix product."""
    return broadcast(builder, load(builder, place, I64(0), I32))


class Arithmetic(NamedTuple):
    """Each function writes LLVM instructions, and takes the builder first."""

    name: str
    fetch: Callable[..., ir.Value]  # (a place in A, a column of C) to a vector of words
    combine: Callable[..., ir.Value]  # (sums, words of A, words of B) to sums
    finish: Callable[..., ir.Value]  # (sums, *extras) to a vector of C's values
    extras: int = 1  # how many rows of numbers `finish` takes


class _Operands(NamedTuple):
    a: ir.Value
    a_rows: ir.Value
    a_columns: ir.Value
    panel: ir.Value
    c: ir.Value
    rows: ir.Value
    depth: ir.Value
    column: ir.Value
    width: ir.Value


class Product:
    """The kernel for one arithmetic. `heights` has the rows of a tile that is 1, 2, ... vectors wide."""

    def __init__(self, arithmetic: Arithmetic, heights: tuple[int, ...] = _TALL) -> None:
        @primitive
        def tile(
            builder: ir.IRBuilder, height: int, vectors: int, a: Bytes, a_rows: Ints, a_columns: Ints, panel: Ints,
            c: Bytes, rows: int, depth: int, column: int, width: int,
        ) -> None:  # fmt: skip
            operands = _Operands(a, a_rows, a_columns, panel, c, rows, depth, column, width)
            for tile_vectors, tall in enumerate(heights, start=1):
                with builder.if_then(builder.icmp_signed("==", vectors, I64(tile_vectors))):
                    for tile_height in sorted({tall, _SHORT}):
                        with builder.if_then(builder.icmp_signed("==", height, I64(tile_height))):
                            _emit_tile(builder, arithmetic, operands, tile_height, tile_vectors)

        head = 1 + arithmetic.extras

        def multiply(a: Bytes, a_rows: Ints, a_columns: Ints, panel: Ints, c: Bytes, column: int, width: int) -> None:
            height, depth = len(a_rows), len(a_columns)
            vectors, row_bytes = len(panel) // ((depth + head) * LANES), len(c) // height
            m = 0
            while m < height:
                rows = _SHORT if height - m <= 2 * _SHORT else heights[vectors - 1]
                tile(
                    rows, vectors, a, a_rows[m:], a_columns, panel, c[m * row_bytes :], height - m, depth, column, width
                )
                m += rows

        self._kernel, self.widest = kernel(multiply, arithmetic.name), len(heights)

    def calls(self, a: Bytes, a_rows: Ints, a_columns: Ints, b: "Panels", c: NDArray[Any]) -> list[Call]:
        """Offsets count bytes of A. The last panel goes first, since its spare lanes spill into the next row."""
        rows = a_rows[: c.size // b.width]
        return [
            self._kernel(a, rows, a_columns, panel, c.view(np.uint8), column, b.width)
            for column, panel in reversed(b.by_column.items())
        ]


@dataclass(frozen=True)
class Panels:
    """B in strips as wide as a tile, each in one piece. A strip's first rows are `start` and the `extras`."""

    by_column: dict[int, Ints]
    width: int

    @classmethod
    def of(
        cls, words: NDArray[Any], start: NDArray[Any], extras: Sequence[NDArray[Any]], widest: int = len(_TALL)
    ) -> "Panels":
        """A strip has at most `widest` vectors. An extra row may run on into the last vector's spare lanes."""
        vectors, head = ceil_div(len(start), LANES), [start, *extras]
        rows = np.zeros((len(head) + len(words), vectors * LANES), np.int32)
        for row, values in zip(rows, head, strict=False):
            row[: len(values)] = values
        rows[len(head) :, : len(start)] = words.view(np.int32)
        by_column = {}
        for strip in blocks(vectors * LANES, ceil_div(vectors, ceil_div(vectors, widest)) * LANES):
            by_column[strip.start] = buffer(len(rows), strip.stop - strip.start, dtype=np.int32)
            by_column[strip.start][...] = rows[:, strip]
        return cls(by_column, len(start))


def as_words(spans: NDArray[Any]) -> Ints:
    """(spans, values, columns) as (words, columns), with zeros to fill the last word of each slice."""
    spans = np.pad(spans, [(0, 0), (0, -spans.shape[1] % (4 // spans.itemsize)), (0, 0)])
    return np.ascontiguousarray(spans.reshape(-1, spans.shape[2]).T).view(np.int32).T


def _emit_tile(builder: ir.IRBuilder, arithmetic: Arithmetic, o: _Operands, height: int, vectors: int) -> None:
    def panel_row(row: ir.Value) -> list[ir.Value]:
        start = builder.gep(o.panel, [builder.mul(row, I64(vectors * LANES))])
        return [load(builder, start, I64(vector * LANES), INT_VECTOR) for vector in range(vectors)]

    def moved(place: ir.Value, table: ir.Value, index: ir.Value) -> ir.Value:
        return builder.gep(place, [builder.sext(load(builder, table, index, I32), I64)])

    columns = [builder.add(o.column, I64(vector * LANES)) for vector in range(vectors)]
    exists = [builder.icmp_signed("<", I64(row), o.rows) for row in range(height)]
    a_rows = [moved(o.a, o.a_rows, builder.select(exists[row], I64(row), I64(0))) for row in range(height)]
    sums = [[variable(builder, start) for start in panel_row(I64(0))] for _ in a_rows]

    with repeat(builder, o.depth) as k:
        b_words = panel_row(builder.add(k, I64(1 + arithmetic.extras)))
        for a_row, row_sums in zip(a_rows, sums, strict=True):
            place = moved(a_row, o.a_columns, k)
            for column, b, total in zip(columns, b_words, row_sums, strict=True):
                a = arithmetic.fetch(builder, place, column)
                builder.store(arithmetic.combine(builder, builder.load(total), a, b), total)

    end = builder.mul(o.rows, o.width)
    for row, row_sums in enumerate(sums):
        with builder.if_then(exists[row], likely=True):
            for vector, total in enumerate(row_sums):
                places = [I64(((1 + extra) * vectors + vector) * LANES) for extra in range(arithmetic.extras)]
                extras = [load(builder, o.panel, place, INT_VECTOR) for place in places]
                values = arithmetic.finish(builder, builder.load(total), *extras)
                c = builder.bitcast(o.c, values.type.element.as_pointer())
                index = builder.add(builder.mul(I64(row), o.width), columns[vector])
                store_before(
                    builder, c, index, values, end if vector == vectors - 1 else builder.add(index, I64(LANES))
                )
