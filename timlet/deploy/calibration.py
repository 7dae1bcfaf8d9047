"""Run a folded network on samples, and choose each feature map's format."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod, sqrt
from typing import Self

import numpy as np

from timlet import layers as L
from timlet.codec.codec import Batch
from timlet.deploy.schemes import Scheme
from timlet.deploy.schemes.base import Error, Formats
from timlet.deploy.tails import split_off_tails
from timlet.deploy.values import activation_of, batches, channel_ranges, channel_sums, energy, some_places
from timlet.errors import TimletError
from timlet.layers.base import is_recorded
from timlet.layers.integer.formats import Format
from timlet.layers.pooling import Maximum
from timlet.network import Network
from timlet.network.editor import Array, arrays_of, readers_of
from timlet.network.graph import Node
from timlet.network.runner import Runner
from timlet.support import randomness

_VALUES_KEPT = 1 << 15  # of each feature map, to try formats on
_ROWS_KEPT = 512  # of logits, at least
_MARGIN = 0.1  # of a channel's width: how far other samples may go beyond these


@dataclass(frozen=True)
class _Seen:
    """What the samples make of one feature map."""

    ranges: Array  # each channel's least value, and its greatest
    means: Array  # each channel's, on the first samples
    values: Array  # some of them
    channels: Array  # which each of those is in

    def scaled(self, factors: Array) -> "_Seen":
        values = (self.values * factors[self.channels]).astype(np.float32)
        return _Seen(self.ranges * factors, self.means * factors, values, self.channels)


class Calibration:
    """What samples make of each input and each layer that rounds. The means are those of the first `fitted` ones."""

    def __init__(self, network: Network, x: Batch, scheme: Scheme, fitted: int) -> None:
        self._scheme, self._pinned, self.samples = scheme, scheme.pinned_formats(network, x), x.size
        self._body, tails = split_off_tails(network)
        self._in_body = {node.name for node in self._body}
        self._readers, self._shapes = readers_of(network), network.map_shapes()
        rounding = [node for node in self._body if scheme.rounding_of(node) or _is_join(node)]
        self._activations = {
            node.name: _checked_activation(network, node, x) for node in self._body if node.layer.elementwise
        }
        before_softmax = [node.sources[0] for node in tails if node.layer.type in ("softmax", "softmax_cost")]
        self._logits = {name for name in before_softmax if not scheme.gives_logits and len(self._readers[name]) == 1}
        ties = set(scheme.ties(self._body, self._shapes))
        own = [n.name for n in rounding if not (isinstance(n.layer, L.ReLU) and (*n.sources, n.name) in ties)]
        self._seen = self._measure(network, x, [*network.inputs, *own], fitted)

    def _measure(self, network: Network, x: Batch, names: list[str], fitted: int) -> dict[str, _Seen]:
        ranges, values, channels = defaultdict(list), defaultdict(list), defaultdict(list)
        sums = {name: np.zeros(self._shapes[name][-1]) for name in names}
        for chunk in batches(x.size, sum(prod(self._shapes[name]) for name in names)):
            for name, found in network.run_batch(x.take(chunk), names).items():
                ranges[name].append(channel_ranges(found))
                if not np.isfinite(ranges[name][-1]).all():
                    raise TimletError(f"the layer {name} gives values that are not finite on these samples")
                if chunk.start < fitted:
                    sums[name] += channel_sums(found[: fitted - chunk.start])
                places = self._places_kept(name, found, chunk.start)
                values[name].append(found.ravel()[places])
                channels[name].append((places % found.shape[-1]).astype(np.int32))
        return {
            name: _Seen(
                channel_ranges(np.concatenate(ranges[name])),
                sums[name] / (fitted * prod(self._shapes[name][:-1])),
                np.concatenate(values[name]),
                np.concatenate(channels[name]),
            )
            for name in names
        }

    def _places_kept(self, name: str, found: Array, round_: int) -> Array:
        """Logits are kept by the row, since they mean nothing apart."""
        run = found.shape[-1] if name in self._logits else 1
        count = max(_VALUES_KEPT // run, _ROWS_KEPT) * len(found) // self.samples + 1
        return (some_places(found.size // run, count, round_)[:, None] * run + np.arange(run)).ravel()

    def scaled(self, factors: Mapping[str, Array]) -> Self:
        """That of the network whose feature maps have these factors on their channels."""
        other = copy.copy(self)
        other._seen = {
            name: seen.scaled(factors[name]) if name in factors else seen for name, seen in self._seen.items()
        }
        return other

    def means(self, name: str) -> Array:
        return self._seen[name].means

    def channel_shares(self) -> dict[str, Array]:
        """The part of its feature map's range that each channel needs. The fewer values it had, the more it may."""
        shares = {}
        for name, seen in self._seen.items():
            (low, high), (lows, highs) = self._range(name), seen.ranges
            observations = self.samples * prod(self._shapes[name][:-1])
            margin = (highs - lows) * max(_MARGIN, 4 / sqrt(observations))
            ends = [reach / end for reach, end in ((lows - margin, low), (highs + margin, high)) if end]
            shares[name] = np.max(ends, 0).clip(0, 1) if ends else np.ones(len(lows))
        return shares

    def formats(self, weight_steps: Mapping[str, Array]) -> Formats:
        """The format of each input and layer: that of least error, as far as the scheme allows it."""
        group, members = self._groups(), defaultdict(list)
        for name in self._seen:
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
        ranges, activation = self._seen[name].ranges, self._activation_after(name)
        low, high = min(float(ranges.min()), 0.0), max(float(ranges.max()), 0.0)
        if activation and isinstance(activation.layer, L.ReLU) and high > 0:
            return 0.0, min(high, activation.layer.ceiling or high)
        return low, high

    def _best(self, names: Sequence[str]) -> Format:
        errors = [self._logits_error(name) if name in self._logits else self._error(name) for name in names]
        lows, highs = zip(*map(self._range, names), strict=True)
        return self._scheme.best_format(min(lows), max(highs), lambda format: sum(error(format) for error in errors))

    def _error(self, name: str) -> Error:
        read, values = self.as_read(name), self._seen[name].values
        exact = read(values)
        return lambda format: energy(read(format.rounded(values, "half_even")) - exact) / len(exact)

    def _logits_error(self, name: str) -> Error:
        """What a format does to the probabilities' roots, in which small ones count too (Hellinger's distance).

        A few samples decide that, so each gets the same share of a step as noise in every format, and luck picks none.
        """
        logits, softmax = self._seen[name].values.reshape(-1, self._shapes[name][-1]), Runner(L.Softmax(), {})
        noise = randomness.uniform(logits.size, 0, "calibration").reshape(logits.shape) - 0.5
        exact = np.sqrt(softmax(logits))

        def error(format: Format) -> float:
            rounded = logits.clip(*format.real([-128, 127])) + (noise * format.scale).astype(np.float32)
            return energy(np.sqrt(softmax(rounded)) - exact) / exact.size

        return error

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
