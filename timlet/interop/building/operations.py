"""Operations on tensors that slide no window: joins and slices, functions of each value, products and reductions."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.layers.base import Layer
from timlet.support.messages import shape_text

_UNBOUNDED = 3e38  # exporters write float32's largest value for "no limit"


def add(tensors: Sequence[Tensor]) -> Tensor:
    return _value_by_value(L.Add(), tensors)


def multiply(tensors: Sequence[Tensor]) -> Tensor:
    return functools.reduce(_product, tensors)


def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    if len(tensors) == 1:
        return tensors[0]
    if tensors[0].axis(axis) == 0 or any(x.shape[0] > 1 for x in tensors):
        whole = [x.reshape((1, *x.shape)) for x in tensors]
        joined = concat(whole, tensors[0].axis(axis) + 1)
        return joined.reshape(joined.shape[1:])
    order = _best_order(tensors)
    first, *others = (x.transpose(order).stored() for x in tensors)
    place = order.index(tensors[0].axis(axis)) - 1
    step = first.then(L.Concat(axis=-1 if place == len(first.shape) - 1 else place), *others)
    return Tensor.of(step).transpose(_inverse(order))


def part(x: Tensor, axis: int, kept: range) -> Tensor:
    """A slice: the `kept` positions along the axis."""
    if kept == range(x.shape[axis]):
        return x
    if not kept or (kept.step < 0 and len(kept) > 1):
        raise TimletError("it reverses the values" if kept else "it leaves no values")
    if x.axis(axis) == 0 or x.shape[0] > 1:
        whole = part(x.reshape((1, *x.shape)), x.axis(axis) + 1, kept)
        return whole.reshape(whole.shape[1:])
    order = _best_order([x])
    layer = L.Slice(kept[0], kept[-1] + 1, kept.step if len(kept) > 1 else 1, order.index(x.axis(axis)) - 1)
    return Tensor.of(x.transpose(order).stored().then(layer)).transpose(_inverse(order))


def _product(a: Tensor, b: Tensor) -> Tensor:
    if a.shape != b.shape and a.rank == b.rank:
        for x, gate in ((a, b), (b, a)):
            for axis, channels in enumerate(x.shape):
                if gate.shape == tuple(channels if other == axis else 1 for other in range(x.rank)):
                    last = x.move_axis(axis, -1)
                    step = last.stored().then(L.Multiply(), gate.stored((channels,)))
                    return Tensor.of(step).reshape(last.shape).move_axis(-1, axis)
    return _value_by_value(L.Multiply(), [a, b])


def _value_by_value(layer: Layer, tensors: Sequence[Tensor]) -> Tensor:
    first, *others = tensors = _broadcast(tensors)
    if not others:
        return first
    if all(x.runs == first.runs for x in others):
        return replace(first, step=first.step.then(layer, *(x.step.reshaped(first.step.shape) for x in others)))
    order = _best_order(tensors)
    return _value_by_value(layer, [x.transpose(order).settled() for x in tensors]).transpose(_inverse(order))


def _broadcast(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors, repeated to one shape. The first axis holds the batch, so nothing repeats along that."""
    shapes = [x.shape for x in tensors]
    if len({(len(shape), shape[:1]) for shape in shapes}) > 1 or any(
        len({*n, 1}) > 2 for n in zip(*shapes, strict=True)
    ):
        raise TimletError(f"it broadcasts between {' and '.join(map(shape_text, shapes))}")
    whole = [max(extents) for extents in zip(*shapes, strict=True)]
    return [_repeated(x, whole) for x in tensors]


def _repeated(x: Tensor, shape: Sequence[int]) -> Tensor:
    if list(x.shape) == list(shape):
        return x
    order = _best_order([x])
    view = x.transpose(order)
    for place, axis in enumerate(order):
        if view.shape[place] < shape[axis]:
            before, after = view.shape[:place], view.shape[place + 1 :]
            step = view.stored((prod(before), 1, prod(after))).then(L.Upsample((1, shape[axis])))
            view = Tensor.of(step).reshape((*before, shape[axis], *after))
    return view.transpose(_inverse(order))


