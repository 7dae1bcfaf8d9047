"""Bilinear resizing. Each pixel of y is a weighted sum of four of x, which tables give for one sample."""

import numpy as np

from timlet.kernels.runtime.language import Doubles, Floats, Images, Ints, kernel
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import clear, fused, load, splat, store
from timlet.kernels.schedule.recorder import Recorder

_CORNERS = 4


@kernel
def _blend(x: Floats, y: Floats, starts: Ints, shares: Floats, channels: int, samples: int) -> None:
    pixels = len(starts) // _CORNERS
    for sample in range(samples):
        source, target = x[sample * (len(x) // samples) :], y[sample * pixels * channels :]
        for pixel in range(pixels):
            for i in range(0, channels, LANES):
                total = splat(0)
                for corner in range(pixel * _CORNERS, (pixel + 1) * _CORNERS):
                    total = fused(load(source, starts[corner] + i), splat(shares[corner]), total)
                store(target, pixel * channels + i, total, channels - i)


@kernel
def _spread(dy: Floats, dx: Floats, starts: Ints, shares: Floats, channels: int, samples: int) -> None:
    for sample in range(samples):
        source, target = dy[sample * (len(dy) // samples) :], dx[sample * (len(dx) // samples) :]
        for corner, start in enumerate(starts):
            for i in range(0, channels, LANES):
                gradient = load(source, corner // _CORNERS * channels + i)
                store(target, start + i, fused(gradient, splat(shares[corner]), load(target, start + i)), channels - i)


def forward(ops: Recorder, x: Images, y: Images, rows: Doubles, columns: Doubles) -> None:
    """`rows` and `columns` say where in x each of y's lies."""
    tables = _tables(x, rows, columns)
    ops.for_each_block(lambda b: [_blend(x[b.samples], y[b.samples], *tables, x.shape[-1], b.size)])


def backward(ops: Recorder, dy: Images, dx: Images, rows: Doubles, columns: Doubles) -> None:
    tables = _tables(dx, rows, columns)
    ops.for_each_block(
        lambda b: [clear(dx[b.samples]), _spread(dy[b.samples], dx[b.samples], *tables, dx.shape[-1], b.size)]
    )


def _tables(x: Images, rows: Doubles, columns: Doubles) -> tuple[Ints, Floats]:
    """For each output pixel and corner: where that starts in the flat sample, and its share."""
    _, _, width, channels = x.shape
    (lines, down), (places, across) = _neighbours(rows), _neighbours(columns)
    starts = (lines[:, None, :, None] * width + places[None, :, None, :]) * channels
    shares = down[:, None, :, None] * across[None, :, None, :]
    return starts.astype(np.int32, order="C"), shares.astype(np.float32, order="C")


def _neighbours(places: Doubles) -> tuple[Doubles, Doubles]:
    before = np.floor(places)
    return np.stack([before, np.ceil(places)], 1), np.stack([1 - (places - before), places - before], 1)
