"""Passes that only move values: copy, gather, join, pad, and write to a file while they are still in the cache."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.operands import Pads
from timlet.kernels.runtime.buffers import buffer, cut, offsets
from timlet.kernels.runtime.language import Bytes, Call, Floats, Images, Ints, Words, kernel
from timlet.kernels.runtime.system_calls import write_at
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import add, clear, copy_columns, copy_slice, copy_values, fill_slice, load, store
from timlet.kernels.schedule.recorder import Block, Recorder
from timlet.support import system

HANDLE, FAILED = range(FILE_WORDS := 2)  # positions in the `file` array, which the caller shares with the pass

_SHORTEST_VECTOR_SLICE = 3  # a masked store costs about as much as that many plain ones


@kernel
def _gather(x: Floats, y: Floats, starts: Ints, length: int, samples: int) -> None:
    for sample in range(samples):
        source, target = x[sample * (len(x) // samples) :], y[sample * len(starts) * length :]
        for index, start in enumerate(starts):
            if length >= _SHORTEST_VECTOR_SLICE:
                copy_slice(source, start, target, index * length, length)
            else:
                for i in range(length):
                    target[index * length + i] = source[start + i]


@kernel
def _scatter_adding(dy: Floats, dx: Floats, starts: Ints, length: int, samples: int) -> None:
    for sample in range(samples):
        source, target = dy[sample * len(starts) * length :], dx[sample * (len(dx) // samples) :]
        for index, start in enumerate(starts):
            if length >= _SHORTEST_VECTOR_SLICE:
                for i in range(0, length, LANES):
                    store(target, start + i, add(load(target, start + i), load(source, index * length + i)), length - i)
            else:
                for i in range(length):
                    target[start + i] += source[index * length + i]


def copy(ops: Recorder, x: Floats, y: Floats) -> None:
    ops.for_each_block(lambda b: [copy_values(x[b.samples], y[b.samples])])


def gather(ops: Recorder, x: Floats, y: Floats, starts: Ints) -> None:
    """Each sample of y is slices of equal length, which begin at `starts` in that sample of x."""
    length = y[0].size // starts.size
    ops.for_each_block(lambda b: [_gather(x[b.samples], y[b.samples], starts, length, b.size)])


def gather_backward(ops: Recorder, dy: Floats, dx: Floats, starts: Ints) -> None:
    length = dy[0].size // starts.size
    ops.for_each_block(
        lambda b: [clear(dx[b.samples]), _scatter_adding(dy[b.samples], dx[b.samples], starts, length, b.size)]
    )


def join(ops: Recorder, xs: list[Floats], y: Floats, axis: int) -> None:
    """y = concatenate(xs, axis). Axis 0 is the samples'."""
    _move_pieces(ops, xs, y, axis, joining=True)


def join_backward(ops: Recorder, dy: Floats, dxs: list[Floats], axis: int) -> None:
    _move_pieces(ops, dxs, dy, axis, joining=False)


def _move_pieces(ops: Recorder, pieces: list[Floats], whole: Floats, axis: int, joining: bool) -> None:
    rows, stride = prod(whole.shape[1:axis]), prod(whole.shape[axis:])

    def move(piece: Floats, start: int, length: int) -> None:
        def ends(samples: slice) -> tuple[Floats, int, Floats, int]:
            inside, apart = (whole[samples].ravel()[start:], stride), (piece[samples], length)
            return (*apart, *inside) if joining else (*inside, *apart)

        ops.for_each_block(lambda b: [copy_columns(*ends(b.samples), b.size * rows, length)])

    start = 0
    for piece in pieces:
        move(piece, start, prod(piece.shape[axis:]))
        start += prod(piece.shape[axis:])


@kernel
def _pad(images: Floats, padded: Floats, line_starts: Ints, line: int, value: float) -> None:
    """Put each line of the images at its place in `padded`, and `value` everywhere else."""
    written = 0
    for index, start in enumerate(line_starts):
        fill_slice(padded, written, start - written, value)
        copy_slice(images, index * line, padded, start, line)
        written = start + line
    fill_slice(padded, written, len(padded) - written, value)


@kernel
def _crop(padded: Floats, images: Floats, line_starts: Ints) -> None:
    line = len(images) // len(line_starts)
    for index, start in enumerate(line_starts):
        copy_slice(padded, start, images, index * line, line)


