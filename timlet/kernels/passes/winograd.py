"""The passes of a convolution by Winograd's method. The arrays are as in `passes.convolution`."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from timlet.kernels import numerics
from timlet.kernels.matmul.product import Product, by_repeats, transposing
from timlet.kernels.matmul.tile import ACCUMULATE, OVERWRITE
from timlet.kernels.matmul.winograd import INPUT, OUTPUT, OUTPUTS, Points, Tiles, point_grid, tile_grid
from timlet.kernels.operands import NO_EPILOGUE, Epilogue, Window
from timlet.kernels.passes.sums import PartialSums, sum_rows
from timlet.kernels.runtime.buffers import blocks, buffer, ceil_div
from timlet.kernels.runtime.language import Call, Floats, Images
from timlet.kernels.runtime.vectors import clear
from timlet.kernels.schedule.recorder import Block, Recorder

_WEIGHTS_IN_TASK = 1024  # kernels to transform


def pays(ops: Recorder, x: Images, y: Images, window: Window) -> bool:
    """Whether the three passes take fewer vector operations this way. Shapes alone decide, since it changes bits."""
    is_plain = window.stride == window.dilation == (1, 1) and not window.pad_value
    if not is_plain or not set(window.size) <= set(OUTPUTS):
        return False
    channels, filters, points = x.shape[-1], y.shape[-1], prod(point_grid(window.size))
    inward, outward = ceil_div(channels, 16), ceil_div(filters, 16)
    direct = 3 * y.size // filters * prod(window.size) * channels * outward
    for_tile = 2 * (channels + 6) * outward + (filters + 6) * inward + 20 * inward + 10 * outward
    trips = 3 if _is_staged(ops, x, y, window) else 2 + ops.micro_batches / 2
    is_in_cache = points * channels * filters <= numerics.WINOGRAD_WEIGHTS_IN_CACHE
    for_weights = 12 * channels * outward * trips * (1 if is_in_cache else 4)
    tiles = len(x) * prod(tile_grid(window.size, y))
    return points * (tiles * for_tile + for_weights) < numerics.WINOGRAD_MOST_COST * direct


def _is_staged(ops: Recorder, x: Images, y: Images, window: Window) -> bool:
    """Whether the products get a parallel stage of their own.

    They do where the weights are too large to be fetched again, and summed apart, for each micro-batch's few tiles,
    or where there are too few micro-batches to keep the threads busy.
    """
    channels, filters = x.shape[-1], y.shape[-1]
    if ops.has_few_micro_batches and min(channels, filters) >= numerics.WINOGRAD_LEAST_CHANNELS_STAGED:
        return True
    return channels * filters > 3 * ops.micro_batch_size * prod(tile_grid(window.size, y)) * (channels + filters)


class _Chunk(NamedTuple):
    """Some of a micro-batch's tiles, and the first row that they have at the points."""

    micro_batch: Block
    tiles: slice
    row: int
    is_last: bool


