"""Rewrites that ready a float network for int8. Each keeps its function, but for float32's rounding."""

from dataclasses import replace

import numpy as np

from timlet.layers import AvgPool, BatchNorm, Conv2D, Dense, DepthwiseConv2D, Dropout, Rescale, Reshape, ZeroPad
from timlet.layers.base import Shape
from timlet.layers.weighted import Weighted
from timlet.network import Network, Scaling
from timlet.network.editor import Array, Arrays, Draft, arrays_of, readers_of, scaling_of, unused_name
from timlet.network.graph import INPUT, Node

WEIGHTED = (Conv2D, DepthwiseConv2D, Dense)
_KEEP_SCALE = {
    *("relu", "leaky_relu", "flatten", "zero_pad", "upsample"),
    *("max_pool", "avg_pool", "global_max_pool", "global_avg_pool"),
}
_ROUNDS = 8  # along a chain, each pair's change upsets its neighbours a little


def fold(network: Network) -> Network:
    """Each batch norm or rescaling goes into the weights before it, or else becomes a 1x1 depthwise convolution.

    Every layer with weights gets a bias.
    """
    draft, readers, shapes = Draft.after(network), readers_of(network), network.map_shapes()
    now = {INPUT: INPUT}  # the layer that now gives each old one's output
    shared = {INPUT} if len(readers[INPUT]) > 1 else set()
    for node in network.nodes:
        layer, sources, arrays = node.layer, [now[source] for source in node.sources], arrays_of(network, node)
        if type(layer) is Dropout:
            now[node.name] = sources[0]
        elif type(layer) in (BatchNorm, Rescale):
            scale, offset = _affine(node, arrays)
            is_folded = sources[0] not in shared and _fold_into(draft, sources[0], scale, offset)
            now[node.name] = sources[0] if is_folded else _add_scaling(draft, network, node, sources, scale, offset)
        elif type(layer) is AvgPool and layer.count_padding:
            now[node.name] = _add_counting_pool(draft, network, layer, sources, shapes[node.sources[0]])
        elif isinstance(layer, Weighted) and type(layer) in WEIGHTED:
            weights = np.where(arrays["weights"] >= 0, 1.0, -1.0) if layer.binary else arrays["weights"]
            arrays = {"weights": weights, "bias": arrays.get("bias", np.zeros(node.spec.output[-1]))}
            now[node.name] = draft.add(node.name, replace(layer, bias=True, binary=False), sources, arrays)
        else:
            now[node.name] = draft.add(node.name, layer, sources, arrays)
        if len(readers[node.name]) > 1:
            shared.add(now[node.name])
    return draft.network()


def fold_byte_scaling(network: Network) -> Network:
    """Make the input `byte - 128` at dec 7, which loses nothing, if the first layer can take over the scaling exactly.

    It can unless it pads, since its zeros stand for the old mean.
    """
    draft, name = Draft.of(network), INPUT
    while len(readers := draft.readers(name)) == 1 and draft.layers[readers[0]].type == "flatten":
        name = readers[0]
    if (
        len(readers) > 1
        or type(layer := draft.layers[readers[0]]) not in WEIGHTED
        or any(getattr(layer, "padding", ()))
    ):
        return network
    (mean, std), arrays = scaling_of(draft.settings), draft.arrays[readers[0]]
    shift = times_inputs(arrays["weights"], (128 - mean) / std)
    by_filter = (-1, arrays["bias"].size)
    arrays["bias"] = arrays["bias"] + shift.reshape(by_filter).sum(0)
    arrays["weights"] = times_inputs(arrays["weights"], 128 / std)
    draft.settings = replace(draft.settings, scaling=Scaling(128, 128))
    return draft.network()


def times_inputs(weights: Array, factors: Array) -> Array:
    """The weights with a factor for each input channel, flattened or not."""
    return (weights.reshape(-1, len(factors), weights.shape[-1]) * factors[:, None]).reshape(weights.shape)


def times_outputs(weights: Array, factors: Array) -> Array:
    return (weights.reshape(-1, len(factors)) * factors).reshape(weights.shape)


def _affine(node: Node, arrays: Arrays) -> tuple[Array, Array]:
    layer, ones = node.layer, np.ones(node.spec.output[-1])
    if isinstance(layer, Rescale):
        return ones * layer.scale, ones * layer.offset
    assert isinstance(layer, BatchNorm)
    scale = arrays.get("gamma", ones) / np.sqrt(ones * arrays["variance"] + layer.epsilon)
    return scale, arrays.get("beta", 0) - arrays["mean"] * scale


def _fold_into(draft: Draft, name: str, scale: Array, offset: Array) -> bool:
    if name == INPUT and (scale > 0).all():
        mean, std = scaling_of(draft.settings)
        scaling = Scaling(tuple(mean - offset * std / scale), tuple(std / scale))
        draft.settings = replace(draft.settings, scaling=scaling)
    elif type(draft.layers.get(name)) in WEIGHTED:
        arrays = draft.arrays[name]
        arrays.update(weights=times_outputs(arrays["weights"], scale), bias=arrays["bias"] * scale + offset)
    else:
        return False
    return True


def _add_scaling(draft: Draft, network: Network, node: Node, sources: list[str], scale: Array, offset: Array) -> str:
    arrays = {"weights": scale.reshape(1, 1, -1, 1), "bias": offset}
    if len(node.spec.output) in (2, 3):
        return draft.add(node.name, DepthwiseConv2D(1), sources, arrays)
    pixels = draft.add(unused_name(f"{node.name}_pixels", network), Reshape((-1, 1, len(scale))), sources)
    scaled = draft.add(unused_name(f"{node.name}_scaled", network), DepthwiseConv2D(1), [pixels], arrays)
    return draft.add(node.name, Reshape(node.spec.output), [scaled])


def _add_counting_pool(draft: Draft, network: Network, pool: AvgPool, sources: list[str], x: Shape) -> str:
    """Padding that counts becomes a layer of its own. An overhang, which never counts, stays with the pool."""
    assert isinstance(pool.padding, tuple)
    if any(pool.padding):
        sources = [draft.add(unused_name(f"{pool.name}_pad", network), ZeroPad(pool.padding), sources)]
    overhang = np.subtract(pool.window(x).pads, pool.padding)
    return draft.add(str(pool.name), AvgPool(pool.size, pool.stride, tuple(overhang)), sources)


def equalise(folded: Network) -> Network:
    """Even out the ranges of each layer's channels, which share one format (Nagel et al., 2019).

    ReLU(s * x) = s * ReLU(x) for s > 0, so a channel can grow in one layer and shrink in the next with no other effect.
    """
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
