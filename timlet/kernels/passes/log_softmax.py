"""The logarithm of the softmax over the channels at every pixel, which stays finite where the softmax itself is 0."""

from timlet.kernels.runtime.buffers import by_pixel
from timlet.kernels.runtime.language import Floats, Matrix, kernel, single
from timlet.kernels.runtime.scalars import exp, fma, log
from timlet.kernels.schedule.recorder import Recorder


@kernel
def _forward(x: Matrix, y: Matrix) -> None:
    for pixel in range(len(x)):
        best, others = 0, 0.0  # summed in float64, since the channels may be many
        for channel in range(1, x.shape[1]):
            best = channel if x[pixel, channel] > x[pixel, best] else best
        top = x[pixel, best]
        for channel in range(x.shape[1]):
            others += single(0) if channel == best else exp(x[pixel, channel] - top)
        rest = single(others)
        total = single(1) + rest  # the factor below restores the digits of a small rest that this sum drops
        shift = rest if total == 1 else log(total) * (rest / (total - single(1)))
        for channel in range(x.shape[1]):
            y[pixel, channel] = (x[pixel, channel] - top) - shift


@kernel
def _backward(y: Matrix, dy: Matrix, dx: Matrix) -> None:
    for pixel in range(len(y)):
        total = 0.0
        for channel in range(y.shape[1]):
            total += dy[pixel, channel]
        for channel in range(y.shape[1]):
            dx[pixel, channel] = fma(-single(total), exp(y[pixel, channel]), dy[pixel, channel])


def forward(ops: Recorder, x: Floats, y: Floats) -> None:
    ops.for_each_group(lambda g: [_forward(by_pixel(x[g.samples]), by_pixel(y[g.samples]))])


def backward(ops: Recorder, y: Floats, dy: Floats, dx: Floats) -> None:
    ops.for_each_group(lambda g: [_backward(*(by_pixel(array[g.samples]) for array in (y, dy, dx)))])
