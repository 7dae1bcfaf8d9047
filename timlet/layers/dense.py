from math import prod

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.window import Window
from timlet.layers.base import Frame, Layer, Parameter, Shape, Spec, Uniform, axes_of, recorded
from timlet.settings import Count

_ONE_PIXEL = Window(size=(1, 1))


class Dense(Layer, type="dense"):
    """y[u] = bias[u] + sum of x * weights[..., u]. It takes a feature map of any shape, without a flatten."""

    units: Count

    def declare(self, x: Shape) -> Spec:
        return Spec(
            output=(self.units,),
            parameters={
                "weights": Parameter((*x, self.units), Uniform.glorot(prod(x), self.units), (*axes_of(x), "units")),
                "bias": Parameter((self.units,), axes=("units",)),
            },
        )

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.convolve(_as_pixel(f.x), f.weights, f.bias, _as_pixel(f.y), _ONE_PIXEL)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.convolve_grad_weights(_as_pixel(f.x), _as_pixel(f.dy), f.dweights, f.dbias, _ONE_PIXEL)
        if f.needs_dx:
            f.ops.convolve_grad_input(_as_pixel(f.dy), f.weights, _as_pixel(f.dx), _ONE_PIXEL)


def _as_pixel(batch: NDArray[np.float32]) -> NDArray[np.float32]:
    return batch.reshape(len(batch), 1, 1, -1)
