"""A network's front: first layers, such as feature layers, that calibration or a .tflite file starts after."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from timlet import layers as L
from timlet.codec.samples import Input
from timlet.errors import TimletError
from timlet.layers import Layer
from timlet.network import Network, Scaling
from timlet.network.editor import Draft, arrays_of, scaling_of
from timlet.network.graph import leading_to
from timlet.support.messages import say, shape_text


def without_front(network: Network, ends_front: Callable[[Layer], bool]) -> Network:
    """The layers after the front. Each output of the front is an input of theirs, under the same name."""
    ends = [node.name for node in network.nodes if ends_front(node.layer)]
    if not ends:
        return network
    front, draft = leading_to(network.nodes, ends), Draft.after(network)
    if early := [head for head in network.heads if head in front]:
        raise TimletError(f"the output {early[0]} comes before any layer that could be converted")
    for node in network.nodes:
        if node.name not in front:
            draft.add(node.name, node.layer, node.sources, arrays_of(network, node))
    read = {source for name in draft.layers for source in draft.sources(name)} - draft.layers.keys()
    shapes = network.map_shapes()
    inputs = {name: network.inputs.get(name) or Input(shapes[name], scaling="none") for name in shapes if name in read}
    draft.settings = replace(draft.settings, input_shape=None, scaling="standardize", inputs=inputs)
    return draft.network()


def after_features(network: Network, runtime: str) -> Network:
    """What a runtime that has no feature layers can run. It takes the features, and a note says so."""
    body = without_front(network, lambda layer: isinstance(layer, L.FeatureLayer))
    if body is network:
        return network
    draft = Draft.of(body)
    for name in (name for name in body.inputs if name not in network.inputs):
        say(f"{runtime} has no feature layers, so the model takes the {shape_text(body.inputs[name].shape)} of {name}.")
        reader = draft.sole_reader(name)
        if reader and isinstance(rescale := draft.layers[reader], L.Rescale) and reader not in body.heads:
            scale, offset = np.broadcast_arrays(np.atleast_1d(rescale.scale), rescale.offset)
            if (scale > 0).all():  # as `with_front` made it of the input's scaling
                draft.set_scaling(name, Scaling(tuple((-offset / scale).tolist()), tuple((1 / scale).tolist())))
                draft.bypass(reader)
    return draft.network()


def with_front(body: Network, source: Network) -> Network:
    """The front of `source`, and then a `body` that was made from the rest of it."""
    given = [name for name in body.inputs if name not in source.inputs]
    if not given:
        return body
    draft, front = Draft.after(source), leading_to(source.nodes, given)
    draft.reserved |= body.map_shapes().keys()
    draft.settings = replace(draft.settings, frozen=body.settings.frozen)
    for node in source.nodes:
        if node.name in front:
            draft.add(node.name, node.layer, node.sources, arrays_of(source, node))
    now = {}
    for name, each in body.inputs.items():
        mean, std = scaling_of(each)
        if name not in front:
            draft.set_scaling(name, each.applied_scaling)
            continue
        mean_before, std_before = scaling_of(source.inputs[name]) if name in source.inputs else (0, 1)
        scale, offset = std_before / std, (mean_before - mean) / std
        if offset.any() or (scale != 1).any():
            rescale = L.Rescale(tuple(scale.tolist()), tuple(offset.tolist()))
            now[name] = draft.add(draft.unused_name(f"{name}_rescaled"), rescale, [name])
    for node in body.nodes:
        draft.add(node.name, node.layer, [now.get(name, name) for name in node.sources], arrays_of(body, node))
    return draft.network()
