"""Layer normalisation over the last axis. A gamma or a beta may be None, and so may its gradient."""

from timlet.kernels.passes.sums import gradient_sums
from timlet.kernels.runtime.buffers import buffer, by_pixel, constant
from timlet.kernels.runtime.language import Call, Floats, Matrix, kernel, single
from timlet.kernels.runtime.scalars import sqrt
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import dot, fused, load, multiply, splat, store, subtract
from timlet.kernels.schedule.recorder import Block, Recorder


@kernel
def _forward(
    x: Matrix, ones: Floats, epsilon: float, gamma: Floats, beta: Floats, unit: Matrix, inverse_std: Floats, y: Matrix
) -> None:
    channels = len(ones)
    for pixel in range(len(x)):
        source, normalised, target = x[pixel], unit[pixel], y[pixel]
        mean = splat(dot(source, ones, channels) / single(channels))
        for i in range(0, channels, LANES):
            store(normalised, i, subtract(load(source, i), mean), channels - i)
        inverse_std[pixel] = single(1) / sqrt(dot(normalised, normalised, channels) / single(channels) + epsilon)
        for i in range(0, channels, LANES):
            value = multiply(load(normalised, i), splat(inverse_std[pixel]))
            store(normalised, i, value, channels - i)
            store(target, i, fused(value, load(gamma, i), load(beta, i)), channels - i)


@kernel
def _backward(dy: Matrix, gamma: Floats, unit: Matrix, inverse_std: Floats, dx: Matrix) -> None:
    channels = len(gamma)
    for pixel in range(len(dy)):
        source, normalised, target = dy[pixel], unit[pixel], dx[pixel]
        mean = splat(dot(source, gamma, channels) / single(channels))
        for i in range(0, channels, LANES):
            store(target, i, multiply(load(source, i), load(gamma, i)), channels - i)
        slope = splat(-dot(target, normalised, channels) / single(channels))
        for i in range(0, channels, LANES):
            gradient = fused(load(normalised, i), slope, subtract(load(target, i), mean))
            store(target, i, multiply(gradient, splat(inverse_std[pixel])), channels - i)


def forward(
    ops: Recorder,
    x: Floats,
    y: Floats,
    gamma: Floats | None,
    beta: Floats | None,
    epsilon: float,
    normalised: Floats,
    inverse_std: Floats,
) -> None:
    ones = constant(1, x.shape[-1])
    settings = ones, epsilon, ones if gamma is None else gamma, buffer(len(ones)) if beta is None else beta

    def calls(b: Block) -> list[Call]:
        source, unit, target = (by_pixel(array[b.samples]) for array in (x, normalised, y))
        return [_forward(source, *settings, unit, inverse_std[b.samples], target)]

    ops.for_each_block(calls)


def grad_input(
    ops: Recorder, dy: Floats, gamma: Floats | None, normalised: Floats, inverse_std: Floats, dx: Floats
) -> None:
    scale = constant(1, dy.shape[-1]) if gamma is None else gamma

    def calls(b: Block) -> list[Call]:
        source, unit, target = (by_pixel(array[b.samples]) for array in (dy, normalised, dx))
        return [_backward(source, scale, unit, inverse_std[b.samples], target)]

    ops.for_each_block(calls)


def grad_parameters(ops: Recorder, dy: Floats, normalised: Floats, dgamma: Floats | None, dbeta: Floats | None) -> None:
    channels = dy.shape[-1]
    dgamma, dbeta = (buffer(channels) if gradient is None else gradient for gradient in (dgamma, dbeta))
    ops.defer([[gradient_sums(ops, normalised, buffer(channels), dy, dbeta, dgamma)]])
