"""Cut one product into tasks. No cut changes a bit."""

from dataclasses import replace

from timlet.kernels.buffers import blocks, buffer, ceil_div, cut, offsets
from timlet.kernels.moves import copy_columns
from timlet.kernels.product import NO_OPERANDS, EpilogueOperands, Product
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Call
from timlet.kernels.runtime.program import Stage, Task
from timlet.kernels.runtime.target import LANES
from timlet.kernels.tile import TALL, WIDEST
from timlet.kernels.transposing import transpose

TASK_WORK = 1 << 18  # multiply-adds that make a task worth handing to another core
STRIP_COLUMNS = 64
LONG_STRIP = 1024
_LEAST_TASK_ROWS = 24
_MOST_TASKS = 64
_HAS_SMALL_TILES = LANES < 16
_CROWDED_STRIDE = 512
_LEAST_PACKED = 64  # rows and depth: with fewer, the copy costs more than it saves


def row_blocks(product: Product, width: int, most: int = _MOST_TASKS) -> list[slice]:
    """Rows of C in blocks that are each worth a task, when `width` columns are computed."""
    height, tall = len(product.a_rows), TALL[min(ceil_div(width, LANES), WIDEST) - 1]
    worth = min(height * len(product.a_columns) * width // TASK_WORK, height // _LEAST_TASK_ROWS, most)
    tiles = cut(ceil_div(height, tall), 1 << max(worth.bit_length() - 1, 0))  # a power of two shares out evenly
    return [slice(block.start * tall, min(block.stop * tall, height)) for block in tiles]


def by_rows(ops: Recorder, product: Product) -> Stage:
    """Tasks in the order of C's rows, so that a thread's share of C is in one piece."""
    if _is_crowded(product):
        return [task for _, task in sorted(by_strips(ops, product), key=lambda piece: piece[0].start)]
    return [[product.rows(rows).call()] for rows in row_blocks(product, product.bias.size)]


def by_strips(ops: Recorder, product: Product, epilogue: EpilogueOperands = NO_OPERANDS) -> list[tuple[slice, Task]]:
    """Tasks that each read a narrow strip of B, so that a thread needs only its share. Each comes with its rows."""
    strips, depth = blocks(product.bias.size, STRIP_COLUMNS), len(product.a_columns)
    row_pieces = row_blocks(product, strips[0].stop, ceil_div(_MOST_TASKS, len(strips)))
    if not _is_crowded(product):
        return [(rows, [product.rows(rows).call(epilogue, strip)]) for strip in strips for rows in row_pieces]
    room = ops.transient(depth, STRIP_COLUMNS)
    packed = replace(product, b=room, b_rows=offsets((depth, STRIP_COLUMNS)))

    def task(rows: slice, strip: slice) -> Task:
        source = product.b.ravel()[strip.start :], _stride_of_b(product)
        packing = copy_columns(*source, room, STRIP_COLUMNS, depth, strip.stop - strip.start)
        return [packing, replace(packed, b_first_column=strip.start).rows(rows).call(epilogue, strip)]

    return [(rows, task(rows, strip)) for strip in strips for rows in row_pieces]


def by_transposed_strips(ops: Recorder, product: Product) -> Stage:
    """For a C so narrow that most lanes would be empty: each task makes a strip of its transpose, and turns it over.

    Vectors then run down A's columns, so A's rows must be neighbours. C must be contiguous, and start from zero.
    """
    width = product.bias.size
    c, b_columns = product.c.reshape(-1, width), offsets((width, 1))
    room, zeros = ops.transient(width * LONG_STRIP), buffer(LONG_STRIP)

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


def _is_crowded(product: Product) -> bool:
    """Whether B's rows all fall into the same few cache sets, and the tiles are too small to hide that."""
    is_large = min(len(product.a_rows), len(product.a_columns)) >= _LEAST_PACKED
    return _HAS_SMALL_TILES and is_large and _stride_of_b(product) % _CROWDED_STRIDE == 0


def _stride_of_b(product: Product) -> int:
    return int(product.b_rows[1] - product.b_rows[0])
