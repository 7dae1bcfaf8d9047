"""Choose every format, and build the float32 network that computes what the int8 one will."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from timlet.codec.codec import Batch
from timlet.codec.samples import check_finite
from timlet.deploy.calibration import Calibration, by_channel
from timlet.deploy.folding import equalise, fold
from timlet.deploy.formats import batches, device_outputs, energy, split_off_tails
from timlet.deploy.fronts import with_front, without_front
from timlet.deploy.schemes import DEFAULT_SCHEME, Scheme, scheme_named
from timlet.errors import TimletError
from timlet.layers import Concat, Layer, Reshape
from timlet.layers.integer.formats import Format
from timlet.network import Network
from timlet.network.editor import Array, Arrays, Draft, arrays_of, readers_of, runner
from timlet.network.graph import Node

_SAMPLES_FOR_LOSSES = 32
_COPIES_OF_A_MAP = 8  # that a batch takes on its way through a layer and its rounding

_Int8Maps = Mapping[str, list[Array]]  # by layer, the samples' feature maps in batches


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


@dataclass(frozen=True)
class Simulation:
    """A float network with int8's arithmetic, which trains like any other. `losses` has the worst layer first."""

    network: Network
    equalised: bool
    corrected_biases: bool
    losses: list[LayerLoss]


def simulate(network: Network, x: Any, *, scheme: str = DEFAULT_SCHEME, per_channel: bool = False) -> Simulation:
    """Fold the network and calibrate it on the samples `x`, which need no labels.

    Equalising channels and correcting biases are each kept only if they bring the outputs closer on these samples.
    """
    rules = scheme_named(scheme)
    x = network.codec.samples(x).take(slice(None))
    if not x.size:
        raise TimletError("there are no samples to calibrate on")
    whole = rules.lowered(network)
    folded = _with_float_heads(fold(without_front(whole, rules.ends_front)))
    body, _ = split_off_tails(folded)
    if not body:
        raise TimletError("the network has no layer to quantise")
    for name, values in x.items():
        with network.codec.naming(name):
            check_finite(values)
    if folded.inputs.keys() != x.keys():
        made = whole.run_batch(x, [name for name in folded.inputs if name not in x])
        x = Batch({name: made[name] if name in made else x[name] for name in folded.inputs})
    folded = rules.prepared(folded, x)
    trials = []
    for start in dict.fromkeys([folded, equalise(folded)]):
        builder = _Builder(start, folded, x, rules, per_channel)
        for correcting in (False, True):
            draft, error = builder.build(correcting)
            trials.append((error, builder, draft, start is not folded, correcting))
    _, builder, draft, equalised, corrected = min(trials, key=lambda trial: trial[0])
    return Simulation(with_front(draft.network(), whole), equalised, corrected, builder.losses(draft))


def _with_float_heads(folded: Network) -> Network:
    """The network with its named heads last. One that the device computes leaves its name to a view of its floats."""
    draft, shapes = Draft.of(folded), folded.map_shapes()
    tails = {node.name for node in split_off_tails(folded)[1]}
    for head in draft.heads:
        if head in tails:
            draft.layers[head] = draft.layers.pop(head)
        else:
            draft.rename(head, name := draft.unused_name(f"{head}_int8"))
            draft.add(head, Reshape(shapes[head]), [name])
    return draft.network() if draft.heads else folded


