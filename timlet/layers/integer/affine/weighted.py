"""The affine convolutions and the affine dense layer."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.integer.fixed_point import Multiplier
from timlet.kernels.operands import Window
from timlet.layers.base import Frame, Shape, Spec, recorded
from timlet.layers.convolution import BaseConv2D, BaseDepthwiseConv2D, Conv2D, DepthwiseConv2D
from timlet.layers.dense import BaseDense, Dense, Weighted
from timlet.layers.integer.affine.base import Activated, checked_multiplier, int8_spec
from timlet.layers.integer.base import IntegerLayer, fixed
from timlet.layers.windows import as_images


class AffineWeighted(Activated, Weighted):
    """y = clamp(multiplier(bias + the sum of (x - its zero point) * weights) + zero_point), in int32.

    The weights are int8, in the float layer's shape, with a scale for each filter and no zero point.
    """

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if self.binary or not self.bias or vars(self).get("pad_value"):
            raise TimletError("an int8 layer has a bias, is not binary, and pads with 0")
        spec = super(IntegerLayer, self).declare(x)
        weights, bias = spec.parameters["weights"], spec.parameters["bias"]
        arrays = {
            "weights": replace(weights, init=0, dtype=np.int8),
            "bias": replace(bias, dtype=np.int32),
            "weight_scales": replace(bias, init=1.0),
        }
        return int8_spec(spec.output, statistics=arrays, multiply_adds=spec.multiply_adds)

    def rescaling(self, weight_scales: NDArray[Any]) -> Multiplier:
        """What takes each filter's sum to the output's steps."""
        return checked_multiplier(self.input_formats[0].scale * weight_scales.astype(np.float64) / self.format.scale)

    def _operands(self, f: Frame) -> tuple[NDArray[Any], NDArray[Any], Any]:
        finish = f.ops.affine_rescaling(self.rescaling(fixed(f.weight_scales)), self.zero_point, *self.limits)
        return fixed(f.weights), fixed(f.bias), finish


class AffineConv2D(AffineWeighted, BaseConv2D, type="affine_conv2d"):
    stands_for = Conv2D

    @recorded
    def forward(self, f: Frame) -> None:
        window = self.window(f.x.shape[1:])
        f.ops.convolve_int8(as_images(f.x), *self._operands(f), f.y, window, *self.input_zero_points)


class AffineDepthwiseConv2D(AffineWeighted, BaseDepthwiseConv2D, type="affine_depthwise_conv2d"):
    stands_for = DepthwiseConv2D

    @recorded
    def forward(self, f: Frame) -> None:
        window = self.window(f.x.shape[1:])
        f.ops.convolve_depthwise_int8(as_images(f.x), *self._operands(f), f.y, window, *self.input_zero_points)


class AffineDense(AffineWeighted, BaseDense, type="affine_dense"):
    stands_for = Dense

    @recorded
    def forward(self, f: Frame) -> None:
        pixel = f.x.reshape(len(f.x), 1, 1, -1)
        f.ops.convolve_int8(pixel, *self._operands(f), f.y, Window((1, 1)), *self.input_zero_points)