class _Tiling:
    """The schedule of one convolution's tiles.

    Each micro-batch takes a chunk of tiles to the points, multiplies there and comes back, all in its thread's cache.
    If it is *staged*, the whole batch goes to the points first, and each thread then multiplies at some of them.
    """

    def __init__(self, ops: Recorder, x: Images, y: Images, window: Window) -> None:
        self._ops, self.size, self.is_staged = ops, window.size, _is_staged(ops, x, y, window)
        grid, micro_batch = tile_grid(self.size, y), slice(ops.micro_batch_size)
        self.of_x = Tiles.of_images(self.size, INPUT, x[micro_batch], grid, (-window.pads[0], -window.pads[2]))
        self.of_y = Tiles.of_images(self.size, OUTPUT, y[micro_batch], grid, (0, 0))
        self._tiles = prod(grid)
        fitting = numerics.WINOGRAD_VALUES_IN_CHUNK // (prod(point_grid(self.size)) * (x.shape[-1] + y.shape[-1]))
        in_micro_batch = ops.micro_batch_size * self._tiles
        evenly = ceil_div(
            in_micro_batch, max(1, in_micro_batch // max(fitting, numerics.WINOGRAD_LEAST_TILES_IN_CHUNK))
        )
        self._rows = len(x) * self._tiles if self.is_staged else evenly

    def points(self, width: int, rows: int | None = None) -> Points:
        return Points(self.size, rows or self._rows, width, None if self.is_staged else self._ops)

    def record(
        self,
        before: Callable[[_Chunk], list[Call]],
        products: Callable[[int, bool], list[Product]],
        after: Callable[[_Chunk], list[Call]],
    ) -> None:
        """`products` gets the number of tiles, and whether they are the first of their sum."""
        if self.is_staged:
            self._ops.for_each_micro_batch(lambda micro_batch: before(self._whole(micro_batch)))
            at_points = zip(*map(by_repeats, products(self._rows, True)), strict=True)
            self._ops.parallel_stage([list(calls) for calls in at_points])
            self._ops.for_each_micro_batch(lambda micro_batch: after(self._whole(micro_batch)))
            return

        def calls(micro_batch: Block) -> list[Call]:
            found, count = [], micro_batch.size * self._tiles
            for tiles in blocks(count, self._rows):
                chunk = _Chunk(micro_batch, tiles, 0, tiles.stop == count)
                multiplying = (product.call() for product in products(tiles.stop - tiles.start, tiles.start == 0))
                found += [*before(chunk), *multiplying, *after(chunk)]
            return found

        self._ops.for_each_micro_batch(calls)

    def _whole(self, micro_batch: Block) -> _Chunk:
        return _Chunk(
            micro_batch, slice(0, micro_batch.size * self._tiles), micro_batch.samples.start * self._tiles, True
        )


def _kernel_blocks(points: Points) -> list[slice]:
    return blocks(points.rows, ceil_div(_WEIGHTS_IN_TASK, points.width))


def _weights_at_points(ops: Recorder, weights: Floats, tiles: Tiles, width: int) -> Points:
    points = Points(tiles.size, len(tiles.table), width)
    ops.prepare([[tiles.to_points(weights, block, points, block.start)] for block in _kernel_blocks(points)])
    return points


def forward(
    ops: Recorder,
    x: Images,
    weights: Floats,
    bias: Floats | None,
    y: Images,
    window: Window,
    epilogue: Epilogue = NO_EPILOGUE,
) -> None:
    assert epilogue.norm is None, "only inference has one, and that takes the plain sum"
    t, channels, filters = _Tiling(ops, x, y, window), x.shape[-1], y.shape[-1]
    kernels = _weights_at_points(ops, weights, Tiles.of_weights(t.size, channels, filters, channels * filters), filters)
    inputs, outputs, start = t.points(channels), t.points(filters), buffer(filters) if bias is None else bias
    t.record(
        lambda c: [t.of_x.to_points(x[c.micro_batch.samples], c.tiles, inputs, c.row)],
        lambda tiles, _: [outputs.product(inputs, kernels, tiles)],
        lambda c: [t.of_y.from_points(outputs, c.row, y[c.micro_batch.samples], c.tiles, start, epilogue.ceiling)],
    )


class _WeightGradient:
    def __init__(
        self, ops: Recorder, t: _Tiling, x: Images, gradients: Points, dweights: Floats, dbias: Floats | None
    ) -> None:
        channels, filters = x.shape[-1], gradients.width
        self._t, self._x, self._gradients, self._zeros = t, x, gradients, buffer(filters)
        self._inputs, self._kernels = t.points(channels), t.points(filters, rows=channels)
        self._tiles = Tiles.of_weights(t.size, channels, filters, channels * filters)
        self._bias_sums = None if dbias is None else PartialSums(ops, dbias)
        if t.is_staged:
            ops.defer([[self._from_points(block, dweights)] for block in _kernel_blocks(self._kernels)])
        else:
            self._weight_sums = PartialSums(ops, dweights)

    def before(self, c: _Chunk) -> list[Call]:
        calls = [self._t.of_x.to_points(self._x[c.micro_batch.samples], c.tiles, self._inputs, c.row)]
        if self._bias_sums:  # at the point (1, 1), a tile's value is its sum
            g, (rows, columns) = self._gradients, point_grid(self._t.size)
            sums = g.values[((rows > 1) * columns + (columns > 1)) * g.point_step + c.row * g.row_step :]
            count, total = c.tiles.stop - c.tiles.start, self._bias_sums.of(c.micro_batch)
            calls.append(sum_rows(sums, count, g.row_step, total, c.tiles.start > 0))
        return calls

    def product(self, tiles: int, opens: bool) -> Product:
        return self._kernels.transposed_product(
            self._inputs, self._gradients, tiles, OVERWRITE if opens else ACCUMULATE
        )

    def after(self, c: _Chunk) -> list[Call]:
        is_summed = c.is_last and not self._t.is_staged
        return [self._from_points(slice(0, None), self._weight_sums.of(c.micro_batch))] if is_summed else []

    def _from_points(self, block: slice, target: Floats) -> Call:
        return self._tiles.from_points(self._kernels, block.start, target, block, self._zeros)


class _InputGradient:
    def __init__(self, ops: Recorder, t: _Tiling, weights: Floats, gradients: Points, dx: Images) -> None:
        channels, filters = dx.shape[-1], gradients.width
        transposed = buffer(filters, weights.size // filters)
        ops.derive(transposing(weights.reshape(-1, filters), transposed))
        tiles = Tiles.of_weights(t.size, filters, transposed.shape[1], channels)
        self._kernels, self._inputs = _weights_at_points(ops, transposed, tiles, channels), t.points(channels)
        self._t, self._dx, self._gradients = t, dx, gradients

    def before(self, _: _Chunk) -> list[Call]:
        return []

    def product(self, tiles: int, _: bool) -> Product:
        return self._inputs.product(self._gradients, self._kernels, tiles)

    def after(self, c: _Chunk) -> list[Call]:
        dx = self._dx[c.micro_batch.samples]
        adding = self._t.of_x.from_points(self._inputs, c.row, dx, c.tiles, dx)
        return [adding] if c.tiles.start else [clear(dx), adding]


def backward(
    ops: Recorder,
    x: Images,
    dy: Images,
    weights: Floats,
    dweights: Floats | None,
    dbias: Floats | None,
    dx: Images | None,
    window: Window,
) -> None:
    """Both gradients start from dy at the points. One that is None is not computed."""
    t = _Tiling(ops, x, dy, window)
    gradients = t.points(dy.shape[-1])
    wanted: list[_WeightGradient | _InputGradient] = []
    if dweights is not None:
        wanted.append(_WeightGradient(ops, t, x, gradients, dweights, dbias))
    if dx is not None:
        wanted.append(_InputGradient(ops, t, weights, gradients, dx))
    t.record(
        lambda c: [
            t.of_y.to_points(dy[c.micro_batch.samples], c.tiles, gradients, c.row),
            *(call for gradient in wanted for call in gradient.before(c)),
        ],
        lambda tiles, opens: [gradient.product(tiles, opens) for gradient in wanted],
        lambda c: [call for gradient in wanted for call in gradient.after(c)],
    )
