"""Max and average pooling. x is (samples, height, width, channels); `winner` has the shape of y.

An average has a divisor for each pixel of one sample's output.
"""

from collections.abc import Callable

import numpy as np

from timlet.kernels import numerics
from timlet.kernels.operands import Window
from timlet.kernels.passes.moves import Padded
from timlet.kernels.runtime.language import Call, Floats, Images, Ints, Vector, inline, kernel
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import (
    add,
    add_wide,
    beats,
    clear,
    divide,
    equal,
    load,
    load_ints,
    narrow,
    splat,
    store,
    store_ints,
    where,
    widen,
)
from timlet.kernels.schedule.recorder import Block, Recorder


@inline
def _give(dx: Floats, index: int, share: Vector, count: int, adding: bool) -> None:
    store(dx, index, add(load(dx, index), share) if adding else share, count)


@kernel
def _max_forward(x: Floats, y: Floats, winner: Ints, corners: Ints, cells: Ints, channels: int) -> None:
    for pixel in range(len(y) // channels):
        for channel in range(0, channels, LANES):
            corner = corners[pixel] + channel
            best, best_cell, cell = load(x, corner), splat(0), splat(0)
            for offset in cells[1:]:
                value, cell = load(x, corner + offset), add(cell, splat(1))
                wins = beats(value, best)
                best, best_cell = where(wins, value, best), where(wins, cell, best_cell)
            store(y, pixel * channels + channel, best, channels - channel)
            store_ints(winner, pixel * channels + channel, best_cell, channels - channel)


@kernel
def _max_backward(
    dy: Floats, winner: Ints, dx: Floats, corners: Ints, cells: Ints, channels: int, adding: bool
) -> None:
    for pixel in range(len(dy) // channels):
        for channel in range(0, channels, LANES):
            corner, cell = corners[pixel] + channel, splat(0)
            gradient, best_cell = load(dy, pixel * channels + channel), load_ints(winner, pixel * channels + channel)
            for offset in cells:
                share = where(equal(cell, best_cell), gradient, splat(0))
                _give(dx, corner + offset, share, channels - channel, adding)
                cell = add(cell, splat(1))


@inline
def _sum_of_block(x: Floats, corner: int, cells: Ints) -> Vector:
    total = splat(0)
    for offset in cells:
        total = add(total, load(x, corner + offset))
    return total


@inline
def _sum_of_window(x: Floats, corner: int, cells: Ints) -> Vector:
    if len(cells) <= numerics.SUM_BLOCK:
        return _sum_of_block(x, corner, cells)
    total = widen(splat(0))
    for first in range(0, len(cells), numerics.SUM_BLOCK):
        total = add_wide(total, _sum_of_block(x, corner, cells[first : first + numerics.SUM_BLOCK]))
    return narrow(total)


@kernel
def _average_forward(x: Floats, y: Floats, divisors: Floats, corners: Ints, cells: Ints, channels: int) -> None:
    for pixel in range(len(y) // channels):
        for channel in range(0, channels, LANES):
            total = _sum_of_window(x, corners[pixel] + channel, cells)
            store(y, pixel * channels + channel, divide(total, splat(divisors[pixel])), channels - channel)


@kernel
def _average_backward(
    dy: Floats, dx: Floats, divisors: Floats, corners: Ints, cells: Ints, channels: int, adding: bool
) -> None:
    for pixel in range(len(dy) // channels):
        for channel in range(0, channels, LANES):
            corner = corners[pixel] + channel
            share = divide(load(dy, pixel * channels + channel), splat(divisors[pixel]))
            for offset in cells:
                _give(dx, corner + offset, share, channels - channel, adding)


def _geometry(ops: Recorder, x: Images, window: Window) -> tuple[Ints, Ints, int]:
    _, height, width, channels = x.shape
    return window.corners(ops.block_size, height, width, channels), window.cells(width, channels), channels


def _forward(ops: Recorder, x: Images, window: Window, call: Callable[[Block, Images], Call]) -> None:
    padded = Padded(ops, x, window.pads, window.pad_value)
    ops.for_each_block(lambda b: [*padded.pad(b), call(b, padded.images(b))])


def _backward(ops: Recorder, dx: Images, window: Window, call: Callable[[Block, Images, bool], Call]) -> None:
    """Unless the windows cover each value just once, their shares are added to zeros."""
    padded, adding = Padded(ops, dx, window.pads), not window.tiles(*dx.shape[1:3])
    if adding:
        ops.for_each_block(lambda b: [clear(padded.images(b))])
    ops.for_each_block(lambda b: [call(b, padded.images(b), adding), *padded.crop(b)])


def max_forward(ops: Recorder, x: Images, y: Images, winner: Ints, window: Window) -> None:
    geometry = _geometry(ops, x, window)
    _forward(ops, x, window, lambda b, images: _max_forward(images, y[b.samples], winner[b.samples], *geometry))


def max_backward(ops: Recorder, dy: Images, winner: Ints, dx: Images, window: Window) -> None:
    geometry = _geometry(ops, dx, window)
    _backward(
        ops,
        dx,
        window,
        lambda b, images, adding: _max_backward(dy[b.samples], winner[b.samples], images, *geometry, adding),
    )


def average_forward(ops: Recorder, x: Images, y: Images, window: Window, divisors: Floats) -> None:
    tables = np.tile(divisors.ravel(), ops.block_size), *_geometry(ops, x, window)
    _forward(ops, x, window, lambda b, images: _average_forward(images, y[b.samples], *tables))


def average_backward(ops: Recorder, dy: Images, dx: Images, window: Window, divisors: Floats) -> None:
    tables = np.tile(divisors.ravel(), ops.block_size), *_geometry(ops, dx, window)
    _backward(ops, dx, window, lambda b, images, adding: _average_backward(dy[b.samples], images, *tables, adding))
