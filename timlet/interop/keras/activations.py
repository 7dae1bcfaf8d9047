"""Keras's activation functions, by name."""

from collections.abc import Callable
from math import inf

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import features, pointwise
from timlet.interop.building.tensor import Tensor
from timlet.interop.keras.call import Call

# The same functions serve as layers and as operations, whose settings they then read.
ACTIVATIONS: dict[str, Callable[[Call], Tensor]] = {
    "linear": lambda c: c.x,
    "relu": lambda c: _relu(c),
    "relu6": lambda c: pointwise.clip(c.x, 0, 6),
    "leaky_relu": lambda c: pointwise.leaky_relu(c.x, c.first_of("negative_slope", "alpha", default=0.2)),
    "elu": lambda c: c.x.each(L.ELU(c.first_of("alpha", default=1.0))),
    "selu": lambda c: pointwise.selu(c.x),
    "gelu": lambda c: c.x.each(L.GELU(approximate=c.first_of("approximate", default=False))),
    "sigmoid": lambda c: c.x.each(L.Sigmoid()),
    "tanh": lambda c: c.x.each(L.Tanh()),
    "hard_tanh": lambda c: pointwise.clip(c.x, -1, 1),
    "hard_sigmoid": lambda c: pointwise.hard_sigmoid(c.x, 1 / 6 if c.version >= 3 else 0.2),
    "softmax": lambda c: features.across(c.x, c.axes(), L.Softmax()),
    "log_softmax": lambda c: features.across(c.x, c.axes(), L.LogSoftmax()),
    **dict.fromkeys(("silu", "swish"), lambda c: pointwise.silu(c.x)),
    **dict.fromkeys(("hard_silu", "hard_swish"), lambda c: c.x.each(L.HardSwish())),
}
ACTIVATIONS["softmax_v2"] = ACTIVATIONS["softmax"]  # how Keras 2 saves tf.nn.softmax


def _relu(c: Call) -> Tensor:
    if c.first_of("threshold"):
        raise TimletError(f"its threshold is {c['threshold']}")
    ceiling, slope = c.first_of("max_value", default=inf), c.first_of("negative_slope")
    if slope:
        return pointwise.clip(pointwise.leaky_relu(c.x, slope), high=ceiling)
    return pointwise.clip(c.x, 0, ceiling)
