"""Even out the ranges of a layer's channels, which share one format (Nagel et al., 2019).

ReLU(s * x) = s * ReLU(x) for s > 0, so a channel can grow in one layer and shrink in the next with no other effect.
"""

import numpy as np

from timlet.deploy.folding import WEIGHTED, times_inputs, times_outputs
from timlet.network import Network
from timlet.network.editor import Array, Draft

_KEEP_SCALE = {
    *("relu", "leaky_relu", "flatten", "zero_pad", "upsample"),
    *("max_pool", "avg_pool", "global_max_pool", "global_avg_pool"),
}
_ROUNDS = 8  # along a chain, each pair's change upsets its neighbours a little


def equalise(folded: Network) -> Network:
    draft = Draft.of(folded)
    weighted = [name for name, layer in draft.layers.items() if type(layer) in WEIGHTED]
    pairs = [(name, following) for name in weighted if (following := _next_weighted(draft, name))]
    for first, second in [(draft.arrays[a], draft.arrays[b]) for a, b in pairs] * _ROUNDS:
        channels = first["bias"].size
        outgoing = np.abs(first["weights"]).reshape(-1, channels).max(0)
        incoming = np.abs(second["weights"]).reshape(-1, channels, second["weights"].shape[-1]).max((0, 2))
        factors = _factors(outgoing, incoming)
        first.update(weights=times_outputs(first["weights"], factors), bias=first["bias"] * factors)
        second.update(weights=times_inputs(second["weights"], 1 / factors))
    return draft.network() if pairs else folded


def _factors(outgoing: Array, incoming: Array) -> Array:
    """They make the two ranges equal. A channel that is all but dead is left alone, or its bias would explode."""
    alive = (outgoing > outgoing.max() / 1024) & (incoming > incoming.max() / 1024)
    return np.sqrt(np.divide(incoming, outgoing, out=np.ones(len(alive)), where=alive, dtype=np.float64))


def _next_weighted(draft: Draft, name: str) -> str | None:
    """The layer with weights that alone reads this one, with nothing between that a channel's scale would upset."""
    while len(readers := draft.readers(name)) == 1:
        name, layer = readers[0], draft.layers[readers[0]]
        if type(layer) in WEIGHTED:
            return name
        if layer.type not in _KEEP_SCALE or getattr(layer, "ceiling", None):
            break
    return None
