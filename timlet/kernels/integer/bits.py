"""Packed bits: eight channels to a byte, the lowest in the least significant bit, and spare bits 0. 1 means +1."""

from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.integer.instructions import I8, load
from timlet.kernels.integer.moves import AS_THEY_ARE, Staged
from timlet.kernels.integer.product import Arithmetic, Panels, Product, as_words, same_word
from timlet.kernels.operands import Window
from timlet.kernels.runtime.buffers import buffer, ceil_div
from timlet.kernels.runtime.instructions import F32, INT_VECTOR, VECTOR, call
from timlet.kernels.runtime.language import Bytes, Floats, kernel, primitive
from timlet.kernels.runtime.target import LANES
from timlet.kernels.schedule.recorder import Recorder

_EIGHT = ir.VectorType(F32, 8)


@primitive
def _above(builder: ir.IRBuilder, x: Floats, index: int, thresholds: Floats, channel: int) -> int:
    """A bit for each of eight channels."""
    bits = builder.fcmp_ordered(">", load(builder, x, index, _EIGHT), load(builder, thresholds, channel, _EIGHT))
    return builder.zext(builder.bitcast(bits, I8), ir.IntType(64))


@kernel
def _pack(x: Floats, thresholds: Floats, flips: Bytes, channels: int, y: Bytes) -> None:
    for pixel in range(len(y) // len(flips)):
        target = y[pixel * len(flips) :]
        for byte in range(len(flips)):
            target[byte] = _above(x, pixel * channels + 8 * byte, thresholds, 8 * byte) ^ flips[byte]


@kernel
def _add_to_each(y: Floats, addend: Floats) -> None:
    for start in range(0, len(y), len(addend)):
        target = y[start:]
        for i in range(len(addend)):
            target[i] += addend[i]


def _count_differences(builder: ir.IRBuilder, sums: ir.Value, x: ir.Value, weights: ir.Value) -> ir.Value:
    return builder.add(sums, call(builder, f"llvm.ctpop.v{LANES}i32", INT_VECTOR, builder.xor(x, weights)))


def _as_sum_of_signs(builder: ir.IRBuilder, differences: ir.Value, taps: ir.Value) -> ir.Value:
    sums = builder.sub(taps, builder.shl(differences, INT_VECTOR(1)))
    return builder.bitcast(builder.sitofp(sums, VECTOR), INT_VECTOR)


_XOR = Product(Arithmetic("xor_product", same_word, _count_differences, _as_sum_of_signs))


def pack(ops: Recorder, x: Floats, thresholds: Floats, mask: NDArray[Any], y: Bytes) -> None:
    """The bit is `x > threshold` where the mask is set, and its negation elsewhere. Both are read now."""
    channels = x.shape[-1]
    limits = buffer(8 * y.shape[-1])
    limits[:channels], limits[channels:] = thresholds, np.inf  # nothing is above that, so spare bits are 0
    flips = np.packbits(mask == 0, bitorder="little")
    ops.for_each_block(lambda b: [_pack(x[b.samples], limits, flips, channels, y[b.samples])])


def convolve(ops: Recorder, x: Bytes, signs: NDArray[Any], bias: Floats | None, y: Floats, window: Window) -> None:
    """y = taps - 2 * popcount(x XOR weights). `signs` is (rows, columns, channels, filters) of +1 and -1, read now."""
    words = ceil_div(x.shape[-1], 4)
    staged = Staged(ops, x, window, AS_THEY_ARE, 4 * words)
    columns = np.add.outer(staged.cells, np.arange(0, 4 * words, 4, dtype=np.int32)).ravel()
    by_cell = signs.reshape(len(staged.cells), -1, y.shape[-1])
    taps = np.full(y.shape[-1], by_cell[..., 0].size)
    panels = Panels.of(as_words(np.packbits(by_cell > 0, axis=1, bitorder="little")), np.zeros_like(taps), [taps])
    ops.for_each_block(
        lambda b: [staged.fill(b), *_XOR.calls(staged.images(b), staged.corners, columns, panels, y[b.samples])]
    )

    # The padding went in as -1. What another value adds is the same for every sample.
    top, bottom, left, right = window.pads
    is_pad = np.pad(np.zeros(x.shape[1:3], np.int64), [(top, bottom), (left, right)], constant_values=1).ravel()
    cells = np.add.outer(window.corners(1, x.shape[1], x.shape[2], 1), window.cells(x.shape[2], 1))
    addend = (window.pad_value + 1) * (is_pad[cells] @ by_cell.sum(1, np.int64)) + (0 if bias is None else bias)
    if addend.any():
        values = addend.astype(np.float32)
        ops.for_each_block(lambda b: [_add_to_each(y[b.samples], values)])
