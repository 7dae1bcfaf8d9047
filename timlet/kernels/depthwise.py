"""The three passes of a depthwise convolution. Weights are (rows, columns, channels, multiplier).

Output channel c * multiplier + m reads input channel c. So each input channel is first repeated that often, and what
is left is a channelwise product.
"""

from collections.abc import Iterator
from itertools import product as pairs
from typing import NamedTuple

import numpy as np

from timlet.kernels import convolution, moves
from timlet.kernels.buffers import buffer, ceil_div, offsets
from timlet.kernels.padding import Padded, padded_shape
from timlet.kernels.product import Product
from timlet.kernels.recorder import Group, Recorder
from timlet.kernels.runtime.language import Call, Floats, Images, Ints
from timlet.kernels.window import Window


def forward(ops: Recorder, x: Images, weights: Floats, bias: Floats | None, y: Images, window: Window) -> None:
    convolution.forward(ops, _repeated(ops, x, y), weights, bias, y, window, channelwise=True)


def grad_weights(ops: Recorder, x: Images, dy: Images, dweights: Floats, dbias: Floats | None, window: Window) -> None:
    convolution.grad_weights(ops, _repeated(ops, x, dy), dy, dweights, dbias, window, channelwise=True)


def grad_input(ops: Recorder, dy: Images, weights: Floats, dx: Images, window: Window) -> None:
    if dx.shape[-1] == dy.shape[-1]:
        _channelwise_grad_input(ops, dy, weights, dx, window)
        return
    repeated = ops.temporary(buffer(*dx.shape[:-1], dy.shape[-1]))
    _channelwise_grad_input(ops, dy, weights, repeated, window)
    moves.gather_backward(ops, repeated, dx, _origins(dx, dy))


def _origins(x: Images, y: Images) -> Ints:
    return offsets((x[0].size, 1), (y.shape[-1] // x.shape[-1], 0))


def _repeated(ops: Recorder, x: Images, y: Images) -> Images:
    if x.shape[-1] == y.shape[-1]:
        return x
    repeated = ops.temporary(buffer(*x.shape[:-1], y.shape[-1]))
    moves.gather(ops, x, repeated, _origins(x, y))
    return repeated


class _Phase(NamedTuple):
    """Along one axis, the input positions that the same taps reach. Position i gets dy[base[i] - back[tap]]."""

    positions: Ints
    base: Ints
    taps: Ints
    back: Ints


def _phases(extent: int, size: int, stride: int, dilation: int, pad: int) -> Iterator[_Phase]:
    taps = np.arange(size, dtype=np.int32)
    for first in range(min(stride, extent)):
        positions = np.arange(first, extent, stride, dtype=np.int32)
        reaching = taps[(first + pad - taps * dilation) % stride == 0]
        if reaching.size:
            yield _Phase(positions, (positions + pad) // stride, reaching, reaching * dilation // stride)


def _channelwise_grad_input(ops: Recorder, dy: Images, weights: Floats, dx: Images, window: Window) -> None:
    """Each pixel of dx gathers from a padded dy, so it is written once. A stride makes several phases of pixels."""
    _, height, width, channels = dx.shape
    phases: list[list[_Phase]] = []
    pads: list[int] = []
    for axis, (extent, pad) in enumerate(((height, window.pads[0]), (width, window.pads[2]))):
        stride = window.stride[axis]
        phases.append(list(_phases(extent, window.size[axis], stride, window.dilation[axis], pad)))
        last = (extent - 1 + pad) // stride
        pads += max(0, ceil_div(window.reach[axis] - 1 - pad, stride)), max(0, last + 1 - dy.shape[1 + axis])
    border = top, _, left, _ = pads[0], pads[1], pads[2], pads[3]
    padded, (lines, columns, _) = Padded(ops, dy, border), padded_shape(dy, border)

    def grid(rows: Ints, across: Ints, row_length: int, image_size: int = 0) -> Ints:
        samples = offsets((ops.group_size if image_size else 1, image_size * channels))
        return np.add.outer(samples, np.add.outer(rows * row_length, across) * channels).reshape(len(samples), -1)

    tables = [
        (
            grid(down.base + top, across.base + left, columns, lines * columns),
            -grid(down.back, across.back, columns),
            grid(down.taps, across.taps, window.size[1]),
            grid(down.positions, across.positions, width, height * width),
        )
        for down, across in pairs(*phases)
    ]
    has_gaps = sum(dx_rows.shape[1] for *_, dx_rows in tables) < height * width
    zeros = buffer(channels)

    def calls(g: Group) -> list[Call]:
        target = dx[g.samples]
        products = [
            Product(
                padded.images(g),
                rows[: g.size].ravel(),
                back[0],
                weights,
                taps,
                target,
                dx_rows,
                zeros,
                channelwise=True,
            )
            for rows, back, taps, dx_rows in tables
        ]
        return [*padded.pad(g), *([moves.clear(target)] if has_gaps else []), *(product.call() for product in products)]

    ops.for_each_group(calls)
