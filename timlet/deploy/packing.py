"""Store a binary network's weights at one bit each, and run it with XOR and popcount."""

from itertools import pairwise

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.layers.dense import Weighted
from timlet.layers.integer.base import recast
from timlet.layers.integer.packed import (
    PackBits,
    Packed,
    PackedConv2D,
    PackedDense,
    PackedDepthwiseConv2D,
    pack_weights,
)
from timlet.network import Network
from timlet.network.editor import Array, Draft
from timlet.network.graph import INPUT
from timlet.network.manifest import NetworkSettings

PACKED: dict[str, type[Packed]] = {
    "conv2d": PackedConv2D,
    "depthwise_conv2d": PackedDepthwiseConv2D,
    "dense": PackedDense,
}
_FAR = np.float32(1e30)  # beyond any sum, and no batch norm overflows there


def is_binary(network: Network) -> bool:
    return any(_has_binary_weights(node.layer) for node in network.nodes)


def pack(network: Network) -> Network:
    """Pack a binary network's weights and signs into bits.

    It computes the same function, ties included. A sign that only binary layers read is packed, with its batch norm.
    """
    if not is_binary(network):
        raise TimletError("the network has no layer with binary = true, so there is nothing to pack")
    draft, shapes = Draft.of(network), network.map_shapes()
    for node in network.nodes:
        if node.layer.training_only and node.name not in draft.heads:
            draft.bypass(node.name)
    input_bits: dict[str, int] = {}
    for name in [name for name, layer in draft.layers.items() if layer.type == "binarize"]:
        readers = _readers_past_flatten(draft, name)
        if all(_takes_bits(draft.layers.get(reader)) for reader in readers):
            _fold_sign(draft, name, shapes[name][-1])
            input_bits |= dict.fromkeys(readers, shapes[name][-1])
    for name, layer in draft.layers.items():
        if _has_binary_weights(layer):
            draft.layers[name] = recast(layer, PACKED[layer.type], input_bits=input_bits.get(name))
            draft.arrays[name]["weights"] = pack_weights(draft.arrays[name]["weights"])
    return draft.network()


def _has_binary_weights(layer: L.Layer | None) -> bool:
    return isinstance(layer, Weighted) and layer.binary and layer.type in PACKED


def _takes_bits(layer: L.Layer | None) -> bool:
    return _has_binary_weights(layer) and not isinstance(layer, L.DepthwiseConv2D)


def _readers_past_flatten(draft: Draft, name: str) -> list[str]:
    """The layers that read these values. An output of the network counts as a reader with no name."""
    found = [""] if name in draft.heads or not draft.readers(name) else []
    for reader in draft.readers(name):
        found += _readers_past_flatten(draft, reader) if isinstance(draft.layers[reader], L.Flatten) else [reader]
    return found


def _fold_sign(draft: Draft, name: str, channels: int) -> None:
    """Put one comparison in the place of a sign and of the scalings before it."""
    chain = [name]
    while (source := draft.sources(chain[0])[0]) in draft.layers:
        if not (draft.layers[source].scales_channels and draft.sole_reader(source)):
            break
        chain.insert(0, source)
    rule = Draft(NetworkSettings((channels,), scaling="none"))
    for before, link in pairwise([INPUT, *chain]):
        rule.add(link, draft.layers[link], [before], draft.arrays[link])
    thresholds, mask = _thresholds(rule.network())
    for link in chain[:-1]:
        draft.bypass(link)
    draft.add(name, PackBits(), draft.sources(name), {"threshold": thresholds, "mask": mask * np.uint32(0xFFFFFFFF)})


def _thresholds(rule: Network) -> tuple[Array, Array]:
    """For each channel, the last float32 before the sign flips, and whether it is +1 above that.

    A formula would round differently from the layers, and sums of signs do hit ties. So this bisects with the layers
    themselves, over the floats in their order.
    """

    def is_plus(ranks: Array) -> Array:
        return rule.predict(_float_at(ranks)[None])[0] > 0

    high = np.full(rule.input_shape, _FAR.view(np.int32), np.int64)
    low, above = -high, is_plus(high)
    while (high - low > 1).any():
        middle = (low + high) // 2
        flipped = is_plus(middle) == above
        low, high = np.where(flipped, low, middle), np.where(flipped, middle, high)
    thresholds = _float_at(low)
    return np.where(np.abs(thresholds) < np.finfo(np.float32).tiny, 0, thresholds), above  # denormals count as 0


def _float_at(ranks: Array) -> Array:
    return np.abs(ranks).astype(np.int32).view(np.float32) * np.sign(ranks).astype(np.float32)
