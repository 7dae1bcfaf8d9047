"""The three passes of a convolution, as products over the same offset tables in different roles.

x is (samples, height, width, channels), weights (rows, columns, channels, filters) and y (samples, ..., filters).
A dense layer is the convolution of a single pixel.
"""

from math import prod

import numpy as np

from timlet.kernels import moves
from timlet.kernels.buffers import blocks, buffer, offsets
from timlet.kernels.product import TASK_WORK, Product
from timlet.kernels.recorder import Group, Recorder
from timlet.kernels.runtime.language import Call, Floats, Images, Ints, Matrix
from timlet.kernels.sums import sum_rows
from timlet.kernels.tile import ADD, CONTINUE, OVERWRITE
from timlet.kernels.window import Window

_LEAST_PIXELS_IN_GROUP = 32  # with fewer, fetching the weights again for each group costs more than the multiplying
_LEAST_PARTS = 8  # with fewer, a large product is spread so that the cores are still busy
_LEAST_PIXELS_IN_PART = 128  # with fewer, adding up the parts' gradients costs too much. This fixes the order of sums.
_VALUES_IN_TASK = 8192  # when the partial sums are added


class _Tables:
    """Offsets for one convolution. Those by sample serve any group, since a group's arrays start at its first."""

    def __init__(self, x: Images, y: Images, window: Window) -> None:
        self.samples, height, width, channels = x.shape
        self.filters = y.shape[-1]
        self.pixels = prod(y.shape[1:3])
        self.padded_shape = (*window.padded(height, width), channels)
        self.is_padded = any(window.pads)
        self.line = prod(self.padded_shape[1:])
        self.corners = window.corners(*x.shape)
        self.taps = np.add.outer(window.cells(width, channels), np.arange(channels, dtype=np.int32)).ravel()
        self.y_rows = offsets((len(self.corners), self.filters))
        self.weight_rows = offsets((len(self.taps), self.filters))
        top, _, left, _ = window.pads
        self._line_starts = offsets((self.samples, prod(self.padded_shape)), (height, self.line))
        self._line_starts += top * self.line + left * channels
        self.is_small = len(self.corners) * len(self.taps) * self.filters < 2 * TASK_WORK

    def of(self, table: Ints, samples: int) -> Ints:
        """The entries of a table by sample that belong to the first `samples`."""
        return table[: len(table) // self.samples * samples]

    def line_starts(self, samples: int) -> Ints:
        return self.of(self._line_starts, samples)

    def goes_by_group(self, ops: Recorder) -> bool:
        return self.is_small or (self.pixels * ops.group_size >= _LEAST_PIXELS_IN_GROUP and ops.parts >= _LEAST_PARTS)


class _PaddedGroups:
    """Gives a group's images with their padding, in a thread's scratch memory where they are still hot."""

    def __init__(self, ops: Recorder, x: Images, tables: _Tables) -> None:
        self._x, self._tables = x, tables
        self._scratch = ops.scratch(ops.group_size, *tables.padded_shape) if tables.is_padded else None

    def images(self, group: Group) -> Images:
        return self._x[group.samples] if self._scratch is None else self._scratch[: group.size]

    def pad(self, group: Group) -> list[Call]:
        if self._scratch is None:
            return []
        return [moves.pad(self._x[group.samples], self.images(group), self._tables.line_starts(group.size))]

    def crop(self, group: Group) -> list[Call]:
        if self._scratch is None:
            return []
        return [moves.crop(self.images(group), self._x[group.samples], self._tables.line_starts(group.size))]


def _padded_batch(ops: Recorder, x: Images, t: _Tables) -> Images:
    if not t.is_padded:
        return x
    padded = buffer(len(x), *t.padded_shape)
    ops.for_each_group(lambda g: [moves.pad(x[g.samples], padded[g.samples], t.line_starts(g.size))])
    return padded


def forward(ops: Recorder, x: Images, weights: Floats, bias: Floats, y: Images, window: Window) -> None:
    t = _Tables(x, y, window)

    def product(padded: Images, y: Images) -> Product:
        return Product(padded, t.of(t.corners, len(y)), t.taps, weights, t.weight_rows, y, t.y_rows, bias)

    if t.goes_by_group(ops):
        padded = _PaddedGroups(ops, x, t)
        ops.for_each_group(lambda g: [*padded.pad(g), product(padded.images(g), y[g.samples]).call()])
    else:
        ops.spread(product(_padded_batch(ops, x, t), y).split_by_columns())


def grad_weights(ops: Recorder, x: Images, dy: Images, dweights: Floats, dbias: Floats, window: Window) -> None:
    t = _Tables(x, dy, window)
    zeros = buffer(t.filters)

    def product(padded: Images, dy: Images, dweights: Floats, mode: int) -> Product:
        return Product(padded, t.taps, t.of(t.corners, len(dy)), dy, t.y_rows, dweights, t.weight_rows, zeros, mode)

    def sum_bias(dy: Images, dbias: Floats, continuing: bool) -> Call:
        return sum_rows(dy, len(dy) * t.pixels, t.filters, dbias, continuing)

    if t.pixels * ops.part_size < _LEAST_PIXELS_IN_PART:
        tasks = product(_padded_batch(ops, x, t), dy, dweights, OVERWRITE).split_by_rows()
        tasks[-1].append(sum_bias(dy, dbias, False))
        ops.defer(tasks)
        return

    padded = _PaddedGroups(ops, x, t)
    weight_parts, bias_parts = _PartialSums(ops, dweights), _PartialSums(ops, dbias)
    ops.for_each_group(
        lambda g: [
            *padded.pad(g),
            product(
                padded.images(g), dy[g.samples], weight_parts.of(g), OVERWRITE if g.opens_part else CONTINUE
            ).call(),
            sum_bias(dy[g.samples], bias_parts.of(g), not g.opens_part),
        ]
    )


class _PartialSums:
    """One partial result for each part of the batch. They are added into `total` in the parts' order."""

    def __init__(self, ops: Recorder, total: Floats) -> None:
        self._size = total.size
        stride = self._size + -self._size % 16 + 16  # whole cache lines, and no power of two
        self._parts = buffer(ops.parts, stride)
        flat_parts, flat_total = self._parts.ravel(), total.ravel()
        ops.defer(
            [
                [sum_rows(flat_parts[block.start :], ops.parts, stride, flat_total[block], False)]
                for block in blocks(self._size, _VALUES_IN_TASK)
            ]
        )

    def of(self, group: Group) -> Floats:
        return self._parts[group.part, : self._size]


def grad_input(ops: Recorder, dy: Images, weights: Floats, dx: Images, window: Window) -> None:
    """The weights are read at the very start of the pass, so the pass itself must not compute them."""
    t = _Tables(dx, dy, window)
    if dx.shape[1:3] == window.size == (1, 1) and not t.is_padded and not t.goes_by_group(ops):
        _grad_input_of_wide_dense(ops, dy, weights, dx, t)
        return

    # Each pixel of dy adds to the window that it came from, one line of the window at a time.
    transposed = _transposed_weights(ops, weights, len(t.taps), t.filters)
    run = len(t.taps) // window.size[0]
    filters, zeros = offsets((t.filters, 1)), buffer(run)
    # Going down the columns, the rows of a tile don't overlap, so no load has to wait for the store before it.
    corners, y_rows = (table.reshape(dy.shape[:3]).swapaxes(1, 2).ravel() for table in (t.corners, t.y_rows))
    lines = [(offsets((t.filters, len(t.taps))) + row * run, corners + row * t.line) for row in range(window.size[0])]
    written_once = window.size == window.stride and dy[0].size // t.filters * len(t.taps) == prod(t.padded_shape)
    mode = OVERWRITE if written_once else ADD
    padded = _PaddedGroups(ops, dx, t)

    def calls(g: Group) -> list[Call]:
        images, rows = padded.images(g), t.of(y_rows, g.size)
        products = [
            Product(dy[g.samples], rows, filters, transposed, weight_rows, images, dx_rows, zeros, mode).call()
            for weight_rows, dx_rows in lines
        ]
        return [*([] if written_once else [moves.clear(images)]), *products, *padded.crop(g)]

    ops.for_each_group(calls)


def _transposed_weights(ops: Recorder, weights: Floats, taps: int, filters: int) -> Matrix:
    transposed = buffer(filters, taps)
    ops.prepare(moves.transposing(weights.reshape(taps, filters), transposed))
    return transposed


def _grad_input_of_wide_dense(ops: Recorder, dy: Images, weights: Floats, dx: Images, t: _Tables) -> None:
    """dx' = W dy'. Transposing the batch and back costs far less than transposing large weights."""
    samples, inputs, units = t.samples, len(t.taps), t.filters
    dy_transposed, dx_transposed = buffer(units, samples), buffer(inputs, samples)
    ops.spread(moves.transposing(dy.reshape(samples, units), dy_transposed))
    rows = offsets((max(inputs, units), samples))
    product = Product(
        weights, t.weight_rows, offsets((units, 1)), dy_transposed, rows, dx_transposed, rows[:inputs], buffer(samples)
    )
    ops.spread(
        [
            [product.rows(block).call(), moves.transpose_rows(dx_transposed, block, dx.reshape(samples, inputs))]
            for block in product.row_blocks(max(samples, 16))
        ]
    )
