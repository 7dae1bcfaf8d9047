"""TFLite's scheme: any scale and a zero point for each feature map, a scale for each filter, and int32 biases."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from timlet import layers as L
from timlet.codec.codec import Batch
from timlet.deploy.folding import without_input_scaling
from timlet.deploy.lowering import for_int8
from timlet.deploy.schemes.base import Error, Formats, Scheme
from timlet.deploy.unrolling import unroll
from timlet.deploy.values import activation_of, are_bytes, channel_ranges
from timlet.errors import TimletError
from timlet.layers import Layer
from timlet.layers.base import Shape
from timlet.layers.integer.affine import AFFINE, ends, simulated
from timlet.layers.integer.affine.activations import SHARES, SIGNED_SHARES, AffineLookup, AffineSoftmax, Function
from timlet.layers.integer.affine.arithmetic import AffineAddConstant
from timlet.layers.integer.affine.base import Activated, Rescaling, format_of, format_settings
from timlet.layers.integer.affine.sequences import AffineEmbedding
from timlet.layers.integer.base import recast
from timlet.layers.integer.formats import Format
from timlet.layers.integer.simulated import Rounder, Simulated
from timlet.network import Network
from timlet.network.editor import Array, Arrays, Draft, scaling_of
from timlet.network.graph import Node
from timlet.support.arrays import shortest

BYTES = Format(1.0, -128)

_PINNED = {"softmax": SHARES, "sigmoid": SHARES, "tanh": SIGNED_SHARES}
_NARROWINGS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)  # of each end of a range
_COARSER_RAW_INPUT = 1.5  # how much of its resolution an input may lose so that the device needn't scale it
_LEAST_MULTIPLIER = 2.0**-22  # finer weights than that change nothing
_MOST_BIAS = 2**30  # in steps, which leaves the sum room in int32
_MOST_USES_BY_UNIT = 4  # of a dense layer's weights. A scale for each unit costs the device RAM at every use
_DEVICE_COSTS: dict[str, type[ends.DeviceCost]] = {
    "softmax_cost": ends.AffineSoftmaxCost,
    "sigmoid_cost": ends.AffineSigmoidCost,
}


def spanning(low: float, high: float) -> Format:
    """The format whose range is from `low` to `high`, moved by under a step so that it holds 0 exactly."""
    low, high = min(low, 0), max(high, 0)
    scale = max((high - low) / 255, 1e-20) if high > low else 1 / 255
    return format_of(scale, round(-low / scale) - 128)


class TFLiteScheme(Scheme):
    runtime = "TFLite Micro"
    int8_types: ClassVar = AFFINE | {"position_embedding": AffineAddConstant}
    simulated_types: ClassVar = {
        "conv2d": simulated.SimulatedAffineConv2D,
        "depthwise_conv2d": simulated.SimulatedAffineDepthwiseConv2D,
        "dense": simulated.SimulatedAffineDense,
    }
    lookup_type = AffineLookup
    rounder_type = simulated.RoundToAffine
    table_rounding = "half_away"
    scales_each_filter = True
    gives_logits = False

    def ends_front(self, layer: Layer) -> bool:
        return super().ends_front(layer) or isinstance(layer, L.Embedding)

    def lowered(self, network: Network) -> Network:
        return unroll(network, for_int8=True)

    def prepared(self, folded: Network, x: Batch) -> Network:
        """A .tflite file has no place for an input's scaling but its layers. It goes there unless that costs digits."""
        folded = for_int8(folded)
        for name, values in x.items():
            mean, std = scaling_of(folded.inputs[name])
            ranges = channel_ranges(values)
            scaled = (ranges - mean) / std
            raw_step, step = (spanning(each.min(), each.max()).scale for each in (ranges, scaled))
            if are_bytes(values, folded.inputs[name].encoding) or raw_step / std.min() <= _COARSER_RAW_INPUT * step:
                folded = without_input_scaling(folded, name)
        return folded

    def pinned_formats(self, network: Network, x: Batch) -> Formats:
        pinned = {node.name: _PINNED[node.layer.type] for node in network.nodes if node.layer.type in _PINNED}
        for name, values in x.items():
            mean, std = scaling_of(network.inputs[name])
            if not mean.any() and (std == 1).all() and are_bytes(values, network.inputs[name].encoding):
                pinned[name] = BYTES
        return pinned

    def ties(self, body: Sequence[Node], shapes: Mapping[str, Shape]) -> list[tuple[str, str]]:
        """Layers that share weights share their inputs' format too, or else their biases would differ."""
        pairs, first_sources = [], dict[str, str]()
        for node in body:
            kind = self.int8_type(node)
            if not (kind and issubclass(kind, Rescaling)) or _function_of(node.layer) in ("relu", "relu6"):
                pairs += [(source, node.name) for source in node.sources]
            if node.layer.type in self.simulated_types:
                pairs.append((first_sources.setdefault(node.owner, node.sources[0]), node.sources[0]))
        return pairs

    def best_format(self, low: float, high: float, error: Error) -> Format:
        """Each end moves inward for as long as that pays."""
        best, least = [low, high], error(spanning(low, high))
        for side in (1, 0):
            end = best[side]
            for factor in _NARROWINGS if end * (2 * side - 1) > 0 else ():
                trial = [end * factor if place == side else other for place, other in enumerate(best)]
                if (found := error(spanning(*trial))) >= least:
                    break
                best, least = trial, found
        return spanning(*best)

    def weight_steps(self, node: Node, weights: Array, per_channel: bool) -> Array:
        return np.abs(weights).reshape(-1, node.spec.output[-1]).max(0).astype(np.float64) / 127

    def rounder(self, format: Format, rounding: str) -> Rounder:
        return simulated.RoundToAffine(**format_settings(format))

    def simulated(self, node: Node, bias: Array, steps: Array, uses: Sequence[tuple[Format, Format]]) -> Simulated:
        """A filter that is all but dead gets a step in which its bias still fits."""
        if is_one_scale := isinstance(node.layer, L.Dense) and len(uses) > _MOST_USES_BY_UNIT:
            steps = np.full_like(steps, steps.max())
        for given, output in dict.fromkeys(uses):
            least = np.maximum(output.scale * _LEAST_MULTIPLIER, np.abs(bias) * 2 / _MOST_BIAS) / given.scale
            steps = np.maximum(steps, least.max() if is_one_scale else least)
        scales = tuple(map(shortest, steps.clip(1e-30, 1e30)))
        return recast(node.layer, self.simulated_types[node.layer.type], weight_scales=scales)

    def quantizer(self, format: Format) -> Layer:
        return ends.AffineQuantize(**format_settings(format))

    def dequantizer(self, format: Format) -> Layer:
        return ends.AffineDequantize(**format_settings(format))

    def frozen(self, node: Node, arrays: Arrays, inputs: Sequence[Format], output: Format) -> tuple[Layer, Arrays]:
        layer = node.layer
        kind = AffineLookup if isinstance(layer, Rounder) else self.int8_type(node)
        assert kind
        if kind is AffineLookup:
            return _lookup(layer, arrays, inputs[0], output)
        if kind is AffineAddConstant:
            format = spanning(float(arrays["weights"].min()), float(arrays["weights"].max()))
            settings = format_settings(output, [*inputs, format]) | {"constant_shape": node.spec.output}
            return recast(layer, kind, **settings), {"constant": format.steps(arrays["weights"])}
        if not issubclass(kind, Rescaling):
            if {*inputs} != {output}:
                raise TimletError(f"the layer {node.name} and its inputs are not rounded to one format")
            return recast(layer, kind, **format_settings(output)), {}
        if isinstance(layer, simulated.SimulatedAffine):
            scales = np.array(layer.weight_scales, np.float32)
            bias = np.rint(arrays["bias"] / (scales.astype(np.float64) * inputs[0].scale)).clip(-_MOST_BIAS, _MOST_BIAS)
            arrays = layer.as_steps(arrays) | {"bias": bias, "weight_scales": scales}
        elif "weights" in arrays:
            raise TimletError(f"the weights of the layer {node.name} have no format")
        settings = format_settings(output, inputs)
        return (kind(**settings) if kind is AffineSoftmax else recast(layer, kind, **settings)), arrays

    def finish(self, draft: Draft) -> None:
        _round_embeddings(draft)
        _fuse_activations(draft)
        read = {source for name in draft.layers for source in draft.sources(name)}
        for name in [name for name in draft.layers if name not in read]:
            _squash_on_the_device(draft, name)
            draft.layers[name] = draft.layers.pop(name)  # which keeps the heads in their order


