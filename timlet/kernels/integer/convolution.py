"""int8 convolutions: y = finish(start + sum of (x - zero point) * weights), with int32 sums.

With VNNI, one instruction multiplies four unsigned bytes by four signed ones, so 128 is added to x and taken out of
the start again. Elsewhere a word holds two int16 values, in the pattern that LLVM knows as pmaddwd.
Neither saturates on the way, so both give the same integers.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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


class Products(NamedTuple):
    """The kernels of a full and of a depthwise convolution that end in the same way."""

    full: Product
    depthwise: Product

    @classmethod
    def of(cls, name: str, finish: Callable[..., ir.Value], extras: int) -> "Products":
        return cls(
            Product(Arithmetic(f"{name}_product", same_word, _add_products, finish, extras)),
            Product(Arithmetic(f"{name}_depthwise", _own_channel, _add_one_product, finish, extras)),
        )


class Finish(NamedTuple):
    """How sums become int8: the kernels, and the rows of numbers, by filter, that they take."""

    products: Products
    extras: Sequence[NDArray[Any]]


_SHIFTING = Products.of("int8", _shift_down, 1)


def shifting(ops: Recorder, shifts: Ints) -> Finish:
    """y = saturate(sum >> shift)"""
    return Finish(_SHIFTING, [shifts])


def convolve(
    ops: Recorder, x: Int8s, weights: Int8s, start: Ints, finish: Finish, y: Int8s, window: Window, zero_point: int = 0
) -> None:
    """The weights are (rows, columns, channels, filters), and are read now, not when the recording runs."""
    pixel_bytes = x.shape[-1] * _VALUE_BYTES
    staged = Staged(ops, x, window, _FORM, pixel_bytes, zero_point)
    adjacent = window.size[1] if window.dilation[1] == 1 else 1  # pixels of the window that lie side by side
    columns = np.add.outer(staged.cells[::adjacent], np.arange(0, adjacent * pixel_bytes, 4, dtype=np.int32))
    panels = _panels(weights.reshape(len(columns), -1, y.shape[-1]), start, finish, zero_point)
    _record(ops, finish.products.full, staged, columns.ravel(), panels, y)


def convolve_depthwise(
    ops: Recorder, x: Int8s, weights: Int8s, start: Ints, finish: Finish, y: Int8s, window: Window, zero_point: int = 0
) -> None:
    """As `convolve`, with weights of (rows, columns, channels, multiplier)."""
    if (multiplier := weights.shape[-1]) > 1:
        repeated = buffer(*x.shape[:-1], y.shape[-1], dtype=np.int8)
        gather(ops, x, np.arange(x[0].size).repeat(multiplier), repeated)
        x = repeated
    staged = Staged(ops, x, window, _FORM, x.shape[-1] * _VALUE_BYTES, zero_point)
    panels = _panels(weights.reshape(-1, 1, y.shape[-1]), start, finish, zero_point)
    _record(ops, finish.products.depthwise, staged, staged.cells, panels, y)


def _panels(spans: Int8s, start: Ints, finish: Finish, zero_point: int) -> Panels:
    start = start - (_ZERO + zero_point) * spans.sum((0, 1), np.int64)
    return Panels.of(as_words(spans.astype(f"i{_VALUE_BYTES}")), start.astype(np.int32), finish.extras)


def _record(ops: Recorder, product: Product, x: Staged, columns: Ints, panels: Panels, y: Int8s) -> None:
    ops.for_each_block(lambda b: [x.fill(b), *product.calls(x.images(b), x.corners, columns, panels, y[b.samples])])
