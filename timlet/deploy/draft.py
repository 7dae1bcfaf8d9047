"""A network that is being rewritten, and a way to run one layer by itself."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.layers import Add, Concat, Layer, Multiply
from timlet.layers.base import Shape
from timlet.network import Network
from timlet.network.graph import INPUT, Node
from timlet.network.manifest import NetworkSettings

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]  # one layer's, by slot


@dataclass
class Draft:
    """Layers by name, in order of execution, each with its inputs set."""

    settings: NetworkSettings
    layers: dict[str, Layer] = field(default_factory=dict)
    arrays: dict[str, Arrays] = field(default_factory=dict)

    @classmethod
    def after(cls, network: Network) -> Self:
        """An empty draft with the network's settings. No later training can change the scaling that it uses now."""
        return cls(network.settled_settings())

    @classmethod
    def of(cls, network: Network) -> Self:
        draft = cls.after(network)
        for node in network.nodes:
            draft.add(node.name, node.layer, node.sources, arrays_of(network, node))
        return draft

    def add(self, name: str, layer: Layer, sources: Sequence[str], arrays: Arrays | None = None) -> str:
        self.layers[name], self.arrays[name] = replace(layer, name=name, inputs=tuple(sources)), dict(arrays or {})
        return name

    def bypass(self, name: str) -> None:
        """Take a layer out. Its readers get its input."""
        (source,) = self.layers.pop(name).inputs or ()
        for reader in self.readers(name):
            layer = self.layers[reader]
            self.layers[reader] = replace(layer, inputs=tuple(source if s == name else s for s in layer.inputs or ()))

    def readers(self, name: str) -> list[str]:
        return [reader for reader, layer in self.layers.items() for source in layer.inputs or () if source == name]

    def source(self, name: str) -> str:
        return (self.layers[name].inputs or ())[0]

    def network(self) -> Network:
        network = Network(self.layers.values(), **vars(self.settings))
        for name in self.layers:
            for slot, values in self.arrays[name].items():
                network.storage.records[f"{name}/{slot}"].values[...] = values
        return network


def arrays_of(network: Network, node: Node) -> Arrays:
    slots = (*node.spec.parameters, *node.spec.statistics)
    return {slot: network.storage.records[f"{node.name}/{slot}"].values for slot in slots}


def readers_of(network: Network) -> dict[str, list[Node]]:
    readers = defaultdict(list)
    for node in network.nodes:
        for source in node.sources:
            readers[source].append(node)
    return readers


def scaling_of(settings: NetworkSettings) -> tuple[Array, Array]:
    """The input's mean and std, for each channel."""
    scaling = settings.applied_scaling
    return np.full(settings.input_shape[-1], scaling.mean), np.full(settings.input_shape[-1], scaling.std)


def unused_name(stem: str, network: Network) -> str:
    taken = {node.name for node in network.nodes}
    return next(name for n in count(1) if (name := stem[-190:] + (f"_{n}" if n > 1 else "")) not in taken)


def runner(layer: Layer, arrays: Mapping[str, Array], x: Shape, **settings: Any) -> Callable[..., Array]:
    """A function from a float layer's inputs to its output. `x` is the first input's shape."""
    if isinstance(layer, Add):
        return lambda *xs: reduce(np.add, xs)
    if isinstance(layer, Multiply):
        return lambda x, gate: x * np.expand_dims(gate, tuple(range(1, 1 + x.ndim - gate.ndim)))
    if isinstance(layer, Concat):
        return lambda *xs: np.concatenate(xs, 1 + layer.axis)
    draft = Draft(NetworkSettings(x, scaling="none", **settings))
    draft.add("alone", layer, [INPUT], dict(arrays))
    return draft.network().predict
