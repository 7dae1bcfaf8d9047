"""The scaling of inputs and targets. It belongs to the network, so that `predict` takes samples in their own units."""

import math
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.settings import Settings
from timlet.support.arrays import chunks

_Mean: TypeAlias = Annotated[float, Meta(ge=-3e38, le=3e38)]
_Std: TypeAlias = Annotated[float, Meta(ge=1e-30, le=3e38)]


class Scaling(Settings):
    """The network sees (x - mean) / std. Each is one number, or one for each channel or feature."""

    mean: Annotated[_Mean | tuple[_Mean, ...], Meta(description="a finite number, or a list of them")] = 0.0
    std: Annotated[_Std | tuple[_Std, ...], Meta(description="a number above 0, or a list of them")] = 1.0

    @classmethod
    def standardizing(cls, x: NDArray[Any], channels: int) -> Self:
        """The scaling that gives each channel of these samples mean 0 and spread 1. A constant one is only centred.

        It has the same bits whatever the dtype, the file format or the processor: each position is summed sample
        after sample, and the positions of a channel are then summed exactly.
        """
        from timlet.kernels.passes.sums import moments_about  # loads LLVM, which building a network doesn't need

        # Distances from a real value keep the variance exact where a large mean would cancel it.
        origin = np.asarray(x[0], np.float32).reshape(-1)[:channels]
        sums, squares = moments_about(np.tile(origin, x[0].size // channels), x)
        count = x.size // channels
        shift, square = (
            np.array([math.fsum(s[c::channels]) for c in range(channels)]) / count for s in (sums, squares)
        )
        std = np.sqrt(np.maximum(square - shift * shift, 0))
        mean = origin + shift
        is_constant = std < np.maximum(np.abs(mean) * 2.0**-24, 1e-29)  # but for float32's own rounding
        return cls(_short(mean), _short(np.where(is_constant, 1, std)))

    @classmethod
    def spanning(cls, x: NDArray[Any], channels: int) -> Self:
        """The scaling that takes each channel of these samples to the range from 0 to 1."""
        pixels = (chunk.reshape(-1, channels) for _, chunk in chunks(x))
        ends = np.array([(values.min(0), values.max(0)) for values in pixels], np.float32).astype(np.float64)
        low, high = ends[:, 0].min(0), ends[:, 1].max(0)
        return cls(_short(low), _short(np.where(high - low < 1e-29, 1, high - low)))

    def check_fits(self, channels: int, setting: str = "scaling", of: str = "input") -> None:
        for key, values in (("mean", self.mean), ("std", self.std)):
            if np.size(values) not in (1, channels):
                raise TimletError(
                    f"{setting}: {key} has {np.size(values)} values, but the {of}'s last axis has {channels}"
                )


ScalingRule: TypeAlias = Annotated[
    Scaling | Literal["standardize", "none"], Meta(description='"standardize", "none" or { mean = ..., std = ... }')
]
TargetScaling: TypeAlias = Annotated[
    Scaling | Literal["none"] | None, Meta(description='"none" or { mean = ..., std = ... }')
]


def _short(values: NDArray[np.float64]) -> tuple[float, ...]:
    """The float32 values that the kernels use, each with no more digits than it needs."""
    return tuple(float(np.format_float_scientific(value)) for value in values.astype(np.float32))
