"""The dense layer, and what convolutions share with it: an optional bias, binary weights, and how weights start."""

import math
from dataclasses import field
from math import prod
from typing import Annotated, Any, Literal, TypeAlias, get_args

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.kernels.operands import Window
from timlet.layers.base import Frame, Layer, Normal, Parameter, Shape, Spec, Uniform, axes_of, recorded
from timlet.settings import Count

_Init: TypeAlias = Literal[
    "glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "lecun_uniform", "lecun_normal", "zeros"
]


class Weighted(Layer):
    """A layer that multiplies by `weights`, whose last axis is the filters, and adds a `bias`.

    A `binary` one multiplies by the signs of its weights. Those stay in [-1, 1], and get the signs' gradient.
    """

    bias: Annotated[bool, Meta(description="true or false")] = field(default=True, kw_only=True)
    binary: Annotated[bool, Meta(description="true or false")] = field(default=False, kw_only=True)
    init: Annotated[_Init, Meta(description=f"one of {', '.join(get_args(_Init))}")] = field(
        default="glorot_uniform", kw_only=True
    )

    @property
    def is_straight_through(self) -> bool:
        return self.binary

    def _spec(
        self, output: Shape, weights: Shape, axes: tuple[str, ...], fans: tuple[int, int], bias_axis: str
    ) -> Spec:
        """`fans` counts the inputs that each output reads, and the outputs that each input feeds."""
        parameters = {"weights": Parameter(weights, self._start(*fans), axes, limit=1.0 if self.binary else None)}
        if self.bias:
            parameters["bias"] = Parameter(output[-1:], axes=(bias_axis,))
        work = {"signs": weights} if self.binary else {}
        return Spec(output, parameters, work=work, multiply_adds=math.prod(output) * fans[0])

    def _start(self, fan_in: int, fan_out: int) -> Uniform | Normal | float:
        """The first weights, after Glorot and Bengio (2010), He et al. (2015) or LeCun et al. (1998)."""
        author, _, form = self.init.partition("_")
        if not form:
            return 0.0
        fans = {"glorot": fan_in + fan_out, "he": fan_in, "lecun": 2 * fan_in}[author]
        return Uniform(math.sqrt(6 / fans)) if form == "uniform" else Normal(math.sqrt(2 / fans))

    def _forward_weights(self, f: Frame) -> NDArray[Any]:
        if self.binary:
            f.ops.derive_signs(f.weights, f.signs)
        return self._weights(f)

    def _weights(self, f: Frame) -> NDArray[Any]:
        return f.signs if self.binary else f.weights


_ONE_PIXEL = Window(size=(1, 1))


class BaseDense(Weighted):
    """The settings and shapes that a dense layer shares with its int8 form."""

    units: Count

    def declare(self, x: Shape) -> Spec:
        return self._spec((self.units,), (*x, self.units), (*axes_of(x), "units"), (prod(x), self.units), "units")


class Dense(BaseDense, type="dense"):
    """A fully connected layer.

    y[u] = bias[u] + sum of x * weights[..., u]. It takes a feature map of any shape, without a flatten.
    """

    foldable = True
    fuses = ("batch_norm", "relu")

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.convolve(
            _as_pixel(f.x), self._forward_weights(f), f.optional("bias"), _as_pixel(f.y), _ONE_PIXEL, f.epilogue
        )

    @recorded
    def backward(self, f: Frame) -> None:
        if f.needs_dparameters:
            f.ops.convolve_grad_weights(_as_pixel(f.x), _as_pixel(f.dy), f.dweights, f.optional("dbias"), _ONE_PIXEL)
        if f.needs_dx:
            f.ops.convolve_grad_input(_as_pixel(f.dy), self._weights(f), _as_pixel(f.dx), _ONE_PIXEL)


def _as_pixel(batch: NDArray[np.float32]) -> NDArray[np.float32]:
    return batch.reshape(len(batch), 1, 1, -1)
