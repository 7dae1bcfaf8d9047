"""Any network as steps on real values, so that one step can be run again, or with a mistake in it.

An int8 layer becomes its float layer and a `Rounding`. In NNoM's scheme float32 holds its sums exactly; in TFLite's a
few results are a step off.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from timlet import layers as L
from timlet.codec.samples import Input
from timlet.layers.base import Shape
from timlet.layers.integer.affine.activations import AffineLookup, AffineSoftmax
from timlet.layers.integer.affine.arithmetic import Pairwise
from timlet.layers.integer.affine.base import Activated, AffineLayer
from timlet.layers.integer.affine.ends import AffineDequantize, AffineQuantize, DeviceCost
from timlet.layers.integer.affine.sequences import AffineEmbedding
from timlet.layers.integer.affine.weighted import AffineWeighted
from timlet.layers.integer.base import IntegerLayer, recast
from timlet.layers.integer.formats import ROUNDINGS, Format
from timlet.layers.integer.int8 import Dequantize, Int8Input, Int8Lookup
from timlet.layers.integer.int8_weighted import Int8Weighted
from timlet.layers.integer.packed import PackBits, Packed, bytes_for
from timlet.network import Network
from timlet.network.editor import Array, Arrays, arrays_of, scaling_of
from timlet.network.graph import Node
from timlet.network.runner import Runner


def saturate(steps: Array) -> Array:
    return steps.clip(-128, 127)


def unchanged(values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Rounding:
    """A format, and how a value gets into it. Call it to round real values."""

    target: Format
    rounding: str
    overflow: Callable[[Array], Array] = saturate

    @property
    def step(self) -> float:
        return self.target.scale

    def __call__(self, values: Array) -> Array:
        steps = ROUNDINGS[self.rounding](values / np.float32(self.step)) + self.target.zero_point
        return self.target.real(self.overflow(steps))


@dataclass(frozen=True)
class Step:
    """One layer on real values. `compute` is a float layer with `arrays`, or a function, and `format` rounds."""

    name: str
    sources: tuple[str, ...]
    shape: Shape
    compute: L.Layer | Callable[..., Array]
    arrays: Arrays = field(default_factory=dict)
    format: Rounding | None = None
    input_format: Rounding | None = None
    image_shape: Shape = ()  # the input's, before any flatten
    bits: int = 0  # at each pixel, if the output is stored packed
    is_activation: bool = False
    is_affine: bool = False
    is_rectified: bool = False  # by an activation that is fused into its `format`
    is_input: bool = False  # it scales an input of the network, whose raw values are its source

    @cached_property
    def function(self) -> Callable[..., Array]:
        return Runner(self.compute, self.arrays) if isinstance(self.compute, L.Layer) else self.compute

    def __call__(self, *xs: Array) -> Array:
        return (self.format or unchanged)(self.function(*xs))

    def around(self, before: Callable[[Array], Array] = unchanged, after: Callable[[Array], Array] = unchanged) -> Self:
        """The step with a change to its first input, and one to its result before that is rounded."""
        return replace(self, compute=lambda x, *others: after(self.function(before(x), *others)))

    def then(self, change: Callable[[Array], Array]) -> Self:
        """The step with a change to its finished output."""
        return replace(self, compute=lambda *xs: change(self(*xs)), format=None)

    def real(self, stored: Array) -> Array:
        """The values that a feature map of this step stands for."""
        if self.bits:
            pixels = stored.reshape(len(stored), -1, bytes_for(self.bits)).astype(np.uint8)
            signs = np.unpackbits(pixels, -1, self.bits, "little") * np.float32(2) - 1
            return signs.reshape(len(stored), *self.shape)
        return self.format.target.real(stored) if self.format else stored.astype(np.float32)


def steps_of(network: Network) -> dict[str, Step]:
    steps = {name: _input_step(name, given) for name, given in network.inputs.items()}
    stored = network.map_shapes()
    views = {node.name for node in network.nodes if node.spec.view}
    for node in network.nodes:
        source = steps[node.sources[0]]
        image_shape = source.image_shape if source.name in views else source.shape
        step = Step(node.name, node.sources, node.spec.output, node.layer, arrays_of(network, node))
        step = replace(step, input_format=source.format, image_shape=image_shape)
        steps[node.name] = replace(step, **_real_form(node, step, source, stored[source.name], network))
    return steps


def run(steps: Sequence[Step], values: Mapping[str, Array]) -> Array:
    """The last step's output. `values` has the inputs that none of these steps gives."""
    return run_all(steps, values)[steps[-1].name]


def run_all(steps: Sequence[Step], values: Mapping[str, Array]) -> dict[str, Array]:
    """The `values`, with the output of each of these steps."""
    values = dict(values)
    for step in steps:
        values[step.name] = step(*(values[source] for source in step.sources))
    return values


