"""The affine scheme in float32, so that it trains.

It rounds once where the device rounds twice, so a few values differ by a step.
"""

from dataclasses import field
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from timlet.layers.base import Frame, Shape, Spec, recorded
from timlet.layers.convolution import Conv2D, DepthwiseConv2D
from timlet.layers.dense import Dense
from timlet.layers.integer.affine.base import Scale, ZeroPoint, format_of
from timlet.layers.integer.base import check_per_filter
from timlet.layers.integer.formats import Format
from timlet.layers.integer.simulated import Rounder, Simulated


class RoundToAffine(Rounder, type="round_to_affine"):
    """y = the nearest value that the format has."""

    scale: Scale
    zero_point: ZeroPoint

    @property
    def format(self) -> Format:
        return format_of(self.scale, self.zero_point)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.affine_round(f.x, *self.format, f.y)


class SimulatedAffine(Simulated):
    """Its weights are from -127 to 127 steps. The bias stays a real value, as int32 holds that all but exactly."""

    weight_scales: Annotated[tuple[Scale, ...], Meta(description="a list with a scale for each filter")] = field(
        kw_only=True
    )

    largest_share = 127 / 128

    @property
    def steps(self) -> dict[str, ArrayLike]:
        return {"weights": np.array(self.weight_scales, np.float32)}

    def declare(self, x: Shape) -> Spec:
        spec = super().declare(x)
        check_per_filter(spec.output[-1], weight_scales=self.weight_scales)
        return spec


class SimulatedAffineConv2D(SimulatedAffine, Conv2D, type="simulated_affine_conv2d"):
    pass


class SimulatedAffineDepthwiseConv2D(SimulatedAffine, DepthwiseConv2D, type="simulated_affine_depthwise_conv2d"):
    pass


class SimulatedAffineDense(SimulatedAffine, Dense, type="simulated_affine_dense"):
    pass
