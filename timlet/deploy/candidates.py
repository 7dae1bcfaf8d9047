"""Build one candidate for a simulation: the float network that rounds as int8 does, by one method."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from timlet.codec.codec import Batch
from timlet.deploy.calibration import Calibration
from timlet.deploy.folding import times_outputs
from timlet.deploy.sampling import SampleBudget
from timlet.deploy.schemes import Scheme
from timlet.deploy.tails import split_off_tails
from timlet.deploy.values import channel_sums, energy
from timlet.deploy.weight_fitting import fitted_weights
from timlet.kernels.runtime.buffers import blocks
from timlet.layers import Concat, ReLU
from timlet.layers.integer.formats import Format
from timlet.layers.integer.simulated import Rounder, Simulated
from timlet.network import Network
from timlet.network.editor import Array, Arrays, Draft, arrays_of, readers_of, scaling_of
from timlet.network.graph import Node
from timlet.network.runner import Runner

BATCH = 16  # setting a layer up for a large batch takes longer than running it

_FOR_LOSSES = SampleBudget(values=1 << 20, least=2, most=32)


@dataclass(frozen=True)
class LayerLoss:
    """What a layer's rounding alone does to its output. `error` is a share of that output's root mean square."""

    layer: str
    dec: int | None  # the fraction bits, where the format is one of NNoM's
    error: float
    scale: float
    zero_point: int

    @classmethod
    def of(cls, layer: str, format: Format, error: float) -> "LayerLoss":
        return cls(layer, format.dec if format == Format.of_dec(format.dec) else None, error, *format)


class Method(NamedTuple):
    """Whether the channels are equalised, the weights and biases fitted to samples, and each filter scaled apart."""

    equalised: bool
    fitted: bool
    per_channel: bool


class Candidate:
    """The `draft` of a simulated network. Its formats come from the `calibration`, and it is fitted to the samples `x`.

    It is built layer by layer, since each is fitted to what the rounded layers before it give.
    """

    def __init__(self, folded: Network, calibration: Calibration, x: Batch, scheme: Scheme, method: Method) -> None:
        self.folded, self.calibration, self.x, self.scheme, self.method = folded, calibration, x, scheme, method
        self._shapes = folded.map_shapes()
        self._body, tails = split_off_tails(folded)
        self._sharers = defaultdict(list)
        for node in self._body:
            self._sharers[node.owner].append(node)
        self._weight_steps = {
            node.name: scheme.weight_steps(node, arrays_of(folded, node)["weights"], method.per_channel)
            for node in self._body
            if node.layer.type in scheme.simulated_types
        }
        self._formats = calibration.formats(self._weight_steps)
        self.draft = Draft.after(folded)
        self._now: dict[str, str] = {}  # the layer that gives each of the float network's feature maps, rounded
        self._add_body()
        for node in tails:
            self.draft.add(node.name, node.layer, [self._now[node.sources[0]]], arrays_of(folded, node))

    def _add_body(self) -> None:
        readers = readers_of(self.folded)
        batches = {name: self._add_input(name) for name in self.folded.inputs}
        for node in self._body:
            batches[node.name] = self._add_layer(node, [batches[source] for source in node.sources])
            for source in set(node.sources):
                if readers[source][-1] is node:
                    del batches[source]

    def _add_input(self, name: str) -> list[Array]:
        """Add an input's rounding, and give batches of its output. There are none if nothing is to be fitted."""
        rounder = self.scheme.rounder(self._formats[name], self.scheme.table_rounding)
        self._now[name] = self._add(f"int8_{name}", rounder, name)
        if not self.method.fitted:
            return []
        mean, std = np.array(scaling_of(self.folded.inputs[name]), np.float32)
        raw = (self.x[name][batch].astype(np.float32, copy=False) for batch in blocks(self.x.size, BATCH))
        return list(map(Runner(rounder, {}), ((values - mean) / std for values in raw)))

    def _add_layer(self, node: Node, inputs: list[list[Array]]) -> list[Array]:
        """Add a layer and its rounding, and give their output for these batches of each input."""
        layer, arrays = node.layer, arrays_of(self.folded, node)
        if node.name in self._weight_steps:
            may_fit = self.method.fitted and len(self._sharers[node.owner]) == 1  # one fit can't suit several inputs
            layer, arrays = self._fitted(node, arrays, inputs[0]) if may_fit else self._simulated(node, arrays)
        self._now[node.name] = self.draft.add(node.name, layer, self._as_joined(node), arrays)
        outputs = map(Runner(layer, arrays), *inputs)
        if rounding := self.scheme.rounding_of(node):
            rounder = self.scheme.rounder(self._formats[node.name], rounding)
            self._now[node.name] = self._add(f"{node.name}_rounded", rounder, node.name)
            if not self._only_clamps(node):
                outputs = map(Runner(rounder, {}), outputs)
        return list(outputs)

    def _add(self, stem: str, rounder: Rounder, source: str) -> str:
        return self.draft.add(self.draft.unused_name(stem), rounder, [source])

    def _only_clamps(self, node: Node) -> bool:
        """Whether it is a ReLU in its input's format, which leaves nothing to round."""
        return isinstance(node.layer, ReLU) and self._formats[node.name] == self._formats[node.sources[0]]

    def _fitted(self, node: Node, arrays: Arrays, inputs: list[Array]) -> tuple[Simulated, Arrays]:
        """The layer with weights whose errors cancel, and a bias that gives each channel the float network's mean."""
        layer, shares = self._simulated(node, arrays)
        weights = fitted_weights(layer, shares["weights"], inputs, self._formats[node.sources[0]].scale)
        mean_input = np.sum([batch.sum(0, np.float64) for batch in inputs], 0) / self.x.size
        unbiased = Runner(layer, {"weights": weights, "bias": 0 * shares["bias"]})(mean_input[None].astype(np.float32))
        bias = self.calibration.means(node.name) - channel_sums(unbiased) / prod(node.spec.output[:-1])
        final, shares = self._simulated(node, arrays | {"bias": bias.astype(np.float32)})
        is_same_grid = np.array_equal(final.steps["weights"], layer.steps["weights"])  # a huge bias can move it
        if not is_same_grid:
            step, new_step = layer.steps["weights"], final.steps["weights"]
            weights = times_outputs(weights, np.atleast_1d(np.divide(step, new_step))).clip(-127 / 128, 127 / 128)
        return final, shares | {"weights": weights}

    def _simulated(self, node: Node, arrays: Arrays) -> tuple[Simulated, Arrays]:
        uses = [(self._formats[each.sources[0]], self._formats[each.name]) for each in self._sharers[node.owner]]
        layer = self.scheme.simulated(node, arrays["bias"], self._weight_steps[node.name], uses)
        return layer, layer.as_shares(arrays)

    def _as_joined(self, node: Node) -> list[str]:
        """A layer's inputs. A join's are all rounded to its own format."""
        sources, format = [self._now[source] for source in node.sources], self._formats[node.name]
        for place, source in enumerate(node.sources):
            if isinstance(node.layer, Concat) and self._formats[source] != format:
                rounder = self.scheme.rounder(format, self.scheme.table_rounding)
                sources[place] = self._add(f"{source}_requantized", rounder, self._now[source])
        return sources

    def losses(self) -> list[LayerLoss]:
        """Measure each layer's rounding, and list the worst first."""
        x = _FOR_LOSSES.take(self.x, self.folded)
        maps = self.folded.run_batch(x, list(self._shapes))
        shown_as = {name: self.draft.readers(name)[0] for name in self.folded.inputs}
        losses = []
        for name, values in self._each_alone(maps):
            read = self.calibration.as_read(name)
            exact = read(maps[name])
            error = (energy(read(values) - exact) / (energy(exact) or 1)) ** 0.5
            losses.append(LayerLoss.of(shown_as.get(name, name), self._formats[name], error))
        return sorted(losses, key=lambda loss: -loss.error)

    def _each_alone(self, maps: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
        """What each layer that rounds makes of the float network's inputs to it."""
        for name in self.folded.inputs:
            yield name, self._formats[name].rounded(maps[name], self.scheme.table_rounding)
        for node in self._body:
            if (rounding := self.scheme.rounding_of(node)) and not self._only_clamps(node):
                run = Runner(self.draft.layers[node.name], self.draft.arrays[node.name])
                values = run(*(maps[source] for source in node.sources))
                yield node.name, self._formats[node.name].rounded(values, rounding)
