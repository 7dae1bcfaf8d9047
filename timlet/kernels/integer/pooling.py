"""int8 pooling. A window takes only its cells that lie inside the image."""

import numpy as np
from llvmlite import ir

from timlet.kernels.integer.instructions import I8, Int8s, larger, load, saturated, store_before
from timlet.kernels.operands import Window
from timlet.kernels.runtime.instructions import INT_VECTOR, VECTOR, broadcast, call
from timlet.kernels.runtime.language import Floats, Ints, Vector, kernel, primitive
from timlet.kernels.runtime.target import LANES
from timlet.kernels.schedule.recorder import Recorder

_VECTOR_BYTES = 4 * LANES


@primitive
def _load_bytes(builder: ir.IRBuilder, x: Int8s, index: int) -> Vector:
    """The `Vector` only carries the bits, here and below."""
    return load(builder, x, index, VECTOR)


@primitive
def _larger_bytes(builder: ir.IRBuilder, a: Vector, b: Vector) -> Vector:
    return builder.bitcast(larger(builder, _as_bytes(builder, a), _as_bytes(builder, b)), VECTOR)


@primitive
def _store_bytes(builder: ir.IRBuilder, y: Int8s, index: int, values: Vector, end: int) -> None:
    store_before(builder, y, index, _as_bytes(builder, values), end)


def _as_bytes(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.bitcast(bits, ir.VectorType(I8, _VECTOR_BYTES))


@primitive
def _load_widened(builder: ir.IRBuilder, x: Int8s, index: int) -> Vector:
    return builder.bitcast(builder.sext(load(builder, x, index, ir.VectorType(I8, LANES)), INT_VECTOR), VECTOR)


@primitive
def _add_ints(builder: ir.IRBuilder, a: Vector, b: Vector) -> Vector:
    return builder.bitcast(builder.add(builder.bitcast(a, INT_VECTOR), builder.bitcast(b, INT_VECTOR)), VECTOR)


@primitive
def _store_quotient(
    builder: ir.IRBuilder, y: Int8s, index: int, sums: Vector, divisor: float, nudge: float, end: int
) -> None:
    """There is no vector division of integers, but one of doubles gives the same quotient."""
    double = ir.DoubleType()
    doubles = builder.sitofp(builder.bitcast(sums, INT_VECTOR), ir.VectorType(double, LANES))
    divisors, nudges = (broadcast(builder, builder.fpext(value, double)) for value in (divisor, nudge))
    quotients = builder.fdiv(doubles, divisors)
    quotients = builder.fadd(quotients, call(builder, f"llvm.copysign.v{LANES}f64", nudges.type, nudges, quotients))
    store_before(builder, y, index, saturated(builder, builder.fptosi(quotients, INT_VECTOR)), end)


@kernel
def _max_pool(x: Int8s, y: Int8s, firsts: Ints, cells: Ints, channels: int, samples: int) -> None:
    at = 0
    for start in range(0, len(x), len(x) // samples):
        for pixel in range(len(firsts) - 1):
            window = cells[firsts[pixel] : firsts[pixel + 1]]
            for channel in range(0, channels, _VECTOR_BYTES):
                best = _load_bytes(x, start + channel + window[0])
                for cell in window[1:]:
                    best = _larger_bytes(best, _load_bytes(x, start + channel + cell))
                _store_bytes(y, at + channel, best, len(y))
            at += channels


@kernel
def _average_pool(
    x: Int8s, y: Int8s, firsts: Ints, cells: Ints, divisors: Floats, nudge: float, channels: int, samples: int
) -> None:
    at = 0
    for start in range(0, len(x), len(x) // samples):
        for pixel in range(len(firsts) - 1):
            window = cells[firsts[pixel] : firsts[pixel + 1]]
            for channel in range(0, channels, LANES):
                sums = _load_widened(x, start + channel + window[0])
                for cell in window[1:]:
                    sums = _add_ints(sums, _load_widened(x, start + channel + cell))
                _store_quotient(y, at + channel, sums, divisors[pixel], nudge, len(y))
            at += channels


def _cells_inside(x: Int8s, window: Window) -> tuple[Ints, Ints]:
    """The offsets of each output pixel's cells, one pixel after another, and where each pixel's offsets begin."""
    _, height, width, channels = x.shape
    rows, columns = (
        np.add.outer(np.arange(count) * window.stride[axis], np.arange(window.size[axis])) - window.pads[2 * axis]
        for axis, count in enumerate(window.output(height, width))
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    firsts = np.r_[0, inside.sum((2, 3)).cumsum()]
    return firsts.astype(np.int32), ((rows * width + columns) * channels)[inside].astype(np.int32)


def max_pool(ops: Recorder, x: Int8s, y: Int8s, window: Window) -> None:
    firsts, cells = _cells_inside(x, window)
    ops.for_each_block(lambda b: [_max_pool(x[b.samples], y[b.samples], firsts, cells, x.shape[-1], b.size)])


def average_pool(ops: Recorder, x: Int8s, y: Int8s, window: Window, shift: int = 0, nearest: bool = False) -> None:
    """y = saturate(sum * 2^shift / the count of its cells): toward zero, or to the `nearest` with halves away."""
    firsts, cells = _cells_inside(x, window)
    tables = firsts, cells, np.ldexp(np.diff(firsts), -shift).astype(np.float32), 0.5 * nearest, x.shape[-1]
    ops.for_each_block(lambda b: [_average_pool(x[b.samples], y[b.samples], *tables, b.size)])
