"""Rewrites that ready a float network for int8. Each keeps its function, but for float32's rounding."""

from dataclasses import replace

import numpy as np

from timlet.layers import AvgPool, DepthwiseConv2D, Flatten, Reshape, ZeroPad
from timlet.layers.base import Shape
from timlet.layers.dense import Weighted
from timlet.network import Network, Scaling
from timlet.network.editor import Array, Draft, arrays_of, readers_of, scaling_of


def fold(network: Network) -> Network:
    """Simplify a network for inference.

    Dropout is taken out, and each batch norm or rescaling goes into the weights before it.

    One that can't go there becomes a 1x1 depthwise convolution. Every layer with weights gets a bias.
    """
    draft, readers, shapes = Draft.after(network), readers_of(network), network.map_shapes()
    now = {name: name for name in network.inputs}  # the layer that now gives each old one's output
    fixed = {name for name in now if len(readers[name]) > 1}  # outputs that must keep their values
    for node in network.nodes:
        layer, sources, arrays = node.layer, [now[source] for source in node.sources], arrays_of(network, node)
        if layer.training_only:
            now[node.name] = sources[0]
        elif layer.scales_channels:
            scale, offset = (np.full(node.spec.output[-1], v, np.float64) for v in layer.scale_and_offset(arrays))
            is_folded = sources[0] not in fixed and _fold_into(draft, sources[0], scale, offset)
            place = node.name, node.owner, node.spec.output, sources
            now[node.name] = sources[0] if is_folded else _add_scaling(draft, *place, scale, offset)
        elif isinstance(layer, AvgPool) and layer.count_padding and layer.keeps_scale:
            now[node.name] = _add_counting_pool(draft, layer, sources, shapes[node.sources[0]])
        elif layer.foldable and isinstance(layer, Weighted):
            weights = np.where(arrays["weights"] >= 0, 1.0, -1.0) if layer.binary else arrays["weights"]
            arrays = {"weights": weights, "bias": arrays.get("bias", np.zeros(node.spec.output[-1]))}
            now[node.name] = draft.add(node.name, replace(layer, bias=True, binary=False), sources, arrays)
        else:
            now[node.name] = draft.add(node.name, layer, sources, arrays)
        if len(readers[node.name]) > 1 or node.name in draft.heads:
            fixed.add(now[node.name])
        if node.name in draft.heads and now[node.name] != node.name:  # a view keeps the head's name
            draft.add(node.name, Reshape(node.spec.output), [now[node.name]])
    return draft.network()


def fold_input_scaling(network: Network, name: str, new: Scaling) -> Network:
    """Give an input a `new` scaling, if its first layer can take over the difference exactly.

    One that pads can't take over a new mean, since its zeros stand for the old one.
    """
    draft = Draft.of(network)
    first = draft.sole_reader(name)
    while first and isinstance(draft.layers[first], Flatten):
        first = draft.sole_reader(first)
    mean, std = scaling_of(draft.inputs[name])
    offset = (new.mean - mean) / std
    if not first or not can_rescale(draft, first):
        return network
    if offset.any() and any(getattr(draft.layers[first], "padding", ())):
        return network
    arrays = draft.arrays[first]
    shift = times_inputs(arrays["weights"], offset)
    arrays["bias"] = arrays["bias"] + shift.reshape(-1, arrays["bias"].size).sum(0)
    arrays["weights"] = times_inputs(arrays["weights"], new.std / std)
    draft.set_scaling(name, new)
    return draft.network()


def without_input_scaling(folded: Network, name: str) -> Network:
    """The network with an input's scaling in its layers: in the first one's weights, or else in a layer of its own."""
    mean, std = scaling_of(folded.inputs[name])
    if not mean.any() and (std == 1).all():
        return folded
    if (taken_over := fold_input_scaling(folded, name, Scaling())) is not folded:
        return taken_over
    draft, shape = Draft.after(folded), folded.inputs[name].shape
    draft.set_scaling(name, Scaling())
    scaled = _add_scaling(draft, draft.unused_name(f"{name}_scaling"), None, shape, [name], 1 / std, -mean / std)
    for node in folded.nodes:
        sources = [scaled if source == name else source for source in node.sources]
        draft.add(node.name, node.layer, sources, arrays_of(folded, node))
    return draft.network()


def times_inputs(weights: Array, factors: Array) -> Array:
    """The weights with a factor for each input channel, flattened or not."""
    return (weights.reshape(-1, len(factors), weights.shape[-1]) * factors[:, None]).reshape(weights.shape)


def times_outputs(weights: Array, factors: Array) -> Array:
    return (weights.reshape(-1, len(factors)) * factors).reshape(weights.shape)


def can_rescale(draft: Draft, name: str) -> bool:
    """Whether a layer's weights can take factors. Shared ones would have to be stored twice."""
    return draft.layers[name].foldable and len(draft.sharers(name)) == 1


def _fold_into(draft: Draft, name: str, scale: Array, offset: Array) -> bool:
    if name in draft.inputs and (scale > 0).all():
        mean, std = scaling_of(draft.inputs[name])
        draft.set_scaling(name, Scaling(tuple(mean - offset * std / scale), tuple(std / scale)))
    elif name in draft.layers and draft.layers[name].foldable:
        arrays = draft.arrays[name]
        arrays.update(weights=times_outputs(arrays["weights"], scale), bias=arrays["bias"] * scale + offset)
    else:
        return False
    return True


def _add_scaling(
    draft: Draft, name: str, owner: str | None, shape: Shape, sources: list[str], scale: Array, offset: Array
) -> str:
    layer = DepthwiseConv2D(1, weights_of=owner)
    arrays = {"weights": scale.reshape(1, 1, -1, 1), "bias": offset}
    if len(shape) in (2, 3):
        return draft.add(name, layer, sources, arrays)
    pixels = draft.add(draft.unused_name(f"{name}_pixels"), Reshape((-1, 1, len(scale))), sources)
    scaled = draft.add(draft.unused_name(f"{name}_scaled"), layer, [pixels], arrays)
    return draft.add(name, Reshape(shape), [scaled])


def _add_counting_pool(draft: Draft, pool: AvgPool, sources: list[str], x: Shape) -> str:
    """Padding that counts becomes a layer of its own. An overhang, which never counts, stays with the pool."""
    assert isinstance(pool.padding, tuple)
    if any(pool.padding):
        sources = [draft.add(draft.unused_name(f"{pool.name}_pad"), ZeroPad(pool.padding), sources)]
    overhang = np.subtract(pool.window(x).pads, pool.padding)
    return draft.add(str(pool.name), AvgPool(pool.size, pool.stride, tuple(overhang)), sources)
