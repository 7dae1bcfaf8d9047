"""Transpose a matrix, a square of vectors at a time."""

from llvmlite import ir

from timlet.kernels.buffers import blocks
from timlet.kernels.runtime.instructions import I64, INT_VECTOR, load_vector, store_vector
from timlet.kernels.runtime.language import Call, Floats, Matrix, kernel, primitive
from timlet.kernels.runtime.program import Stage
from timlet.kernels.runtime.target import LANES

_VALUES_IN_TASK = 8192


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


def transpose(source: Matrix, target: Matrix, first_column: int = 0) -> Call:
    """Put source.T into the target, from a column on."""
    return _transpose(source, target.ravel()[first_column:], target.shape[1])


def transposing(source: Matrix, target: Matrix) -> Stage:
    """Tasks that together make target = source.T. The target's rows may be longer than they need be."""
    # Sixteen rows fill a cache line of the target.
    height = 16 * max(1, _VALUES_IN_TASK // (16 * source.shape[1]))
    return [[transpose(source[rows], target, rows.start)] for rows in blocks(len(source), height)]
