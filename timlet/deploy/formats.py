"""The int8 scheme: values in a Q format, the format that suits them, and each float layer's int8 form."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from timlet import layers as L
from timlet.errors import TimletError
from timlet.layers import Layer
from timlet.layers.base import Shape, Spec, is_recorded
from timlet.layers.integer import int8, simulated
from timlet.layers.integer.base import MAX_DEC, Int8Layer
from timlet.network import Network
from timlet.network.editor import Array, Arrays, runner
from timlet.network.graph import Node, head_nodes
from timlet.support.names import some_of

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
    kind.stands_for.type: kind
    for kind in Layer._family.values()
    if issubclass(kind, Int8Layer) and hasattr(kind, "stands_for")
}
_INT8 |= {kind.type: _INT8[plain] for plain, kind in SIMULATED.items()}
_SQUASHING = ("softmax", "log_softmax", "sigmoid")
_VALUES_IN_A_ROW = 4096  # as an activation takes them


def to_steps(values: Array, dec: ArrayLike, rounding: str = "half_even") -> Array:
    """The values in a format's steps: whole numbers from -128 to 127, still as floats."""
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
    """The int8 form of a float or simulated layer. None for a view, which serves as it is."""
    layer, spec = node.layer, node.spec
    if spec.view:
        return None
    if layer.elementwise and (layer.type not in _INT8 or getattr(layer, "ceiling", None)):
        on_one_channel = layer.declare((1,))
        if _array_shapes(spec) != _array_shapes(on_one_channel):
            raise TimletError(f"the layer {node.name} ({layer.type}) has arrays by channel, so it is no one table")
        return int8.Int8Lookup
    if getattr(layer, "pad_value", 0):
        raise TimletError(f"the layer {node.name} has a pad_value, but int8 layers pad with 0")
    if found := _INT8.get(layer.type):
        return found
    hint = "" if is_recorded(layer.forward) else ". If it is an activation, give its class `elementwise = True`"
    raise TimletError(f"the layer {node.name} ({layer.type}) has no int8 form, so NNoM can't run it{hint}")


def _array_shapes(spec: Spec) -> list[Shape]:
    return [array.shape for array in (*spec.parameters.values(), *spec.statistics.values())]


def activation_of(layer: Layer, arrays: Arrays) -> Callable[[Array], Array]:
    """An elementwise layer as a function of any values, which it gives back flat. Outside its domain it gives 0."""
    run = runner(layer, arrays)

    def activate(values: Array) -> Array:
        rows = np.resize(values, (-(-values.size // _VALUES_IN_A_ROW), _VALUES_IN_A_ROW, 1))
        with np.errstate(all="ignore"):
            return np.nan_to_num(run(rows).ravel()[: values.size], posinf=1e18, neginf=-1e18)

    return activate


def rounding_of(node: Node) -> str | None:
    """How the int8 layer rounds its result. None where there is nothing to round."""
    kind = int8_type(node)
    return "half_even" if kind is int8.Int8Lookup else kind.rounding if kind else None


def split_off_tails(network: Network) -> tuple[list[Node], list[Node]]:
    """The layers that the device runs, and the heads that follow in float."""
    tails = [node for node in head_nodes(network.nodes) if _stays_float(node, network)]
    names = {node.name for node in tails}
    return [node for node in network.nodes if node.name not in names], tails


def _stays_float(head: Node, network: Network) -> bool:
    """Whether a head that no layer reads only turns logits into floats for people, or only lends them its name."""
    is_named_view = head.spec.view and head.name in (network.settings.heads or ())
    return is_named_view or isinstance(head.layer, L.CostLayer) or head.layer.type in _SQUASHING


def device_outputs(network: Network) -> list[str]:
    """The layers whose integers the device gives."""
    body, tails = split_off_tails(network)
    return list(dict.fromkeys(node.sources[0] for node in tails)) or [body[-1].name]


def check_has_one_of_each(network: Network, what: str) -> None:
    """Refuse several inputs or heads, for which `what` has no room."""
    for noun, names in (("inputs", network.inputs), ("heads", network.heads)):
        if len(names) > 1:
            raise TimletError(
                f"{what} is for one input and one head, but this network has the {noun} {some_of(list(names))}"
            )
