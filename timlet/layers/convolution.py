"""Convolutions. Each `Base` class has the settings and shapes that the float layer shares with its int8 form."""

from dataclasses import field, fields, replace
from math import prod
from typing import Any, Self

from timlet.errors import TimletError
from timlet.kernels.operands import Window
from timlet.layers.base import Frame, Shape, Spec, recorded
from timlet.layers.dense import Weighted
from timlet.layers.windows import Padding, Pair, as_images, output_shape, window_over
from timlet.settings import Count, Finite
from timlet.support.messages import shape_text


def _window(layer: "BaseConv2D | BaseDepthwiseConv2D", x: Shape) -> Window:
    return replace(window_over(x, layer.kernel, layer.stride, layer.padding, layer.dilation), pad_value=layer.pad_value)


def _geometry(window: Window) -> dict[str, Any]:
    return {"kernel": window.size, "stride": window.stride, "padding": window.pads, "dilation": window.dilation}


class BaseConv2D(Weighted):
    filters: Count
    kernel: Pair
    stride: Pair = 1
    padding: Padding = "valid"
    dilation: Pair = 1
    pad_value: Finite = field(default=0.0, kw_only=True)

    default_name = "conv"
    window = _window

    def written_out(self, x: Shape) -> Self:
        return replace(self, **_geometry(self.window(x)))

    def declare(self, x: Shape) -> Spec:
        window = self.window(x)
        weights, axes = (*window.size, x[-1], self.filters), ("rows", "columns", "channels", "filters")
        fans = prod(window.size) * x[-1], prod(window.size) * self.filters
        return self._spec(output_shape(x, window, self.filters), weights, axes, fans, "filters")


class Conv2D(BaseConv2D, type="conv2d"):
    """A convolution over an image or a signal, with channels last.

    y[i, j, f] = bias[f] + sum of weights[r, c, k, f] * padded_x[i * stride + r * dilation, likewise with j, k]
    """

    foldable = True
    fuses = ("batch_norm", "relu")
    may_tile = True

    @recorded
    def forward(self, f: Frame) -> None:
        weights, window = self._forward_weights(f), self.window(f.x.shape[1:])
        convolve = f.ops.convolve_tiled if self._is_tiled(f) else f.ops.convolve
        convolve(as_images(f.x), weights, f.optional("bias"), as_images(f.y), window, f.epilogue)

    @recorded
    def backward(self, f: Frame) -> None:
        dy, window = as_images(f.dy), self.window(f.x.shape[1:])
        x, dx = as_images(f.x), as_images(f.dx) if f.needs_dx else None
        dweights, dbias = f.dweights if f.needs_dparameters else None, f.optional("dbias")
        if self._is_tiled(f):
            f.ops.convolve_tiled_backward(x, dy, f.weights, dweights, dbias, dx, window)
            return
        if dweights is not None:
            f.ops.convolve_grad_weights(x, dy, dweights, dbias, window)
        if dx is not None:
            f.ops.convolve_grad_input(dy, self._weights(f), dx, window)

    def _is_tiled(self, f: Frame) -> bool:
        """Whether to use Winograd's tiles. They round differently, and inference and binary weights can't have that."""
        may_round = self.may_tile and f.training and not self.binary
        return may_round and f.ops.tiling_pays(as_images(f.x), as_images(f.y), self.window(f.x.shape[1:]))


class Conv1D(Conv2D, type="conv1d"):
    """A convolution along a signal. It is shorthand: a network holds it, and stores it, as the `Conv2D` that it is."""

    def declare(self, x: Shape) -> Spec:
        if len(x) != 2:
            raise TimletError(f"needs an input of length x channels, but gets {shape_text(x)}")
        return super().declare(x)

    def written_out(self, x: Shape) -> Any:
        return Conv2D(**{key.name: getattr(self, key.name) for key in fields(self)}).written_out(x)


class BaseDepthwiseConv2D(Weighted):
    kernel: Pair
    stride: Pair = 1
    padding: Padding = "valid"
    dilation: Pair = 1
    multiplier: Count = 1
    pad_value: Finite = field(default=0.0, kw_only=True)

    default_name = "depthwise"
    window = _window

    def written_out(self, x: Shape) -> Self:
        return replace(self, **_geometry(self.window(x)))

    def declare(self, x: Shape) -> Spec:
        window = self.window(x)
        weights, axes = (*window.size, x[-1], self.multiplier), ("rows", "columns", "channels", "multiplier")
        fans = prod(window.size), prod(window.size) * self.multiplier
        return self._spec(output_shape(x, window, x[-1] * self.multiplier), weights, axes, fans, "filters")


class DepthwiseConv2D(BaseDepthwiseConv2D, type="depthwise_conv2d"):
    """A depthwise convolution, which filters each channel by itself.

    Each input channel k has `multiplier` filters of its own, whose outputs are the channels k * multiplier + m.
    """

    foldable = True
    fuses = ("batch_norm", "relu")

    @recorded
    def forward(self, f: Frame) -> None:
        weights, window = self._forward_weights(f), self.window(f.x.shape[1:])
        f.ops.convolve_depthwise(as_images(f.x), weights, f.optional("bias"), as_images(f.y), window, f.epilogue)

    @recorded
    def backward(self, f: Frame) -> None:
        dy, window = as_images(f.dy), self.window(f.x.shape[1:])
        if f.needs_dparameters:
            f.ops.depthwise_grad_weights(as_images(f.x), dy, f.dweights, f.optional("dbias"), window)
        if f.needs_dx:
            f.ops.depthwise_grad_input(dy, self._weights(f), as_images(f.dx), window)
