"""Attention in ONNX: the operator, and the products and the softmax that spell it out before opset 23."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any

import numpy as np

from timlet.errors import TimletError
from timlet.interop.building import attention, operations
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.onnx import converters
from timlet.interop.onnx.constants import PerBatch
from timlet.interop.onnx.converters import Call, Operator

_SHUT_OUT = -1e4  # a score that is lowered by so much gets no weight
_OTHER_MASK = "its mask is neither causal nor empty"


@dataclass(frozen=True)
class Scores(Tensor):
    """scale * queries @ keys.T, which has a shape, but no layer that makes it until its softmax meets the values."""

    queries: Tensor
    keys: Tensor
    scale: float = 1.0
    causal: bool = False
    is_softmax: bool = False


def matmul(c: Call) -> Tensor:
    if not isinstance(keys := c.inputs[1], Tensor):
        return converters.matmul(c)
    if isinstance(keys, Scores) or c.x.rank < 2 or c.x.move_axis(-1, -2).shape != keys.shape:
        raise TimletError("it multiplies two computed tensors, other than as self-attention does")
    c.axes([-2, -1])
    return Scores(c.x.step, (*c.x.shape[:-1], keys.shape[-1]), (), c.x, keys.move_axis(-1, -2))


def _scores(c: Call, is_softmax: bool, place: int = 0) -> Scores:
    if not isinstance(scores := c.inputs[place], Scores) or scores.is_softmax != is_softmax:
        raise TimletError("it uses attention's scores other than to scale them, mask them and weight the values")
    return scores


def _scaled(c: Call, power: int) -> Scores:
    place = int(power > 0 and isinstance(c.inputs[1], Scores))
    scores, factor = _scores(c, False, place), c.constant(1 - place)
    if factor.size > 1 or factor.ndim > scores.rank or factor.item() <= 0:
        raise TimletError("it scales attention's scores by other than one number above 0")
    if scores.causal and factor.item() ** power < 1e-2:
        raise TimletError("it scales attention's mask away")
    return replace(scores, scale=scores.scale * factor.item() ** power)


def _added(c: Call) -> Scores:
    place = int(isinstance(c.inputs[1], Scores))
    return _masked(_scores(c, False, place), _mask(c, 1 - place))


def _chosen(c: Call) -> Scores:
    """A masked fill, or the zeros that PyTorch gives a query with no key, which no causal mask leaves."""
    if isinstance(flags := c.inputs[0], Scores):
        if (scores := _scores(c, True, 2)) != flags:
            raise TimletError("it chooses between attention's weights")
        return scores
    place = 1 if isinstance(c.inputs[1], Scores) else 2
    scores, fill = _scores(c, False, place), _mask(c, 3 - place)
    if (fill > _SHUT_OUT).any():
        raise TimletError(_OTHER_MASK)
    return _masked(scores, _mask(c, 0) == (place == 1))


def _mask(c: Call, position: int) -> Array:
    if isinstance(mask := c.inputs[position], Tensor):
        raise TimletError("its attention mask is computed from the samples")
    return mask.values[0] if isinstance(mask, PerBatch) else c.constant(position)


def _masked(scores: Scores, mask: Array) -> Scores:
    """A mask is true where a query may see a key, or else is added to the scores."""
    seen, hidden = (mask, ~mask) if mask.dtype == bool else (mask == 0, mask <= _SHUT_OUT)
    if mask.ndim <= scores.rank and seen.all():
        return scores
    earlier = np.tri(scores.shape[-1], dtype=bool)
    if mask.ndim > scores.rank or mask.shape[-2:] != earlier.shape or not np.where(earlier, seen, hidden).all():
        raise TimletError(_OTHER_MASK)
    return replace(scores, causal=True)


def _softmax(c: Call) -> Scores:
    if c.x.axis(c["axis"]) != c.x.rank - 1:
        raise TimletError("attention's softmax is not over the keys")
    return replace(_scores(c, False), is_softmax=True)


def _weighted(c: Call) -> Tensor:
    if not isinstance(values := c.inputs[1], Tensor) or isinstance(values, Scores):
        raise TimletError("attention's values are not computed from the samples")
    return _attended(_scores(c, True), values)


def _attended(scores: Scores, values: Tensor) -> Tensor:
    return attention.attend(scores.queries, scores.keys, values, scores.scale, scores.causal)


def _on_scores(convert: Callable[[Call], Tensor], **settings: Any) -> Operator:
    return Operator(convert, batch_after=converters.stays, **settings)


# What an operator does where one of its inputs is `Scores`.
ON_SCORES = {
    "Mul": _on_scores(lambda c: _scaled(c, 1)),
    "Div": _on_scores(lambda c: _scaled(c, -1)),
    "Add": _on_scores(_added),
    "Where": _on_scores(_chosen, takes=("reals", "flags"), gives="reals"),
    "IsNaN": _on_scores(lambda c: _scores(c, True), gives="flags"),
    "Softmax": _on_scores(_softmax),
    "MatMul": _on_scores(_weighted),
    **dict.fromkeys(("Identity", "Cast"), _on_scores(lambda c: c.x)),
    "Dropout": _on_scores(lambda c: c.x, only={"training_mode": [0]}),
}


def operator(c: Call) -> Tensor:
    given = [x for x in c.inputs[:3] if isinstance(x, Tensor)]
    if len(given) < 3 or any(x is not None for x in c.inputs[4:]):
        raise TimletError("its keys or values are constants, or have a cache")
    if is_joined := c.x.rank == 3:  # the heads lie side by side
        counts = c["q_num_heads"], c["kv_num_heads"], c["kv_num_heads"]
        given = [x.reshape((*x.shape[:2], n, -1)).move_axis(2, 1) for x, n in zip(given, counts, strict=True)]
    queries, keys, values = given
    scale, shape = c.get("scale", default=1 / sqrt(queries.shape[-1])), (*queries.shape[:-1], keys.shape[-2])
    scores = Scores(queries.step, shape, (), queries, keys, scale, bool(c.get("is_causal")))
    y = _attended(_masked(scores, _mask(c, 3)) if len(c.inputs) > 3 and c.inputs[3] is not None else scores, values)
    return y.move_axis(1, 2).reshape((*c.x.shape[:2], -1)) if is_joined else y


def add(c: Call) -> Tensor:
    """A constant for each step and channel of a signal is a position embedding."""
    x, other = sorted(c.operands(), key=lambda operand: not isinstance(operand, Tensor))
    is_signal = x.rank == 3 and sorted(x.shape)[0] == 1 and x.step.shape[-1] == x.shape[-1] and x.in_order
    if is_signal and not isinstance(other, Tensor) and other.shape == x.shape and _varies_twice(other):
        return attention.add_positions(x, other)
    return operations.arithmetic("+", *c.operands())


def _varies_twice(constant: Array) -> bool:
    return sum(bool(np.ptp(constant, axis).any()) for axis in range(constant.ndim)) == 2
