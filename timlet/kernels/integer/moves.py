"""Move int8 values: to other places by a table of slices, or to scratch memory in the form that a product takes."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.integer.instructions import I8, I16, Int8s, load, store
from timlet.kernels.operands import Window
from timlet.kernels.runtime.buffers import ceil_div, offsets
from timlet.kernels.runtime.instructions import I32, I64, broadcast
from timlet.kernels.runtime.language import Bytes, Call, Ints, inline, kernel, primitive
from timlet.kernels.runtime.target import LANES
from timlet.kernels.schedule.recorder import Block, Recorder

AS_THEY_ARE, PLUS_128, AS_INT16 = range(3)
_VECTOR_BYTES = 4 * LANES
_BYTES = ir.VectorType(I8, _VECTOR_BYTES)

ZERO, LEAVE = -1, -2


@kernel
def _copy_slices(x: Int8s, y: Int8s, sources: Ints, targets: Ints, lengths: Ints, samples: int, zero: int) -> None:
    for sample in range(samples):
        x_start, y_start = sample * (len(x) // samples), sample * (len(y) // samples)
        for index in range(len(sources)):
            source, target = x[x_start + max(sources[index], 0) :], y[y_start + targets[index] :]
            if sources[index] == ZERO:
                for i in range(lengths[index]):
                    target[i] = zero
            else:
                for i in range(lengths[index]):
                    target[i] = source[i]


def gather(ops: Recorder, x: Int8s, sources: NDArray[Any], y: Int8s, zero_point: int = 0) -> None:
    """For each value in a sample of y, `sources` gives its flat index in the sample of x, or ZERO, or LEAVE."""
    sources = sources.ravel()
    goes_on = sources[1:] == sources[:-1] + (sources[:-1] >= 0)
    starts = np.flatnonzero(np.r_[True, ~goes_on])
    spans = np.array([sources[starts], starts, np.diff(starts, append=len(sources))], np.int32)
    firsts, targets, lengths = np.ascontiguousarray(spans[:, spans[0] != LEAVE])
    ops.for_each_block(
        lambda b: [_copy_slices(x[b.samples], y[b.samples], firsts, targets, lengths, b.size, zero_point)]
    )


def join(ops: Recorder, xs: Sequence[Int8s], axis: int, y: Int8s) -> None:
    """Put the inputs side by side along an axis of a sample."""
    for position, x in enumerate(xs):
        pieces = [np.full(other.shape[1:], LEAVE) for other in xs]
        pieces[position] = np.arange(x[0].size).reshape(x.shape[1:])
        gather(ops, x, np.concatenate(pieces, axis), y)


@primitive
def _copy_vector(builder: ir.IRBuilder, source: Bytes, start: int, target: Bytes, at: int, form: int) -> None:
    with builder.if_else(builder.icmp_signed("==", form, I64(AS_INT16))) as (wide, narrow):
        with wide:
            values = load(builder, source, start, ir.VectorType(I8, 2 * LANES))
            store(builder, target, at, builder.sext(values, ir.VectorType(I16, 2 * LANES)))
        with narrow:
            flips = builder.select(builder.icmp_signed("==", form, I64(PLUS_128)), _BYTES(-128), _BYTES(0))
            store(builder, target, at, builder.xor(load(builder, source, start, _BYTES), flips))


@primitive
def _fill_vector(builder: ir.IRBuilder, target: Bytes, at: int, word: int) -> None:
    store(builder, target, at, broadcast(builder, builder.trunc(word, I32)))


@inline
def _fill(target: Bytes, start: int, end: int, word: int) -> None:
    while start < end:
        _fill_vector(target, start, word)
        start += _VECTOR_BYTES


@kernel
def _stage(images: Bytes, staged: Bytes, line_starts: Ints, form: int, padding: int) -> None:
    """Whole vectors go out in rising order, so each covers what the one before spilled. `staged` has room after it."""
    line, written, widening = len(images) // len(line_starts), 0, int(form == AS_INT16)
    for index, start in enumerate(line_starts):
        _fill(staged, written, start, padding)
        done = 0
        while done < line:
            _copy_vector(images, index * line + done, staged, start + (done << widening), form)
            done += _VECTOR_BYTES >> widening
        written = start + (line << widening)
    _fill(staged, written, len(staged), padding)


class Staged:
    """The padded images of a cache block. Offsets count bytes, and each pixel takes `pixel_bytes` of them."""

    def __init__(
        self, ops: Recorder, x: NDArray[Any], window: Window, form: int, pixel_bytes: int, zero_point: int = 0
    ) -> None:
        _, height, width, channels = x.shape
        self._x, self._form = x.view(np.uint8), form
        pad = zero_point + 128 * (form == PLUS_128)
        self._padding = pad % 65536 * 0x10001 if form == AS_INT16 else pad % 256 * 0x1010101  # a word of it
        padded = (*window.padded(height, width), pixel_bytes)
        self.corners = window.corners(ops.block_size, height, width, pixel_bytes)
        self.cells = window.cells(width, pixel_bytes)
        self._sample_bytes = prod(padded)
        self._scratch = ops.scratch(ceil_div(ops.block_size * self._sample_bytes, 4)).view(np.uint8)

        # A line is the longest slice of values that stays in one piece.
        axes = [(ops.block_size, self._sample_bytes), (height, prod(padded[1:])), (width, pixel_bytes)]
        if pixel_bytes == channels * (2 if form == AS_INT16 else 1):
            axes = axes[: 2 if any(window.pads) else 1]
        self._lines = prod(count for count, _ in axes[1:])
        self._line_starts = offsets(*axes) + np.int32((window.pads[0] * padded[1] + window.pads[2]) * pixel_bytes)

    def images(self, block: Block) -> Bytes:
        return self._scratch[: block.size * self._sample_bytes]

    def fill(self, block: Block) -> Call:
        starts = self._line_starts[: block.size * self._lines]
        return _stage(self._x[block.samples], self.images(block), starts, self._form, self._padding)
