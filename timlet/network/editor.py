"""The graph editor: a network's layers and arrays in a form that can be changed, and then built again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.layers import Add, Concat, Layer, Multiply
from timlet.layers.base import Shape
from timlet.network.graph import INPUT, Node
from timlet.network.manifest import NetworkSettings
from timlet.network.network import Network

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]  # one layer's, by slot


@dataclass
class Draft:
    """A network that is being written or rewritten. `layers` are in order of execution, each with its inputs set.

    `arrays` may be a network's live ones, so replace them and never write into them.
    """

    settings: NetworkSettings
    layers: dict[str, Layer] = field(default_factory=dict)
    arrays: dict[str, Arrays] = field(default_factory=dict)

    @classmethod
    def after(cls, network: Network) -> Self:
        """An empty draft with the network's settings. No later training can change the scaling that it uses now."""
        return cls(network.settled_settings())

    @classmethod
    def of(cls, network: Network) -> Self:
        """A draft with all of the network's layers and arrays."""
        draft = cls.after(network)
        for node in network.nodes:
            draft.add(node.name, node.layer, node.sources, arrays_of(network, node))
        return draft

    def add(self, name: str, layer: Layer, sources: Sequence[str], arrays: Mapping[str, Array] | None = None) -> str:
        """Append a layer, or put it in the place of the one with this name. Arrays that are left out start anew."""
        self.layers[name] = replace(layer, name=name, inputs=tuple(sources))
        self.arrays[name] = dict(arrays or {})
        return name

    def bypass(self, name: str) -> None:
        """Take a layer out. Its readers get its input."""
        (source,) = self.sources(name)
        del self.layers[name], self.arrays[name]
        for reader in self.readers(name):
            inputs = tuple(source if read == name else read for read in self.sources(reader))
            self.layers[reader] = replace(self.layers[reader], inputs=inputs)

    def keep_only(self, outputs: Iterable[str]) -> None:
        """Take out every layer that these outputs don't depend on."""
        needed = set(outputs)
        for name in reversed(list(self.layers)):
            if name in needed:
                needed.update(self.sources(name))
            else:
                del self.layers[name], self.arrays[name]

    def sources(self, name: str) -> tuple[str, ...]:
        return self.layers[name].inputs or ()

    def readers(self, name: str) -> list[str]:
        """The layers that read this output. One that reads it twice is listed twice."""
        return [reader for reader in self.layers for source in self.sources(reader) if source == name]

    def network(self) -> Network:
        """Build the network, with copies of the arrays."""
        network = Network(self.layers.values(), **vars(self.settings))
        for name in self.layers:
            for slot, values in self.arrays[name].items():
                network.storage.records[f"{name}/{slot}"].values[...] = values
        return network


def arrays_of(network: Network, node: Node) -> Arrays:
    """A layer's live parameters and statistics."""
    slots = (*node.spec.parameters, *node.spec.statistics)
    return {slot: network.storage.records[f"{node.name}/{slot}"].values for slot in slots}


def readers_of(network: Network) -> dict[str, list[Node]]:
    """For each input and layer, the layers that read it."""
    readers = defaultdict(list)
    for node in network.nodes:
        for source in node.sources:
            readers[source].append(node)
    return readers


def scaling_of(settings: NetworkSettings) -> tuple[Array, Array]:
    """The input's mean and std, for each channel."""
    (only,) = settings.named_inputs().values()
    return np.full(only.shape[-1], only.applied_scaling.mean), np.full(only.shape[-1], only.applied_scaling.std)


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
