"""Even out the channels of each feature map, which share one format. The network's function stays as it is.

ReLU(s * x) = s * ReLU(x) for s > 0, so a channel can grow in one layer and shrink in the next with no other effect.
"""

from collections.abc import Mapping

import numpy as np

from timlet import layers as L
from timlet.codec.codec import Batch
from timlet.deploy.folding import can_rescale, fold_input_scaling, times_inputs, times_outputs
from timlet.deploy.values import are_bytes, channel_ranges
from timlet.network import Network, Scaling
from timlet.network.editor import Array, Draft, readers_of, scaling_of

_ROUNDS = 8  # along a chain, each pair's change upsets its neighbours a little
_UNEVEN_INPUT = 8  # how many times narrower than the widest an input's channel may be
_LEAST_SHARE = 2.0**-12  # of a range. A channel below that is all but dead, and its bias would explode


def equalise_weights(folded: Network) -> Network:
    """For weights with one format: each channel gets the same range going in and coming out (Nagel et al., 2019)."""
    draft = Draft.of(folded)
    weighted = [name for name in draft.layers if can_rescale(draft, name)]
    pairs = [(name, following) for name in weighted if (following := _next_weighted(draft, name))]
    for first, second in pairs * _ROUNDS:
        channels, weights = draft.arrays[first]["bias"].size, draft.arrays[second]["weights"]
        outgoing = np.abs(draft.arrays[first]["weights"]).reshape(-1, channels).max(0)
        incoming = np.abs(weights).reshape(-1, channels, weights.shape[-1]).max((0, 2))
        alive = (outgoing > outgoing.max() / 1024) & (incoming > incoming.max() / 1024)
        ratios = np.divide(incoming, outgoing, out=np.ones(channels), where=alive, dtype=np.float64)
        _rescale(draft, [first], [second], np.sqrt(ratios))
    return draft.network() if pairs else folded


def equalise_outputs(folded: Network, shares: Mapping[str, Array]) -> tuple[Network, dict[str, Array]]:
    """For weights with a scale for each filter: narrow channels grow toward their feature map's range.

    `shares` has the part of that range that each channel needs. No channel outgrows it, so none meets a ReLU's ceiling
    that didn't before. Also gives the factors, by layer.
    """
    draft, readers_by_name = Draft.of(folded), readers_of(folded)
    factors: dict[str, Array] = {}
    for members in _sharing_channels(draft):
        if any(name in draft.inputs or name in draft.heads or not readers_by_name[name] for name in members):
            continue
        writers = [name for name in members if not _passes_scale(draft.layers[name])]
        readers = {node.name for name in members for node in readers_by_name[name] if not _passes_scale(node.layer)}
        if not all(can_rescale(draft, name) for name in (*writers, *readers)):
            continue
        capped = [draft.sources(name)[0] for name in members if getattr(draft.layers[name], "ceiling", None)]
        if not all(name in shares and len(readers_by_name[name]) == 1 for name in capped):
            continue  # its range isn't the ReLU's
        needs = [shares[name] for name in members if name in shares]
        if len({len(each) for each in needs}) > 1:  # a sum of flattened maps
            continue
        need = np.max(needs, 0)
        grown = 1 / np.where(need > _LEAST_SHARE, need, 1)
        _rescale(draft, writers, sorted(readers), grown)
        factors |= dict.fromkeys(members, grown)
    return draft.network() if factors else folded, factors


def equalise_inputs(folded: Network, x: Batch) -> Network:
    """Scale an input anew where a channel would get only a few of its steps, as a table's column may."""
    for name, values in x.items():
        mean, std = scaling_of(folded.inputs[name])
        low, high = (channel_ranges(values) - mean) / std
        sizes = np.maximum(-low, high)
        varies = high > low
        is_uneven = varies.any() and sizes.max() > _UNEVEN_INPUT * sizes[varies].min()
        if is_uneven and not are_bytes(values, folded.inputs[name].encoding):
            even = std * np.where(varies, sizes, np.maximum(sizes, 1))
            folded = fold_input_scaling(folded, name, Scaling(tuple(mean), tuple(even)))
    return folded


def _rescale(draft: Draft, writers: list[str], readers: list[str], factors: Array) -> None:
    for arrays in map(draft.arrays.__getitem__, writers):
        arrays.update(weights=times_outputs(arrays["weights"], factors), bias=arrays["bias"] * factors)
    for arrays in map(draft.arrays.__getitem__, readers):
        arrays.update(weights=times_inputs(arrays["weights"], 1 / factors))


def _passes_scale(layer: L.Layer) -> bool:
    return layer.keeps_scale or layer.type in ("relu", "add")


def _sharing_channels(draft: Draft) -> list[list[str]]:
    """The sets of feature maps in which a channel must have one factor."""
    leader = {name: name for name in (*draft.inputs, *draft.layers)}
    members = {name: [name] for name in leader}
    for name, layer in draft.layers.items():
        for source in draft.sources(name) if _passes_scale(layer) else ():
            if (kept := leader[source]) != leader[name]:
                joining = members.pop(leader[name])
                members[kept] += joining
                leader |= dict.fromkeys(joining, kept)
    return list(members.values())


def _next_weighted(draft: Draft, name: str) -> str | None:
    """The layer with weights that alone reads this one, with nothing between that a channel's scale would upset."""
    reader = draft.sole_reader(name)
    while reader and draft.layers[reader].keeps_scale:
        reader = draft.sole_reader(reader)
    return reader if reader and can_rescale(draft, reader) else None
