from dataclasses import replace
from typing import Self

import numpy as np

from timlet.kernels.window import Window
from timlet.layers.base import Frame, Kept, Layer, Shape, Spec, recorded
from timlet.layers.windows import Pair, window_over


class _Pool(Layer):
    """The stride defaults to the size. Rows and columns that no whole window reaches are left out."""

    size: Pair = 2
    stride: Pair | None = None

    def declare(self, x: Shape) -> Spec:
        return Spec(output=(*self._window(x).output(x[0], x[1]), x[2]))

    def written_out(self, x: Shape) -> Self:
        window = self._window(x)
        return replace(self, size=window.size, stride=window.stride)

    def _window(self, x: Shape) -> Window:
        return window_over(x, self.size, self.stride or self.size)


class MaxPool(_Pool, type="max_pool"):
    """The largest value in each window. Of equal values, the first in row order gets the gradient."""

    def declare(self, x: Shape) -> Spec:
        output = super().declare(x).output
        return Spec(output, kept={"winner": Kept(output, np.int32)})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.max_pool(f.x, f.y, f.winner, self._window(f.x.shape[1:]))

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.max_pool_backward(f.dy, f.winner, f.dx, self._window(f.x.shape[1:]))


class AvgPool(_Pool, type="avg_pool"):
    """The mean of each window."""

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.average_pool(f.x, f.y, self._window(f.x.shape[1:]))

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.average_pool_backward(f.dy, f.dx, self._window(f.x.shape[1:]))
