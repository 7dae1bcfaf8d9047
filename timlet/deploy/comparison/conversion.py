"""Run a converted network, such as a .tflite file's, on a dump's samples, and judge each of its tensors.

Each block of the original is run on the converted network's own inputs to it. What is left is that block's doing, and
is noise if the steps of its weights and its tensors account for it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, product
from typing import TypeAlias

import numpy as np

from timlet import layers as L
from timlet.deploy.comparison.explaining import FLOAT_NOISE, Explanation, differences, explain, relative_error
from timlet.deploy.comparison.matching import SOFTMAX, WEIGHTED, Graph, Pair, match_blocks
from timlet.deploy.comparison.noise import channel_factors, exceeds, linear, noise_of
from timlet.deploy.comparison.results import DeviceComparison, LayerMatch, Verdict
from timlet.deploy.comparison.steps import Step, path_to, run, run_all, unchanged
from timlet.deploy.folding import fold
from timlet.deploy.values import energy
from timlet.errors import TimletError
from timlet.layers.integer.formats import Format
from timlet.network import Network
from timlet.network.editor import Array
from timlet.support.messages import counted, shape_text

_INPUT = "input"  # as the kind of a pair
_MOST_FEEDS = 16
_KEEPING_FACTORS = ("add", "mean", "max", "upsample")
_MOST_CORRECTION = 0.1  # of a tensor's root mean square, by which a bias may make up for the layers before it
_LOSSY_FORMAT, _HARM = 0.1, 0.25  # a format is at fault if it changes its tensor by the one, and an output by the other

_Fault: TypeAlias = Callable[[], Explanation | None]  # it is explained only if it is the one to be reported


def compare_conversion(network: Network, raw: Mapping[str, Array], conversion: Network) -> DeviceComparison:
    """Find the first fault in a conversion of the network, on these raw samples.

    Of the ways to feed the conversion and to read its channels, the one that holds for longest is taken.
    """
    if all(node.layer.trainable for node in network.nodes):
        network = fold(network)  # as every converter does, so that a layer has one bias to lose
    original, walks = Graph(network, raw), []
    with np.errstate(all="ignore"):
        for walk in _walks(original, conversion):
            walks.append(walk)
            if not walk.faults and not walk.unmatched:
                break
        best = _likeliest(walks)
        explanation = best.faults[0]() if best.faults else None
    if best.unmatched and not best.faults:
        raise TimletError(
            f"no layer of the dump fits the model's output {best.unmatched[0]}; is it a conversion of this network?"
        )
    return DeviceComparison.of(best.matches, explanation, len(next(iter(raw.values()))), [])


def _likeliest(walks: Sequence["_Walk"]) -> "_Walk":
    """One block's lead proves nothing, since a faulty block may pass as equalised until the next one reads it."""
    fewest = min(len(walk.unmatched) for walk in walks)
    walks = [walk for walk in walks if len(walk.unmatched) == fewest]
    longest = max(walk.sound_start for walk in walks)
    return min((walk for walk in walks if walk.sound_start >= longest - 1), key=lambda walk: len(walk.faults))


def _walks(original: Graph, conversion: Network) -> Iterator["_Walk"]:
    for feed in _feeds(original, conversion):
        shapes = {name: (-1, *given.shape) for name, given in conversion.inputs.items()}
        converted = Graph(conversion, {name: original.values[feed[name]].reshape(shapes[name]) for name in feed})
        inputs = [_input_pair(original, layer, converted, name) for name, layer in feed.items()]
        pairs = inputs + match_blocks(original, converted, {pair.tensor: pair.layer for pair in inputs})
        for is_equalised in (False, True):
            yield _Walk(original, converted, pairs, is_equalised)


def _feeds(original: Graph, conversion: Network) -> Iterator[dict[str, str]]:
    """For each input of the conversion, what it may be given: the raw samples, the scaled ones, or their features."""
    network = original.network
    features = [node.name for node in network.nodes if isinstance(node.layer, L.FeatureLayer)]
    choices = []
    for name, given in conversion.inputs.items():
        own = [name] if name in network.inputs else list(network.inputs)
        scaled = [each for each in own if not np.array_equal(original.values[each], original.values[f"{each}/raw"])]
        made = [layer for feature in reversed(features) for layer in original.block(feature)]
        fitting = [*(f"{each}/raw" for each in own), *scaled, *made]
        choices.append([each for each in fitting if original.size(each) == np.prod(given.shape)][:4])
        if not choices[-1]:
            shapes = ", ".join(shape_text(each.shape) for each in network.inputs.values())
            raise TimletError(f"the model takes {shape_text(given.shape)} values, but the dump's samples have {shapes}")
    feeds = (feed for feed in product(*choices) if len({each.removesuffix("/raw") for each in feed}) == len(feed))
    if not (first := list(islice(feeds, _MOST_FEEDS))):
        raise TimletError(f"the model has {counted(len(choices), 'input')}, which the dump's samples don't fill")
    return (dict(zip(conversion.inputs, feed, strict=True)) for feed in first)


