"""int8 arithmetic in float32, so that it trains: every value is rounded to its format, and gradients pass straight.

float32 adds such values exactly while a sum stays below 2^24 steps, so these give the int8 layers' own results.
"""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet.layers.base import Frame, Layer, Shape, Spec, recorded
from timlet.layers.convolution import Conv2D, DepthwiseConv2D
from timlet.layers.dense import Dense, Weighted
from timlet.layers.integer.base import Dec, Decs, Rounding, check_per_filter
from timlet.layers.integer.formats import Format


class Rounder(Layer):
    """A layer that rounds each value to a format. No gradient passes where it saturates (Bengio et al., 2013)."""

    @property
    def format(self) -> Format:
        raise NotImplementedError

    @property
    def is_straight_through(self) -> bool:
        return True

    def declare(self, x: Shape) -> Spec:
        return Spec(x)

    @recorded
    def backward(self, f: Frame) -> None:
        low, high = self.format.real([-128.5, 127.5]).tolist()
        f.ops.pass_unsaturated(f.x, low, high, f.dy, f.dx)


class RoundToFormat(Rounder, type="round_to_format"):
    """y = saturate(round(x * 2^dec)) * 2^-dec"""

    dec: Dec
    rounding: Rounding = "half_even"

    @property
    def format(self) -> Format:
        return Format.of_dec(self.dec)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.round_to_format(f.x, self.dec, self.rounding, f.y)


class Simulated(Weighted):
    """A float layer that rounds its arrays to int8 formats in every pass.

    It keeps them as shares of their formats' range, from -1 to 1. Folding leaves layers with weights of very different
    size; in these units, one learning rate suits them all. They get the gradient of the real values they stand for.
    """

    largest_share: ClassVar[float] = 1.0

    @property
    def is_straight_through(self) -> bool:
        return True

    @property
    def steps(self) -> dict[str, ArrayLike]:
        """For each array that it rounds, the step: one number, or one for each filter."""
        raise NotImplementedError

    def as_shares(self, real: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Its arrays, from a float layer's."""
        shares = dict(real)
        for slot, step in self.steps.items():
            by_format = real[slot].reshape(-1, np.size(step)) / np.multiply(step, 128)
            shares[slot] = by_format.clip(-self.largest_share, self.largest_share).reshape(real[slot].shape)
        return shares

    def as_steps(self, shares: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """The int8 layer's arrays, from its own."""
        return {slot: np.rint(shares[slot] * 128).clip(-128, 127) for slot in self.steps}

    def declare(self, x: Shape) -> Spec:
        spec = super().declare(x)
        rounded = {slot: replace(spec.parameters[slot], limit=self.largest_share) for slot in self.steps}
        work = {f"rounded_{slot}": parameter.shape for slot, parameter in rounded.items()}
        return replace(spec, parameters={**spec.parameters, **rounded}, work={**spec.work, **work})

    @recorded
    def forward(self, f: Frame) -> None:
        for slot, step in self.steps.items():
            f.ops.derive_rounded(getattr(f, slot), step, f.y.shape[-1], getattr(f, f"rounded_{slot}"))
        super().forward(self._rounded(f))

    @recorded
    def backward(self, f: Frame) -> None:
        super().backward(self._rounded(f))

    def _rounded(self, f: Frame) -> Frame:
        return Frame(**vars(f) | {slot: getattr(f, f"rounded_{slot}") for slot in self.steps})


class SimulatedInt8(Simulated):
    """In NNoM's scheme, where the bias is int8 too."""

    weights_dec: Decs = field(kw_only=True)
    bias_dec: Decs = field(kw_only=True)

    @property
    def steps(self) -> dict[str, ArrayLike]:
        decs = {"weights": self.weights_dec} | ({"bias": self.bias_dec} if self.bias else {})
        return {slot: np.ldexp(1.0, np.negative(dec)) for slot, dec in decs.items()}

    def declare(self, x: Shape) -> Spec:
        spec = super().declare(x)
        check_per_filter(spec.output[-1], weights_dec=self.weights_dec, bias_dec=self.bias_dec)
        return spec


class SimulatedConv2D(SimulatedInt8, Conv2D, type="simulated_conv2d"):
    pass


class SimulatedDepthwiseConv2D(SimulatedInt8, DepthwiseConv2D, type="simulated_depthwise_conv2d"):
    pass


class SimulatedDense(SimulatedInt8, Dense, type="simulated_dense"):
    pass
