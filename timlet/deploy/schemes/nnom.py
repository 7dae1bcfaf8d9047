"""NNoM's scheme: every scale is a power of two, so rescaling is a shift, and there are no zero points."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from timlet import layers as L
from timlet.codec.codec import Batch
from timlet.deploy.folding import fold_input_scaling
from timlet.deploy.schemes.base import Error, Formats, Scheme
from timlet.deploy.values import activation_of, are_bytes
from timlet.errors import TimletError
from timlet.layers import Layer
from timlet.layers.base import Shape
from timlet.layers.integer import int8, simulated
from timlet.layers.integer.base import MAX_DEC, Int8Layer, recast
from timlet.layers.integer.formats import Format
from timlet.layers.integer.int8_weighted import MAX_SHIFT
from timlet.layers.pooling import Average
from timlet.network import Network, Scaling
from timlet.network.editor import Array, Arrays
from timlet.network.graph import Node

_FINER_FORMATS = 5  # how many are tried beyond the one that saturates nothing
_MOST_OUTPUT_SHIFT = 16  # finer weights than that change nothing


def widest_dec(peak: ArrayLike) -> Array:
    """The finest format whose range holds the peak. For 0, that is the finest of all."""
    finest = MAX_DEC // 2
    return np.where(peak, 7 - np.frexp(peak)[1], finest).clip(-finest, finest)


def least_error_decs(columns: Array) -> Array:
    """For each column, the format with the least squared error. Saturating a few values often pays for a finer step."""
    widest, errors = widest_dec(np.abs(columns).max(0)), []
    for decs in (widest + finer for finer in range(_FINER_FORMATS)):
        rounded = np.ldexp(np.rint(np.ldexp(columns, decs)).clip(-128, 127), -decs)
        errors.append(np.square(rounded - columns, dtype=np.float64).sum(0))
    return widest + np.argmin(errors, 0)


def _decs(steps: Array) -> Array:
    return 1 - np.frexp(steps)[1]


class NNoMScheme(Scheme):
    runtime = "NNoM"
    int8_types: ClassVar = {
        kind.stands_for.type: kind
        for kind in Layer._family.values()
        if issubclass(kind, Int8Layer) and hasattr(kind, "stands_for")
    }
    simulated_types: ClassVar = {
        "conv2d": simulated.SimulatedConv2D,
        "depthwise_conv2d": simulated.SimulatedDepthwiseConv2D,
        "dense": simulated.SimulatedDense,
    }
    lookup_type = int8.Int8Lookup
    rounder_type = simulated.RoundToFormat
    table_rounding = "half_even"

    def prepared(self, folded: Network, x: Batch) -> Network:
        """`byte - 128` at dec 7 loses nothing."""
        for name, values in x.items():
            if are_bytes(values, folded.inputs[name].encoding):
                folded = fold_input_scaling(folded, name, Scaling(128, 128))
        return folded

    def ties(self, body: Sequence[Node], shapes: Mapping[str, Shape]) -> list[tuple[str, str]]:
        pairs = []
        for node in body:
            alike = [] if isinstance(node.layer, L.Multiply) else list(node.sources[1:])
            alike += [] if self._has_own_format(node, shapes[node.sources[0]]) else [node.name]
            pairs += [(node.sources[0], name) for name in alike]
        return pairs

    def _has_own_format(self, node: Node, x: Shape) -> bool:
        if isinstance(node.layer, Average):  # a whole image's mean would lose most of its bits in the pixels' format
            return int8.is_whole_image(node.layer.window(x), x)
        return bool(self.rounding_of(node)) and not isinstance(node.layer, L.ReLU)

    def best_format(self, low: float, high: float, error: Error) -> Format:
        widest = int(widest_dec(max(-low, high) or 1.0))
        return min((Format.of_dec(widest + finer) for finer in range(_FINER_FORMATS + 1)), key=error)

    def weight_steps(self, node: Node, weights: Array, per_channel: bool) -> Array:
        """NNoM's dense layer has one shift for all its units."""
        columns = node.spec.output[-1] if per_channel and not isinstance(node.layer, L.Dense) else 1
        return np.ldexp(1.0, -least_error_decs(weights.reshape(-1, columns)))

    def constrained(
        self, chosen: Formats, group: Mapping[str, str], body: Sequence[Node], weight_steps: Mapping[str, Array]
    ) -> Formats:
        """No shift may be negative."""
        decs = {name: format.dec for name, format in chosen.items()}
        for node in body:
            if node.name in weight_steps:
                finest = decs[group[node.sources[0]]] + int(_decs(weight_steps[node.name]).min())
                decs[group[node.name]] = min(decs[group[node.name]], finest)
        sums = [(group[node.name], group[node.sources[0]]) for node in body if isinstance(node.layer, L.Add)]
        while too_fine := [(total, terms) for total, terms in sums if decs[total] > decs[terms]]:
            decs[too_fine[0][0]] = decs[too_fine[0][1]]
        return {name: Format.of_dec(dec) for name, dec in decs.items()}

    def rounder(self, format: Format, rounding: str) -> simulated.Rounder:
        return simulated.RoundToFormat(format.dec, rounding)  # type: ignore[arg-type]

    def simulated(
        self, node: Node, bias: Array, steps: Array, uses: Sequence[tuple[Format, Format]]
    ) -> simulated.Simulated:
        """Its formats keep every shift in range."""
        input_decs = [given.dec for given, _ in uses]
        coarsest = np.subtract([output.dec for _, output in uses], input_decs)
        weights_dec = _decs(steps).clip(coarsest.max(), coarsest.min() + _MOST_OUTPUT_SHIFT)
        bias_dec = least_error_decs(bias.reshape(-1, len(steps)))
        bias_dec = bias_dec.clip(max(input_decs) + weights_dec - MAX_SHIFT, min(input_decs) + weights_dec)
        formats = {"weights_dec": weights_dec, "bias_dec": bias_dec}
        settings = {key: value.item() if value.size == 1 else value for key, value in formats.items()}
        return recast(node.layer, self.simulated_types[node.layer.type], **settings)

    def quantizer(self, format: Format) -> Layer:
        return int8.Int8Input(dec=format.dec)

    def dequantizer(self, format: Format) -> Layer:
        return int8.Dequantize(format.dec)

    def frozen(self, node: Node, arrays: Arrays, inputs: Sequence[Format], output: Format) -> tuple[Layer, Arrays]:
        layer, kind, dec, input_dec = node.layer, self.int8_type(node), output.dec, inputs[0].dec
        assert kind
        if kind is int8.Int8Multiply:
            return int8.Int8Multiply(dec=dec, input_dec=input_dec, gate_dec=inputs[1].dec), {}
        if len(set(inputs)) > 1:
            raise TimletError(f"the inputs of the layer {node.name} are not rounded to one format")
        if kind is int8.Int8Lookup:
            results = activation_of(layer, arrays)(inputs[0].real(np.arange(-128, 128)))
            return int8.Int8Lookup(dec=dec), {"table": output.steps(results, self.table_rounding)}
        if isinstance(layer, simulated.Simulated):
            return recast(layer, kind, dec=dec, input_dec=input_dec), layer.as_steps(arrays)
        if node.spec.parameters:
            raise TimletError(f"the weights of the layer {node.name} have no format")
        if issubclass(kind, int8.Int8Add | int8.Int8Average):
            return recast(layer, kind, dec=dec, input_dec=input_dec), {}
        return recast(layer, kind, dec=dec), {}
