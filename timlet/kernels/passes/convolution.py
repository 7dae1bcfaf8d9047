"""The three passes of a convolution, as products over the same offset tables in different roles.

x is (samples, height, width, channels), weights (rows, columns, channels, filters) and y (samples, ..., filters).
A dense layer is the convolution of a single pixel. A bias may be None.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from timlet.kernels import numerics
from timlet.kernels.matmul.product import (
    LONG_STRIP,
    STRIP_COLUMNS,
    TASK_WORK,
    EpilogueOperands,
    Product,
    by_rows,
    by_strips,
    by_transposed_strips,
    transpose,
    transposing,
)
from timlet.kernels.matmul.tile import ACCUMULATE, ADD, OVERWRITE
from timlet.kernels.operands import NO_EPILOGUE, Epilogue, Window
from timlet.kernels.passes.batch_norm import prepare_rows
from timlet.kernels.passes.moves import Padded, PaddedInPieces, padded_batch
from timlet.kernels.passes.sums import PartialSums, sum_rows
from timlet.kernels.runtime.buffers import blocks, buffer, by_pixel, ceil_div, cut, offsets, uncrowded
from timlet.kernels.runtime.language import Call, Floats, Images, Ints
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import clear, copy_columns
from timlet.kernels.schedule.recorder import Block, Recorder

_LEAST_PIXELS_IN_BLOCK = 32  # with fewer, fetching the weights for each block costs more than the multiplying
_ROWS_PER_FETCH = 8  # that can be multiplied in the time that fetching the weights takes
_WEIGHTS_IN_CACHE = 1 << 18  # so few are fetched from L2, and half as many pixels will do
_LEAST_FUSED_WEIGHTS = 1 << 17  # the gradient of fewer stays in the cache anyway
_BANDS = 16  # that dx is cut into, where it is split within samples
_LEAST_MICRO_BATCHES = 8  # with fewer, a large product has a parallel stage, so that the cores are still busy


class _Tables:
    """Offsets for one convolution. Those by sample serve any cache block, whose arrays start at its first."""

    def __init__(self, x: Images, y: Images, window: Window) -> None:
        self.samples, _, width, channels = x.shape
        self.filters = y.shape[-1]
        self.pixels = prod(y.shape[1:3])
        self.corners = window.corners(*x.shape)
        self.taps = np.add.outer(window.cells(width, channels), np.arange(channels, dtype=np.int32)).ravel()
        self.y_rows = offsets((len(self.corners), self.filters))
        self.weight_rows = offsets((len(self.taps), self.filters))
        self.work = len(self.corners) * len(self.taps) * self.filters
        self.is_small = max(len(self.corners), _ROWS_PER_FETCH) * len(self.taps) * self.filters < 4 * TASK_WORK

    def of(self, table: Ints, samples: int) -> Ints:
        """The entries of a table by sample that belong to the first `samples`."""
        return table[: len(table) // self.samples * samples]

    def is_split_within_samples(self, ops: Recorder) -> bool:
        """Whether the backward pass would otherwise leave cores idle for long."""
        return ops.has_few_micro_batches and self.work >= numerics.LEAST_WORK_SPLIT

    def goes_by_block(self, ops: Recorder) -> bool:
        least = _LEAST_PIXELS_IN_BLOCK // (2 if len(self.taps) * self.filters <= _WEIGHTS_IN_CACHE else 1)
        return self.is_small or (self.pixels * ops.block_size >= least and ops.micro_batches >= _LEAST_MICRO_BATCHES)

    def waits_for_weights(self, ops: Recorder, dx: Images) -> bool:
        """Whether dx, made block by block, would spend much of its time on fetching or transposing the weights."""
        if prod(dx.shape[1:3]) == self.pixels == 1 and not self.goes_by_block(ops):
            return True
        return (
            len(self.taps) * self.filters >= numerics.LEAST_WEIGHTS_FOR_STRIPS
            and dx.shape[-1] >= numerics.LEAST_CHANNELS_FOR_STRIPS
            and self.pixels * ops.block_size <= numerics.MOST_PIXELS_FOR_STRIPS
        )


def prepare_epilogue(ops: Recorder, y: Floats, epilogue: Epilogue) -> EpilogueOperands:
    """An epilogue as a product whose result is `y` takes it."""
    rows = prepare_rows(ops, by_pixel(y), epilogue.norm) if epilogue.norm else buffer(0)
    return rows, epilogue.ceiling


def forward(
    ops: Recorder,
    x: Images,
    weights: Floats,
    bias: Floats | None,
    y: Images,
    window: Window,
    epilogue: Epilogue = NO_EPILOGUE,
) -> None:
    t, then = _Tables(x, y, window), prepare_epilogue(ops, y, epilogue)
    start = buffer(t.filters) if bias is None else bias

    def product(padded: Images, y: Images) -> Product:
        corners = t.of(t.corners, len(y))
        return Product(padded, corners, t.taps, weights, t.weight_rows, y, t.y_rows, start)

    if t.goes_by_block(ops):
        padded = Padded(ops, x, window.pads, window.pad_value)
        ops.for_each_block(lambda b: [*padded.pad(b), product(padded.images(b), y[b.samples]).call(then)])
        return
    pieces = PaddedInPieces(ops, x, window.pads, window.pad_value)

    def read_by(rows: slice) -> slice:
        return slice(int(t.corners[rows.start]), int(t.corners[rows.stop - 1] + t.taps[-1]) + 1)

    ops.parallel_stage(
        [[*pieces.pad(read_by(rows)), *task] for rows, task in by_strips(ops, product(pieces.images, y), then)]
    )


def grad_weights(ops: Recorder, x: Images, dy: Images, dweights: Floats, dbias: Floats | None, window: Window) -> None:
    t = _Tables(x, dy, window)
    zeros = buffer(t.filters)

    def product(padded: Images, dy: Images, dweights: Floats, mode: int) -> Product:
        corners = t.of(t.corners, len(dy))
        return Product(padded, t.taps, corners, dy, t.y_rows, dweights, t.weight_rows, zeros, mode)

    def sum_bias(dy: Images, dbias: Floats, continuing: bool) -> Call:
        return sum_rows(dy, len(dy) * t.pixels, t.filters, dbias, continuing)

    if t.pixels * ops.micro_batch_size < numerics.LEAST_PIXELS_IN_MICRO_BATCH or t.is_split_within_samples(ops):
        whole = product(padded_batch(ops, x, window.pads, window.pad_value), dy, dweights, OVERWRITE)
        if window.size == (1, 1) and t.filters <= LANES // 2 and len(t.taps) >= LONG_STRIP:
            ops.defer(by_transposed_strips(ops, whole))
        elif dweights.size >= max(_LEAST_FUSED_WEIGHTS, whole.a.size + dy.size):
            ops.defer_product(whole, by_rows(ops, whole))
        else:
            ops.defer(by_rows(ops, whole))
        if dbias is not None:
            ops.defer([[sum_bias(dy, dbias, False)]])
        return

    padded, weight_sums = Padded(ops, x, window.pads, window.pad_value), PartialSums(ops, dweights)

    def calls(b: Block) -> list[Call]:
        mode = OVERWRITE if b.is_first else ACCUMULATE
        return [*padded.pad(b), product(padded.images(b), dy[b.samples], weight_sums.of(b), mode).call()]

    ops.for_each_block(calls)
    if dbias is not None:
        bias_sums = PartialSums(ops, dbias)
        ops.for_each_block(lambda b: [sum_bias(dy[b.samples], bias_sums.of(b), not b.is_first)])


def grad_input(ops: Recorder, dy: Images, weights: Floats, dx: Images, window: Window) -> None:
    """The gradient of the input. The weights are read before the pass, so they are parameters or `ops.derive`d."""
    t = _Tables(dx, dy, window)
    if t.waits_for_weights(ops, dx):
        _grad_input_by_strips(ops, dy, weights, dx, window)
        return

    # Each pixel of dy adds to the window that it came from, one unbroken slice of the window at a time.
    transposed = buffer(t.filters, uncrowded(len(t.taps)))
    ops.prepare(transposing(weights.reshape(-1, t.filters), transposed))
    length = dx.shape[-1] * (window.size[1] if window.dilation[1] == 1 else 1)
    filters, zeros = offsets((t.filters, 1)), buffer(length)
    # Going down the columns, the rows of a tile don't overlap, so no load has to wait for the store before it.
    samples = len(dy) if t.is_split_within_samples(ops) else ops.block_size  # that one call can reach
    corners, y_rows = (table.reshape(dy.shape[:3])[:samples].swapaxes(1, 2).ravel() for table in (t.corners, t.y_rows))
    spans = [
        (offsets((t.filters, transposed.shape[1])) + tap, corners + t.taps[tap])
        for tap in range(0, len(t.taps), length)
    ]
    mode = OVERWRITE if window.tiles(*dx.shape[1:3]) else ADD

    def scatter(dy: Images, images: Images, chosen: Callable[[Ints], Any]) -> Iterator[Call]:
        """`chosen` picks, from where each pixel of dy sends a slice, those that are wanted."""
        for weight_rows, dx_rows in spans:
            if len(rows := y_rows[picked := chosen(dx_rows)]):
                yield Product(dy, rows, filters, transposed, weight_rows, images, dx_rows[picked], zeros, mode).call()

    def cleared(values: Floats) -> list[Call]:
        return [clear(values)] if mode == ADD else []

    if t.is_split_within_samples(ops):
        pieces = PaddedInPieces(ops, dx, window.pads)

        def band_task(band: slice) -> list[Call]:
            adding = scatter(dy, pieces.images, lambda dx_rows: (dx_rows >= band.start) & (dx_rows < band.stop))
            return [*cleared(pieces.images.ravel()[band]), *adding, *pieces.crop(band)]

        ops.parallel_stage([band_task(band) for band in pieces.bands(_BANDS)])
        return
    padded = Padded(ops, dx, window.pads)

    def calls(b: Block) -> list[Call]:
        adding = scatter(dy[b.samples], padded.images(b), lambda _: slice(b.size * t.pixels))
        return [*cleared(padded.images(b)), *adding, *padded.crop(b)]

    ops.for_each_block(calls)


def _grad_input_by_strips(ops: Recorder, dy: Images, weights: Floats, dx: Images, window: Window) -> None:
    """Each task makes a strip of dx's channels. It transposes just its own weights, and skips the padding."""
    channels, filters = dx.shape[-1], dy.shape[-1]
    by_cell, strips = weights.reshape(-1, channels, filters), blocks(channels, STRIP_COLUMNS)
    room, zeros = ops.transient(filters, STRIP_COLUMNS), buffer(STRIP_COLUMNS)
    depth, room_rows = offsets((filters, 1)), offsets((filters, STRIP_COLUMNS))
    mode = OVERWRITE if window.tiles(*dx.shape[1:3]) else ADD
    landings = window.landings(*dx.shape[1:3])

    def task(dy: Images, dx: Images, strip: slice) -> Iterator[Call]:
        target, width = dx.ravel()[strip.start :], strip.stop - strip.start
        if mode == ADD:
            yield copy_columns(zeros, 0, target, channels, dx.size // channels, width)
        for cell, (outputs, inputs) in enumerate(landings):
            if len(outputs):
                dy_rows = np.add.outer(offsets((len(dy), dy[0].size)), outputs * filters).ravel()
                dx_rows = np.add.outer(offsets((len(dx), dx[0].size)), inputs * channels).ravel()
                yield transpose(by_cell[cell, strip], room)
                yield Product(dy, dy_rows, depth, room, room_rows, target, dx_rows, zeros[:width], mode).call()

    pieces = min(ceil_div(_BANDS, len(strips)), dy.size // filters // _LEAST_PIXELS_IN_BLOCK, len(dy))
    ops.parallel_stage(
        [list(task(dy[samples], dx[samples], strip)) for strip in strips for samples in cut(len(dy), max(1, pieces))]
    )
