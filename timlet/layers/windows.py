"""Configuration that the layers with a sliding window share."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from timlet.errors import TimletError
from timlet.kernels.window import Window
from timlet.layers.base import Shape
from timlet.messages import shape_text
from timlet.settings import Count

_Pad: TypeAlias = Annotated[int, Meta(ge=0, le=4096)]
Pair: TypeAlias = Annotated[
    Count | tuple[Count, Count], Meta(description="a whole number of 1 or more, or [rows, columns]")
]
Padding: TypeAlias = Annotated[
    Literal["valid", "same"] | _Pad | tuple[_Pad, _Pad] | tuple[_Pad, _Pad, _Pad, _Pad],
    Meta(description='"valid", "same", a number, [rows, columns] or [top, bottom, left, right], each from 0 to 4096'),
]


def window_over(x: Shape, size: Pair, stride: Pair, padding: Padding = "valid") -> Window:
    """The window for an input of shape `x`, which it must fit."""
    if len(x) != 3:
        raise TimletError(f"needs an input of height x width x channels, but gets {shape_text(x)}")
    size, stride = _pair(size), _pair(stride)
    window = Window(size, stride, _pads(padding, x, size, stride))
    if min(window.output(x[0], x[1])) < 1:
        padded = f" ({shape_text(window.padded(x[0], x[1]))} with padding)" if any(window.pads) else ""
        raise TimletError(f"its {shape_text(size)} window doesn't fit in its {shape_text(x)} input{padded}")
    return window


def _pads(padding: Padding, x: Shape, size: tuple[int, int], stride: tuple[int, int]) -> tuple[int, int, int, int]:
    if padding == "valid":
        return 0, 0, 0, 0
    if padding == "same":
        return *_same_pads(x[0], size[0], stride[0]), *_same_pads(x[1], size[1], stride[1])
    if isinstance(padding, int) or len(padding) == 2:
        rows, columns = _pair(padding)
        return rows, rows, columns, columns
    return padding


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _same_pads(extent: int, size: int, stride: int) -> tuple[int, int]:
    """As Keras pads: the output is ceil(extent / stride) long, and an odd pad goes at the end."""
    total = max(size - (extent % stride or stride), 0)
    return total // 2, total - total // 2