def path_to(last: Step, steps: Mapping[str, Step], known: Collection[str]) -> list[Step]:
    """The steps between those whose outputs are known and this one, in order."""
    wanted, path = {last.name}, []
    for step in reversed(list(steps.values())):
        if step.name in wanted:
            path.append(step)
            wanted.update(source for source in step.sources if source not in known)
    return path[::-1]


def _input_step(name: str, given: Input) -> Step:
    mean, std = (values.astype(np.float32) for values in scaling_of(given))
    return Step(
        name, (f"{name}/raw",), given.shape, lambda raw: (raw - mean) / std, image_shape=given.shape, is_input=True
    )


def _real_form(node: Node, step: Step, source: Step, stored_input: Shape, network: Network) -> dict[str, Any]:
    layer, arrays = node.layer, step.arrays
    if node.spec.view:
        shape = (int(np.prod(source.shape)),) if source.bits else step.shape
        view = {"compute": lambda x: x.reshape(len(x), *shape), "shape": shape}
        return view | {"format": source.format and replace(source.format, rounding="half_even"), "bits": source.bits}
    if isinstance(layer, PackBits):
        above = np.where(arrays["mask"], np.float32(1), np.float32(-1))
        sign = {"compute": lambda x: np.where(x > arrays["threshold"], above, -above)}
        return sign | {"shape": source.shape, "bits": source.shape[-1]}
    if isinstance(layer, Packed):
        signs = layer.signs(stored_input, arrays["weights"])
        return {"compute": recast(layer, layer.stands_for), "arrays": arrays | {"weights": signs}}
    if isinstance(layer, IntegerLayer):
        return _real_int8(layer, step) | {
            "format": Rounding(layer.format, layer.rounding or "half_even", _clamp(layer)),
            "is_affine": isinstance(layer, AffineLayer),
            "is_rectified": isinstance(layer, Activated) and layer.activation != "none",
        }
    if isinstance(layer, Dequantize | AffineDequantize):
        return {"compute": unchanged}
    if isinstance(layer, L.FeatureLayer):
        return {"compute": Runner(layer, arrays, network.storage.filterbanks.sample_rates[node.name])}
    if isinstance(layer, DeviceCost):
        return {"compute": lambda logits, probabilities: probabilities}
    if isinstance(layer, L.MeanSquaredError):
        mean, std = network.storage.target_scaling[node.name]
        return {"compute": lambda x: x * std + mean}
    return {"is_activation": layer.elementwise}


def _clamp(layer: IntegerLayer) -> Callable[[Array], Array]:
    if not isinstance(layer, Activated):
        return saturate
    low, high = layer.limits
    return lambda steps: steps.clip(low, high)


def _real_pairwise(layer: Pairwise, arrays: Arrays) -> Callable[..., Array]:
    table, (first, second) = layer.format.real(layer.results()), layer.input_formats

    def compute(a: Array, b: Array | None = None) -> Array:
        b = second.real(arrays["constant"])[None] if b is None else b
        a, b = (x.reshape(len(x), *[1] * (max(a.ndim, b.ndim) - x.ndim), *x.shape[1:]) for x in (a, b))
        return table[_places(first, a), _places(second, b)] + 0 * a + 0 * b  # keeps NaN

    return compute


def _places(format: Format, values: Array) -> Array:
    return format.steps(np.nan_to_num(values), "half_even").astype(int) + 128


def _real_int8(layer: IntegerLayer, step: Step) -> dict[str, Any]:
    if isinstance(layer, Int8Input | AffineQuantize):
        return {"compute": unchanged}
    if isinstance(layer, Pairwise):
        return {"compute": _real_pairwise(layer, step.arrays)}
    if isinstance(layer, AffineEmbedding):
        rows = layer.format.real(step.arrays["weights"])
        return {"compute": lambda tokens: rows[tokens.astype(int)]}
    assert step.input_format
    given = step.input_format.target
    if isinstance(layer, Int8Lookup | AffineLookup):
        table = layer.format.real(step.arrays["table"])
        return {"compute": lambda x: table[_places(given, x)] + 0 * x, "is_activation": True}  # keeps NaN
    plain = recast(layer, layer.stands_for)
    if isinstance(layer, AffineSoftmax) and layer.beta != 1:
        softmax = Runner(plain, {})
        return {"compute": lambda x: softmax(x * np.float32(layer.beta))}
    arrays = dict(step.arrays)
    if isinstance(layer, AffineWeighted):
        scales, weights = arrays.pop("weight_scales"), arrays["weights"]
        arrays["weights"] = (weights.reshape(-1, len(scales)) * scales).reshape(weights.shape)
        arrays["bias"] = (arrays["bias"] * (scales * given.scale)).astype(np.float32)
    if isinstance(layer, Int8Weighted):
        for slot, decs in (("weights", layer.weights_dec), ("bias", layer.bias_dec)):
            values = step.arrays[slot].astype(np.float32)
            arrays[slot] = np.ldexp(values.reshape(-1, step.shape[-1]), np.negative(decs)).reshape(values.shape)
    return {"compute": plain, "arrays": arrays, "is_activation": plain.elementwise}
