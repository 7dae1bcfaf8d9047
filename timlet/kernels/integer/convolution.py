"""int8 convolutions: y = saturate((start + sum of x * weights) >> shift), with int32 sums.

With VNNI, one instruction multiplies four unsigned bytes by four signed ones, so 128 is added to x and taken out of
the start again. Elsewhere a word holds two int16 values, in the pattern that LLVM knows as pmaddwd.
Neither saturates on the way, so both give the same integers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.integer.instructions import I8, I16, Int8s, load, saturated
from timlet.kernels.integer.moves import AS_INT16, PLUS_128, Staged, gather
from timlet.kernels.integer.product import Arithmetic, Panels, Product, as_words, same_word
from timlet.kernels.operands import Window
from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.runtime.instructions import I32, I64, INT_VECTOR, call
from timlet.kernels.runtime.language import Ints
from timlet.kernels.runtime.target import CPU_FEATURES, LANES
from timlet.kernels.schedule.recorder import Recorder

_HAS_VNNI = {16: "+avx512vnni", 8: "+avxvnni"}.get(LANES) in CPU_FEATURES.split(",")
_FORM, _ZERO, _VALUE_BYTES = (PLUS_128, 128, 1) if _HAS_VNNI else (AS_INT16, 0, 2)


def _add_products(builder: ir.IRBuilder, sums: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    if _HAS_VNNI:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", INT_VECTOR, sums, x, weights)
    narrow, wide = ir.VectorType(I16, 2 * LANES), ir.VectorType(I32, 2 * LANES)
    products = builder.mul(*(builder.sext(builder.bitcast(words, narrow), wide) for words in (x, weights)))
    halves = (INT_VECTOR(list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return builder.add(sums, builder.add(*(builder.shuffle_vector(products, products, half) for half in halves)))


def _own_channel(builder: ir.IRBuilder, place: ir.Value, column: ir.Value) -> ir.Value:
    """Each lane takes the one value of its own channel, as in a depthwise convolution."""
    if _HAS_VNNI:
        return builder.zext(load(builder, place, column, ir.VectorType(I8, LANES)), INT_VECTOR)
    return builder.sext(load(builder, place, builder.mul(column, I64(2)), ir.VectorType(I16, LANES)), INT_VECTOR)


def _add_one_product(builder: ir.IRBuilder, sums: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    if _HAS_VNNI:
        return _add_products(builder, sums, x, weights)
    low_halves = builder.ashr(builder.shl(weights, INT_VECTOR(16)), INT_VECTOR(16))
    return builder.add(sums, builder.mul(x, low_halves))


def _shift_down(builder: ir.IRBuilder, sums: ir.Value, shifts: ir.Value) -> ir.Value:
    return saturated(builder, builder.ashr(sums, shifts))


_FULL = Product(Arithmetic("int8_product", same_word, _add_products, _shift_down))
_DEPTHWISE = Product(Arithmetic("int8_depthwise", _own_channel, _add_one_product, _shift_down))


def convolve(ops: Recorder, x: Int8s, weights: Int8s, start: Ints, shifts: Ints, y: Int8s, window: Window) -> None:
    """The weights are (rows, columns, channels, filters), and are read now, not when the recording runs."""
    pixel_bytes = x.shape[-1] * _VALUE_BYTES
    staged = Staged(ops, x, window, _FORM, pixel_bytes)
    adjacent = window.size[1] if window.dilation[1] == 1 else 1  # pixels of the window that lie side by side
    columns = np.add.outer(staged.cells[::adjacent], np.arange(0, adjacent * pixel_bytes, 4, dtype=np.int32))
    spans = weights.reshape(len(columns), -1, y.shape[-1])
    _record(ops, _FULL, staged, columns.ravel(), spans, start, shifts, y)


def convolve_depthwise(
    ops: Recorder, x: Int8s, weights: Int8s, start: Ints, shifts: Ints, y: Int8s, window: Window
) -> None:
    """As `convolve`, with weights of (rows, columns, channels, multiplier)."""
    if (multiplier := weights.shape[-1]) > 1:
        repeated = buffer(*x.shape[:-1], y.shape[-1], dtype=np.int8)
        gather(ops, x, np.arange(x[0].size).repeat(multiplier), repeated)
        x = repeated
    staged = Staged(ops, x, window, _FORM, x.shape[-1] * _VALUE_BYTES)
    _record(ops, _DEPTHWISE, staged, staged.cells, weights.reshape(-1, 1, y.shape[-1]), start, shifts, y)


def _record(
    ops: Recorder, product: Product, x: Staged, columns: Ints, spans: NDArray[Any], start: Ints, shifts: Ints, y: Int8s
) -> None:
    words = as_words(spans.astype(f"i{_VALUE_BYTES}"))
    panels = Panels.of(words, start - _ZERO * spans.sum((0, 1), np.int64), shifts)
    ops.for_each_block(lambda b: [x.fill(b), *product.calls(x.images(b), x.corners, columns, panels, y[b.samples])])