def _best_order(tensors: Sequence[Tensor]) -> list[int]:
    """The axes as they are, or with the second moved last: whichever moves less."""

    def moves(order: list[int]) -> tuple[int, int]:
        views = [x.transpose(order) for x in tensors]
        return sum(not x.in_order for x in views), sum(x.sample_shape != x.step.shape for x in views)

    axes = list(range(tensors[0].rank))
    return min(axes, axes[:1] + axes[2:] + axes[1:2], key=moves)


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def rescale(x: Tensor, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> Tensor:
    """x * scale + offset, for constants that broadcast to x."""
    scale, offset = (_against(x, constant) for constant in (scale, offset))
    varying = [axis for axis in range(x.rank) if max(scale.shape[axis], offset.shape[axis]) > 1]
    if not varying:
        return x if scale.item() == 1 and offset.item() == 0 else x.each(L.Rescale(scale.item(), offset.item()))
    if len(varying) == 1:
        return x.along(varying[0], L.Rescale(_listed(scale), _listed(offset)))
    # Such as a mean image: each stored value is a channel of its own.
    order = np.argsort(x.positions(), axis=None)
    scale, offset = (c if c.size == 1 else np.broadcast_to(c, x.shape).ravel()[order] for c in (scale, offset))
    flat = x.step.reshaped((prod(x.shape),)).then(L.Rescale(_listed(scale), _listed(offset)))
    return Tensor(flat.reshaped(x.step.shape), x.shape, x.runs)


def clip(x: Tensor, low: float = -inf, high: float = inf) -> Tensor:
    if low >= high:
        return rescale(x, 0.0, high)
    if low > 0:
        return rescale(clip(rescale(x, offset=-low), 0, high - low), offset=low)
    if low == 0:
        return x.each(L.ReLU(high if high < _UNBOUNDED else None))
    if high <= 0:
        return rescale(clip(rescale(x, -1.0), -high, -low), -1.0)
    # The two signs go apart, so that a far limit costs small values none of their digits.
    return x if min(-low, high) >= _UNBOUNDED else add([clip(x, 0, high), clip(x, low, 0)])


def leaky_relu(x: Tensor, slope: ArrayLike) -> Tensor:
    slopes = np.unique(np.asarray(slope))
    if len(slopes) == 1 and 0 <= slopes[0] <= 1:
        return x.each(L.LeakyReLU(float(slopes[0])) if slopes[0] else L.ReLU())
    return add([clip(x, 0), rescale(clip(rescale(x, -1.0), 0), -np.asarray(slope))])


def learned_relu(x: Tensor, slope: Array) -> Tensor:
    y = leaky_relu(x, slope)
    y.step.notes.append("The slopes of PReLU are constants here, so training leaves them as they are.")
    return y


def hard_sigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return clip(rescale(x, slope, offset), 0, 1)


def silu(x: Tensor) -> Tensor:
    return multiply([x, x.each(L.Sigmoid())])


def selu(x: Tensor, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Tensor:
    return rescale(x.each(L.ELU(alpha)), scale)


def dropout(x: Tensor, rate: float) -> Tensor:
    return x.each(L.Dropout(rate)) if 0 < rate < 1 else x


def arithmetic(operator: str, a: Tensor | ArrayLike, b: Tensor | ArrayLike) -> Tensor:
    """One of + - * /, where at least one side is a tensor."""
    if isinstance(b, Tensor):
        if operator == "/":
            raise TimletError("it divides by a computed value")
        b = rescale(b, -1.0) if operator == "-" else b
        if isinstance(a, Tensor):
            return multiply([a, b]) if operator == "*" else add([a, b])
        return rescale(b, a) if operator == "*" else rescale(b, offset=a)
    assert isinstance(a, Tensor)
    constant = np.asarray(b, np.float64)
    if operator in "+-":
        return rescale(a, offset=constant if operator == "+" else -constant)
    if operator == "/" and not constant.all():
        raise TimletError("it divides by zero")
    return rescale(a, constant if operator == "*" else 1 / constant)


def _against(x: Tensor, constant: ArrayLike) -> Array:
    """The constant with x's rank, cut to one value along each axis on which it doesn't change."""
    values = np.array(constant, np.float64, ndmin=x.rank)
    if values.ndim > x.rank or any(n not in (1, extent) for n, extent in zip(values.shape, x.shape, strict=True)):
        raise TimletError(f"a constant of {shape_text(values.shape)} would enlarge its {shape_text(x.shape)} input")
    for axis in range(x.rank):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values


def _listed(values: Array) -> float | tuple[float, ...]:
    return values.item() if values.size == 1 else tuple(values.ravel().tolist())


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
        is_time_major = x.shape[0] > 1
        image = x.stored((rows, len(weights)) if is_time_major else None if x.rank <= 4 else (rows, 1, len(weights)))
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


def group_norm(x: Tensor, axis: int, groups: int, epsilon: float, arrays: Mapping[str, Array]) -> Tensor:
    return x.along(axis, group_norm_layer(groups, x.shape[axis], epsilon, arrays), arrays)


def group_norm_layer(groups: int, channels: int, epsilon: float, arrays: Mapping[str, Array]) -> Layer:
    settings: dict[str, Any] = {"epsilon": epsilon, "gamma": "gamma" in arrays, "beta": "beta" in arrays}
    return L.InstanceNorm(**settings) if groups == channels else L.GroupNorm(groups, **settings)


def across(x: Tensor, axes: Iterable[int], layer: Layer, arrays: Mapping[str, Array] | None = None) -> Tensor:
    """Apply a layer that takes these axes together for its channels."""
    axes = sorted({x.axis(axis) for axis in axes})
    axes = [axis for axis in axes if x.shape[axis] > 1] or axes[-1:]
    if len(axes) == 1:
        return x.along(axes[0], layer, arrays)
    order = [axis for axis in range(x.rank) if axis not in axes] + axes
    last = x.transpose(order)
    y = last.reshape((*last.shape[: -len(axes)], -1)).along(-1, layer, arrays)
    return y.reshape(last.shape).transpose(np.argsort(order).tolist())


def reduce(x: Tensor, layer: Layer, axes: Iterable[int], keep_axes: bool) -> Tensor:
    """Apply a global pool over these axes."""
    axes = sorted({x.axis(axis) for axis in axes})
    kept = [axis for axis in range(x.rank) if axis not in axes]
    pixels, channels = prod(x.shape[axis] for axis in axes), prod(x.shape[axis] for axis in kept)
    image = x.transpose(axes + kept)
    is_stored = image.in_order and len(image.step.shape) in (2, 3) and image.step.shape[-1] == channels
    step = (image.step if is_stored else image.stored((pixels, 1, channels))).then(layer)
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape) if keep_axes or axis in kept]
    return Tensor.of(step).reshape(shape)
