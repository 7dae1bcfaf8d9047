"""int8 passes that treat each value by itself."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from timlet.kernels.integer.instructions import Int8s, saturated
from timlet.kernels.runtime.instructions import I32, I64
from timlet.kernels.runtime.language import Call, Ints, kernel, primitive
from timlet.kernels.schedule.recorder import Block, Recorder


@kernel
def _clamp(x: Int8s, low: int, high: int, y: Int8s) -> None:
    for i in range(len(x)):
        y[i] = min(max(x[i], np.int8(low)), np.int8(high))


@kernel
def _look_up(x: Int8s, table: Int8s, y: Int8s) -> None:
    for i in range(len(x)):
        y[i] = table[x[i] + 128]


@primitive
def _shifted(builder: ir.IRBuilder, total: int, shift: int) -> int:
    """In 32 bits. numba would widen each step to 64, which halves the lanes."""
    total, shift = builder.trunc(total, I32), builder.trunc(shift, I32)
    half = builder.lshr(builder.shl(I32(1), shift), I32(1))
    return builder.sext(saturated(builder, builder.ashr(builder.add(total, half), shift)), I64)


@kernel
def _add(a: Int8s, b: Int8s, shift: int, y: Int8s) -> None:
    for i in range(len(y)):
        y[i] = _shifted(a[i] + b[i], shift)


@kernel
def _accumulate(x: Int8s, sums: Ints, continuing: bool) -> None:
    for i in range(len(x)):
        sums[i] = x[i] + (sums[i] if continuing else 0)


@kernel
def _add_last(x: Int8s, sums: Ints, shift: int, y: Int8s) -> None:
    for i in range(len(y)):
        y[i] = _shifted(x[i] + sums[i], shift)


def clamp(ops: Recorder, x: Int8s, low: int, high: int, y: Int8s) -> None:
    ops.for_each_block(lambda b: [_clamp(x[b.samples], low, high, y[b.samples])])


def look_up(ops: Recorder, x: Int8s, table: Int8s, y: Int8s) -> None:
    """`table` has the results for -128 to 127."""
    if np.array_equal(table, np.arange(-128, 128).clip(table[0], table[-1])):  # such as a ReLU with a ceiling
        clamp(ops, x, table[0], table[-1], y)
    else:
        ops.for_each_block(lambda b: [_look_up(x[b.samples], table, y[b.samples])])


def add(ops: Recorder, xs: Sequence[Int8s], shift: int, y: Int8s) -> None:
    """y = saturate((the sum of xs + half) >> shift), for a shift from 0 to 15."""
    if len(xs) == 2:
        ops.for_each_block(lambda b: [_add(xs[0][b.samples], xs[1][b.samples], shift, y[b.samples])])
        return
    sums = ops.scratch(ops.block_size * y[0].size).view(np.int32)

    def calls(b: Block) -> list[Call]:
        earlier = [_accumulate(x[b.samples], sums, index > 0) for index, x in enumerate(xs[:-1])]
        return [*earlier, _add_last(xs[-1][b.samples], sums, shift, y[b.samples])]

    ops.for_each_block(calls)
