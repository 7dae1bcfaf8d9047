"""Match the tensors of a converted network to the layers of the original.

Converters fuse and rename layers, and a faulty tensor looks like no layer. So matching goes by the graphs, in blocks:
a layer that mixes values, such as a convolution, with those after it that treat each value alone.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from timlet.deploy.comparison.explaining import relative_error
from timlet.deploy.comparison.steps import Step, path_to, steps_of
from timlet.layers.base import CostLayer
from timlet.layers.integer.affine.arithmetic import WithConstant
from timlet.layers.integer.affine.ends import DeviceCost
from timlet.network import Network
from timlet.network.editor import Array
from timlet.network.graph import Node

WEIGHTED, SOFTMAX = "weights", "softmax"

_KINDS = {
    **dict.fromkeys(("conv2d", "depthwise_conv2d", "dense"), WEIGHTED),
    **dict.fromkeys(("avg_pool", "global_avg_pool"), "mean"),
    **dict.fromkeys(("max_pool", "global_max_pool"), "max"),
    **dict.fromkeys(("softmax", "softmax_cost"), SOFTMAX),
}
_ENDS_OF_INT8 = ("affine_quantize", "affine_dequantize", "int8_input", "dequantize")
_ALIKE = 0.2  # the relative error up to which values alone show that two tensors are one


class Graph:
    """A network's steps, and their real values on some samples. `kinds` has the layers that start a block."""

    def __init__(self, network: Network, raw: Mapping[str, Array]) -> None:
        self.network, self.steps = network, steps_of(network)
        maps = network.feature_maps(raw)
        for node in network.nodes:
            if isinstance(node.layer, DeviceCost):  # the probabilities are there already, and it only scores
                del self.steps[node.name], self.steps[node.sources[0]]
        self.values = {f"{name}/raw": values.astype(np.float32) for name, values in raw.items()}
        self.values |= {name: step.real(maps[name]) for name, step in self.steps.items()}
        nodes = [node for node in network.nodes if node.name in self.steps]
        self.kinds = {node.name: kind for node in nodes if (kind := _kind_of(node, self.steps[node.name]))}
        self.readers = defaultdict(list)
        for step in self.steps.values():
            for source in step.sources:
                self.readers[source].append(step.name)
        self.outputs = [name for name in self.steps if not self.readers[name]]

    def size(self, name: str) -> int:
        return int(self.values[name][0].size)

    def block(self, name: str) -> list[str]:
        """This layer, and the chain of those that only change each of its values."""
        names = [name]
        while len(readers := self.readers[names[-1]]) == 1 and readers[0] not in self.kinds:
            if self.size(readers[0]) != self.size(name):
                break
            names += readers
        return names

    def reach(self, name: str, known: Collection[str]) -> tuple[set[str], bool]:
        """The known tensors that a layer's values come from, and whether no other block lies between."""
        path = path_to(self.steps[name], self.steps, known)
        sources = {source for step in path for source in step.sources} - {step.name for step in path}
        return sources, not any(step.name in self.kinds for step in path[:-1])


@dataclass(frozen=True)
class Pair:
    """A block of the original, from `first` to `layer`, and the converted network's `tensor` for its output."""

    first: str
    layer: str
    tensor: str
    kind: str


def match_blocks(original: Graph, converted: Graph, inputs: Mapping[str, str]) -> list[Pair]:
    """`inputs` has the original's name for each tensor that the converted network starts from."""
    layer_of, free, pairs = dict(inputs), dict(converted.kinds), []
    for name, kind in original.kinds.items():
        sources, is_direct = original.reach(name, set(layer_of.values()))
        layers, ranked = original.block(name), []
        for other in (other for other in free if converted.size(other) == original.size(name)):
            tensor, is_same_kind = converted.block(other)[-1], free[other] == kind
            distance = _distance(converted.values[tensor], original.values[layers[-1]])
            if not is_same_kind and distance > _ALIKE:
                continue
            its_sources, is_direct_too = converted.reach(other, layer_of)
            is_twin = is_same_kind and is_direct == is_direct_too
            if {layer_of.get(source) for source in its_sources} == sources and (is_twin or distance <= _ALIKE):
                ranked.append((not (is_twin and is_direct), other != name, distance, other, tensor))
        if ranked:
            *_, other, tensor = min(ranked)
            layer_of[tensor] = _last_fused(original, layers, converted.values[tensor])
            pairs.append(Pair(name, layer_of[tensor], tensor, kind))
            del free[other]
    return pairs


def _kind_of(node: Node, step: Step) -> str | None:
    layer = node.layer
    plain = getattr(layer, "stands_for", layer).type
    keeps_shape = prod(step.shape) == prod(step.image_shape)
    if plain == "depthwise_conv2d" and keeps_shape and step.arrays["weights"].size == step.shape[-1]:
        return None  # it is a factor for each channel
    if plain in _KINDS:
        return _KINDS[plain]
    treats_each_alone = step.is_activation or layer.scales_channels or layer.training_only or node.spec.view
    if treats_each_alone or isinstance(layer, WithConstant | CostLayer) or plain in ("zero_pad", *_ENDS_OF_INT8):
        return None
    return str(plain)


def _distance(found: Array, expected: Array) -> float:
    return relative_error(found.reshape(expected.shape), expected)


def _last_fused(original: Graph, layers: list[str], found: Array) -> str:
    """Where the converted block ends. A scaling after the activation may have gone into the next, and a cost away."""
    distances = {name: _distance(found, original.values[name]) for name in layers}
    activations = [place for place, name in enumerate(layers) if original.steps[name].is_activation]
    earlier = layers[activations[-1] : -1] if activations else layers[-2:-1] * (layers[-1] in original.outputs)
    is_better = (name for name in reversed(earlier) if distances[name] < min(_ALIKE, distances[layers[-1]] / 2))
    return next(is_better, layers[-1])