class Padded:
    """`x` with its border, block by block.

    That is in a thread's scratch memory, where it is still hot, unless a batch to put it `into` is given.
    With no pads it is `x` itself, and costs nothing.
    """

    def __init__(self, ops: Recorder, x: Images, pads: Pads, value: float = 0.0, into: Images | None = None) -> None:
        self._x, self._value, self._into = x, value, into
        self._is_needed = any(pads) or into is not None
        self._height, self._line_starts = x.shape[1], _line_starts(x, pads, ops.block_size)
        self._scratch = ops.transient(ops.block_size, *padded_shape(x, pads)) if any(pads) and into is None else None

    def images(self, block: Block) -> Images:
        if self._scratch is not None:
            return self._scratch[: block.size]
        return (self._x if self._into is None else self._into)[block.samples]

    def pad(self, block: Block) -> list[Call]:
        if not self._is_needed:
            return []
        return [_pad(self._x[block.samples], self.images(block), self._lines(block), self._x[0, 0].size, self._value)]

    def crop(self, block: Block) -> list[Call]:
        return [_crop(self.images(block), self._x[block.samples], self._lines(block))] if self._is_needed else []

    def _lines(self, block: Block) -> Ints:
        return self._line_starts[: block.size * self._height]


class PaddedInPieces:
    """`x` with its border, for a parallel stage. Each pads only the lines that it reads, in its thread's memory."""

    def __init__(self, ops: Recorder, x: Images, pads: Pads, value: float = 0.0) -> None:
        self._source, self._value, shape = x.reshape(-1, x[0, 0].size), value, padded_shape(x, pads)
        self._is_needed = any(pads)
        self.images = ops.transient(len(x), *shape) if any(pads) else x
        self._line_starts = _line_starts(x, pads, len(x))
        self._line = prod(shape[1:])

    def bands(self, count: int) -> list[slice]:
        """The flat padded images in about that many pieces of whole lines."""
        lines = self.images.size // self._line
        return [slice(band.start * self._line, band.stop * self._line) for band in cut(lines, min(count, lines))]

    def pad(self, span: slice) -> list[Call]:
        """The calls that fill the lines which a span of the flat padded images touches."""
        lines, piece, starts = self._around(span)
        return [_pad(lines, piece, starts, lines.shape[1], self._value)] if self._is_needed else []

    def crop(self, span: slice) -> list[Call]:
        lines, piece, starts = self._around(span)
        return [_crop(piece, lines, starts)] if self._is_needed and len(lines) else []

    def _around(self, span: slice) -> tuple[Floats, Floats, Ints]:
        start, end = span.start - span.start % self._line, span.stop + -span.stop % self._line
        lines = slice(*np.searchsorted(self._line_starts, [start, end]))
        return self._source[lines], self.images.ravel()[start:end], self._line_starts[lines] - np.int32(start)


def _line_starts(x: Images, pads: Pads, samples: int) -> Ints:
    shape = padded_shape(x, pads)
    line = prod(shape[1:])
    return offsets((samples, prod(shape)), (x.shape[1], line)) + np.int32(pads[0] * line + pads[2] * x.shape[-1])


def padded_shape(x: Images, pads: Pads) -> tuple[int, int, int]:
    (_, height, width, channels), (top, bottom, left, right) = x.shape, pads
    return top + height + bottom, left + width + right, channels


def padded_batch(ops: Recorder, x: Images, pads: Pads, value: float) -> Images:
    """All of `x` with its border, for work that doesn't go by cache blocks."""
    if not any(pads):
        return x
    padded = ops.temporary(buffer(len(x), *padded_shape(x, pads)))
    pad(ops, x, padded, pads, value)
    return padded


def pad(ops: Recorder, x: Images, y: Images, pads: Pads, value: float = 0.0) -> None:
    ops.for_each_block(Padded(ops, x, pads, value, into=y).pad)


def crop(ops: Recorder, dy: Images, dx: Images, pads: Pads) -> None:
    ops.for_each_block(Padded(ops, dx, pads, into=dy).crop)


@kernel
def _write(
    content: Bytes, first_row: int, row_bytes: int, clock: Words, start: int, end: int, function: int, file: Words
) -> None:
    offset = start + (clock[1] + first_row) * row_bytes
    done, count = 0, min(len(content), end - offset)
    while done < count:
        written = write_at(function, file[HANDLE], content[done:], count - done, offset + done)
        if written <= 0:
            file[FAILED] = 1
            return
        done += written


def write_rows(ops: Recorder, batch: NDArray[Any], clock: Words, file: Words, place: slice) -> None:
    """Write as many of the batch's first rows as fit in the bytes `place` of the file.

    `clock[1]` is the row at which this pass's samples begin, where they are a shard of the batch.
    """
    row_bytes = batch[:1].nbytes

    def calls(b: Block) -> list[Call]:
        if place.start + b.samples.start * row_bytes >= place.stop:
            return []
        content = batch[b.samples].reshape(-1).view(np.uint8)
        return [_write(content, b.samples.start, row_bytes, clock, place.start, place.stop, system.WRITE_AT, file)]

    ops.for_each_block(calls)
