"""Name the layers, connect them and work out their shapes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import Any

from timlet.errors import TimletError, at, suggest
from timlet.layers.base import CostLayer, Layer, Shape, Spec

INPUT = "input"
TRAINER = "trainer"  # stands in the place of a layer in the names of the run's own arrays
MAX_LAYERS = 4096
MAX_FEATURE_MAP_VALUES = 1 << 27
MAX_PARAMETERS = 1 << 30
_TAKEN_SLOTS = {"feature_map", "gradient", "x", "y", "dx", "dy", "training", "needs_dx", "ops", "totals"}
_TAKEN_ENDINGS = re.compile(r"_(gradient|velocity|moment\d*)$")  # level 3 adds these to the names of parameters


@dataclass(frozen=True)
class Node:
    """A layer in its place. `layer` has its name, its inputs and every default written out."""

    name: str
    source: str
    layer: Layer
    spec: Spec

    def table(self) -> dict[str, Any]:
        config = self.layer.table()
        inputs = config.pop("inputs")
        return {"name": self.name, **config, "inputs": inputs, "output_shape": self.spec.output}


def connect(layers: Sequence[Layer], input_shape: Shape) -> tuple[Node, ...]:
    if not 1 <= len(layers) <= MAX_LAYERS:
        raise TimletError(f"a network has from 1 to {MAX_LAYERS:,} layers, not {len(layers):,}")
    with at("input_shape"):
        _check_size(input_shape)
    nodes: list[Node] = []
    shapes = {INPUT: input_shape}
    parameters = 0
    for number, (layer, name) in enumerate(zip(layers, _names(layers), strict=True), start=1):
        with at(f"layer {number} ({name})"):
            if name in shapes or name == TRAINER:
                raise TimletError(f"the name {name!r} is already taken")
            if isinstance(layer, CostLayer) and number < len(layers):
                raise TimletError("a cost layer must be the last layer")
            if "output_shape" in layer.table():
                raise TimletError("level 1 keeps the key output_shape for itself, so give that setting another name")
            source = _source(layer, list(shapes))
            spec = layer.declare(shapes[source])
            parameters += sum(prod(parameter.shape) for parameter in spec.parameters.values())
            _check_spec(spec, parameters)
            placed = replace(layer.written_out(shapes[source]), name=name, inputs=(source,))
        nodes.append(Node(name, source, placed, spec))
        shapes[name] = spec.output
    return tuple(nodes)


def _names(layers: Sequence[Layer]) -> list[str]:
    """A layer with no name is numbered among those of its type: conv1, conv2."""
    for number, layer in enumerate(layers, start=1):
        if not isinstance(layer, Layer):
            raise TimletError(f"layer {number}: expected a layer, such as ReLU(), not {layer!r}")
        if not layer.type:
            raise TimletError(f'layer {number}: give its class a type: class {type(layer).__name__}(..., type="...")')
    taken = {layer.name for layer in layers}
    seen: Counter[str] = Counter()
    names = []
    for layer in layers:
        stem = layer.default_name or layer.type
        seen[stem] += 1
        names.append(layer.name or next(f"{stem}{n}" for n in count(seen[stem]) if f"{stem}{n}" not in taken))
        taken.add(names[-1])
    return names


def _source(layer: Layer, earlier: list[str]) -> str:
    if layer.inputs is None:
        return earlier[-1]
    if len(layer.inputs) != 1:
        raise TimletError(f"takes one input, not {len(layer.inputs)}")
    (source,) = layer.inputs
    if source not in earlier:
        raise TimletError(f"its input {source!r} is no earlier layer; {suggest(source, earlier)}")
    if source != earlier[-1]:
        raise TimletError(f"it reads {source!r}, which leaves the layer {earlier[-1]!r} unused")
    return source


def _check_spec(spec: Spec, parameters_so_far: int) -> None:
    _check_size(spec.output)
    if parameters_so_far > MAX_PARAMETERS:
        raise TimletError(f"brings the network to {parameters_so_far:,} parameters; the limit is {MAX_PARAMETERS:,}")
    slots = [*spec.parameters, *spec.statistics, *spec.kept]
    slots += [f"d{slot}" for slot in spec.parameters] + [f"next_{slot}" for slot in spec.statistics]
    for slot in slots:
        if not slot.isidentifier() or slot in _TAKEN_SLOTS or _TAKEN_ENDINGS.search(slot) or slots.count(slot) > 1:
            raise TimletError(f"can't declare an array that is called {slot!r}")


def _check_size(shape: Shape) -> None:
    if prod(shape) > MAX_FEATURE_MAP_VALUES:
        raise TimletError(f"{prod(shape):,} values for each sample is over the limit of {MAX_FEATURE_MAP_VALUES:,}")
