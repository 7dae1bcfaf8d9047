"""Operations over the rows and columns of a channels-last image, or along a signal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.operations import part, rescale
from timlet.interop.building.steps import Array, Step
from timlet.interop.building.tensor import Tensor
from timlet.support.messages import shape_text

_MOST_UNGROUPED_WEIGHTS = 1 << 26


@dataclass(frozen=True)
class Sliding:
    """A sliding window, with an entry in each field for every axis that it slides along. A pad is (before, after)."""

    size: Sequence[int]
    stride: Sequence[int]
    pads: Sequence[Sequence[int]] | Literal["same"]
    dilation: Sequence[int] = (1,)

    def keys(self) -> dict[str, Any]:
        return {"stride": _pair(self.stride), "padding": "same" if self.pads == "same" else _four(self.pads)}

    def reach(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, _pair(self.dilation), strict=False)]


def convolve(x: Tensor, weights: Array, bias: Array | None, sliding: Sliding, groups: int = 1) -> Tensor:
    """`weights` is (*size, channels / groups, filters)."""
    step = _image(x)
    channels, filters = step.shape[-1], weights.shape[-1]
    if weights.ndim != x.rank or weights.shape[-2] * groups != channels or filters % groups:
        raise TimletError(f"weights of {shape_text(weights.shape)} don't fit an input of {channels} channels")
    if groups == channels > 1:
        return convolve_depthwise(x, weights.reshape(*weights.shape[:-2], channels, -1), bias, sliding)
    if groups > 1:
        if weights.size * groups > _MOST_UNGROUPED_WEIGHTS:
            raise TimletError(f"its {groups} groups would make more than {_MOST_UNGROUPED_WEIGHTS:,} weights")
        own_group = np.kron(np.eye(groups, dtype=bool), np.ones((channels // groups, filters // groups), bool))
        weights = np.where(own_group, np.concatenate([weights] * groups, axis=-2), 0)
    layer = L.Conv2D(
        filters, _pair(sliding.size), dilation=_pair(sliding.dilation), bias=bias is not None, **sliding.keys()
    )
    step = step.then(layer, arrays={"weights": _as_2d(weights), "bias": bias})
    if groups > 1:
        step.notes.append("A grouped convolution is a full one here, with zeros that training is free to change.")
    return Tensor.of(step)


def convolve_depthwise(x: Tensor, weights: Array, bias: Array | None, sliding: Sliding) -> Tensor:
    """`weights` is (*size, channels, multiplier)."""
    keys: dict[str, Any] = sliding.keys() | {"dilation": _pair(sliding.dilation), "multiplier": weights.shape[-1]}
    layer = L.DepthwiseConv2D(_pair(sliding.size), bias=bias is not None, **keys)
    return Tensor.of(_image(x).then(layer, arrays={"weights": _as_2d(weights), "bias": bias}))


def convolve_transposed(x: Tensor, weights: Array, bias: Array | None, sliding: Sliding) -> Tensor:
    """As a plain convolution over x with zeros between its values. The pads are what is cut from the full output."""
    assert sliding.pads != "same"
    pads = [
        (reach - 1 - before, reach - stride - after)
        for reach, stride, (before, after) in zip(sliding.reach(), sliding.stride, sliding.pads, strict=True)
    ]
    step, spread = _image(x), list(x.shape)
    for axis, stride in reversed(list(enumerate(sliding.stride, start=1))):
        if stride > 1:
            rows = (int(np.prod(spread[: axis + 1])), 1, int(np.prod(spread[axis + 1 :])))
            step = step.reshaped(rows).then(L.ZeroPad((0, 0, 0, stride - 1)))
            spread[axis] *= stride
    x, (_, *pads) = _cropped(Tensor.of(step).reshape(spread), [(0, 0), *pads])
    flipped = np.flip(weights, tuple(range(weights.ndim - 2)))
    return convolve(x, flipped, bias, replace(sliding, stride=(1,), pads=pads))


def pool(x: Tensor, kind: type[L.MaxPool | L.AvgPool], sliding: Sliding, **keys: Any) -> Tensor:
    return Tensor.of(_image(x).then(kind(_pair(sliding.size), **sliding.keys(), **keys)))


def pad(x: Tensor, pads: Sequence[Sequence[int]], value: float = 0.0) -> Tensor:
    """`pads` has (before, after) for every axis. Below 0, it crops."""
    x, pads = _cropped(x, pads)
    for axis, amounts in enumerate(pads):
        if any(amounts) and not 0 < axis < x.rank - 1:  # an axis such as the channels, seen as the rows of an image
            rows = (1, int(np.prod(x.shape[:axis])), x.shape[axis], int(np.prod(x.shape[axis + 1 :])))
            padded = pad(x.reshape(rows), [(0, 0), (0, 0), amounts, (0, 0)], value)
            padded = padded.reshape((*x.shape[:axis], -1, *x.shape[axis + 1 :]))
            return pad(padded, [(0, 0) if other == axis else pair for other, pair in enumerate(pads)], value)
    if not np.any(pads):
        return x
    padded = Tensor.of(_image(x).then(L.ZeroPad(_four(pads[1:-1]))))
    border = np.pad(np.zeros((*x.shape[:-1], 1)), np.array(pads), constant_values=value) if value else 0.0
    return rescale(padded, offset=border)


def upsample(x: Tensor, size: Sequence[int]) -> Tensor:
    return x if max(size) == 1 else Tensor.of(_image(x).then(L.Upsample(_pair(size))))


def resize(x: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    return Tensor.of(_image(x).then(L.Resize(_pair(size), align_corners)))


def _cropped(x: Tensor, pads: Sequence[Sequence[int]]) -> tuple[Tensor, list[tuple[int, int]]]:
    """x with the pads below 0 cut off, and the pads that are left to add."""
    for axis, (before, after) in enumerate(pads):
        x = part(x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
    return x, [(max(before, 0), max(after, 0)) for before, after in pads]


def _image(x: Tensor) -> Step:
    if x.rank not in (3, 4) or x.shape[0] != 1:
        raise TimletError(f"it works on {x.rank - 2}-D data, but only signals and images are supported")
    return x.stored()


def _as_2d(weights: Array) -> Array:
    return weights[:, None] if weights.ndim == 3 else weights


def _pair(values: Sequence[int]) -> tuple[int, int]:
    return int(values[0]), int(values[1]) if len(values) > 1 else 1


def _four(pads: Sequence[Sequence[int]]) -> tuple[int, int, int, int]:
    top, bottom, left, right = (*(int(amount) for pair in pads for amount in pair), 0, 0)[:4]
    return top, bottom, left, right
