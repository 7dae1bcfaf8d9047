from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from timlet.layers.base import Frame, Layer, Shape, Spec, recorded
from timlet.layers.windows import Pair, as_images, image_shape, pair_for


class Resize(Layer, type="resize"):
    """Bilinear resizing of an image to `size`, or linear resizing of a signal, with no smoothing where it shrinks.

    The outer edges of the input and the output coincide, or with `align_corners` the centres of their corner pixels.
    """

    size: Pair
    align_corners: bool = False

    on_padding = "refuses"

    def declare(self, x: Shape) -> Spec:
        channels = image_shape(x)[-1]
        return Spec(output=(*pair_for(x, self.size)[: len(x) - 1], channels))

    def written_out(self, x: Shape) -> Self:
        return replace(self, size=pair_for(x, self.size))

    def places(self, x: Shape) -> list[NDArray[np.float64]]:
        """Where in the input each row of the output lies, and each column."""
        found = []
        for extent, size in zip(image_shape(x), pair_for(x, self.size), strict=False):
            if self.align_corners:
                found.append(np.arange(size) * (extent - 1) / max(size - 1, 1))
            else:
                found.append(((np.arange(size) + 0.5) * extent / size - 0.5).clip(0, extent - 1))
        return found

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.resize(as_images(f.x), as_images(f.y), *self.places(f.x.shape[1:]))

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.resize_backward(as_images(f.dy), as_images(f.dx), *self.places(f.x.shape[1:]))
