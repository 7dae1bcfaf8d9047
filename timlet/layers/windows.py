"""What the layers with a sliding window share. To them, a signal of (length, channels) is an image of one column."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.operands import Pads, Window
from timlet.layers.base import Shape
from timlet.settings import Count
from timlet.support.messages import shape_text

_Pad: TypeAlias = Annotated[int, Meta(ge=0, le=4096)]
Pair: TypeAlias = Annotated[
    Count | tuple[Count, Count], Meta(description="a whole number of 1 or more, or [rows, columns]")
]
Border: TypeAlias = Annotated[
    _Pad | tuple[_Pad, _Pad] | tuple[_Pad, _Pad, _Pad, _Pad],
    Meta(description="a number, [rows, columns] or [top, bottom, left, right], each from 0 to 4096"),
]
Padding: TypeAlias = Annotated[
    Literal["valid", "same"] | Border,
    Meta(description='"valid", "same", a number, [rows, columns] or [top, bottom, left, right], each from 0 to 4096'),
]


def image_shape(x: Shape) -> tuple[int, int, int]:
    if len(x) not in (2, 3):
        raise TimletError(
            f"needs an input of height x width x channels, or of length x channels, but gets {shape_text(x)}"
        )
    return x[0], x[1] if len(x) == 3 else 1, x[-1]


def as_images(batch: NDArray[Any]) -> NDArray[Any]:
    return batch.reshape(len(batch), *image_shape(batch.shape[1:]))


def output_shape(x: Shape, window: Window, channels: int) -> Shape:
    return *window.output(*image_shape(x)[:2])[: len(x) - 1], channels


def window_over(x: Shape, size: Pair, stride: Pair, padding: Padding = "valid", dilation: Pair = 1) -> Window:
    """The window for an input of shape `x`, which it must fit."""
    height, width, _ = image_shape(x)
    size, stride, dilation = (pair_for(x, value) for value in (size, stride, dilation))
    reach = Window(size, dilation=dilation).reach
    if padding == "same":
        pads = *_same_pads(height, reach[0], stride[0]), *_same_pads(width, reach[1], stride[1])
    else:
        pads = pads_for(x, 0 if padding == "valid" else padding)
    window = Window(size, stride, pads, dilation)
    if min(window.output(height, width)) < 1:
        padded = f" ({shape_text(window.padded(height, width)[: len(x) - 1])} with padding)" if any(pads) else ""
        raise TimletError(
            f"its {shape_text(reach[: len(x) - 1])} window doesn't fit in its {shape_text(x)} input{padded}"
        )
    return window


def pair_for(x: Shape, value: Pair) -> tuple[int, int]:
    if isinstance(value, int):
        return value, value if len(x) == 3 else 1
    if len(x) == 2 and value[1] != 1:
        raise TimletError(
            f"its {shape_text(x)} input is a signal, so give one number in the place of {list(value)}. "
            f"A grey image has the shape {[*x, 1]}"
        )
    return value


def pads_for(x: Shape, border: Border) -> Pads:
    """For a signal, two numbers are the pads before and after it."""
    if isinstance(border, int) or len(border) == 2:
        first, second = (border, border) if isinstance(border, int) else border
        return (first, first, second, second) if len(x) == 3 else (first, second, 0, 0)
    if len(x) == 2 and any(border[2:]):
        raise TimletError(f"its {shape_text(x)} input is a signal, so give the padding as [before, after]")
    return border


def _same_pads(extent: int, reach: int, stride: int) -> tuple[int, int]:
    """As Keras pads: the output is ceil(extent / stride) long, and an odd pad goes at the end."""
    total = max(reach - (extent % stride or stride), 0)
    return total // 2, total - total // 2
