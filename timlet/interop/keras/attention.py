"""Keras' MultiHeadAttention, where it attends from a signal to itself."""

from math import sqrt

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.attention import NOT_SELF_ATTENTION
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.keras.converters import Call, Converter

_INPUTS = ("query", "value", "key")


def _convert(c: Call) -> Tensor:
    given = [*c.operands, *(c.settings.get(name) for name in _INPUTS)]
    x, *others = (each for each in given if each is not None)
    if len(c.operands) > len(_INPUTS):
        raise TimletError("it is given a mask")
    if any(other != x for other in others):
        raise TimletError(NOT_SELF_ATTENTION)
    if x.rank != 3:
        raise TimletError("its input is not a signal of steps x channels")
    if c.weights["output/kernel"].shape[2:] != x.shape[2:]:
        raise TimletError("its output has other channels than its input")
    size = max(c["key_dim"], c.first_of("value_dim", default=0))

    def projections(slot: str) -> Array:
        """Features that only the keys or only the values have are zeros in the other, and stay so in training."""
        query, key, value = (_widened(c.weights[f"{name}/{slot}"], -1, size) for name in ("query", "key", "value"))
        return np.stack([query * sqrt(size / c["key_dim"]), key, value], -3)

    arrays = {"weights": projections("kernel"), "output_weights": _widened(c.weights["output/kernel"], 1, size)}
    if has_bias := "output/bias" in c.weights:
        arrays |= {"bias": projections("bias"), "output_bias": c.weights["output/bias"]}
    layer = L.Attention(c["num_heads"], bool(c.first_of("use_causal_mask")), size, has_bias)
    step = x.stored().then(layer, arrays=arrays)
    if c.first_of("dropout"):
        step.notes.append("The dropout of attention's weights is left out.")
    return Tensor.of(step)


def _widened(values: Array, axis: int, size: int) -> Array:
    pads = [(0, 0)] * values.ndim
    pads[axis] = 0, size - values.shape[axis]
    return np.pad(values, pads)


MULTI_HEAD_ATTENTION = Converter(
    _convert,
    {
        "attention_axes": [None, [1], [-2]],
        **{f"{kind}_mask": [None] for kind in ("attention", *_INPUTS)},
        "sliding_window": [None],
        "use_gate": [False],
        "return_attention_scores": [False],
    },
)
