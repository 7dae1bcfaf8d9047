"""The product of two feature maps, y = a @ b, and its gradients. Each is (samples, matrices, rows, columns)."""

from timlet.kernels.matmul.product import Product, transpose
from timlet.kernels.runtime.buffers import buffer, offsets
from timlet.kernels.runtime.language import Call, Floats
from timlet.kernels.schedule.recorder import Block, Recorder


def forward(ops: Recorder, a: Floats, b: Floats, y: Floats, transposes_a: bool = False) -> None:
    (matrices, rows, columns), terms = y.shape[1:], b.shape[2]
    row_stride, term_stride = (1, rows) if transposes_a else (terms, 1)
    a_tables = offsets((rows, row_stride)), offsets((terms, term_stride))
    b_rows, y_rows, zeros = offsets((terms, columns)), offsets((rows, columns)), buffer(columns)
    steps = rows * terms, terms * columns, rows * columns

    def calls(block: Block) -> list[Call]:
        operands = a[block.samples], *a_tables, b[block.samples], b_rows, y[block.samples], y_rows, zeros
        return [Product(*operands, repeats=block.size * matrices, steps=steps).call()]

    ops.for_each_block(calls)


def backward(ops: Recorder, a: Floats, b: Floats, dy: Floats, da: Floats, db: Floats) -> None:
    transposed = ops.temporary(buffer(*b.mT.shape))

    def transpose_block(block: Block) -> list[Call]:
        sources, targets = (batch[block.samples].reshape(-1, *batch.shape[2:]) for batch in (b, transposed))
        return [transpose(*pair) for pair in zip(sources, targets, strict=True)]

    ops.for_each_block(transpose_block)
    forward(ops, dy, transposed, da)
    forward(ops, a, dy, db, transposes_a=True)
