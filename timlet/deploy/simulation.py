"""Choose every format, and build the float32 network that computes what the int8 one will."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from timlet.codec.codec import Batch
from timlet.codec.samples import check_finite
from timlet.deploy.calibration import Calibration
from timlet.deploy.equalising import equalise_inputs, equalise_outputs, equalise_weights
from timlet.deploy.folding import fold, times_outputs
from timlet.deploy.formats import channel_sums, energy, split_off_tails
from timlet.deploy.fronts import with_front, without_front
from timlet.deploy.sampling import without_wild_samples
from timlet.deploy.schemes import DEFAULT_SCHEME, Scheme, scheme_named
from timlet.deploy.weight_fitting import fitted_weights
from timlet.errors import TimletError
from timlet.kernels.runtime.buffers import blocks
from timlet.layers import Concat, ReLU, Reshape
from timlet.layers.integer.formats import Format
from timlet.layers.integer.simulated import Simulated
from timlet.network import Network
from timlet.network.editor import Array, Arrays, Draft, arrays_of, readers_of, scaling_of
from timlet.network.graph import Node
from timlet.network.runner import Runner
from timlet.support import randomness

_BATCH = 16  # setting a layer up for a large batch takes longer than running it

# How many samples a step takes: those whose feature maps have so many values, but within these two bounds.
_FOR_FITTING = 1 << 22, _BATCH, 512
_FOR_CHOOSING = 1 << 27, 32, 4096
_FOR_LOSSES = 1 << 20, 2, 32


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
    """A float network with int8's arithmetic, which trains like any other. `losses` has the worst layer first.

    With `corrected_biases`, the weights' rounding is fitted to the samples too. `wild_samples` were left out.
    """

    network: Network
    equalised: bool
    corrected_biases: bool
    per_channel: bool
    wild_samples: int
    losses: list[LayerLoss]


def simulate(
    network: Network, x: Any, *, scheme: str = DEFAULT_SCHEME, per_channel: bool = False, thorough: bool = False
) -> Simulation:
    """Make a float network that rounds as its int8 form will, and can be trained.

    Fold the network and calibrate it on the samples `x`, which need no labels.

    If `thorough`, it tries every method that it has, and keeps the one whose outputs come closest on these samples.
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
    x = x.take(randomness.permutation(x.size, 0, "calibration", 0))  # some steps take only the first few
    usual = without_wild_samples(folded, x)
    starts = [(folded, usual)]
    if thorough:
        starts += [(even, usual)] if (even := equalise_inputs(folded, usual)) is not folded else []
        starts += [(folded, x)] if usual is not x else []
    trials = [trial for start in starts for trial in _trials(*start, rules, per_channel, thorough)]
    best = trials[0] if len(trials) == 1 else min(trials, key=partial(_error, folded, x))
    methods = best.equalised, best.is_fitted, best.per_channel or rules.scales_each_filter
    return Simulation(with_front(best.draft.network(), whole), *methods, x.size - best.samples, best.losses())


def _trials(folded: Network, x: Batch, scheme: Scheme, per_channel: bool, thorough: bool) -> Iterator["_Trial"]:
    """With a scale for each filter, one method is all but always the best. With fewer, it takes a trial to tell."""
    plain = scheme.prepared(folded, x)
    fitted = x.take(slice(_samples_within(plain, *_FOR_FITTING)))
    calibration = Calibration(plain, x, scheme, fitted.size)
    if scheme.scales_each_filter:
        even, factors = equalise_outputs(plain, calibration.channel_shares())
        starts = {even: calibration.scaled(factors)}
    else:
        even = equalise_weights(plain)
        starts = {even: calibration if even is plain else Calibration(even, x, scheme, fitted.size)}
    tries_all = thorough or not scheme.scales_each_filter
    if tries_all:
        starts[plain] = calibration
    may_refine = thorough and not scheme.scales_each_filter
    for start, is_fitted, by_filter in product(starts, {True, not tries_all}, {per_channel, per_channel or may_refine}):
        yield _Trial(start, starts[start], fitted, scheme, x.size, start is not plain, is_fitted, by_filter)


def _samples_within(network: Network, values: int, least: int, most: int) -> int:
    fitting = values // sum(map(prod, network.map_shapes().values()))
    return min(max(fitting - fitting % least, least), most)


