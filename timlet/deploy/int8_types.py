"""Which int8 layer stands for which float layer."""

from timlet import layers as L
from timlet.errors import TimletError
from timlet.layers import CostLayer, Layer
from timlet.layers.integer import int8, int8_weighted, simulated
from timlet.layers.integer.base import Int8Layer
from timlet.network import Network
from timlet.network.graph import Node

SIMULATED: dict[type[Layer], type[simulated.Simulated]] = {
    L.Conv2D: simulated.SimulatedConv2D,
    L.DepthwiseConv2D: simulated.SimulatedDepthwiseConv2D,
    L.Dense: simulated.SimulatedDense,
}
INT8: dict[type[Layer], type[Int8Layer]] = {
    L.Conv2D: int8_weighted.Int8Conv2D,
    L.DepthwiseConv2D: int8_weighted.Int8DepthwiseConv2D,
    L.Dense: int8_weighted.Int8Dense,
    L.ReLU: int8.Int8ReLU,
    L.Add: int8.Int8Add,
    L.Multiply: int8.Int8Multiply,
    L.Concat: int8.Int8Concat,
    L.MaxPool: int8.Int8MaxPool,
    L.GlobalMaxPool: int8.Int8GlobalMaxPool,
    L.AvgPool: int8.Int8AvgPool,
    L.GlobalAvgPool: int8.Int8GlobalAvgPool,
    L.ZeroPad: int8.Int8ZeroPad,
    L.Upsample: int8.Int8Upsample,
    L.Permute: int8.Int8Permute,
    L.Slice: int8.Int8Slice,
}
ACTIVATIONS = (L.ReLU, L.LeakyReLU, L.Sigmoid, L.Tanh, L.HardSwish, L.ELU, L.GELU)
_FLOAT_OF_SIMULATED = {kind: float_kind for float_kind, kind in SIMULATED.items()}


def int8_type(node: Node) -> type[Int8Layer] | None:
    """None for a view, which serves as it is."""
    layer, kind = node.layer, type(node.layer)
    if node.spec.view:
        return None
    if kind in ACTIVATIONS and (kind is not L.ReLU or getattr(layer, "ceiling", None)):
        return int8.Int8Lookup
    if getattr(layer, "pad_value", 0):
        raise TimletError(f"the layer {node.name} has a pad_value, but int8 layers pad with 0")
    if found := INT8.get(_FLOAT_OF_SIMULATED.get(kind, kind)):  # type: ignore[arg-type]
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
