"""Operations on each value by itself."""

from math import inf, prod

import numpy as np
from numpy.typing import ArrayLike

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.joins import add, multiply
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.support.messages import shape_text

_UNBOUNDED = 3e38  # exporters write float32's largest value for "no limit"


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
