"""The three passes of a depthwise convolution. Weights are (rows, columns, channels, multiplier).

Output channel c * multiplier + m reads input channel c. So each input channel is first repeated that often, and what
is left is a channelwise product. That does so little with each value that a padded copy would cost as much again.
So the pixels are sorted into *regions* by the taps that they have inside the image, with a product for each.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product as pairs
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.matmul.product import Product
from timlet.kernels.matmul.tile import ACCUMULATE
from timlet.kernels.operands import NO_EPILOGUE, Epilogue, Window
from timlet.kernels.passes import moves
from timlet.kernels.passes.convolution import prepare_epilogue
from timlet.kernels.passes.moves import padded_batch
from timlet.kernels.passes.sums import PartialSums, sum_rows
from timlet.kernels.runtime.buffers import buffer, offsets
from timlet.kernels.runtime.language import Call, Floats, Images, Ints
from timlet.kernels.runtime.vectors import clear
from timlet.kernels.schedule.recorder import Block, Recorder


class _Region(NamedTuple):
    """Pixel targets[sample, p] has the terms source[bases[sample, p] + steps[t]] * weights[taps[t]]."""

    targets: NDArray[Any]
    bases: NDArray[Any]
    steps: NDArray[Any]
    taps: NDArray[Any]


def _along_axis(reads: Ints, extent: int) -> Iterator[_Region]:
    """`reads` has the source's position for each target position and tap."""
    is_inside = (reads >= 0) & (reads < extent)
    for pattern in np.unique(is_inside, axis=0):
        targets, taps = np.flatnonzero((is_inside == pattern).all(1)), np.flatnonzero(pattern)
        if taps.size:
            yield _Region(targets, reads[targets, taps[0]], reads[targets[0], taps] - reads[targets[0], taps[0]], taps)


def _regions(ops: Recorder, source: Images, target: Images, window: Window, is_backward: bool) -> list[_Region]:
    axes = []
    for axis in (0, 1):
        positions, stride = np.arange(target.shape[1 + axis])[:, None], window.stride[axis]
        reach = np.arange(window.size[axis]) * window.dilation[axis] - window.pads[2 * axis]
        reads = positions * stride + reach
        if is_backward:
            reads = np.where((positions - reach) % stride, -1, (positions - reach) // stride)
        axes.append(_along_axis(reads, source.shape[1 + axis]))

    def flat(rows: Ints, columns: Ints, width: int, images: Images | None = None) -> Ints:
        pixels = (np.add.outer(rows * width, columns).ravel() * source.shape[-1]).astype(np.int32)
        return pixels if images is None else np.add.outer(offsets((ops.block_size, images[0].size)), pixels)

    return [
        _Region(
            flat(down.targets, across.targets, target.shape[2], target),
            flat(down.bases, across.bases, source.shape[2], source),
            flat(down.steps, across.steps, source.shape[2]),
            flat(down.taps, across.taps, window.size[1]),
        )
        for down, across in pairs(*axes)
    ]


def _covers(regions: list[_Region], target: Images) -> bool:
    return sum(region.targets.shape[1] for region in regions) == prod(target.shape[1:3])


def _input(ops: Recorder, x: Images, y: Images, window: Window) -> tuple[Images, list[_Region]]:
    """x as the products read it. It is padded only if the pads count: by their value, or as a whole window."""
    if x.shape[-1] != y.shape[-1]:
        repeated = ops.temporary(buffer(*x.shape[:-1], y.shape[-1]))
        moves.gather(ops, x, repeated, _origins(x, y))
        x = repeated
    regions = _regions(ops, x, y, window, is_backward=False)
    if _covers(regions, y) and not window.pad_value:
        return x, regions
    x = padded_batch(ops, x, window.pads, window.pad_value)
    return x, _regions(ops, x, y, replace(window, pads=(0, 0, 0, 0)), is_backward=False)


def _origins(x: Images, y: Images) -> Ints:
    return offsets((x[0].size, 1), (y.shape[-1] // x.shape[-1], 0))


def _filtering(region: _Region, source: Images, weights: Floats, target: Images, bias: Floats) -> Product:
    bases = region.bases[: len(source)].ravel()
    return Product(source, bases, region.steps, weights, region.taps, target, region.targets, bias, channelwise=True)


def forward(
    ops: Recorder,
    x: Images,
    weights: Floats,
    bias: Floats | None,
    y: Images,
    window: Window,
    epilogue: Epilogue = NO_EPILOGUE,
) -> None:
    (x, regions), then = _input(ops, x, y, window), prepare_epilogue(ops, y, epilogue)
    start = buffer(y.shape[-1]) if bias is None else bias
    ops.for_each_block(
        lambda b: [_filtering(r, x[b.samples], weights, y[b.samples], start).call(then) for r in regions]
    )


def grad_weights(ops: Recorder, x: Images, dy: Images, dweights: Floats, dbias: Floats | None, window: Window) -> None:
    (x, regions), channels = _input(ops, x, dy, window), dy.shape[-1]
    partials, zeros = PartialSums(ops, dweights), buffer(channels)

    def calls(b: Block) -> Iterator[Call]:
        if b.is_first:
            yield clear(partials.of(b))
        for r in regions:
            operands = (
                x[b.samples],
                r.steps,
                r.bases[: b.size].ravel(),
                dy[b.samples],
                r.targets,
                partials.of(b),
                r.taps,
            )
            yield Product(*operands, zeros, ACCUMULATE, channelwise=True).call()

    ops.for_each_block(calls)
    if dbias is not None:
        bias_sums, pixels = PartialSums(ops, dbias), prod(dy.shape[1:3])
        ops.for_each_block(
            lambda b: [sum_rows(dy[b.samples], b.size * pixels, channels, bias_sums.of(b), not b.is_first)]
        )


def grad_input(ops: Recorder, dy: Images, weights: Floats, dx: Images, window: Window) -> None:
    """The gradient of the input. Each pixel of dx gathers its terms, so it is written once."""
    channels = dy.shape[-1]
    target = dx if dx.shape[-1] == channels else ops.temporary(buffer(*dx.shape[:-1], channels))
    regions, zeros = _regions(ops, dy, target, window, is_backward=True), buffer(channels)
    if not _covers(regions, target):
        ops.for_each_block(lambda b: [clear(target[b.samples])])
    ops.for_each_block(
        lambda b: [_filtering(r, dy[b.samples], weights, target[b.samples], zeros).call() for r in regions]
    )
    if target is not dx:
        moves.gather_backward(ops, target, dx, _origins(dx, dy))
