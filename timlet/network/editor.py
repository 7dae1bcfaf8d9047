"""The graph editor: a network's layers and arrays in a form that can be changed, and then built again."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import Encoding, Scaling
from timlet.codec.samples import Input
from timlet.errors import TimletError, suggest
from timlet.layers.base import Layer
from timlet.layers.blocks import Path
from timlet.network.graph import Node
from timlet.network.manifest import NetworkSettings
from timlet.network.network import Network
from timlet.settings import replace_independent

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]  # one layer's, by slot


@dataclass
class Draft:
    """A network that is being written or rewritten. `layers` are in order of execution, each with its inputs set.

    `arrays` may be a network's live ones, so replace them and never write into them. Layers that share weights each
    have their entry there, and can be changed apart. They go on sharing as far as their arrays stay equal.
    """

    settings: NetworkSettings
    layers: dict[str, Layer] = field(default_factory=dict)
    arrays: dict[str, Arrays] = field(default_factory=dict)
    reserved: frozenset[str] = frozenset()  # the names of layers that may be added later

    @classmethod
    def after(cls, network: Network) -> Self:
        """An empty draft with the network's settings. No later training can change the scaling that it uses now."""
        return cls(network.settled_settings(), reserved=frozenset(network.map_shapes()))

    @classmethod
    def of(cls, network: Network) -> Self:
        """A draft with all of the network's layers and arrays."""
        draft = cls.after(network)
        for node in network.nodes:
            draft.add(node.name, node.layer, node.sources, arrays_of(network, node))
        return draft

    @property
    def inputs(self) -> dict[str, Input]:
        return self.settings.named_inputs()

    @property
    def heads(self) -> list[str]:
        """The outputs whose names must stay, since the settings use them. A plain network's last layer is none."""
        return list(self.settings.heads or ())

    def sources(self, name: str) -> tuple[str, ...]:
        return tuple(self.layers[name].inputs or ())

    def readers(self, name: str) -> list[str]:
        """The layers that read this output. One that reads it twice is listed twice."""
        return [reader for reader in self.layers for source in self.sources(reader) if source == name]

    def sole_reader(self, name: str) -> str | None:
        """The one layer that would notice a change to this output, if there is just one and the output is no head."""
        readers = self.readers(name)
        return readers[0] if len(readers) == 1 and name not in self.heads else None

    def sharers(self, name: str) -> list[str]:
        """This layer and those that have the same weights."""
        owner = self.layers[name].weights_of or name
        return [other for other, layer in self.layers.items() if (layer.weights_of or other) == owner]

    def unused_name(self, stem: str) -> str:
        names = (stem[-190:] + (f"_{number}" if number > 1 else "") for number in count(1))
        return next(name for name in names if name not in self.reserved and name not in self.layers)

    def add(self, name: str, layer: Layer, sources: Sequence[str], arrays: Mapping[str, Array] | None = None) -> str:
        """Append a layer, or put it in the place of the one with this name. Arrays that are left out start anew."""
        self.layers[name] = replace_independent(layer, name=name, inputs=tuple(sources))
        self.arrays[name] = dict(arrays or {})
        return name

    def bypass(self, name: str) -> None:
        """Take a layer out. Its readers get its input."""
        (source,) = self.sources(name)
        del self.layers[name], self.arrays[name]
        self._redirect(name, source)

    def rename(self, name: str, new: str) -> None:
        """Give a layer another name, also where others refer to it. In `heads`, the old name stays."""
        for other in self.sharers(name):
            if self.layers[other].weights_of == name:
                self.layers[other] = replace(self.layers[other], weights_of=new)
        self.layers[name] = replace(self.layers[name], name=new)
        self.layers = {str(layer.name): layer for layer in self.layers.values()}
        self.arrays[new] = self.arrays.pop(name)
        self._redirect(name, new)
        if frozen := self.settings.frozen:
            self.settings = replace(self.settings, frozen=tuple(new if each == name else each for each in frozen))

    def keep_only(self, outputs: Iterable[str]) -> set[str]:
        """Take out every layer that these outputs don't depend on. Gives the layers and the inputs that they do."""
        needed = set(outputs)
        for name in reversed(list(self.layers)):
            if name in needed:
                needed.update(self.sources(name))
            else:
                del self.layers[name], self.arrays[name]
        return needed

    def set_scaling(self, name: str, scaling: Scaling) -> None:
        """Change how an input is scaled."""
        if self.settings.inputs:
            inputs = self.inputs | {name: replace(self.inputs[name], scaling=scaling)}
            self.settings = replace(self.settings, inputs=inputs)
        else:
            self.settings = replace(self.settings, scaling=scaling)

    def network(self, then: Path = ()) -> Network:
        """Build the network, with copies of the arrays. `then` is new layers to follow the last."""
        owners = self._owners()
        layers = [replace_independent(layer, weights_of=owners.get(name)) for name, layer in self.layers.items()]
        network = Network([layers, then], **vars(self.settings))
        for name in self.layers.keys() - owners.keys():
            for slot, values in self.arrays[name].items():
                network.storage.records[f"{name}/{slot}"].values[...] = values
        return network

    def _redirect(self, old: str, new: str) -> None:
        for reader in self.readers(old):
            sources = tuple(new if source == old else source for source in self.sources(reader))
            self.layers[reader] = replace_independent(self.layers[reader], inputs=sources)

    def _owners(self) -> dict[str, str]:
        """For each layer that can go on using another's arrays, that other."""
        owners: dict[str, str] = {}
        candidates = defaultdict(list, {name: [name] for name, layer in self.layers.items() if not layer.weights_of})
        for name, layer in self.layers.items():
            if layer.weights_of:
                family, ours = candidates[layer.weights_of], self.arrays[name]
                if owner := next((other for other in family if _are_in(ours, self.arrays[other])), None):
                    owners[name] = owner
                else:
                    family.append(name)
        return owners


