"""A sliding window over an image, as the kernels see it."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from timlet.deploy.c.steps import Use
from timlet.layers.windows import image_shape


class Sliding(NamedTuple):
    """The fields of the C type `Window`."""

    height: int
    width: int
    channels: int
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    row_dilation: int
    column_dilation: int
    top: int
    left: int
    output_width: int

    @classmethod
    def of(cls, use: Use) -> Self:
        """A signal becomes an image of one row, so that a window's values lie side by side."""
        (height, width, channels), window = image_shape(use.shapes[0]), use.layer.window(use.shapes[0])
        pairs = [(height, width), window.size, window.stride, window.dilation, window.pads[::2]]
        output = window.output(height, width)
        if cls.is_turned(use):
            pairs, output = [pair[::-1] for pair in pairs], output[::-1]
        image, *others = pairs
        return cls._make([*image, channels, *(number for pair in others for number in pair), output[1]])

    @staticmethod
    def is_turned(use: Use) -> bool:
        return image_shape(use.shapes[0])[1] == 1 and not any(use.layer.window(use.shapes[0]).pads[2:])

    def first_reads(self, pixels: int) -> NDArray[np.int64]:
        """For each output pixel, the first value of the input that it or any later pixel reads."""
        row, column = np.divmod(np.arange(pixels), self.output_width)
        top = (row * self.row_stride - self.top).clip(0, self.height - 1)
        left = (column * self.column_stride - self.left).clip(0, self.width - 1)
        return np.minimum.accumulate(((top * self.width + left) * self.channels)[::-1])[::-1]
