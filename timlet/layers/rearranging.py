"""Layers that move values without changing them. A `Base` class is what one shares with its int8 form.

`Flatten` and `Reshape` are views, which cost nothing when the network runs.
"""

from dataclasses import replace
from math import prod
from typing import Annotated, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.operands import Window
from timlet.kernels.runtime.buffers import offsets
from timlet.layers.base import Frame, Layer, Shape, Spec, recorded
from timlet.layers.windows import Border, Pair, as_images, image_shape, output_shape, pads_for, pair_for
from timlet.settings import Count
from timlet.support.messages import shape_text


class BaseZeroPad(Layer):
    padding: Border = 1

    def declare(self, x: Shape) -> Spec:
        return Spec(output_shape(x, self.window(x), x[-1]))

    def written_out(self, x: Shape) -> Self:
        return replace(self, padding=self.window(x).pads)

    def window(self, x: Shape) -> Window:
        return Window((1, 1), pads=pads_for(x, self.padding))


class ZeroPad(BaseZeroPad, type="zero_pad"):
    """Puts zeros around an image or a signal."""

    keeps_scale = True

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.pad(as_images(f.x), as_images(f.y), self.window(f.x.shape[1:]).pads)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.crop(as_images(f.dy), as_images(f.dx), self.window(f.x.shape[1:]).pads)


class Gather(Layer):
    """A layer whose output is runs of its input's values, all of one length."""

    def starts(self, x: Shape) -> NDArray[np.int32]:
        """Where each run starts in the flat input."""
        raise NotImplementedError


class _FloatGather(Gather):
    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.gather(f.x, f.y, self.starts(f.x.shape[1:]))

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.gather_backward(f.dy, f.dx, self.starts(f.x.shape[1:]))


class BaseUpsample(Gather):
    size: Pair = 2

    def declare(self, x: Shape) -> Spec:
        (height, width, channels), (down, across) = image_shape(x), pair_for(x, self.size)
        return Spec(output=(*(height * down, width * across)[: len(x) - 1], channels))

    def written_out(self, x: Shape) -> Self:
        return replace(self, size=pair_for(x, self.size))

    def starts(self, x: Shape) -> NDArray[np.int32]:
        (height, width, channels), (down, across) = image_shape(x), pair_for(x, self.size)
        return offsets((height, width * channels), (down, 0), (width, channels), (across, 0))


class BaseSlice(Gather):
    start: int = 0
    stop: int | None = None
    step: Count = 1
    axis: int = -1

    def declare(self, x: Shape) -> Spec:
        axis, kept = self._kept(x)
        return Spec(output=(*x[:axis], len(kept), *x[axis + 1 :]))

    def written_out(self, x: Shape) -> Self:
        axis, kept = self._kept(x)
        return replace(self, start=kept.start, stop=kept.stop, axis=axis)

    def starts(self, x: Shape) -> NDArray[np.int32]:
        axis, kept = self._kept(x)
        inner = prod(x[axis + 1 :])
        runs = offsets((prod(x[:axis]), x[axis] * inner), (len(kept) if kept.step > 1 else 1, kept.step * inner))
        return runs + np.int32(kept.start * inner)

    def _kept(self, x: Shape) -> tuple[int, range]:
        if not -len(x) <= self.axis < len(x):
            raise TimletError(f"its {shape_text(x)} input has no axis {self.axis}; a sample's axes count from 0")
        if not (kept := range(x[self.axis])[self.start : self.stop : self.step]):
            raise TimletError(f"it keeps none of the {x[self.axis]} positions along axis {self.axis}")
        return self.axis % len(x), kept


class BasePermute(Gather):
    axes: Annotated[tuple[int, ...], Meta(max_length=8, description="a list of the input's axes, such as [1, 0, 2]")]

    def declare(self, x: Shape) -> Spec:
        if sorted(self.axes) != list(range(len(x))):
            raise TimletError(
                f"axes must list 0 to {len(x) - 1} once each for its {shape_text(x)} input, not {list(self.axes)}"
            )
        return Spec(output=tuple(x[axis] for axis in self.axes))

    def starts(self, x: Shape) -> NDArray[np.int32]:
        moved = max((place + 1 for place, axis in enumerate(self.axes) if axis != place), default=0)
        return offsets(*((x[axis], prod(x[axis + 1 :])) for axis in self.axes[:moved]))


class Upsample(_FloatGather, BaseUpsample, type="upsample"):
    """Repeats each row and each column `size` times."""

    keeps_scale = True


class Slice(_FloatGather, BaseSlice, type="slice"):
    """A part of its input.

    x[start:stop:step] along one of a sample's axes, as in Python. By default that is the channels.
    """


class Permute(_FloatGather, BasePermute, type="permute"):
    """Reorders a sample's axes.

    Axis i of the output is axis `axes[i]` of the input. A sample's axes count from 0.
    """

    moves_values = True


class Flatten(Layer, type="flatten"):
    """All of a sample's values in one row, channels last."""

    keeps_scale = True
    moves_values = True

    def declare(self, x: Shape) -> Spec:
        return Spec(output=(prod(x),), view=True)


class Reshape(Layer, type="reshape"):
    """Gives a sample another shape.

    The same values in the same order. One extent may be -1, for whatever is left.
    """

    shape: Annotated[
        tuple[Annotated[int, Meta(ge=-1)], ...],
        Meta(min_length=1, max_length=8, description="a list of 1 to 8 whole numbers, such as [7, 7, 16]"),
    ]

    moves_values = True

    def declare(self, x: Shape) -> Spec:
        if 0 in self.shape or self.shape.count(-1) > 1:
            raise TimletError(f"shape {list(self.shape)} may hold no 0, and -1 only once")
        given = abs(prod(self.shape))
        output = tuple(prod(x) // given if extent == -1 else extent for extent in self.shape)
        if prod(output) != prod(x):
            holds = f"a multiple of {given:,}" if -1 in self.shape else f"{given:,}"
            raise TimletError(
                f"shape {list(self.shape)} holds {holds} values, but its {shape_text(x)} input has {prod(x):,}"
            )
        return Spec(output, view=True)

    def written_out(self, x: Shape) -> Self:
        return replace(self, shape=self.declare(x).output)
