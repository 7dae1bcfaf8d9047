"""Run a folded network on samples, and choose each feature map's format."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from timlet import layers as L
from timlet.codec.codec import Batch
from timlet.deploy.formats import (
    FINER_FORMATS,
    activation_of,
    energy,
    rounded,
    rounding_of,
    split_off_tails,
    widest_dec,
)
from timlet.errors import TimletError
from timlet.kernels.runtime.buffers import blocks
from timlet.layers.base import Shape, is_recorded
from timlet.layers.integer.int8 import is_whole_image
from timlet.layers.pooling import Average, Maximum
from timlet.network import Network
from timlet.network.editor import Array, arrays_of, readers_of
from timlet.network.graph import Node
from timlet.support import randomness

_VALUES_AT_ONCE = 1 << 23
_VALUES_KEPT = 1 << 16  # of each feature map, to try formats on


class Calibration:
    """What samples make of each input and each layer that rounds: each channel's mean, and some of the values."""

    def __init__(self, network: Network, x: Batch) -> None:
        self._body, _ = split_off_tails(network)
        self._readers, self._shapes = readers_of(network), network.map_shapes()
        names = [*network.inputs, *(node.name for node in self._body if rounding_of(node))]
        self._activations = {
            node.name: _checked_activation(network, node, x) for node in self._body if node.layer.elementwise
        }
        per_sample = sum(int(np.prod(self._shapes[name])) for name in names)
        self.means: dict[str, Array] = {name: np.zeros(self._shapes[name][-1]) for name in names}
        kept = defaultdict(list)
        for chunk in batches(x.size, per_sample):
            for name, values in network.run_batch(x.take(chunk), names).items():
                if not np.isfinite(values).all():
                    raise TimletError(f"the layer {name} gives values that are not finite on these samples")
                self.means[name] += by_channel(values).mean(0, np.float64) * len(values) / x.size
                kept[name].append(_some_of(values.ravel(), _VALUES_KEPT * len(values) // x.size + 1, chunk.start))
        self._values = {name: np.concatenate(parts) for name, parts in kept.items()}

    def decs(self, weights_decs: Mapping[str, Array]) -> dict[str, int]:
        """The format of each input and layer: that of least error, as far as no shift becomes negative."""
        group = _groups(self._body, self._shapes)
        members = defaultdict(list)
        for name in self._values:
            members[group[name]].append(name)
        chosen = {leader: self._least_error(names) for leader, names in members.items()}
        for node in self._body:
            if node.name in weights_decs:
                finest = chosen[group[node.sources[0]]] + int(weights_decs[node.name].min())
                chosen[group[node.name]] = min(chosen[group[node.name]], finest)
        sums = [(group[node.name], group[node.sources[0]]) for node in self._body if isinstance(node.layer, L.Add)]
        while too_fine := [(total, terms) for total, terms in sums if chosen[total] > chosen[terms]]:
            chosen[too_fine[0][0]] = chosen[too_fine[0][1]]
        return {name: chosen[leader] for name, leader in group.items() if leader in chosen}

    def as_read(self, name: str) -> Callable[[Array], Array]:
        """What matters of a layer's values. Before a ReLU, for one, it does no harm that negative ones saturate."""
        while len(readers := self._readers[name]) == 1 and readers[0] in self._body:
            name = readers[0].name
            if name in self._activations:
                return self._activations[name]
            if not (readers[0].spec.view or isinstance(readers[0].layer, Maximum)):
                break
        return np.ravel

    def _least_error(self, names: Sequence[str]) -> int:
        peak = max(np.abs(self._values[name]).max() for name in names)
        decs = int(widest_dec(peak or 1.0)) + np.arange(FINER_FORMATS + 1)
        errors = np.zeros(len(decs))
        for name in names:
            read, values = self.as_read(name), self._values[name]
            exact = read(values)
            errors += [energy(read(rounded(values, dec)) - exact) / len(values) for dec in decs]
        return int(decs[errors.argmin()])


def batches(samples: int, values_per_sample: int) -> list[slice]:
    """Slices of the samples that each hold a bounded number of values, or else one sample."""
    return blocks(samples, max(1, _VALUES_AT_ONCE // values_per_sample))


def by_channel(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def _checked_activation(network: Network, node: Node, x: Batch) -> Callable[[Array], Array]:
    """An elementwise layer as a function. A user's must give the same for values that are out of their places."""
    activate = activation_of(node.layer, arrays_of(network, node))
    if not is_recorded(node.layer.forward):
        given, expected = (v.ravel() for v in network.run_batch(x.take(slice(2)), [*node.sources, node.name]).values())
        order = randomness.permutation(given.size, 0, "calibration", 0)
        order = order[np.isfinite(expected[order])]
        if not np.allclose(activate(given[order]), expected[order], rtol=1e-4, atol=1e-6):
            raise TimletError(
                f"the layer {node.name} ({node.layer.type}) has `elementwise = True`, "
                "but its outputs depend on more than each one's own input"
            )
    return activate


def _some_of(values: Array, count: int, round_: int) -> Array:
    if len(values) <= count:
        return values
    return values[randomness.random_bits(count, 0, "calibration", round_) % np.uint64(len(values))]


def _has_own_format(node: Node, x: Shape) -> bool:
    """Whether a layer's format may differ from its input's."""
    if isinstance(node.layer, Average):  # a whole image's mean would lose most of its bits in the pixels' format
        return is_whole_image(node.layer.window(x), x)
    return bool(rounding_of(node)) and not isinstance(node.layer, L.ReLU)


def _groups(body: Sequence[Node], shapes: Mapping[str, Shape]) -> dict[str, str]:
    """For each feature map, a leader of those that must share its format."""
    parent = {name: name for name in shapes}

    def leader(name: str) -> str:
        while parent[name] != name:
            name = parent[name]
        return name

    for node in body:
        alike = () if isinstance(node.layer, L.Multiply) else node.sources[1:]
        for name in (*alike, *(() if _has_own_format(node, shapes[node.sources[0]]) else (node.name,))):
            parent[leader(name)] = leader(node.sources[0])
    return {name: leader(name) for name in parent}
