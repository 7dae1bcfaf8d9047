"""Binary networks at one bit a value, in mkl-dnn's order: eight to a byte, the first in the lowest bit, 1 for +1."""

from dataclasses import field
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from timlet.errors import TimletError
from timlet.kernels.operands import Window
from timlet.kernels.runtime.buffers import constant
from timlet.layers.base import Frame, Layer, Parameter, Shape, Spec, axes_of, recorded
from timlet.layers.convolution import Conv2D, DepthwiseConv2D
from timlet.layers.dense import Dense, Weighted
from timlet.layers.integer.base import fixed
from timlet.layers.windows import as_images
from timlet.settings import Count
from timlet.support.messages import shape_text


def bytes_for(bits: int) -> int:
    return (bits + 7) // 8


def pack_weights(latent: NDArray[Any]) -> NDArray[np.uint8]:
    """The signs of the weights as bits: filter after filter, with no gaps."""
    return np.packbits(np.moveaxis(latent, -1, 0) >= 0, bitorder="little")


class PackBits(Layer, type="pack_bits"):
    """The bit is `x > threshold` where the mask is 0xFFFFFFFF, and its negation where the mask is 0."""

    trainable = False

    def declare(self, x: Shape) -> Spec:
        threshold = Parameter(x[-1:], axes=axes_of(x)[-1:])
        mask = Parameter(x[-1:], 0xFFFFFFFF, threshold.axes, dtype=np.uint32)
        return Spec((*x[:-1], bytes_for(x[-1])), statistics={"threshold": threshold, "mask": mask}, dtype=np.uint8)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.pack_bits(f.x, fixed(f.threshold), fixed(f.mask), f.y)


class Packed(Weighted):
    """A binary layer with one bit a weight. It takes float32, or packed bits if `input_bits` counts a pixel's."""

    input_bits: Count | None = field(default=None, kw_only=True)

    trainable = False
    stands_for: ClassVar[type[Layer]]  # the float layer

    @property
    def input_dtype(self) -> DTypeLike:
        return np.uint8 if self.input_bits else np.float32

    def declare(self, x: Shape) -> Spec:
        spec = super().declare(self._unpacked(x))
        weights = Parameter((bytes_for(prod(spec.parameters["weights"].shape)),), axes=("bytes",), dtype=np.uint8)
        return Spec(spec.output, statistics={**spec.parameters, "weights": weights}, multiply_adds=spec.multiply_adds)

    def signs(self, x: Shape, weights: NDArray[Any]) -> NDArray[np.float32]:
        """The weights as +1 and -1, in the shape that the float layer has."""
        *inputs, filters = super().declare(self._unpacked(x)).parameters["weights"].shape
        bits = np.unpackbits(weights, count=filters * prod(inputs), bitorder="little").reshape(filters, *inputs)
        return np.moveaxis(bits, 0, -1) * np.float32(2) - 1

    def _forward_weights(self, f: Frame) -> NDArray[Any]:
        signs = self.signs(f.x.shape[1:], fixed(f.weights))
        return constant(signs, *signs.shape)

    def _convolve_bits(self, f: Frame, images: NDArray[Any], window: Window) -> None:
        bias = fixed(f.bias) if self.bias else None
        f.ops.convolve_bits(images, self.signs(f.x.shape[1:], fixed(f.weights)), bias, f.y, window)

    def _unpacked(self, x: Shape) -> Shape:
        if not self.input_bits:
            return x
        pixels, spare = divmod(x[-1], bytes_for(self.input_bits))
        if spare or (pixels > 1 and len(x) > 1):
            raise TimletError(f"its input of {shape_text(x)} bytes can't have {self.input_bits} bits at each pixel")
        return *x[:-1], pixels * self.input_bits


class PackedConv2D(Packed, Conv2D, type="packed_conv2d"):
    stands_for = Conv2D

    @recorded
    def forward(self, f: Frame) -> None:
        if self.input_bits:
            self._convolve_bits(f, as_images(f.x), self.window(f.x.shape[1:]))
        else:
            super().forward(f)


class PackedDense(Packed, Dense, type="packed_dense"):
    stands_for = Dense

    @recorded
    def forward(self, f: Frame) -> None:
        if self.input_bits:
            pixel = bytes_for(self.input_bits) if self.input_bits % 8 else f.x[0].size
            column = f.x.reshape(len(f.x), -1, 1, pixel)
            self._convolve_bits(f, column, Window((column.shape[1], 1)))
        else:
            super().forward(f)


class PackedDepthwiseConv2D(Packed, DepthwiseConv2D, type="packed_depthwise_conv2d"):
    stands_for = DepthwiseConv2D

    def declare(self, x: Shape) -> Spec:
        if self.input_bits:
            raise TimletError("it takes float32 values, so it has no input_bits")
        return super().declare(x)
