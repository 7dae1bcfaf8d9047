"""The int8 scheme: values in a Q format, the format that suits them, and each float layer's int8 form."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from timlet import layers as L
from timlet.errors import TimletError
from timlet.layers import CostLayer, Layer
from timlet.layers.integer import int8, simulated
from timlet.layers.integer.base import MAX_DEC, Int8Layer
from timlet.network import Network
from timlet.network.editor import Array
from timlet.network.graph import Node

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "half_even": np.rint,
    "half_up": lambda values: np.floor(values + np.float64(0.5)),
    "toward_zero": np.trunc,
    "down": np.floor,
}
FINER_FORMATS = 5  # how many are tried beyond the one that saturates nothing

SIMULATED: dict[str, type[simulated.Simulated]] = {
    "conv2d": simulated.SimulatedConv2D,
    "depthwise_conv2d": simulated.SimulatedDepthwiseConv2D,
    "dense": simulated.SimulatedDense,
}
_INT8: dict[str, type[Int8Layer]] = {  # by the type of the float or simulated layer
    kind.stands_for.type: kind for kind in Layer._family.values() if hasattr(kind, "stands_for")
}
_INT8 |= {kind.type: _INT8[plain] for plain, kind in SIMULATED.items()}
ACTIVATIONS = (L.ReLU, L.LeakyReLU, L.Sigmoid, L.Tanh, L.HardSwish, L.ELU, L.GELU)


def to_steps(values: Array, dec: ArrayLike, rounding: str = "half_even") -> Array:
    """Whole numbers from -128 to 127, still as floats."""
    return ROUNDINGS[rounding](np.ldexp(values, dec)).clip(-128, 127)


def rounded(values: Array, dec: ArrayLike, rounding: str = "half_even") -> Array:
    return np.ldexp(to_steps(values, dec, rounding), np.negative(dec))


def widest_dec(peak: ArrayLike) -> Array:
    """The finest format whose range holds the peak. For 0, that is the finest of all."""
    finest = MAX_DEC // 2
    return np.where(peak, 7 - np.frexp(peak)[1], finest).clip(-finest, finest)


def least_error_decs(columns: Array) -> Array:
    """For each column, the format with the least squared error. Saturating a few values often pays for a finer step."""
    widest = widest_dec(np.abs(columns).max(0))
    errors = [np.square(rounded(columns, widest + n) - columns, dtype=np.float64).sum(0) for n in range(FINER_FORMATS)]
    return widest + np.argmin(errors, 0)


def energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def int8_type(node: Node) -> type[Int8Layer] | None:
    """None for a view, which serves as it is."""
    layer, kind = node.layer, type(node.layer)
    if node.spec.view:
        return None
    if kind in ACTIVATIONS and (kind is not L.ReLU or getattr(layer, "ceiling", None)):
        return int8.Int8Lookup
    if getattr(layer, "pad_value", 0):
        raise TimletError(f"the layer {node.name} has a pad_value, but int8 layers pad with 0")
    if found := _INT8.get(layer.type):
        return found
    raise TimletError(f"the layer {node.name} ({layer.type}) has no int8 form, so NNoM can't run it")


def rounding_of(node: Node) -> str | None:
    """How the int8 layer rounds its result. None where there is nothing to round."""
    kind = int8_type(node)
    return "half_even" if kind is int8.Int8Lookup else kind.rounding if kind else None


def split_off_tail(network: Network) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    """The layers that the device runs, and a last one that turns their logits into floats for people."""
    last = network.nodes[-1].layer
    end = len(network.nodes) - (isinstance(last, CostLayer) or type(last) in (L.Softmax, L.LogSoftmax, L.Sigmoid))
    return network.nodes[:end], network.nodes[end:]
