"""What both int8 schemes ask about values and about a network."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from timlet.errors import TimletError
from timlet.kernels.runtime.buffers import blocks
from timlet.layers.base import CostLayer, Layer
from timlet.layers.integer.formats import Format
from timlet.network import Network
from timlet.network.editor import Array, Arrays
from timlet.network.graph import Node, head_nodes
from timlet.network.runner import Runner
from timlet.support import randomness
from timlet.support.names import some_of

Formats: TypeAlias = dict[str, Format]  # by input or layer

_SQUASHING = ("softmax", "log_softmax", "sigmoid")
_VALUES_IN_A_ROW = 4096  # as an activation takes them
_VALUES_AT_ONCE = 1 << 23


def energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def batches(samples: int, values_per_sample: int) -> list[slice]:
    """Slices of the samples that each hold a bounded number of values, or else one sample."""
    return blocks(samples, max(1, _VALUES_AT_ONCE // values_per_sample))


def some_places(size: int, count: int, round_: int = 0) -> Array:
    """A seeded choice of `count` indices below `size`, in order, or all of them if there are no more."""
    if size <= count:
        return np.arange(size)
    return np.sort(randomness.random_bits(count, 0, "calibration", round_) % np.uint64(size)).astype(np.intp)


def channel_ranges(values: Array) -> Array:
    """Each channel's least value, and its greatest."""
    low = high = values
    while low.ndim > 1:  # an axis at a time is far quicker than all at once
        low, high = low.min(0), high.max(0)
    return np.array([low, high], np.float64)


def channel_sums(values: Array) -> Array:
    while values.ndim > 1:
        values = values.sum(0, np.float64)
    return values


def are_bytes(x: Any) -> bool:
    """Whether the samples fill the range of 8-bit pixels, whatever their dtype."""
    are_whole = ((x[batch] == np.floor(x[batch])).all() for batch in batches(len(x), x[0].size))
    return bool(x.min() >= 0 and 240 <= x.max() <= 255 and x.ndim > 2 and all(are_whole))


def activation_of(layer: Layer, arrays: Arrays) -> Callable[[Array], Array]:
    """An elementwise layer as a function of any values, which it gives back flat. Outside its domain it gives 0."""
    run = Runner(layer, arrays)

    def activate(values: Array) -> Array:
        rows = np.resize(values, (-(-values.size // _VALUES_IN_A_ROW), _VALUES_IN_A_ROW, 1))
        with np.errstate(all="ignore"):
            return np.nan_to_num(run(rows).ravel()[: values.size], posinf=1e18, neginf=-1e18)

    return activate


def split_off_tails(network: Network) -> tuple[list[Node], list[Node]]:
    """The layers that the device runs, and the heads that follow in float."""
    tails = [node for node in head_nodes(network.nodes) if _stays_float(node, network)]
    names = {node.name for node in tails}
    return [node for node in network.nodes if node.name not in names], tails


def _stays_float(head: Node, network: Network) -> bool:
    """Whether a head that no layer reads only turns logits into floats for people, or only lends them its name."""
    is_named_view = head.spec.view and head.name in (network.settings.heads or ())
    return is_named_view or isinstance(head.layer, CostLayer) or head.layer.type in _SQUASHING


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
