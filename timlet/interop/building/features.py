"""Operations across the values of one or more axes: products, normalisation and reductions."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.layers.base import Layer
from timlet.support.messages import shape_text


def dense(x: Tensor, weights: Array, bias: Array | None = None) -> Tensor:
    """x @ weights + bias, over the last axis."""
    if weights.ndim != 2 or len(weights) != x.shape[-1]:
        raise TimletError(f"weights of {shape_text(weights.shape)} are no matrix for {x.shape[-1]} features")
    units, rows = weights.shape[1], prod(x.shape[:-1])
    if rows == 1:  # the weights take the order of the stored values, so that these need not move
        weights = weights if x.in_order else weights[np.argsort(x.positions(), axis=None)]
        row = x.step.reshaped((len(weights),))
        step = row.then(L.Dense(units, bias=bias is not None), arrays={"weights": weights, "bias": bias})
    else:
        image = x.stored(None if len(x.sample_shape) <= 3 else (rows, 1, len(weights)))
        arrays = {"weights": weights[None, None], "bias": bias}
        step = image.then(L.Conv2D(units, 1, bias=bias is not None), arrays=arrays)
    return Tensor.of(step).reshape((*x.shape[:-1], units))


def batch_norm(x: Tensor, axis: int, arrays: Mapping[str, Array], momentum: float, epsilon: float) -> Tensor:
    layer = L.BatchNorm(momentum=momentum, epsilon=epsilon, gamma="gamma" in arrays, beta="beta" in arrays)
    return x.along(axis, layer, arrays)


def layer_norm(x: Tensor, axes: Sequence[int], gamma: Array | None, beta: Array | None, epsilon: float) -> Tensor:
    shape = [x.shape[axis] for axis in sorted(map(x.axis, axes))]
    given = {"gamma": gamma, "beta": beta}
    arrays = {slot: np.broadcast_to(values, shape).ravel() for slot, values in given.items() if values is not None}
    return across(x, axes, L.LayerNorm(epsilon=epsilon, gamma="gamma" in arrays, beta="beta" in arrays), arrays)


def across(x: Tensor, axes: Iterable[int], layer: Layer, arrays: Mapping[str, Array] | None = None) -> Tensor:
    """After a layer that takes these axes together for its channels."""
    axes = sorted({x.axis(axis) for axis in axes})
    axes = [axis for axis in axes if x.shape[axis] > 1] or axes[-1:]
    if len(axes) == 1:
        return x.along(axes[0], layer, arrays)
    order = [axis for axis in range(x.rank) if axis not in axes] + axes
    last = x.transpose(order)
    y = last.reshape((*last.shape[: -len(axes)], -1)).along(-1, layer, arrays)
    return y.reshape(last.shape).transpose(np.argsort(order).tolist())


def reduce(x: Tensor, layer: Layer, axes: Iterable[int], keep_axes: bool) -> Tensor:
    """After a global pool over these axes."""
    axes = sorted({x.axis(axis) for axis in axes})
    kept = [axis for axis in range(x.rank) if axis not in axes]
    pixels, channels = prod(x.shape[axis] for axis in axes), prod(x.shape[axis] for axis in kept)
    image = x.transpose(axes + kept)
    is_stored = image.in_order and len(image.step.shape) in (2, 3) and image.step.shape[-1] == channels
    step = (image.step if is_stored else image.stored((pixels, 1, channels))).then(layer)
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape) if keep_axes or axis in kept]
    return Tensor.of(step).reshape(shape)
