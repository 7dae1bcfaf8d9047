"""Samples, filters and feature maps as small PNG pictures in data URLs."""

import io
from math import prod
from typing import Any

import numpy as np
from matplotlib.image import imsave
from numpy.typing import NDArray

from timlet.dumps.page.charts import data_url
from timlet.io.stored import Stored, StoredArray

_MAPS_SHOWN = 12
_FILTERS_SHOWN = 64


def picture(
    values: NDArray[Any], limits: tuple[float, float] | None = None, colours: str = "gray", longest_side: int = 96
) -> str:
    """Of (rows, columns) or (rows, columns, channels). Three channels are RGB, and any other number is averaged."""
    strides = tuple(slice(None, None, -(-side // longest_side)) for side in values.shape[:2])
    values = _finite(values[strides])
    if values.ndim == 3 and values.shape[2] != 3:
        values = values.mean(axis=2)
    low, high = limits or (values.min(), values.max())
    content = io.BytesIO()
    shades = np.clip((values - low) / (high - low or 1), 0, 1)
    imsave(content, shades, vmin=0, vmax=1, cmap=colours, format="png", origin="upper", metadata={"Software": "timlet"})
    return data_url(content.getvalue(), "image/png")


def sample_pictures(stored: Stored, samples: list[int]) -> list[str | None]:
    raw = stored.arrays.get("input/raw")
    if raw is None or not _is_image(raw) or raw.real_shape[0] != stored.traced_samples:
        return [None] * len(samples)
    values = raw.view()
    return [picture(values[sample]) for sample in samples]


def feature_maps(array: StoredArray | None) -> list[str]:
    """The first channels for the first sample, all on one scale."""
    if array is None or not _is_image(array):
        return []
    maps = _finite(array.first().view()[0, ..., :_MAPS_SHOWN])
    return [picture(channel, (maps.min(), maps.max()), "viridis") for channel in np.moveaxis(maps, -1, 0)]


def first_filters(stored: Stored) -> tuple[str, list[str]] | None:
    """The first layer that has weights, and a picture of each filter. A dense unit on an image is one large filter."""
    array = next((array for array in stored.arrays.values() if array.level == 2 and array.slot == "weights"), None)
    if array is None or not array.shape or not prod(array.shape):
        return None
    weights, image = array.view(), stored.manifest["network"]["input_shape"]
    if array.axes[-1] == "multiplier":  # a depthwise filter sees one channel
        weights = weights.reshape(*weights.shape[:2], 1, -1)
    elif len(image) == 3 and min(image) > 0 and weights.shape[:-1] == (prod(image),):
        weights = weights.reshape(*image, -1)
    if weights.ndim != 4:
        return None
    shown = _finite(weights[..., :_FILTERS_SHOWN])
    largest = np.abs(shown).max()
    return array.layer, [picture(one, (-largest, largest), "RdBu_r") for one in np.moveaxis(shown, -1, 0)]


def _is_image(array: StoredArray) -> bool:
    return len(array.shape) == 4 and prod(array.real_shape) > 0 and prod(array.shape[1:3]) > 1


def _finite(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.where(np.isfinite(values), values, 0).astype(np.float64)
