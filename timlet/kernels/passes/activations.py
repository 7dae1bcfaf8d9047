"""Activation functions and their gradients: those of one value, whose loops LLVM vectorises, and the softmax."""

from collections.abc import Callable

from timlet.kernels import numerics
from timlet.kernels.matmul.tile import finished
from timlet.kernels.runtime.buffers import buffer, by_pixel
from timlet.kernels.runtime.language import Floats, Kernel, Matrix, inline, kernel, single
from timlet.kernels.runtime.scalars import exp, fma, log, sigmoid, tanh
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import dot, largest_of, load, store, sum_of
from timlet.kernels.schedule.recorder import Recorder

# Each is written so that NaN propagates. A gradient is worked out from the output y where that is enough, since the
# next layer keeps that anyway.


@kernel
def _relu(x: Floats, y: Floats, ceiling: float) -> None:
    for i in range(0, len(x), LANES):
        store(y, i, finished(load(x, i), ceiling), len(x) - i)


def _relu_gradient(y: float, dy: float, ceiling: float) -> float:
    return single(0) if (y <= 0) | (y >= ceiling) else dy


def _leaky_relu(x: float, slope: float) -> float:
    return x if x > 0 else slope * x


def _leaky_relu_gradient(x: float, dy: float, slope: float) -> float:
    return dy if x > 0 else slope * dy


def _sigmoid(x: float, _: float) -> float:
    return sigmoid(x)


def _sigmoid_gradient(y: float, dy: float, _: float) -> float:
    return dy * (y * (single(1) - y))


def _tanh(x: float, _: float) -> float:
    return tanh(x)


def _tanh_gradient(y: float, dy: float, _: float) -> float:
    return dy * fma(-y, y, single(1))


def _hard_swish(x: float, _: float) -> float:
    return single(0) if x <= -3 else x if x >= 3 else x * fma(x, single(1 / 6), single(0.5))


def _hard_swish_gradient(x: float, dy: float, _: float) -> float:
    return single(0) if x <= -3 else dy if x >= 3 else dy * fma(x, single(1 / 3), single(0.5))


def _elu(x: float, alpha: float) -> float:
    half = tanh(single(0.5) * x)  # e^x - 1 in a form that doesn't cancel near 0
    return x if x > 0 else alpha * ((half + half) / (single(1) - half))


def _elu_gradient(x: float, dy: float, alpha: float) -> float:
    return dy if x > 0 else dy * (alpha * exp(x))


def _softplus(x: float, _: float) -> float:
    small = exp(-abs(x))
    total = single(1) + small  # the factor below restores the digits that this sum drops
    rest = small if total == 1 else log(total) * (small / (total - single(1)))
    return x + rest if x > 0 else rest


def _softplus_gradient(x: float, dy: float, _: float) -> float:
    return dy * sigmoid(x)


@inline
def _tanh_of_softplus(x: float) -> float:
    grown = exp(single(20) if x > 20 else x)
    above = grown * (grown + single(2))
    return above / (above + single(2))


def _mish(x: float, _: float) -> float:
    return x * _tanh_of_softplus(x)


def _mish_gradient(x: float, dy: float, _: float) -> float:
    gate = _tanh_of_softplus(x)
    return dy * fma(x * sigmoid(x), fma(-gate, gate, single(1)), gate)


_ERFC_SERIES = tuple(map(single, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)))
_ROOT_HALF, _ROOT_2_OVER_PI, _CUBIC = single(0.7071067811865476), single(0.7978845608028654), single(0.044715)


@inline
def _normal_share(x: float) -> float:
    """The normal distribution's mass below x, to within 1e-7 (Abramowitz and Stegun, 7.1.26)."""
    t, series = single(1) / fma(abs(x) * _ROOT_HALF, single(0.3275911), single(1)), single(0)
    for coefficient in _ERFC_SERIES:
        series = fma(series, t, coefficient)
    tail = single(0.5) * (series * t) * exp(single(-0.5) * (x * x))
    return tail if x < 0 else single(1) - tail


def _gelu(x: float, _: float) -> float:
    return x * _normal_share(x)


def _gelu_gradient(x: float, dy: float, _: float) -> float:
    return dy * fma(single(0.5) * _ROOT_2_OVER_PI * x, exp(single(-0.5) * (x * x)), _normal_share(x))


@inline
def _rough_normal_share(x: float) -> float:
    return sigmoid(single(2) * _ROOT_2_OVER_PI * x * fma(_CUBIC * x, x, single(1)))


def _rough_gelu(x: float, _: float) -> float:
    return x * _rough_normal_share(x)


