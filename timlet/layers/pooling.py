"""Pooling. A layer is a window (`SlidingPool` or `GlobalPool`) and a rule for it (`Maximum` or `Average`)."""

from dataclasses import replace
from math import inf
from typing import Self

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.operands import Window
from timlet.layers.base import Frame, Kept, Layer, Shape, Spec, recorded
from timlet.layers.windows import Padding, Pair, as_images, image_shape, output_shape, window_over


class Pool(Layer):
    """A layer that makes one value of each window of a channel."""

    def window(self, x: Shape) -> Window:
        raise NotImplementedError


class SlidingPool(Pool):
    """A window that moves. The stride defaults to the size.

    What no whole window reaches is left out, unless `ceil_mode` lets one more window hang over the edge, as in Caffe.
    """

    size: Pair = 2
    stride: Pair | None = None
    padding: Padding = "valid"
    ceil_mode: bool = False

    on_padding = "refuses"

    def declare(self, x: Shape) -> Spec:
        return Spec(output_shape(x, self.window(x), x[-1]))

    def written_out(self, x: Shape) -> Self:
        window = self._as_given(x)
        return replace(self, size=window.size, stride=window.stride, padding=window.pads)

    def window(self, x: Shape) -> Window:
        """The window, whose pads include the overhang of `ceil_mode`."""
        window, (height, width, _) = self._as_given(x), image_shape(x)
        top, bottom, left, right = window.pads
        if self.ceil_mode:
            bottom += _overhang(height, window.size[0], window.stride[0], top, bottom)
            right += _overhang(width, window.size[1], window.stride[1], left, right)
        return replace(window, pads=(top, bottom, left, right))

    def _as_given(self, x: Shape) -> Window:
        window = window_over(x, self.size, self.stride or self.size, self.padding)
        if max(window.pads[:2]) >= window.size[0] or max(window.pads[2:]) >= window.size[1]:
            raise TimletError("each pad must be smaller than the window, or a window would hold only padding")
        return window


def _overhang(extent: int, size: int, stride: int, before: int, after: int) -> int:
    """How far the last window sticks out of the padding. It must start before the end of the input itself."""
    missing = -(before + extent + after - size) % stride
    return missing if after + missing < size else 0


class GlobalPool(Pool):
    """One value for each channel, from the whole image or signal. Padded steps are left out."""

    on_padding = "masks"

    def declare(self, x: Shape) -> Spec:
        return Spec(output=image_shape(x)[-1:])

    def window(self, x: Shape) -> Window:
        size = image_shape(x)[:2]
        return Window(size, stride=size)


class Maximum(Pool):
    keeps_scale = True

    def declare(self, x: Shape) -> Spec:
        output = super().declare(x).output
        return Spec(output, kept={"winner": Kept(output, np.int32)})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.max_pool(as_images(f.x), f.y, f.winner, replace(self.window(f.x.shape[1:]), pad_value=-inf))

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.max_pool_backward(f.dy, f.winner, as_images(f.dx), self.window(f.x.shape[1:]))


class Average(Pool):
    keeps_scale = True

    def divisors(self, x: Shape) -> NDArray[np.float32]:
        return np.full((1, 1), np.prod(x[:-1]), np.float32)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.average_pool(as_images(f.x), f.y, self.window(f.x.shape[1:]), self.divisors(f.x.shape[1:]))

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.average_pool_backward(f.dy, as_images(f.dx), self.window(f.x.shape[1:]), self.divisors(f.x.shape[1:]))


class MaxPool(Maximum, SlidingPool, type="max_pool"):
    """Max pooling.

    The largest value in each window. Of equal values, the first in row order gets the gradient.
    """


class AvgPool(Average, SlidingPool, type="avg_pool"):
    """Average pooling.

    The mean of each window's cells that lie in the image. With `count_padding`, the pads count too, as zeros.
    """

    count_padding: bool = False

    def divisors(self, x: Shape) -> NDArray[np.float32]:
        """How many cells count, for each row and column of the output. An overhang never counts."""
        window, pads = self.window(x), self._as_given(x).pads
        extents, counts = image_shape(x)[:2], []
        for axis, (extent, outputs) in enumerate(zip(extents, window.output(*extents), strict=True)):
            before, after = pads[2 * axis : 2 * axis + 2]
            first, end = (-before, extent + after) if self.count_padding else (0, extent)
            starts = np.arange(outputs) * window.stride[axis] - before
            counts.append(np.minimum(starts + window.size[axis], end) - np.maximum(starts, first))
        return np.outer(*counts).astype(np.float32)


class GlobalMaxPool(Maximum, GlobalPool, type="global_max_pool"):
    """The largest value of each channel."""

    @recorded
    def forward(self, f: Frame) -> None:
        if (real_steps := f.optional("real_steps")) is None:
            super().forward(f)
        else:
            f.ops.max_of_real_steps(f.x, real_steps, f.y, f.winner)


class GlobalAvgPool(Average, GlobalPool, type="global_avg_pool"):
    """The mean of each channel."""

    @recorded
    def forward(self, f: Frame) -> None:
        if (real_steps := f.optional("real_steps")) is None:
            super().forward(f)
        else:
            f.ops.mean_of_real_steps(f.x, real_steps, f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        if (real_steps := f.optional("real_steps")) is None:
            super().backward(f)
        else:
            f.ops.mean_of_real_steps_backward(f.dy, real_steps, f.dx)
