"""Cut one product into tasks. No cut changes a bit."""

from dataclasses import replace

from llvmlite import ir

from timlet.kernels.matmul.product import NO_OPERANDS, EpilogueOperands, Product
from timlet.kernels.matmul.tile import TALL, WIDEST
from timlet.kernels.runtime.buffers import Scratch, blocks, buffer, ceil_div, cut, offsets
from timlet.kernels.runtime.instructions import I64, INT_VECTOR, load_vector, store_vector
from timlet.kernels.runtime.language import Call, Floats, Matrix, kernel, primitive
from timlet.kernels.runtime.program import Stage, Task
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import copy_columns

TASK_WORK = 1 << 18  # multiply-adds that make a task worth handing to another core
STRIP_COLUMNS = 64
LONG_STRIP = 1024
_LEAST_TASK_ROWS = 24
_MOST_TASKS = 64
_HAS_SMALL_TILES = LANES < 16
_CROWDED_STRIDE = 512
_LEAST_PACKED = 64  # rows and depth: with fewer, the copy costs more than it saves

_VALUES_IN_TASK = 8192


def row_blocks(product: Product, width: int, most: int = _MOST_TASKS) -> list[slice]:
    """Rows of C in blocks that are each worth a task, when `width` columns are computed."""
    height, tall = len(product.a_rows), TALL[min(ceil_div(width, LANES), WIDEST) - 1]
    worth = min(height * len(product.a_columns) * width // TASK_WORK, height // _LEAST_TASK_ROWS, most)
    tiles = cut(ceil_div(height, tall), 1 << max(worth.bit_length() - 1, 0))  # a power of two shares out evenly
    return [slice(block.start * tall, min(block.stop * tall, height)) for block in tiles]


def by_rows(scratch: Scratch, product: Product) -> Stage:
    """Tasks in the order of C's rows, so that a thread's share of C is in one piece."""
    if _is_crowded(product):
        return [task for _, task in sorted(by_strips(scratch, product), key=lambda piece: piece[0].start)]
    return [[product.rows(rows).call()] for rows in row_blocks(product, product.bias.size)]


def by_strips(scratch: Scratch, product: Product, epilogue: EpilogueOperands = NO_OPERANDS) -> list[tuple[slice, Task]]:
    """Tasks that each read a narrow strip of B, so that a thread needs only its share. Each comes with its rows."""
    strips, depth = blocks(product.bias.size, STRIP_COLUMNS), len(product.a_columns)
    row_pieces = row_blocks(product, strips[0].stop, ceil_div(_MOST_TASKS, len(strips)))
    if not _is_crowded(product):
        return [(rows, [product.rows(rows).call(epilogue, strip)]) for strip in strips for rows in row_pieces]
    room = scratch.transient(depth, STRIP_COLUMNS)
    packed = replace(product, b=room, b_rows=offsets((depth, STRIP_COLUMNS)))

    def task(rows: slice, strip: slice) -> Task:
        source = product.b.ravel()[strip.start :], _stride_of_b(product)
        packing = copy_columns(*source, room, STRIP_COLUMNS, depth, strip.stop - strip.start)
        return [packing, replace(packed, b_first_column=strip.start).rows(rows).call(epilogue, strip)]

    return [(rows, task(rows, strip)) for strip in strips for rows in row_pieces]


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


def _is_crowded(product: Product) -> bool:
    """Whether B's rows all fall into the same few cache sets, and the tiles are too small to hide that."""
    is_large = min(len(product.a_rows), len(product.a_columns)) >= _LEAST_PACKED
    return _HAS_SMALL_TILES and is_large and _stride_of_b(product) % _CROWDED_STRIDE == 0


def _stride_of_b(product: Product) -> int:
    return int(product.b_rows[1] - product.b_rows[0])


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
