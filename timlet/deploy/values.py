"""Measure the values of feature maps, in bounded time and memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from timlet.codec.encoding import Encoding
from timlet.kernels.runtime.buffers import blocks
from timlet.layers.base import Layer
from timlet.network.editor import Array, Arrays
from timlet.network.runner import Runner
from timlet.support import randomness

_VALUES_IN_A_ROW = 4096  # as an activation takes them
_VALUES_AT_ONCE = 1 << 23
_LEAST_CHUNK = 16  # samples


def energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def batches(samples: int, values_per_sample: int) -> list[slice]:
    """Slices of the samples that each hold a bounded number of values, or else one sample."""
    return blocks(samples, max(1, _VALUES_AT_ONCE // values_per_sample))


def even_batches(samples: int, values_per_sample: int) -> list[slice]:
    """As `batches`, in whole chunks of `predict` where they fit. A large network takes long to set up for each size."""
    size = max(1, _VALUES_AT_ONCE // values_per_sample)
    return blocks(samples, size - size % _LEAST_CHUNK or size)


def some_places(size: int, count: int, round_: int = 0) -> Array:
    """A seeded choice of `count` indices below `size`, in order, or all of them if there are no more."""
    if size <= count:
        return np.arange(size)
    return np.sort(randomness.random_bits(count, 0, "calibration", round_) % np.uint64(size)).astype(np.intp)


def channel_ranges(values: Array) -> Array:
    """Each channel's least value, and its greatest."""
    low = high = values
    while low.ndim > 1:  # an axis at a time is far quicker than all at once
        low, high = low.min(0), high.max(0)
    return np.array([low, high], np.float64)


def channel_sums(values: Array) -> Array:
    while values.ndim > 1:
        values = values.sum(0, np.float64)
    return values


def are_bytes(x: Any, encoding: Encoding | None) -> bool:
    """Whether the samples are 8-bit pixels: they come from such images, or else they fill that range, in any dtype."""
    are_images = bool(encoding and encoding.image and not encoding.image.deep)
    least_peak = 0 if are_images else 240
    are_whole = ((x[batch] == np.floor(x[batch])).all() for batch in batches(len(x), x[0].size))
    return bool(x.min() >= 0 and least_peak <= x.max() <= 255 and x.ndim > 2 and all(are_whole))


def activation_of(layer: Layer, arrays: Arrays) -> Callable[[Array], Array]:
    """An elementwise layer as a function of any values, which it gives back flat. Outside its domain it gives 0."""
    run = Runner(layer, arrays)

    def activate(values: Array) -> Array:
        rows = np.resize(values, (-(-values.size // _VALUES_IN_A_ROW), _VALUES_IN_A_ROW, 1))
        with np.errstate(all="ignore"):
            return np.nan_to_num(run(rows).ravel()[: values.size], posinf=1e18, neginf=-1e18)

    return activate
