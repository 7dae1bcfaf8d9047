"""Affine activations: a table of 256 results, which TFLite Micro's own arithmetic fills, and the softmax."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.integer import fixed_point
from timlet.kernels.integer.fixed_point import INT32_MAX, Multiplier, rounding_shift
from timlet.layers.activations import Softmax
from timlet.layers.base import Frame, Parameter, Shape, Spec, recorded
from timlet.layers.integer.affine.base import Rescaling, checked_multiplier, int8_spec
from timlet.layers.integer.base import fixed
from timlet.layers.integer.formats import ROUNDINGS, Format
from timlet.settings import Finite, Positive

Function: TypeAlias = Literal["requantize", "relu", "relu6", "leaky_relu", "elu", "hard_swish", "sigmoid", "tanh"]
_Steps: TypeAlias = NDArray[np.int64]  # values less their zero point

SHARES, SIGNED_SHARES = Format(1 / 256, -128), Format(1 / 128, 0)  # TFLite's formats for 0 to 1, and for -1 to 1

_single = np.float32  # TFLite works some factors out in float32 and others in double, and the last bit shows


def _requantize(x: _Steps, scale: float, output: Format, slope: float) -> _Steps:
    return checked_multiplier(scale / output.scale)(x)


def _relu(x: _Steps, scale: float, output: Format, slope: float) -> _Steps:
    return checked_multiplier(_single(scale) / _single(output.scale))(x).clip(0)


def _relu6(x: _Steps, scale: float, output: Format, slope: float) -> _Steps:
    """TFLite Micro only clamps here, whatever the output's format."""
    six = ROUNDINGS["half_away"](np.array(_single(6) / _single(scale)))
    return x.clip(0, int(six.clip(0, 255)))


def _leaky_relu(x: _Steps, scale: float, output: Format, slope: float) -> _Steps:
    below = checked_multiplier(_single(scale) * _single(abs(slope)) / _single(output.scale))(x)
    return np.where(x < 0, -below if slope < 0 else below, _relu(x, scale, output, slope))


def _elu(x: _Steps, scale: float, output: Format, slope: float) -> _Steps:
    real = x.astype(_single) * _single(scale)
    real = np.where(x < 0, np.exp(real.clip(None, 0), dtype=np.float64).astype(_single) - _single(1), real)
    return ROUNDINGS["half_away"](real * (_single(1) / _single(output.scale))).clip(-256, 256).astype(np.int64)


def _hard_swish(x: _Steps, scale: float, output: Format, slope: float) -> _Steps:
    """In int16: x on the output's scale, times a ramp from 0 at -3 to 1 at 3."""

    def times(values: _Steps, multiplier: Multiplier) -> _Steps:
        return (values * min((int(multiplier.value) + (1 << 15)) >> 16, 32767) + (1 << 14)) >> 15

    def shifted(values: _Steps, bits: int) -> _Steps:
        return (values << bits).clip(-32768, 32767)

    fine, step = x << 7, _single(scale) / _single(128)
    to_output, to_ramp = (checked_multiplier(step / _single(other)) for other in (output.scale, 3 / 32768))
    if to_output.shift > 0:
        raise TimletError("its output's scale is too fine for TFLite's hard swish")
    if (bits := int(to_ramp.shift)) > 0:
        ramp = shifted(times(shifted(fine, bits - 1), to_ramp), 1)
    else:
        ramp = rounding_shift(times(fine, to_ramp), -bits)
    product = ((ramp + (1 << 15)) >> 1) * times(fine, to_output)
    return rounding_shift(np.sign(product) * (np.abs(product) >> 15), -to_output.shift)


def _squashed(x: _Steps, scale: float, function: Callable[[_Steps], _Steps], format: Format) -> _Steps:
    """A function from Q4 to Q0. Beyond the radius that Q4 surely holds, it is at an end of its range."""
    fraction, shift = np.frexp(scale * 2**27)
    radius = np.floor(np.ldexp(15.0, 27 - shift))
    inside = np.where(np.abs(x) < radius, x, 0)
    in_q4 = Multiplier(np.array(int(np.ldexp(fraction, 31))), np.array(shift, np.int64).clip(-31, 31))(inside)
    steps = rounding_shift(function(in_q4), 31 - format.dec)
    return np.select([x <= -radius, x >= radius], [-256, 256], steps)


def _sigmoid(x: _Steps, scale: float, output: Format, slope: float) -> _Steps:
    return _squashed(x, scale, fixed_point.logistic, SHARES)


def _tanh(x: _Steps, scale: float, output: Format, slope: float) -> _Steps:
    return _squashed(x, scale, fixed_point.tanh, SIGNED_SHARES)


_FUNCTIONS: dict[Function, Callable[[_Steps, float, Format, float], _Steps]] = {
    "requantize": _requantize,
    "relu": _relu,
    "relu6": _relu6,
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "hard_swish": _hard_swish,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
}


class AffineLookup(Rescaling, type="affine_lookup"):
    """y = table[x + 128]. `function` names the operator of TFLite that gives this table, if there is one."""

    function: Annotated[Function, Meta(description=f"one of {', '.join(_FUNCTIONS)}")] | None = None
    slope: Finite | None = None  # of a leaky ReLU

    def operator_table(self) -> NDArray[np.int8]:
        """What TFLite Micro's operator for `function` gives, for x from -128 to 127."""
        assert self.function
        (given,) = self.input_formats
        with np.errstate(over="ignore"):
            x = np.arange(-128, 128) - given.zero_point
            steps = _FUNCTIONS[self.function](x, given.scale, self.format, self.slope or 0.0)
        zero_points = {"relu6": given.zero_point, "sigmoid": SHARES.zero_point, "tanh": 0}
        return (steps + zero_points.get(self.function, self.zero_point)).clip(-128, 127).astype(np.int8)

    def declare(self, x: Shape, *others: Shape) -> Spec:
        return int8_spec(x, statistics={"table": Parameter((256,), axes=("inputs",), dtype=np.int8)})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.look_up_int8(f.x, fixed(f.table), f.y)


class AffineSoftmax(Rescaling, type="affine_softmax"):
    """The softmax of beta * x over a pixel's channels, in 256ths."""

    beta: Positive = 1.0

    stands_for = Softmax

    def exponentials(self) -> NDArray[Any]:
        """e^(-beta * d) in Q0, for each distance d of 0 to 255 steps below the largest input. Far ones are 0."""
        real = float(_single(self.beta)) * self.input_formats[0].scale * 2**26
        if real <= 1:
            raise TimletError("its input's scale is too fine for TFLite's softmax")
        to_q5, distances = Multiplier.of(min(real, INT32_MAX)), np.arange(256)
        is_near = distances <= (31 << 26) >> to_q5.shift
        return (fixed_point.exp_of_negative(to_q5(-distances * is_near), 5) * is_near).astype(np.int32)

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if self.format != SHARES:
            raise TimletError("an int8 softmax gives a scale of 1/256 and a zero point of -128")
        self.exponentials()
        return int8_spec(x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.affine_softmax(f.x, self.exponentials(), f.y)
