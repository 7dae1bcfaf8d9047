from dataclasses import replace
from math import prod
from typing import Self

from timlet.kernels.window import Window
from timlet.layers.base import Frame, Layer, Parameter, Shape, Spec, Uniform, recorded
from timlet.layers.windows import Padding, Pair, window_over
from timlet.settings import Count


class Conv2D(Layer, type="conv2d"):
    """y[i, j, f] = bias[f] + sum over r, c, k of padded_x[i * stride + r, j * stride + c, k] * weights[r, c, k, f]"""

    filters: Count
    kernel: Pair
    stride: Pair = 1
    padding: Padding = "valid"

    default_name = "conv"

    def declare(self, x: Shape) -> Spec:
        window = self._window(x)
        start = Uniform.glorot(prod(window.size) * x[2], prod(window.size) * self.filters)
        return Spec(
            output=(*window.output(x[0], x[1]), self.filters),
            parameters={
                "weights": Parameter(
                    (*window.size, x[2], self.filters), start, ("rows", "columns", "channels", "filters")
                ),
                "bias": Parameter((self.filters,), axes=("filters",)),
            },
        )

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.convolve(f.x, f.weights, f.bias, f.y, self._window(f.x.shape[1:]))

    @recorded
    def backward(self, f: Frame) -> None:
        window = self._window(f.x.shape[1:])
        f.ops.convolve_grad_weights(f.x, f.dy, f.dweights, f.dbias, window)
        if f.needs_dx:
            f.ops.convolve_grad_input(f.dy, f.weights, f.dx, window)

    def written_out(self, x: Shape) -> Self:
        window = self._window(x)
        return replace(self, kernel=window.size, stride=window.stride, padding=window.pads)

    def _window(self, x: Shape) -> Window:
        return window_over(x, self.kernel, self.stride, self.padding)
