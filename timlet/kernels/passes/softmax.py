"""Softmax over the channels at every pixel."""

from timlet.kernels import numerics
from timlet.kernels.runtime.buffers import buffer, by_pixel
from timlet.kernels.runtime.language import Floats, Matrix, kernel, single
from timlet.kernels.runtime.scalars import exp
from timlet.kernels.runtime.vectors import dot, largest_of, sum_of
from timlet.kernels.schedule.recorder import Recorder


@kernel
def _subtract_max(x: Matrix, y: Matrix, largest: Floats) -> None:
    for pixel in range(len(x)):
        if x.shape[1] >= numerics.LEAST_CHANNELS_IN_CHAINS:
            top = largest_of(x[pixel], x.shape[1])
        else:
            top = x[pixel, 0]
            for channel in range(1, x.shape[1]):
                top = max(top, x[pixel, channel])
        largest[pixel] = top
        for channel in range(x.shape[1]):
            y[pixel, channel] = x[pixel, channel] - top


@kernel
def _exponentiate(y: Floats) -> None:
    for i in range(len(y)):
        y[i] = exp(y[i])


@kernel
def _normalise(y: Matrix, sums: Floats) -> None:
    for pixel in range(len(y)):
        if y.shape[1] >= numerics.LEAST_CHANNELS_IN_CHAINS:
            total = sum_of(y[pixel], y.shape[1])
        else:
            total = single(0)
            for channel in range(y.shape[1]):
                total += y[pixel, channel]
        sums[pixel] = total
        for channel in range(y.shape[1]):
            y[pixel, channel] /= total


@kernel
def _backward(y: Matrix, dy: Matrix, dx: Matrix) -> None:
    for pixel in range(len(y)):
        mean = dot(y[pixel], dy[pixel], y.shape[1])
        for channel in range(y.shape[1]):
            dx[pixel, channel] = y[pixel, channel] * (dy[pixel, channel] - mean)


def forward(ops: Recorder, x: Floats, y: Floats, kept: tuple[Floats, Floats] | None = None) -> None:
    """`kept` gets each pixel's largest input, and its sum of exponentials."""
    largest, sums = kept or (buffer(*x.shape[:-1]), buffer(*x.shape[:-1]))
    ops.for_each_group(
        lambda g: [
            _subtract_max(by_pixel(x[g.samples]), by_pixel(y[g.samples]), largest[g.samples]),
            _exponentiate(y[g.samples]),
            _normalise(by_pixel(y[g.samples]), sums[g.samples]),
        ]
    )


def backward(ops: Recorder, y: Floats, dy: Floats, dx: Floats) -> None:
    ops.for_each_group(lambda g: [_backward(*(by_pixel(array[g.samples]) for array in (y, dy, dx)))])