def _are_in(arrays: Arrays, others: Arrays) -> bool:
    return all(slot in others and np.array_equal(values, others[slot], True) for slot, values in arrays.items())


def with_head(
    network: Network, layers: Path, after: str | None = None, classes: Sequence[str | int] | None = None
) -> Network:
    """Give a trained network new last layers, for other classes or another task.

    A new network: this one as far as the layer `after`, with its weights and its scaling, and then `layers`.

    By default the head starts where the last dense layer or convolution did.
    """
    if not isinstance(network, Network):
        raise TimletError(f"with_head takes a Network, not {network!r}; timlet.load gives a checkpoint's")
    names, old = list(network.map_shapes()), network.settings
    if after is None:
        starts = [node.sources[0] for node in network.nodes if "weights" in node.spec.parameters]
        after = (starts or names)[-1]
    if after not in names:
        raise TimletError(f"there is no layer {after!r}; {suggest(after, names)}")
    draft = Draft.of(network)
    needed = draft.keep_only([after])
    inputs = {name: given for name, given in network.inputs.items() if name in needed}
    frozen = [name for name in old.frozen or () if name in needed]
    kept = {"name": old.name, "seed": old.seed, "inputs": inputs, "frozen": frozen or None}
    trained_on = Encoding(held_out=network.codec.held_out)
    draft.settings = NetworkSettings.from_table(kept | {"classes": classes, "encoding": trained_on})
    return draft.network(then=layers)


def arrays_of(network: Network, node: Node) -> Arrays:
    """A layer's live parameters and statistics."""
    slots = (*node.spec.parameters, *node.spec.statistics)
    return {slot: network.storage.records[f"{node.owner}/{slot}"].values for slot in slots}


def readers_of(network: Network) -> dict[str, list[Node]]:
    """For each input and layer, the layers that read it."""
    readers = defaultdict(list)
    for node in network.nodes:
        for source in node.sources:
            readers[source].append(node)
    return readers


def scaling_of(given: Input) -> tuple[Array, Array]:
    """An input's mean and std, for each channel."""
    scaling, channels = given.applied_scaling, given.shape[-1]
    return np.full(channels, scaling.mean), np.full(channels, scaling.std)