def _rough_gelu_gradient(x: float, dy: float, _: float) -> float:
    share = _rough_normal_share(x)
    slope = single(2) * _ROOT_2_OVER_PI * fma(single(3) * _CUBIC * x, x, single(1))
    return dy * fma(x * (share * (single(1) - share)), slope, share)


def _forward(value: Callable[..., float]) -> Kernel[...]:
    def forward(x: Floats, y: Floats, setting: float) -> None:
        for i in range(len(x)):
            y[i] = value(x[i], setting)

    return Kernel(forward, inline(value).__name__)


def _backward(gradient: Callable[..., float]) -> Kernel[...]:
    def backward(seen: Floats, dy: Floats, dx: Floats, setting: float) -> None:
        for i in range(len(dy)):
            dx[i] = gradient(seen[i], dy[i], setting)

    return Kernel(backward, inline(gradient).__name__)


_KERNELS: dict[str, tuple[Kernel[...], Kernel[...]]] = {
    "relu": (_relu, _backward(_relu_gradient)),
    "leaky_relu": (_forward(_leaky_relu), _backward(_leaky_relu_gradient)),
    "sigmoid": (_forward(_sigmoid), _backward(_sigmoid_gradient)),
    "tanh": (_forward(_tanh), _backward(_tanh_gradient)),
    "elu": (_forward(_elu), _backward(_elu_gradient)),
    "softplus": (_forward(_softplus), _backward(_softplus_gradient)),
    "mish": (_forward(_mish), _backward(_mish_gradient)),
    "gelu": (_forward(_gelu), _backward(_gelu_gradient)),
    "rough_gelu": (_forward(_rough_gelu), _backward(_rough_gelu_gradient)),
    "hard_swish": (_forward(_hard_swish), _backward(_hard_swish_gradient)),
}


def forward(ops: Recorder, function: str, x: Floats, y: Floats, setting: float = 0.0) -> None:
    ops.for_each_slice(lambda *spans: _KERNELS[function][0](*spans, setting), x, y)


def backward(ops: Recorder, function: str, seen: Floats, dy: Floats, dx: Floats, setting: float = 0.0) -> None:
    """`seen` is the input or the output, whichever the function's gradient takes."""
    ops.for_each_slice(lambda *spans: _KERNELS[function][1](*spans, setting), seen, dy, dx)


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
def _divide_by_sum(y: Matrix, sums: Floats) -> None:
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
def _softmax_gradient(y: Matrix, dy: Matrix, dx: Matrix) -> None:
    for pixel in range(len(y)):
        mean = dot(y[pixel], dy[pixel], y.shape[1])
        for channel in range(y.shape[1]):
            dx[pixel, channel] = y[pixel, channel] * (dy[pixel, channel] - mean)


def softmax(ops: Recorder, x: Floats, y: Floats, kept: tuple[Floats, Floats] | None = None) -> None:
    """The softmax over each pixel's channels. `kept` gets the pixel's largest input and sum of exponentials."""
    largest, sums = kept or (buffer(*x.shape[:-1]), buffer(*x.shape[:-1]))
    ops.for_each_block(
        lambda b: [
            _subtract_max(by_pixel(x[b.samples]), by_pixel(y[b.samples]), largest[b.samples]),
            _exponentiate(y[b.samples]),
            _divide_by_sum(by_pixel(y[b.samples]), sums[b.samples]),
        ]
    )


def softmax_backward(ops: Recorder, y: Floats, dy: Floats, dx: Floats) -> None:
    ops.for_each_block(lambda b: [_softmax_gradient(*(by_pixel(array[b.samples]) for array in (y, dy, dx)))])


@kernel
def _log_softmax(x: Matrix, y: Matrix) -> None:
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
def _log_softmax_gradient(y: Matrix, dy: Matrix, dx: Matrix) -> None:
    for pixel in range(len(y)):
        total = 0.0
        for channel in range(y.shape[1]):
            total += dy[pixel, channel]
        for channel in range(y.shape[1]):
            dx[pixel, channel] = fma(-single(total), exp(y[pixel, channel]), dy[pixel, channel])


def log_softmax(ops: Recorder, x: Floats, y: Floats) -> None:
    """The logarithm of the softmax, which stays finite where the softmax itself is 0."""
    ops.for_each_block(lambda b: [_log_softmax(by_pixel(x[b.samples]), by_pixel(y[b.samples]))])


def log_softmax_backward(ops: Recorder, y: Floats, dy: Floats, dx: Floats) -> None:
    ops.for_each_block(lambda b: [_log_softmax_gradient(*(by_pixel(array[b.samples]) for array in (y, dy, dx)))])
