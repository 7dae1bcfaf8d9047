"""A network as a list of calls: each layer's step, with the feature maps that it reads and writes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from timlet.deploy import c_text
from timlet.deploy.c import ends
from timlet.deploy.c.floats.masks import with_zeros
from timlet.deploy.c.floats.scores import scored_features
from timlet.deploy.c.steps import Definition, Emitter, Step, Tensor, Use, View
from timlet.deploy.c.table import EMITTERS
from timlet.deploy.schemes import check_fits_tflite_scheme
from timlet.errors import TimletError, at
from timlet.layers import FeatureLayer, Layer
from timlet.layers.base import Shape
from timlet.layers.integer.affine.ends import AffineQuantize
from timlet.layers.own_costs import NumPyCost
from timlet.network import Network
from timlet.network.editor import Arrays, arrays_of, readers_of, scaling_of
from timlet.support.messages import abridged, shape_text

FLOAT, INT8 = np.dtype(np.float32), np.dtype(np.int8)

_SCALES_INPUT = AffineQuantize, FeatureLayer  # as they read it, so that no scaled copy needs room


@dataclass(eq=False)
class Call:
    """A layer's step. `inputs` has only those that the code reads, by their names in it: x0, x1..."""

    name: str
    step: Step
    inputs: dict[str, Tensor]
    output: Tensor
    definitions: Sequence[Definition] = ()


def calls_of(network: Network, by_step: Mapping[str, Shape] | None = None) -> tuple[list[Call], dict[str, Tensor]]:
    """The calls that the heads need, in order, and the feature map of every input and layer.

    The inputs are read from the caller's `sample`, and the heads written to its `outputs`, one after another.
    The calls of a stream have the shapes `by_step`.
    """
    _check_layers(network)
    builder = _built(network, by_step)
    calls = _needed(builder.calls, [builder.tensors[name] for name in network.heads])
    return _with_outputs(calls, {name: builder.tensors[name] for name in network.heads}), builder.tensors


def step_calls(network: Network, by_step: Mapping[str, Shape]) -> list[Call]:
    """A stream's calls of the first layers: those that have a shape here."""
    return _built(network, by_step).calls


def prefixes_of(network: Network) -> dict[str, str]:
    """What starts the C names of each input and layer."""
    return {name: c_text.identifier(number, name) for number, name in enumerate(network.map_shapes())}


def _built(network: Network, by_step: Mapping[str, Shape] | None) -> "_Builder":
    builder, readers, start = _Builder(network, by_step), readers_of(network), 0
    scalings: dict[str, Arrays] = {}
    targets = scored_features(network)
    for name, each in network.inputs.items():
        raw = builder.tensors[name] = Tensor(FLOAT, prod(builder.shapes[name]), c_text.plus("sample", start))
        start += raw.values
        if name not in network.heads and all(isinstance(node.layer, _SCALES_INPUT) for node in readers[name]):
            scaling = dict(zip(("input_mean", "input_std"), scaling_of(each), strict=True))
            scalings |= {node.name: scaling for node in readers[name]}
        else:
            builder.add(name, ends.scale_input, each, {}, [name], FLOAT)
    for node in network.nodes:
        if node.name in builder.shapes:
            emit = (lambda _: View()) if node.spec.view else EMITTERS[_type_of(node.layer)]
            arrays, dtype = arrays_of(network, node) | scalings.get(node.name, {}), np.dtype(node.spec.dtype)
            sources = [*node.sources, targets[node.name]] if node.name in targets else node.sources
            builder.add(node.name, emit, node.layer, arrays, sources, dtype, node.owner, node.mask)
    return builder


def _type_of(layer: Layer) -> str:
    """A cost of the user's own gives the outputs of a built-in one."""
    return layer.built_in().type if isinstance(layer, NumPyCost) else layer.type


class _Builder:
    def __init__(self, network: Network, by_step: Mapping[str, Shape] | None) -> None:
        self._network, self._prefixes, self._streams = network, prefixes_of(network), by_step is not None
        self.shapes = by_step or network.map_shapes()
        self.tensors: dict[str, Tensor] = {}
        self.calls: list[Call] = []

    def add(
        self,
        name: str,
        emit: Emitter,
        layer: Any,
        arrays: Arrays,
        sources: Sequence[str],
        dtype: np.dtype[Any],
        owner: str | None = None,
        mask: str | None = None,
    ) -> None:
        inputs, shapes = [self.tensors[source] for source in sources], [self.shapes[source] for source in sources]
        prefixes = self._prefixes[name], self._prefixes[owner or name], self._prefixes[mask] if mask else None
        use = Use(self._network, name, layer, arrays, inputs, shapes, self.shapes[name], *prefixes, self._streams)
        with at(f"the layer {name}"):
            step = with_zeros(use, emit(use))
        if isinstance(step, View):
            self.tensors[name] = inputs[step.source]
            return
        self.tensors[name] = output = Tensor(dtype, use.values)
        read = {f"x{number}": inputs[int(number)] for number in sorted(re.findall(r"\$x(\d+)", step.code))}
        self.calls.append(Call(name, step, read, output, _under_heading(use)))


def _under_heading(use: Use) -> list[Definition]:
    """A layer's constants, after a comment. It has the C name, since the user's own could end a comment."""
    heading = f"\n/* {use.prefix}: {' and '.join(map(shape_text, use.shapes))} to {shape_text(use.output)} */"
    return [Definition(heading), *use.definitions] if use.definitions else []


def _check_layers(network: Network) -> None:
    check_fits_tflite_scheme(network)
    lacking = [node for node in network.nodes if not node.spec.view and _type_of(node.layer) not in EMITTERS]
    if lacking:
        raise TimletError(f"there is no C for {abridged([f'{n.name} ({n.layer.type})' for n in lacking], 6)}")


def _needed(calls: list[Call], results: list[Tensor]) -> list[Call]:
    needed = set(results)
    for call in reversed(calls):
        if call.output in needed:
            needed.update(call.inputs.values())
    return [call for call in calls if call.output in needed]


def _with_outputs(calls: list[Call], heads: dict[str, Tensor]) -> list[Call]:
    """Put each head in the caller's array, and with it the floats that become it in place."""
    writers = {call.output: call for call in calls}
    readers = Counter([*heads.values(), *(tensor for call in calls for tensor in call.inputs.values())])
    start, copies = 0, []
    for name, tensor in heads.items():
        if tensor.dtype != FLOAT:
            raise TimletError(f"the output {name} gives {tensor.dtype} values, and the C gives real ones")
        address = c_text.plus("outputs", start)
        start += tensor.values
        if tensor.outside:
            step = Step(f"copy($x0, $y, {tensor.bytes});", ["copy"], tensor.bytes)
            copies.append(Call(name, step, {"x0": tensor}, replace(tensor, outside=address)))
        while not tensor.outside:
            tensor.outside, writer = address, writers[tensor]
            source = writer.inputs.get("x0")
            if source and writer.step.in_place and readers[source] == 1 and source.dtype == FLOAT:
                tensor = source if source.values == tensor.values else tensor
    return calls + copies
