"""Local response normalisation: y = x * scale^-beta, with scale = k + alpha * the mean of x^2 nearby."""

from timlet.kernels.runtime.buffers import by_pixel
from timlet.kernels.runtime.language import Call, Floats, Matrix, kernel
from timlet.kernels.runtime.scalars import exp, fma, log
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import add, copy_slice, load, store
from timlet.kernels.schedule.recorder import Block, Recorder


@kernel
def _sum_neighbours(values: Matrix, padded: Matrix) -> None:
    """Replace each value by the sum of its window of channels. `padded` has zeros on both sides of each pixel."""
    channels = values.shape[1]
    size = padded.shape[1] - channels + 1
    for pixel in range(len(values)):
        copy_slice(values[pixel], 0, padded[pixel], size // 2, channels)
    for pixel in range(len(values)):
        for i in range(0, channels, LANES):
            total = load(padded[pixel], i)
            for neighbour in range(1, size):
                total = add(total, load(padded[pixel], i + neighbour))
            store(values[pixel], i, total, channels - i)


@kernel
def _square(x: Floats, squares: Floats) -> None:
    for i in range(len(x)):
        squares[i] = x[i] * x[i]


@kernel
def _normalise(x: Floats, scale: Floats, y: Floats, k: float, share: float, beta: float) -> None:
    for i in range(len(x)):
        scale[i] = fma(scale[i], share, k)
        y[i] = x[i] * exp(-beta * log(scale[i]))


@kernel
def _pull_on_scale(y: Floats, scale: Floats, dy: Floats, dx: Floats) -> None:
    for i in range(len(y)):
        dx[i] = dy[i] * y[i] / scale[i]


@kernel
def _finish_gradient(x: Floats, scale: Floats, dy: Floats, dx: Floats, factor: float, beta: float) -> None:
    for i in range(len(x)):
        dx[i] = fma(factor * x[i], dx[i], dy[i] * exp(-beta * log(scale[i])))


class _Neighbours:
    def __init__(self, ops: Recorder, x: Floats, size: int) -> None:
        self._padded = ops.scratch(ops.block_size * x[0].size // x.shape[-1], x.shape[-1] + size - 1)

    def sum(self, values: Floats, block: Block) -> Call:
        return _sum_neighbours(by_pixel(values[block.samples]), self._padded)


def forward(ops: Recorder, x: Floats, y: Floats, scale: Floats, size: int, alpha: float, beta: float, k: float) -> None:
    neighbours = _Neighbours(ops, x, size)
    ops.for_each_block(
        lambda b: [
            _square(x[b.samples], scale[b.samples]),
            neighbours.sum(scale, b),
            _normalise(x[b.samples], scale[b.samples], y[b.samples], k, alpha / size, beta),
        ]
    )


def backward(
    ops: Recorder, x: Floats, y: Floats, scale: Floats, dy: Floats, dx: Floats, size: int, alpha: float, beta: float
) -> None:
    neighbours, factor = _Neighbours(ops, x, size), -2 * alpha * beta / size
    ops.for_each_block(
        lambda b: [
            _pull_on_scale(y[b.samples], scale[b.samples], dy[b.samples], dx[b.samples]),
            neighbours.sum(dx, b),
            _finish_gradient(x[b.samples], scale[b.samples], dy[b.samples], dx[b.samples], factor, beta),
        ]
    )
