from math import prod

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.operands import Window
from timlet.layers.base import Frame, Shape, Spec, axes_of, recorded
from timlet.layers.weighted import Weighted
from timlet.settings import Count

_ONE_PIXEL = Window(size=(1, 1))


class BaseDense(Weighted):
    """The settings and shapes that a dense layer shares with its int8 form."""

    units: Count

    def declare(self, x: Shape) -> Spec:
        return self._spec((self.units,), (*x, self.units), (*axes_of(x), "units"), (prod(x), self.units), "units")


class Dense(BaseDense, type="dense"):
    """y[u] = bias[u] + sum of x * weights[..., u]. It takes a feature map of any shape, without a flatten."""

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
