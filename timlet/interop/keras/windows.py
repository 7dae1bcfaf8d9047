"""Keras's layers over rows and columns."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import features, windows
from timlet.interop.building.tensor import Tensor
from timlet.interop.building.windows import Sliding
from timlet.interop.keras.call import Call


def in_any_format(convert: Callable[[Call], Tensor]) -> Callable[[Call], Tensor]:
    @functools.wraps(convert)
    def converted(c: Call) -> Tensor:
        if c.first_of("data_format") != "channels_first":
            return convert(c)
        return convert(replace(c, operands=[c.x.move_axis(1, -1)])).move_axis(-1, 1)

    return converted


@in_any_format
def convolution(c: Call) -> Tensor:
    groups = c.first_of("groups", default=1)
    return windows.convolve(c.x, c.weights["kernel"], c.weights.get("bias"), _sliding(c, "kernel_size"), groups)


@in_any_format
def depthwise(c: Call) -> Tensor:
    return windows.convolve_depthwise(c.x, c.weights["kernel"], c.weights.get("bias"), _sliding(c, "kernel_size"))


@in_any_format
def separable(c: Call) -> Tensor:
    spread = windows.convolve_depthwise(c.x, c.weights["depthwise_kernel"], None, _sliding(c, "kernel_size"))
    return windows.convolve(spread, c.weights["pointwise_kernel"], c.weights.get("bias"), Sliding([1], [1], [(0, 0)]))


@in_any_format
def transposed(c: Call) -> Tensor:
    sliding = _sliding(c, "kernel_size")
    cuts = []
    for reach, stride in zip(sliding.reach(), sliding.stride, strict=True):
        total = reach - stride if c["padding"] == "same" else min(reach - stride, 0)
        cuts.append((max(total, 0) // 2, total - max(total, 0) // 2))
    weights = c.weights["kernel"].swapaxes(-1, -2)
    return windows.convolve_transposed(c.x, weights, c.weights.get("bias"), replace(sliding, pads=cuts))


def pool(kind: type[L.MaxPool | L.AvgPool]) -> Callable[[Call], Tensor]:
    return in_any_format(lambda c: windows.pool(c.x, kind, _sliding(c, "pool_size")))


def global_pool(layer: L.Layer) -> Callable[[Call], Tensor]:
    return in_any_format(lambda c: features.reduce(c.x, layer, range(1, c.x.rank - 1), bool(c.first_of("keepdims"))))


def border(key: str, sign: int) -> Callable[[Call], Tensor]:
    return in_any_format(lambda c: windows.pad(c.x, [(0, 0), *(sign * np.reshape(c[key], (-1, 2))).tolist(), (0, 0)]))


@in_any_format
def upsampling(c: Call) -> Tensor:
    return windows.upsample(c.x, _for_each_axis(c, c["size"]))


@in_any_format
def resizing(c: Call) -> Tensor:
    if c.x.shape[1:-1] != (c["height"], c["width"]):
        raise TimletError(f"its input is not {c['height']}x{c['width']} already")
    return c.x


def _sliding(c: Call, size_key: str) -> Sliding:
    size = _for_each_axis(c, c[size_key])
    stride = _for_each_axis(c, c.first_of("strides", default=size))
    sliding = Sliding(size, stride, "same", _for_each_axis(c, c.first_of("dilation_rate", default=1)))
    if c["padding"] == "same":
        return sliding
    return replace(sliding, pads=[({"valid": 0, "causal": reach - 1}[c["padding"]], 0) for reach in sliding.reach()])


def _for_each_axis(c: Call, value: Any) -> list[int]:
    return value if isinstance(value, list) else [value] * (c.x.rank - 2)