def _function_of(layer: Layer) -> Function | None:
    """The operator of TFLite that an activation is."""
    match layer:
        case Rounder():
            return "requantize"
        case L.ReLU(ceiling=None | 6) if layer.type == "relu":
            return "relu6" if layer.ceiling else "relu"
        case L.ELU(alpha=1) if layer.type == "elu":
            return "elu"
    return layer.type if layer.type in ("leaky_relu", "hard_swish", "sigmoid", "tanh") else None  # type: ignore[return-value]


def _lookup(layer: Layer, arrays: Arrays, given: Format, output: Format) -> tuple[AffineLookup, Arrays]:
    """The operator's own table where there is one that takes these formats, and else the nearest values."""
    settings = format_settings(output, [given])
    if function := _function_of(layer):
        lookup = AffineLookup(function, layer.slope if isinstance(layer, L.LeakyReLU) else None, **settings)
        with contextlib.suppress(TimletError):
            return lookup, {"table": lookup.operator_table()}
    results = activation_of(layer, arrays)(given.real(np.arange(-128, 128)))
    return AffineLookup(**settings), {"table": output.steps(results)}


def _round_embeddings(draft: Draft) -> None:
    """A table whose rows are quantised at once is stored as int8."""
    for name, layer in list(draft.layers.items()):
        reader = isinstance(layer, L.Embedding) and draft.sole_reader(name)
        if reader and isinstance(quantize := draft.layers[reader], ends.AffineQuantize):
            draft.layers[name] = recast(layer, AffineEmbedding, **format_settings(quantize.format))
            draft.arrays[name] = {"weights": quantize.format.steps(draft.arrays[name]["weights"])}
            draft.bypass(reader)


