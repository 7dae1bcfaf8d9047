"""Layers that only give their input another shape. They cost nothing when the network runs."""

from dataclasses import replace
from math import prod
from typing import Annotated, Self

from msgspec import Meta

from timlet.errors import TimletError
from timlet.layers.base import Layer, Shape, Spec
from timlet.support.messages import shape_text


class Flatten(Layer, type="flatten"):
    """All of a sample's values in one row, channels last."""

    keeps_scale = True
    moves_values = True

    def declare(self, x: Shape) -> Spec:
        return Spec(output=(prod(x),), view=True)


class Reshape(Layer, type="reshape"):
    """The same values in the same order. One extent may be -1, for whatever is left."""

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