class _Builder:
    """Simulates `folded`, which is `original` or that with its channels equalised."""

    def __init__(self, folded: Network, original: Network, x: Batch, scheme: Scheme, per_channel: bool) -> None:
        self._folded, self._x, self._shapes = folded, x, folded.map_shapes()
        self._original = original
        self._batches = batches(x.size, _COPIES_OF_A_MAP * max(map(prod, self._shapes.values())))
        self._body, self._tails = split_off_tails(folded)
        self._sharers = defaultdict(list)
        for node in self._body:
            self._sharers[node.owner].append(node)
        self._scheme, self._calibration = scheme, Calibration(folded, x, scheme)
        self._weight_steps = {
            node.name: scheme.weight_steps(node, arrays_of(folded, node)["weights"], per_channel)
            for node in self._body
            if node.layer.type in scheme.simulated_types
        }
        self._formats = self._calibration.formats(self._weight_steps)

    def build(self, correcting: bool) -> tuple[Draft, float]:
        """The simulated network, and the sum of its outputs' relative squared errors on the samples.

        Layer by layer, a correction gives each channel the mean that it has in the float network. That takes all the
        samples' inputs to the layer, so they wait as int8, and are floats only a batch at a time.
        """
        folded, draft, readers = self._folded, Draft.after(self._folded), readers_of(self._folded)
        now, maps = {}, {}
        for name in folded.inputs:
            rounder = self._scheme.rounder(self._formats[name], self._scheme.table_rounding)
            now[name] = draft.add(draft.unused_name(f"int8_{name}"), rounder, [name])
            maps[name] = self._as_int8(name, self._float_outputs(name, folded))
        for node in self._body:
            layer, arrays = node.layer, arrays_of(folded, node)
            if node.name in self._weight_steps:
                if correcting and len(self._sharers[node.owner]) == 1:  # one bias can't suit several inputs
                    arrays["bias"] = self._corrected_bias(node, arrays, maps)
                layer, arrays = self._simulated(node, arrays)
            now[node.name] = draft.add(node.name, layer, self._as_joined(draft, node, now), arrays)
            outputs = self._outputs(node, layer, arrays, maps)
            if rounding := self._scheme.rounding_of(node):
                rounder = self._scheme.rounder(self._formats[node.name], rounding)
                now[node.name] = draft.add(draft.unused_name(f"{node.name}_rounded"), rounder, [node.name])
                outputs = map(runner(rounder, {}), outputs)
            maps[node.name] = self._as_int8(node.name, outputs)
            for source in set(node.sources):
                if readers[source][-1] is node:
                    del maps[source]
        for node in self._tails:
            draft.add(node.name, node.layer, [now[node.sources[0]]], arrays_of(folded, node))
        return draft, sum(self._error(name, maps[name]) for name in device_outputs(folded))

    def _error(self, name: str, outputs: list[Array]) -> float:
        error = whole = 0.0
        for steps, exact in zip(outputs, self._float_outputs(name, self._original), strict=True):
            error += energy(self._real(name, steps) - exact)
            whole += energy(exact)
        return error / (whole or 1)

    def losses(self, draft: Draft) -> list[LayerLoss]:
        x, totals = self._x.take(slice(_SAMPLES_FOR_LOSSES)), defaultdict[str, Array](lambda: np.zeros(2))
        for batch in batches(x.size, sum(map(prod, self._shapes.values()))):
            maps = self._folded.run_batch(x.take(batch), list(self._shapes))
            for name, values in self._each_alone(draft, maps):
                read = self._calibration.as_read(name)
                exact = read(maps[name])
                totals[name] += energy(read(values) - exact), energy(exact)
        shown_as = {name: draft.readers(name)[0] for name in self._folded.inputs}
        losses = [
            LayerLoss.of(shown_as.get(name, name), self._formats[name], float(error / (whole or 1)) ** 0.5)
            for name, (error, whole) in totals.items()
        ]
        return sorted(losses, key=lambda loss: -loss.error)

    def _each_alone(self, draft: Draft, maps: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
        """What each layer that rounds makes of the float network's inputs to it."""
        for name in self._folded.inputs:
            yield name, self._formats[name].rounded(maps[name], self._scheme.table_rounding)
        for node in self._body:
            if rounding := self._scheme.rounding_of(node):
                run = runner(draft.layers[node.name], draft.arrays[node.name])
                values = run(*(maps[source] for source in node.sources))
                yield node.name, self._formats[node.name].rounded(values, rounding)

    def _corrected_bias(self, node: Node, arrays: Arrays, maps: _Int8Maps) -> Array:
        unbiased = self._simulated(node, arrays | {"bias": arrays["bias"] * 0})
        sums = sum(by_channel(values).sum(0, np.float64) for values in self._outputs(node, *unbiased, maps))
        means = sums / (self._x.size * prod(node.spec.output[:-1]))
        return (self._calibration.means[node.name] - means).astype(np.float32)

    def _simulated(self, node: Node, arrays: Arrays) -> tuple[Layer, Arrays]:
        uses = [(self._formats[each.sources[0]], self._formats[each.name]) for each in self._sharers[node.owner]]
        layer = self._scheme.simulated(node, arrays["bias"], self._weight_steps[node.name], uses)
        return layer, layer.as_shares(arrays)

    def _as_joined(self, draft: Draft, node: Node, now: Mapping[str, str]) -> list[str]:
        """A layer's inputs. A join's are all rounded to its own format."""
        sources, format = [now[source] for source in node.sources], self._formats[node.name]
        for place, source in enumerate(node.sources):
            if isinstance(node.layer, Concat) and self._formats[source] != format:
                rounder = self._scheme.rounder(format, self._scheme.table_rounding)
                sources[place] = draft.add(draft.unused_name(f"{source}_requantized"), rounder, [now[source]])
        return sources

    def _outputs(self, node: Node, layer: Layer, arrays: Arrays, maps: _Int8Maps) -> Iterator[Array]:
        run = runner(layer, arrays)
        for inputs in zip(*(maps[source] for source in node.sources), strict=True):
            yield run(*map(self._real, node.sources, inputs))

    def _float_outputs(self, name: str, network: Network) -> Iterator[Array]:
        return (network.run_batch(self._x.take(batch), [name])[name] for batch in self._batches)

    def _as_int8(self, name: str, outputs: Iterator[Array]) -> list[Array]:
        return [self._formats[name].steps(values, "half_even").astype(np.int8) for values in outputs]

    def _real(self, name: str, steps: Array) -> Array:
        return self._formats[name].real(steps)
