"""int8 arithmetic in float32, so that it trains: every value is rounded to its format, and gradients pass straight.

float32 adds such values exactly while a sum stays below 2^24 steps, so these give the int8 layers' own results.
"""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.layers.base import Frame, Layer, Shape, Spec, recorded
from timlet.layers.convolution import Conv2D, DepthwiseConv2D
from timlet.layers.dense import Dense, Weighted
from timlet.layers.integer.base import Dec, Decs, Rounding, check_per_filter


class RoundToFormat(Layer, type="round_to_format"):
    """y = saturate(round(x * 2^dec)) * 2^-dec. No gradient passes where it saturates (Bengio et al., 2013)."""

    dec: Dec
    rounding: Rounding = "half_even"

    @property
    def is_straight_through(self) -> bool:
        return True

    def declare(self, x: Shape) -> Spec:
        return Spec(x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.round_to_format(f.x, self.dec, self.rounding, f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.pass_unsaturated(f.x, self.dec, f.dy, f.dx)


class Simulated(Weighted):
    """A float layer that rounds its weights and its bias to int8 formats in every pass.

    It keeps them as shares of their formats' range, from -1 to 1. Folding leaves layers with weights of very different
    size; in these units, one learning rate suits them all. They get the gradient of the real values they stand for.
    """

    weights_dec: Decs = field(kw_only=True)
    bias_dec: Decs = field(kw_only=True)

    @property
    def is_straight_through(self) -> bool:
        return True

    @property
    def decs(self) -> dict[str, Decs]:
        return {"weights": self.weights_dec} | ({"bias": self.bias_dec} if self.bias else {})

    def as_shares(self, real: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Its arrays, from a float layer's."""
        shares = {}
        for slot, dec in self.decs.items():
            by_format = real[slot].reshape(-1, np.size(dec))
            shares[slot] = np.ldexp(by_format, np.subtract(dec, 7)).clip(-1, 1).reshape(real[slot].shape)
        return shares

    def declare(self, x: Shape) -> Spec:
        spec = super().declare(x)
        check_per_filter(spec.output[-1], weights_dec=self.weights_dec, bias_dec=self.bias_dec)
        parameters = {slot: replace(p, limit=1.0) for slot, p in spec.parameters.items()}
        work = {f"rounded_{slot}": parameter.shape for slot, parameter in parameters.items()}
        return replace(spec, parameters=parameters, work={**spec.work, **work})

    @recorded
    def forward(self, f: Frame) -> None:
        for slot, dec in self.decs.items():
            f.ops.derive_rounded(getattr(f, slot), dec, f.y.shape[-1], getattr(f, f"rounded_{slot}"))
        super().forward(self._rounded(f))

    @recorded
    def backward(self, f: Frame) -> None:
        super().backward(self._rounded(f))

    def _rounded(self, f: Frame) -> Frame:
        return Frame(**vars(f) | {slot: getattr(f, f"rounded_{slot}") for slot in self.decs})


class SimulatedConv2D(Simulated, Conv2D, type="simulated_conv2d"):
    pass


class SimulatedDepthwiseConv2D(Simulated, DepthwiseConv2D, type="simulated_depthwise_conv2d"):
    pass


class SimulatedDense(Simulated, Dense, type="simulated_dense"):
    pass
