"""int8 convolutions: y = finish(start + sum of (x - zero point) * weights), with int32 sums.

Values are multiplied in one of two forms, neither of which saturates on the way, so both give the same integers.
As *bytes*, a word holds four, which VNNI multiplies in one instruction. It wants one side unsigned, so 128 is added to
x and taken out of the start again. As *pairs*, a word holds two int16 values, in the pattern of LLVM's pmaddwd.
Without VNNI pairs are quicker, except for a single row, whose time goes into fetching the weights.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.integer.instructions import I8, I16, Int8s, load, saturated
from timlet.kernels.integer.moves import AS_INT16, PLUS_128, Staged, gather
from timlet.kernels.integer.product import ONE_ROW, Arithmetic, Panels, Product, as_words, same_word
from timlet.kernels.operands import Window
from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.runtime.instructions import I32, I64, INT_VECTOR, call
from timlet.kernels.runtime.language import Ints
from timlet.kernels.runtime.target import ASSUMES_VNNI, HAS_VNNI, LANES
from timlet.kernels.schedule.recorder import Recorder

_INT16S = ir.VectorType(I16, 2 * LANES)


class _Form(NamedTuple):
    """How x is staged, what that adds to it, and the size of a value of x and of a weight."""

    staging: int
    offset: int
    value_bytes: int


_BYTES, _PAIRS = _Form(PLUS_128, 128, 1), _Form(AS_INT16, 0, 2)
_USUAL_FORM = _BYTES if ASSUMES_VNNI else _PAIRS


def _add_pairs(builder: ir.IRBuilder, sums: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    wide = ir.VectorType(I32, 2 * LANES)
    products = builder.mul(*(builder.sext(builder.bitcast(words, _INT16S), wide) for words in (x, weights)))
    halves = (INT_VECTOR(list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return builder.add(sums, builder.add(*(builder.shuffle_vector(products, products, half) for half in halves)))


def _add_bytes(builder: ir.IRBuilder, sums: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    """x is unsigned, and the weights signed. Without VNNI, the even bytes make one pair and the odd ones another."""
    if HAS_VNNI:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", INT_VECTOR, sums, x, weights)
    x, weights, byte = builder.bitcast(x, _INT16S), builder.bitcast(weights, _INT16S), _INT16S(8)
    even_weights = builder.ashr(builder.shl(weights, byte), byte)
    sums = _add_pairs(builder, sums, builder.and_(x, _INT16S(255)), even_weights)
    return _add_pairs(builder, sums, builder.lshr(x, byte), builder.ashr(weights, byte))


def _own_byte(builder: ir.IRBuilder, place: ir.Value, column: ir.Value) -> ir.Value:
    """Each lane takes the one value of its own channel, as in a depthwise convolution."""
    return builder.zext(load(builder, place, column, ir.VectorType(I8, LANES)), INT_VECTOR)


def _own_int16(builder: ir.IRBuilder, place: ir.Value, column: ir.Value) -> ir.Value:
    return builder.sext(load(builder, place, builder.mul(column, I64(2)), ir.VectorType(I16, LANES)), INT_VECTOR)


def _add_one_product(builder: ir.IRBuilder, sums: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    low_halves = builder.ashr(builder.shl(weights, INT_VECTOR(16)), INT_VECTOR(16))
    return builder.add(sums, builder.mul(x, low_halves))


def _shift_down(builder: ir.IRBuilder, sums: ir.Value, shifts: ir.Value) -> ir.Value:
    return saturated(builder, builder.ashr(sums, shifts))


class Products(NamedTuple):
    """The kernels of the convolutions that end in the same way."""

    full: Product
    one_row: Product
    depthwise: Product

    @classmethod
    def of(cls, name: str, finish: Callable[..., ir.Value], extras: int) -> "Products":
        full = same_word, _add_bytes if ASSUMES_VNNI else _add_pairs
        depthwise = (_own_byte, _add_bytes) if ASSUMES_VNNI else (_own_int16, _add_one_product)
        return cls(
            Product(Arithmetic(f"{name}_product", *full, finish, extras)),
            Product(Arithmetic(f"{name}_row", same_word, _add_bytes, finish, extras), ONE_ROW),
            Product(Arithmetic(f"{name}_depthwise", *depthwise, finish, extras)),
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
    is_one_row = y.size == y.shape[-1]
    form, product = (_BYTES, finish.products.one_row) if is_one_row else (_USUAL_FORM, finish.products.full)
    pixel_bytes = x.shape[-1] * form.value_bytes
    staged = Staged(ops, x, window, form.staging, pixel_bytes, zero_point)
    adjacent = window.size[1] if window.dilation[1] == 1 else 1  # pixels of the window that lie side by side
    columns = np.add.outer(staged.cells[::adjacent], np.arange(0, adjacent * pixel_bytes, 4, dtype=np.int32))
    words, start = _in_form(form, weights.reshape(len(columns), -1, y.shape[-1]), start, zero_point)
    _record(ops, product, staged, columns.ravel(), Panels.of(words, start, finish.extras, product.widest), y)


def convolve_depthwise(
    ops: Recorder, x: Int8s, weights: Int8s, start: Ints, finish: Finish, y: Int8s, window: Window, zero_point: int = 0
) -> None:
    """As `convolve`, with weights of (rows, columns, channels, multiplier)."""
    if (multiplier := weights.shape[-1]) > 1:
        repeated = buffer(*x.shape[:-1], y.shape[-1], dtype=np.int8)
        gather(ops, x, np.arange(x[0].size).repeat(multiplier), repeated)
        x = repeated
    staged = Staged(ops, x, window, _USUAL_FORM.staging, x.shape[-1] * _USUAL_FORM.value_bytes, zero_point)
    words, start = _in_form(_USUAL_FORM, weights.reshape(-1, 1, y.shape[-1]), start, zero_point)
    _record(ops, finish.products.depthwise, staged, staged.cells, Panels.of(words, start, finish.extras), y)


def _in_form(form: _Form, spans: Int8s, start: Ints, zero_point: int) -> tuple[Ints, Ints]:
    """The weights as words, and a start that takes the offset and the zero point out of the sums."""
    start = start - (form.offset + zero_point) * spans.sum((0, 1), np.int64)
    return as_words(spans.astype(f"i{form.value_bytes}")), start.astype(np.int32)


def _record(ops: Recorder, product: Product, x: Staged, columns: Ints, panels: Panels, y: Int8s) -> None:
    ops.for_each_block(lambda b: [x.fill(b), *product.calls(x.images(b), x.corners, columns, panels, y[b.samples])])