def _input_pair(original: Graph, fed: str, converted: Graph, name: str) -> Pair:
    """Where the two first hold the same values. The conversion may scale what it is fed, in any way."""
    for layer in (fed, fed.removesuffix("/raw")):
        if relative_error(converted.values[name].ravel(), original.values[layer].ravel()) <= FLOAT_NOISE:
            return Pair(layer, layer, _as_taken(converted, name), _INPUT)
    return Pair(fed, fed, f"{name}/raw", _INPUT)


def _as_taken(converted: Graph, name: str) -> str:
    """An input, or its integers if nothing else is done with it."""
    readers = converted.readers[name]
    is_rounded = len(readers) == 1 and converted.steps[readers[0]].format and readers[0] not in converted.kinds
    return readers[0] if is_rounded else name


class _Walk:
    """Judges the pairs in order. If `is_equalised`, an inner tensor's channels may have factors, as `quantize` gives.

    `unmatched` are the outputs that no pair accounts for.
    """

    def __init__(self, original: Graph, converted: Graph, pairs: Sequence[Pair], is_equalised: bool) -> None:
        self._original, self._converted, self._is_equalised = original, converted, is_equalised
        self._found: dict[str, Array] = {}  # the tensors in the original's units, by its layers
        self._layer_of: dict[str, str] = {}
        self._factors: dict[str, Array] = {}  # by tensor
        self.matches: list[LayerMatch] = []
        self.faults: list[_Fault] = []
        for pair in pairs:
            self._visit(pair)
        self.unmatched = [name for name in converted.outputs if not self._is_accounted_for(name)]

    @property
    def sound_start(self) -> int:
        """How many pairs come before the first fault."""
        return next((place for place, each in enumerate(self.matches) if each.verdict == "fault"), len(self.matches))

    def _is_accounted_for(self, output: str) -> bool:
        path = path_to(self._converted.steps[output], self._converted.steps, self._layer_of)
        return output in self._layer_of or all(self._converted.kinds.get(s.name, SOFTMAX) == SOFTMAX for s in path)

    def _visit(self, pair: Pair) -> None:
        dumped, factors = self._original.values[pair.layer], self._factors_of(pair)
        found = self._in_units(self._converted.values[pair.tensor], factors).reshape(dumped.shape)
        error, is_first = relative_error(found, dumped), not self.faults
        fault = self._computing_fault(pair, found, factors) if error and pair.kind != _INPUT else None
        if error and is_first and not fault and pair.kind != SOFTMAX:
            fault = self._format_fault(pair, factors)
        self.faults += [fault] if fault else []
        verdict: Verdict = "fault" if fault else "same" if not error else "noise" if is_first else "inherited"
        largest = float(np.abs(differences(found, dumped)).max())
        self.matches.append(LayerMatch(pair.first.removesuffix("/raw"), pair.tensor, verdict, error, largest))
        self._found[pair.layer], self._layer_of[pair.tensor], self._factors[pair.tensor] = found, pair.layer, factors

    @staticmethod
    def _in_units(values: Array, factors: Array) -> Array:
        return (values.reshape(-1, len(factors)) / factors).reshape(values.shape).astype(np.float32)

    def _paths(self, pair: Pair) -> tuple[list[Step], list[Step]]:
        """The steps of a pair's block, in the original and in the conversion."""
        original, converted = self._original.steps, self._converted.steps
        path = path_to(original[pair.layer], original, self._found)
        return path, path_to(converted[pair.tensor], converted, self._layer_of)

    def _factors_of(self, pair: Pair) -> Array:
        ones = np.ones(self._original.values[pair.first].shape[-1])
        if not self._is_equalised or pair.kind == _INPUT or pair.layer in self._original.outputs:
            return ones
        path, its_path = self._paths(pair)
        sources = [source for step in its_path for source in step.sources if source in self._layer_of]
        if pair.kind != WEIGHTED:
            given = self._factors[sources[0]]
            return given if pair.kind in _KEEPING_FACTORS and len(given) == len(ones) else ones
        if len(sources) > 1:
            return ones
        (tensor,), layer = sources, self._layer_of[sources[0]]

        def respond(probe: Array) -> tuple[Array, Array]:
            plain = self._in_units(probe, self._factors[tensor]).reshape(-1, *self._found[layer].shape[1:])
            return run(linear(path), {layer: plain}), run(linear(its_path), {tensor: probe})

        return channel_factors(respond, self._converted.values[tensor], len(ones))

    def _limits(self, pair: Pair, factors: Array) -> Callable[[Array], Array]:
        """What the tensor's range makes of values in the original's units."""
        if not (format := self._converted.steps[pair.tensor].format):
            return unchanged
        low, high = format.target.real([-128, 127])[:, None] / factors
        return lambda values: values.reshape(-1, len(factors)).clip(low, high).reshape(values.shape)

    def _computing_fault(self, pair: Pair, found: Array, factors: Array) -> _Fault | None:
        (path, its_path), dumped = self._paths(pair), self._original.values[pair.layer]
        values, saturated = run_all(path, self._found), self._limits(pair, factors)
        expected = values[pair.layer]

        def by_channel(each: Array) -> Array:
            return each.reshape(-1, len(factors)) * factors

        size = (energy(by_channel(dumped)) / dumped.size) ** 0.5
        noise = noise_of(its_path, self._converted, len(factors))
        noise = noise if noise.any() else noise + FLOAT_NOISE / 3 * size
        if path[-1].format:  # the dump is int8 too
            noise = np.hypot(noise, path[-1].format.step * factors / 2)
        if pair.kind == WEIGHTED and its_path[-1].format:
            inherited = np.abs(by_channel(saturated(dumped) - saturated(expected)).mean(0))
            noise = np.hypot(noise, inherited.clip(0, _MOST_CORRECTION * size) / 2)
        noise = np.maximum(noise, np.sqrt(np.square(noise).mean()))
        if not exceeds(by_channel(differences(found, saturated(expected))), noise):
            return None
        allowed = np.resize(2 * noise / factors, dumped.shape[1:])
        return partial(explain, path, values, found, allowed, False, saturated)

    def _format_fault(self, pair: Pair, factors: Array) -> _Fault | None:
        """A fault if the tensor's format harms an output. Saturating alone is none: a ReLU may ignore what is lost."""
        rounding, original = self._converted.steps[pair.tensor].format, self._original
        if not rounding:
            return None
        format, dumped = rounding.target, original.values[pair.layer]
        wanted = dumped.reshape(-1, len(factors)) * factors
        stored = self._in_units(format.rounded(wanted), factors).reshape(dumped.shape)
        if relative_error(stored, dumped) <= _LOSSY_FORMAT:
            return None
        values, changed = original.values | {pair.layer: stored}, {pair.layer}
        for step in original.steps.values():
            if changed.intersection(step.sources):
                values[step.name] = step(*(values[source] for source in step.sources))
                changed.add(step.name)
        if max(relative_error(values[name], original.values[name]) for name in original.outputs) <= _HARM:
            return None
        return partial(_explain_format, pair.first.removesuffix("/raw"), format, wanted)


def _explain_format(layer: str, format: Format, values: Array) -> Explanation:
    low, high = format.real([-128, 127])
    clipped, ranges = values.clip(low, high), f"{low:.4g} to {high:.4g}, and its values are from"
    ranges += f" {values.min():.4g} to {values.max():.4g}"
    if energy(clipped - values) < energy(format.rounded(values) - clipped):
        text = (
            f"the step of {format.scale:.4g} is too coarse: its range is {ranges}. Calibration may have seen an outlier"
        )
        return Explanation("wrong_scale", layer, text, 0)
    if np.ptp(np.r_[values.ravel(), 0]) <= 1.1 * (high - low):
        text = f"the scale would do, but the zero point of {format.zero_point} puts its range at {ranges}"
        return Explanation("zero_point", layer, text, 0)
    share = np.mean(np.abs(clipped - values) > format.scale)
    text = f"{share:.0%} of the values saturate: its range is {ranges}. Calibration may have seen other data"
    return Explanation("saturation", layer, text, 0)
