"""Operations that join several tensors, or take one apart."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from math import prod

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.tensor import Tensor
from timlet.layers.base import Layer
from timlet.support.messages import shape_text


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
    """Those positions along the axis."""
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
    """With one shape. The first axis holds the batch, so nothing repeats along that."""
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
