"""The int8 convolutions and the int8 dense layer."""

from dataclasses import field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.operands import Window
from timlet.layers.base import Frame, Shape, Spec, recorded
from timlet.layers.convolution import BaseConv2D, BaseDepthwiseConv2D, Conv2D, DepthwiseConv2D
from timlet.layers.dense import BaseDense, Dense, Weighted
from timlet.layers.integer.base import Dec, Decs, Int8Layer, IntegerLayer, check_per_filter, fixed
from timlet.layers.windows import as_images

MAX_SHIFT = 23  # an int8 bias then stays inside int32


class Int8Weighted(Int8Layer, Weighted):
    """y = saturate((sum of x * weights + (bias << bias_shift) + half) >> output_shift), in int32, as in NNoM."""

    input_dec: Dec = field(kw_only=True)
    weights_dec: Decs = field(kw_only=True)
    bias_dec: Decs = field(kw_only=True)

    rounding = "half_up"

    @property
    def bias_shift(self) -> NDArray[Any]:
        return np.add(self.input_dec, self.weights_dec) - self.bias_dec

    @property
    def output_shift(self) -> NDArray[Any]:
        return np.add(self.input_dec, self.weights_dec) - self.dec

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if self.binary or not self.bias or vars(self).get("pad_value"):
            raise TimletError("an int8 layer has a bias, is not binary, and pads with 0")
        spec = super(IntegerLayer, self).declare(x)
        check_per_filter(spec.output[-1], weights_dec=self.weights_dec, bias_dec=self.bias_dec)
        for key, shifts in (("bias_dec", self.bias_shift), ("dec", self.output_shift)):
            if shifts.min() < 0 or shifts.max() > MAX_SHIFT:
                raise TimletError(f"input_dec + weights_dec - {key} must be from 0 to {MAX_SHIFT}")
        arrays = {slot: replace(array, init=0, dtype=np.int8) for slot, array in spec.parameters.items()}
        return Spec(spec.output, statistics=arrays, multiply_adds=spec.multiply_adds, dtype=np.int8)

    def _operands(self, f: Frame) -> tuple[NDArray[Any], NDArray[Any], Any]:
        """The weights, what each sum starts from, and each sum's shift."""
        shifts = np.broadcast_to(self.output_shift, f.bias.shape)
        bias, half = fixed(f.bias).astype(np.int64) << self.bias_shift, (1 << shifts) // 2
        return fixed(f.weights), bias + half, f.ops.int8_shifting(shifts)


class Int8Conv2D(Int8Weighted, BaseConv2D, type="int8_conv2d"):
    stands_for = Conv2D

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.convolve_int8(as_images(f.x), *self._operands(f), f.y, self.window(f.x.shape[1:]))


class Int8DepthwiseConv2D(Int8Weighted, BaseDepthwiseConv2D, type="int8_depthwise_conv2d"):
    stands_for = DepthwiseConv2D

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.convolve_depthwise_int8(as_images(f.x), *self._operands(f), f.y, self.window(f.x.shape[1:]))


class Int8Dense(Int8Weighted, BaseDense, type="int8_dense"):
    stands_for = Dense

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.convolve_int8(f.x.reshape(len(f.x), 1, 1, -1), *self._operands(f), f.y, Window((1, 1)))