def _fuse_activations(draft: Draft) -> None:
    for name, layer in list(draft.layers.items()):
        if isinstance(layer, AffineLookup) and layer.function in ("relu", "relu6"):
            (source,) = draft.sources(name)
            before = draft.layers[source]
            is_free = isinstance(before, Activated) and before.activation == "none" and before.format == layer.format
            if is_free and draft.sole_reader(source):
                draft.layers[source] = replace(before, activation=layer.function)  # type: ignore[call-arg]
                draft.bypass(name)


def _squash_on_the_device(draft: Draft, head: str) -> None:
    """Put the int8 softmax or sigmoid before a head that takes one, so that `predict` gives what the device does."""
    layer, (real_logits, *_) = draft.layers[head], draft.sources(head)
    function = layer.type.removesuffix("_cost")
    dequantize = draft.layers.get(real_logits)
    if function not in ("softmax", "sigmoid") or not isinstance(dequantize, ends.AffineDequantize):
        return
    given, logits = dequantize.input_format, draft.sources(real_logits)
    softmax = AffineSoftmax(**format_settings(SHARES, [given]))
    squashing, arrays = (softmax, {}) if function == "softmax" else _lookup(L.Sigmoid(), {}, given, SHARES)
    del draft.layers[head]
    shares = draft.add(draft.unused_name(f"int8_{function}"), squashing, logits, arrays)
    to_real = ends.AffineDequantize(**format_settings(SHARES))
    if layer.type in _DEVICE_COSTS:
        real_shares = draft.add(draft.unused_name("probabilities"), to_real, [shares])
        draft.add(head, recast(layer, _DEVICE_COSTS[layer.type]), [real_logits, real_shares], draft.arrays[head])
        return
    draft.add(head, to_real, [shares])
    if not draft.readers(real_logits):
        del draft.layers[real_logits], draft.arrays[real_logits]