def _error(folded: Network, x: Batch, trial: "_Trial") -> float:
    """The mean of the samples' errors, as shares of the usual output. None counts for over 1, so no few decide."""
    simulated, total = trial.draft.network(), 0.0
    x = x.take(slice(_samples_within(folded, *_FOR_CHOOSING)))
    for exact, found in zip(
        *(each.run_batch(x, list(each.heads)).values() for each in (folded, simulated)), strict=True
    ):
        errors, sizes = (np.square(v, dtype=np.float64).reshape(x.size, -1).sum(1) for v in (found - exact, exact))
        total += float(np.minimum(errors / (np.median(sizes) or 1), 1).mean())
    return total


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


@dataclass
class _Trial:
    """One way to simulate a network. Its formats come from the `calibration` on so many `samples`, and `x` are those
    that its weights and biases are fitted to."""

    folded: Network
    calibration: Calibration
    x: Batch
    scheme: Scheme
    samples: int
    equalised: bool
    is_fitted: bool
    per_channel: bool

    def __post_init__(self) -> None:
        self._shapes = self.folded.map_shapes()
        self._body, self._tails = split_off_tails(self.folded)
        self._sharers = defaultdict(list)
        for node in self._body:
            self._sharers[node.owner].append(node)
        self._weight_steps = {
            node.name: self.scheme.weight_steps(node, arrays_of(self.folded, node)["weights"], self.per_channel)
            for node in self._body
            if node.layer.type in self.scheme.simulated_types
        }
        self._formats = self.calibration.formats(self._weight_steps)
        self.draft = self._build()

    def _build(self) -> Draft:
        """Layer by layer, since each is fitted to what the int8 layers before it give."""
        folded, draft, readers = self.folded, Draft.after(self.folded), readers_of(self.folded)
        chunks = blocks(self.x.size, _BATCH) if self.is_fitted else []
        now, maps = {}, {}
        for name in folded.inputs:
            rounder = self.scheme.rounder(self._formats[name], self.scheme.table_rounding)
            now[name] = draft.add(draft.unused_name(f"int8_{name}"), rounder, [name])
            mean, std = np.array(scaling_of(folded.inputs[name]), np.float32)
            scaled = ((self.x[name][chunk].astype(np.float32, copy=False) - mean) / std for chunk in chunks)
            maps[name] = list(map(Runner(rounder, {}), scaled))
        for node in self._body:
            layer, arrays = node.layer, arrays_of(folded, node)
            if node.name in self._weight_steps:
                may_fit = self.is_fitted and len(self._sharers[node.owner]) == 1  # one fit can't suit several inputs
                layer, arrays = (
                    self._fitted(node, arrays, maps[node.sources[0]]) if may_fit else self._simulated(node, arrays)
                )
            now[node.name] = draft.add(node.name, layer, self._as_joined(draft, node, now), arrays)
            outputs = map(Runner(layer, arrays), *(maps[source] for source in node.sources))
            if rounding := self.scheme.rounding_of(node):
                rounder = self.scheme.rounder(self._formats[node.name], rounding)
                now[node.name] = draft.add(draft.unused_name(f"{node.name}_rounded"), rounder, [node.name])
                outputs = outputs if self._only_clamps(node) else map(Runner(rounder, {}), outputs)
            maps[node.name] = list(outputs)
            for source in set(node.sources):
                if readers[source][-1] is node:
                    del maps[source]
        for node in self._tails:
            draft.add(node.name, node.layer, [now[node.sources[0]]], arrays_of(folded, node))
        return draft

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

    def _as_joined(self, draft: Draft, node: Node, now: Mapping[str, str]) -> list[str]:
        """A layer's inputs. A join's are all rounded to its own format."""
        sources, format = [now[source] for source in node.sources], self._formats[node.name]
        for place, source in enumerate(node.sources):
            if isinstance(node.layer, Concat) and self._formats[source] != format:
                rounder = self.scheme.rounder(format, self.scheme.table_rounding)
                sources[place] = draft.add(draft.unused_name(f"{source}_requantized"), rounder, [now[source]])
        return sources

    def losses(self) -> list[LayerLoss]:
        x = self.x.take(slice(_samples_within(self.folded, *_FOR_LOSSES)))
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
