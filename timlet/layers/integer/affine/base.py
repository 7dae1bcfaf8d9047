"""What the affine layers share: their formats, and the activation that some apply to their results."""

from collections.abc import Sequence
from dataclasses import field
from math import inf
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from timlet.errors import TimletError
from timlet.kernels.integer.fixed_point import Multiplier
from timlet.layers.base import Shape, Spec
from timlet.layers.integer.base import IntegerLayer
from timlet.layers.integer.formats import Format
from timlet.support.arrays import shortest

Scale: TypeAlias = Annotated[float, Meta(ge=1e-30, le=1e30, description="a number from 1e-30 to 1e30")]
ZeroPoint: TypeAlias = Annotated[int, Meta(ge=-128, le=127, description="a whole number from -128 to 127")]
Activation: TypeAlias = Literal["none", "relu", "relu6", "relu_n1_to_1"]

RANGES: dict[Activation, tuple[float, float]] = {
    "none": (-inf, inf),
    "relu": (0, inf),
    "relu6": (0, 6),
    "relu_n1_to_1": (-1, 1),
}
MAX_LEFT_SHIFT = 30


def format_of(scale: float, zero_point: int) -> Format:
    """A scale is a float32, which level 1 writes with no more digits than that needs."""
    return Format(float(np.float32(scale)), zero_point)


def format_settings(output: Format, inputs: Sequence[Format] = ()) -> dict[str, Any]:
    """The settings that give a layer these formats."""
    settings: dict[str, Any] = {"scale": shortest(output.scale), "zero_point": int(output.zero_point)}
    if inputs:
        settings["input_scales"] = tuple(shortest(each.scale) for each in inputs)
        settings["input_zero_points"] = tuple(int(each.zero_point) for each in inputs)
    return settings


def checked_multiplier(real: ArrayLike) -> Multiplier:
    if not np.all((np.asarray(real) >= 0) & (np.asarray(real) < 2.0 ** (MAX_LEFT_SHIFT - 1))):
        raise TimletError("its scales are so far apart that TFLite's integers would overflow")
    return Multiplier.of(real)


class AffineLayer(IntegerLayer):
    """A layer whose int8 output q stands for (q - zero_point) * scale."""

    scale: Scale = field(kw_only=True)
    zero_point: ZeroPoint = field(kw_only=True)

    @property
    def format(self) -> Format:
        return format_of(self.scale, self.zero_point)


class Rescaling(AffineLayer):
    """A layer whose operands have formats of their own."""

    input_scales: Annotated[tuple[Scale, ...], Meta(description="a list of scales")] = field(kw_only=True)
    input_zero_points: Annotated[tuple[ZeroPoint, ...], Meta(description="a list of zero points")] = field(kw_only=True)

    rounding = "half_away"

    @property
    def operands(self) -> int:
        return 1

    @property
    def input_formats(self) -> list[Format]:
        return [format_of(*pair) for pair in zip(self.input_scales, self.input_zero_points, strict=True)]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.input_scales) == len(self.input_zero_points) == self.operands:
            raise TimletError(f"input_scales and input_zero_points must each list {self.operands}")


class Activated(Rescaling):
    """A layer that clamps its results, as TFLite's fused activations do."""

    activation: Annotated[Activation, Meta(description=f"one of {', '.join(RANGES)}")] = field(
        default="none", kw_only=True
    )

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest output."""
        low, high = self.format.steps(np.array(RANGES[self.activation], np.float32))
        return int(low), int(high)


def int8_spec(output: Shape, **more: Any) -> Spec:
    return Spec(output, dtype=np.int8, **more)
