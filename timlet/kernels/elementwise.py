"""Passes that treat each value by itself. The compiler vectorises these plain loops."""

from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Floats, kernel, single


@kernel
def _relu_forward(x: Floats, y: Floats) -> None:
    for i in range(len(x)):
        y[i] = single(0) if x[i] <= 0 else x[i]  # in this form NaN propagates


@kernel
def _relu_backward(y: Floats, dy: Floats, dx: Floats) -> None:
    for i in range(len(y)):
        gradient = dy[i]
        dx[i] = single(0) if y[i] <= 0 else gradient


@kernel
def _standardize(x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    for sample in range(len(x) // len(mean)):
        source, target = x[sample * len(mean) :], y[sample * len(mean) :]
        for i in range(len(mean)):
            target[i] = (source[i] - mean[i]) / std[i]


def relu_forward(ops: Recorder, x: Floats, y: Floats) -> None:
    ops.for_each_group(lambda g: [_relu_forward(x[g.samples], y[g.samples])])


def relu_backward(ops: Recorder, y: Floats, dy: Floats, dx: Floats) -> None:
    ops.for_each_group(lambda g: [_relu_backward(y[g.samples], dy[g.samples], dx[g.samples])])


def standardize(ops: Recorder, x: Floats, mean: Floats, std: Floats, y: Floats) -> None:
    """`mean` and `std` have the shape of one sample."""
    ops.for_each_group(lambda g: [_standardize(x[g.samples], mean, std, y[g.samples])])
