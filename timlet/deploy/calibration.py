"""Run a folded network on samples, and choose each feature map's format."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from timlet import layers as L
from timlet.codec.codec import Batch
from timlet.deploy.formats import Formats, activation_of, batches, energy, split_off_tails
from timlet.deploy.schemes import Scheme
from timlet.errors import TimletError
from timlet.layers.base import is_recorded
from timlet.layers.integer.formats import Format
from timlet.layers.pooling import Maximum
from timlet.network import Network
from timlet.network.editor import Array, arrays_of, readers_of
from timlet.network.graph import Node
from timlet.support import randomness

_VALUES_KEPT = 1 << 16  # of each feature map, to try formats on


class Calibration:
    """What samples make of each input and each layer that rounds: each channel's mean, and some of the values."""

    def __init__(self, network: Network, x: Batch, scheme: Scheme) -> None:
        self._scheme, self._pinned = scheme, scheme.pinned_formats(network, x)
        self._body, _ = split_off_tails(network)
        self._in_body = {node.name for node in self._body}
        self._readers, self._shapes = readers_of(network), network.map_shapes()
        names = [*network.inputs, *(node.name for node in self._body if scheme.rounding_of(node) or _is_join(node))]
        self._activations = {
            node.name: _checked_activation(network, node, x) for node in self._body if node.layer.elementwise
        }
        per_sample = sum(int(np.prod(self._shapes[name])) for name in names)
        self.means: dict[str, Array] = {name: np.zeros(self._shapes[name][-1]) for name in names}
        self._ranges = dict.fromkeys(names, (0.0, 0.0))
        kept = defaultdict(list)
        for chunk in batches(x.size, per_sample):
            for name, values in network.run_batch(x.take(chunk), names).items():
                low, high = float(values.min()), float(values.max())
                if not np.isfinite([low, high]).all():
                    raise TimletError(f"the layer {name} gives values that are not finite on these samples")
                self._ranges[name] = min(low, self._ranges[name][0]), max(high, self._ranges[name][1])
                self.means[name] += by_channel(values).mean(0, np.float64) * len(values) / x.size
                kept[name].append(_some_of(values.ravel(), _VALUES_KEPT * len(values) // x.size + 1, chunk.start))
        self._values = {name: np.concatenate(parts) for name, parts in kept.items()}

    def formats(self, weight_steps: Mapping[str, Array]) -> Formats:
        """The format of each input and layer: that of least error, as far as the scheme allows it."""
        group, members = self._groups(), defaultdict(list)
        for name in self._values:
            members[group[name]].append(name)
        chosen = {leader: self._pinned.get(leader) or self._best(names) for leader, names in members.items()}
        chosen = self._scheme.constrained(chosen, group, self._body, weight_steps)
        return {name: chosen[leader] for name, leader in group.items() if leader in chosen}

    def as_read(self, name: str) -> Callable[[Array], Array]:
        """What matters of a layer's values. Before a ReLU, for one, it does no harm that negative ones saturate."""
        activation = self._activation_after(name)
        return self._activations[activation.name] if activation else np.ravel

    def _activation_after(self, name: str) -> Node | None:
        while len(readers := self._readers[name]) == 1 and readers[0].name in self._in_body:
            name = readers[0].name
            if name in self._activations:
                return readers[0]
            if not (readers[0].spec.view or isinstance(readers[0].layer, Maximum)):
                break
        return None

    def _range(self, name: str) -> tuple[float, float]:
        """The values that matter. A ReLU that lets none through says nothing of their size."""
        (low, high), activation = self._ranges[name], self._activation_after(name)
        if activation and isinstance(activation.layer, L.ReLU) and high > 0:
            return 0.0, min(high, activation.layer.ceiling or high)
        return low, high

    def _best(self, names: Sequence[str]) -> Format:
        reads = {name: self.as_read(name) for name in names}
        exact = {name: read(self._values[name]) for name, read in reads.items()}

        def error(format: Format) -> float:
            rounded = {name: format.rounded(self._values[name], "half_even") for name in names}
            return sum(energy(reads[name](rounded[name]) - exact[name]) / len(exact[name]) for name in names)

        lows, highs = zip(*map(self._range, names), strict=True)
        return self._scheme.best_format(min(lows), max(highs), error)

    def _groups(self) -> dict[str, str]:
        """For each feature map, a leader of those that share its format. A pinned format leads its group.

        It is shared only with the layers that merely pass its values on. A join gets them rounded anew.
        """
        parent = {name: name for name in self._shapes}
        follows = {(node.sources[0], node.name) for node in self._body if not _is_join(node)}

        def leader(name: str) -> str:
            while parent[name] != name:
                name = parent[name]
            return name

        for pair in self._scheme.ties(self._body, self._shapes):
            first, second = map(leader, pair)
            if pair in follows or not self._pinned.keys() & {first, second}:
                parent[second] = first
        return {name: leader(name) for name in parent}


def _is_join(node: Node) -> bool:
    return isinstance(node.layer, L.Concat)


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
