"""The geometry of a window that slides over a channels-last image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.buffers import offsets


@dataclass(frozen=True, slots=True)
class Window:
    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, bottom, left, right

    def padded(self, height: int, width: int) -> tuple[int, int]:
        top, bottom, left, right = self.pads
        return top + height + bottom, left + width + right

    def output(self, height: int, width: int) -> tuple[int, int]:
        height, width = self.padded(height, width)
        return (height - self.size[0]) // self.stride[0] + 1, (width - self.size[1]) // self.stride[1] + 1

    def corners(self, samples: int, height: int, width: int, channels: int) -> NDArray[np.int32]:
        """Where the window starts in the padded images, by sample, row and column."""
        (rows, columns), (height, width) = self.output(height, width), self.padded(height, width)
        line = width * channels
        return offsets((samples, height * line), (rows, self.stride[0] * line), (columns, self.stride[1] * channels))

    def cells(self, width: int, channels: int) -> NDArray[np.int32]:
        """Where each pixel of the window lies from its corner, in row order."""
        return offsets((self.size[0], self.padded(0, width)[1] * channels), (self.size[1], channels))
