"""Fit a checkpoint's network to the data that it is fine-tuned on: another image size, or other classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from timlet import io
from timlet import layers as L
from timlet.codec.dataset import Dataset, Split
from timlet.codec.encoding import Encodable
from timlet.codec.targets.classes import Choice, YesOrNo
from timlet.codec.targets.masks import Masks
from timlet.errors import TimletError, at
from timlet.network import Network
from timlet.network.graph import Node, connect
from timlet.support.arrays import chunks
from timlet.support.messages import option, say, shape_text
from timlet.support.names import name_of_number, positions_in, some_of

_MOST_CLASSES = 1 << 16


def with_size(network: Network, size: Sequence[int]) -> Network:
    """An untrained copy for images or signals of this size. A pooling that took a whole feature map still does."""
    if len(network.inputs) > 1 or len(size) != len(network.input_shape) - 1:
        shapes = " and ".join(shape_text(each.shape) for each in network.inputs.values())
        raise TimletError(
            f"{option('input_size')} is one input's shape less its channels, but the network takes {shapes}"
        )
    (name, given), shape = *network.inputs.items(), (*size, network.input_shape[-1])
    inputs, before, layers = {name: replace(given, shape=shape)}, network.map_shapes(), _layers_of(network)
    with at(f"for an input of {shape_text(shape)}"):
        for number, (node, layer) in enumerate(zip(network.nodes, layers, strict=True)):
            is_pooling = isinstance(layer, L.MaxPool | L.AvgPool) and number > 0
            if is_pooling and set(node.spec.output[:-1]) == {1} and layer.size == before[node.sources[0]][:-1]:  # type: ignore[attr-defined]
                whole = next(n for n in connect(layers[:number], inputs, ()) if n.name == node.sources[0]).spec.output
                layers[number] = replace(layer, size=whole[:-1], stride=whole[:-1])  # type: ignore[call-arg]
        return Network(layers, **vars(network.settings.with_codec(replace(network.codec, inputs=inputs))))


def size_of_arrays(network: Network, data: Dataset) -> tuple[int, ...] | None:
    """That of the data's samples, if the network's is another. Image files are resized instead."""
    if len(network.inputs) > 1 or not data.train or isinstance(data.train.x, Encodable | dict):
        return None
    ours, stored = network.input_shape, data.train.x.shape[1:]
    if np.prod(stored) == np.prod(ours):
        return None
    theirs = (*stored, 1) if len(stored) == len(ours) - 1 else data.input_shape
    is_alike = len(ours) == len(theirs) > 1 and ours[-1] == theirs[-1]
    return theirs[:-1] if is_alike else None


def with_classes_of(network: Network, data: Dataset, start: io.Snapshot) -> tuple[Network, io.Snapshot]:
    """Where the data has other classes, a copy with a new last layer, and the start without the old one."""
    weighted = [node for node in network.nodes if "weights" in node.spec.parameters]
    target = network.codec.head.target if len(network.heads) == 1 else None
    if len(weighted) < 2 or not isinstance(target, Choice) or not data.train:
        return network, start
    masks = data.train.y.fitted(network.codec.input, target) if isinstance(data.train.y, Masks) else None
    if masks and masks.suits(target):
        return network, start
    names = masks.labels(target) if masks else _classes_in(data.train, data.classes, target)
    known = target.values or target.classes
    if isinstance(target, YesOrNo) and known:
        known = target.no_and_yes
    has_names = bool(data.classes or target.values)
    is_known = (positions_in(known, names) >= 0).all() if known else False
    if is_known or len(names) < 2 or (len(names) == target.count and not (known and has_names)):
        return network, start

    last, outputs = weighted[-1], 1 if isinstance(target, YesOrNo) and len(names) == 2 else len(names)
    layers, first = _layers_of(network), network.nodes.index(last)
    layers[first:] = [_resized(layer, last, outputs) for layer in layers[first:]]
    blank = replace(target, classes=(), values=())
    settings = network.settings.with_codec(network.codec.with_targets(dict.fromkeys(network.heads, blank)))
    say(f"The data has {len(names):,} other classes ({some_of(names)}), so the last layer, {last.name}, is replaced.")
    records = {name: record for name, record in start.records.items() if name.rpartition("/")[0] != last.name}
    kept = start.records if outputs != last.spec.output[-1] else records  # then the note gives the shapes as the cause
    return Network(layers, **vars(settings)), replace(start, records=kept)


def _layers_of(network: Network) -> list[L.Layer]:
    return [replace(node.layer, name=node.name, inputs=tuple(node.sources)) for node in network.nodes]


def _classes_in(train: Split, named: tuple[str, ...] | None, target: Choice) -> tuple[str, ...]:
    """The classes that the labels choose among. Nothing if they are not plainly classes."""
    y = train.y
    if named or y is None or isinstance(y, dict):
        return named or ()
    pixels = int(np.prod(target.shape[:-1]))
    if (values := int(np.prod(y.shape[1:]))) != pixels:  # one-hot
        return tuple(map(str, range(y.shape[-1]))) if values == pixels * y.shape[-1] else ()
    found = np.empty(0, y.dtype)
    for _, chunk in chunks(y):
        found = np.union1d(found, chunk[chunk != target.ignored])
        if len(found) > _MOST_CLASSES or (found % 1).any():
            return ()
    return tuple(map(name_of_number, found))


def _resized(layer: L.Layer, last: Node, outputs: int) -> L.Layer:
    """The last layer with weights, or one after it, for so many outputs."""
    if layer.name == last.name:
        return replace(layer, **{"units" if isinstance(layer, L.Dense) else "filters": outputs})  # type: ignore[arg-type]
    if isinstance(layer, L.Reshape) and layer.shape[-1] == last.spec.output[-1]:
        return replace(layer, shape=(*layer.shape[:-1], outputs))
    if isinstance(layer, L.SoftmaxCost):
        return replace(layer, class_weights="balanced" if layer.class_weights == "balanced" else None)
    if isinstance(layer, L.SigmoidCost):
        kind = L.SoftmaxCost if outputs > 1 else L.SigmoidCost
        return kind(name=layer.name, inputs=layer.inputs, weight=layer.weight)
    return layer
