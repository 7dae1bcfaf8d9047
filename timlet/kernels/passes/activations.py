"""Functions of one value, and their gradients. The compiler vectorises the plain loops around them."""

from collections.abc import Callable

from timlet.kernels.matmul.tile import finished
from timlet.kernels.runtime import scalars
from timlet.kernels.runtime.language import Floats, Kernel, inline, kernel, single
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import load, store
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
    return scalars.sigmoid(x)


def _sigmoid_gradient(y: float, dy: float, _: float) -> float:
    return dy * (y * (single(1) - y))


def _tanh(x: float, _: float) -> float:
    return scalars.tanh(x)


def _tanh_gradient(y: float, dy: float, _: float) -> float:
    return dy * scalars.fma(-y, y, single(1))


def _hard_swish(x: float, _: float) -> float:
    return single(0) if x <= -3 else x if x >= 3 else x * scalars.fma(x, single(1 / 6), single(0.5))


def _hard_swish_gradient(x: float, dy: float, _: float) -> float:
    return single(0) if x <= -3 else dy if x >= 3 else dy * scalars.fma(x, single(1 / 3), single(0.5))


def _elu(x: float, alpha: float) -> float:
    half = scalars.tanh(single(0.5) * x)  # e^x - 1 in a form that doesn't cancel near 0
    return x if x > 0 else alpha * ((half + half) / (single(1) - half))


def _elu_gradient(x: float, dy: float, alpha: float) -> float:
    return dy if x > 0 else dy * (alpha * scalars.exp(x))


_ERFC_SERIES = tuple(map(single, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)))
_ROOT_HALF, _ROOT_2_OVER_PI, _CUBIC = single(0.7071067811865476), single(0.7978845608028654), single(0.044715)


@inline
def _normal_share(x: float) -> float:
    """The normal distribution's mass below x, to within 1e-7 (Abramowitz and Stegun, 7.1.26)."""
    t, series = single(1) / scalars.fma(abs(x) * _ROOT_HALF, single(0.3275911), single(1)), single(0)
    for coefficient in _ERFC_SERIES:
        series = scalars.fma(series, t, coefficient)
    tail = single(0.5) * (series * t) * scalars.exp(single(-0.5) * (x * x))
    return tail if x < 0 else single(1) - tail


def _gelu(x: float, _: float) -> float:
    return x * _normal_share(x)


def _gelu_gradient(x: float, dy: float, _: float) -> float:
    return dy * scalars.fma(single(0.5) * _ROOT_2_OVER_PI * x, scalars.exp(single(-0.5) * (x * x)), _normal_share(x))


@inline
def _rough_normal_share(x: float) -> float:
    return scalars.sigmoid(single(2) * _ROOT_2_OVER_PI * x * scalars.fma(_CUBIC * x, x, single(1)))


def _rough_gelu(x: float, _: float) -> float:
    return x * _rough_normal_share(x)


def _rough_gelu_gradient(x: float, dy: float, _: float) -> float:
    share = _rough_normal_share(x)
    slope = single(2) * _ROOT_2_OVER_PI * scalars.fma(single(3) * _CUBIC * x, x, single(1))
    return dy * scalars.fma(x * (share * (single(1) - share)), slope, share)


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
    "gelu": (_forward(_gelu), _backward(_gelu_gradient)),
    "rough_gelu": (_forward(_rough_gelu), _backward(_rough_gelu_gradient)),
    "hard_swish": (_forward(_hard_swish), _backward(_hard_swish_gradient)),
}


def forward(ops: Recorder, function: str, x: Floats, y: Floats, setting: float = 0.0) -> None:
    ops.for_each_run(lambda *runs: _KERNELS[function][0](*runs, setting), x, y)


def backward(ops: Recorder, function: str, seen: Floats, dy: Floats, dx: Floats, setting: float = 0.0) -> None:
    """`seen` is the input or the output, whichever the function's gradient takes."""
    ops.for_each_run(lambda *runs: _KERNELS[function][1](*runs, setting), seen, dy, dx)
