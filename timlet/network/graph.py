"""Name the layers, connect them and work out their shapes."""

import graphlib
import heapq
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import Any

import numpy as np

from timlet.errors import TimletError, at, suggest
from timlet.layers.base import CostLayer, Layer, Shape, Spec
from timlet.layers.blocks import Path, unfold
from timlet.support.messages import shape_text

INPUT = "input"
TRAINER = "trainer"  # stands in the place of a layer in the names of the run's own arrays
MAX_LAYERS = 4096
MAX_FEATURE_MAP_VALUES = 1 << 27
MAX_PARAMETERS = 1 << 30
_TAKEN_SLOTS = {
    *("feature_map", "gradient", "x", "y", "dx", "dy", "xs", "dxs", "training", "needs_dx", "needs_dparameters"),
    *("ops", "epilogue", "draws", "optional", "totals", "target_mean", "target_std"),
}
_TAKEN_ENDINGS = re.compile(r"_(gradient|velocity|best|moment\d*)$")  # level 3 adds these to the names of parameters


@dataclass(frozen=True)
class Node:
    """A layer in its place. `layer` has its name, its inputs and every default written out."""

    name: str
    sources: tuple[str, ...]
    layer: Layer
    spec: Spec

    def table(self) -> dict[str, Any]:
        config = self.layer.table()
        inputs = config.pop("inputs")
        return {"name": self.name, **config, "inputs": inputs, "output_shape": self.spec.output}


def connect(layers: Path, input_shape: Shape) -> tuple[Node, ...]:
    """The layers in order of execution. The last one listed is the output."""
    with at("input_shape"):
        _check_size(input_shape)
    wired = _wire(unfold(layers))
    places = {name: f"layer {number} ({name})" for number, name in enumerate(wired, start=1)}
    specs = {INPUT: Spec(input_shape)}
    nodes: list[Node] = []
    parameters = 0
    for name in _in_order(wired, places):
        with at(places[name]):
            nodes.append(node := _place(name, wired[name], specs))
            parameters += sum(prod(p.shape) for p in (*node.spec.parameters.values(), *node.spec.statistics.values()))
            if parameters > MAX_PARAMETERS:
                raise TimletError(f"brings the network to {parameters:,} parameters; the limit is {MAX_PARAMETERS:,}")
        specs[name] = node.spec
    with at(places[nodes[-1].name]):
        _check_output(nodes[-1], input_shape)
    return tuple(nodes)


def before_cost(nodes: Sequence[Node]) -> Node:
    """The layer that computes what the cost layer reads, or the cost layer itself if that reads the input."""
    return next((node for node in reversed(nodes[:-1]) if not node.spec.view), nodes[-1])


def check_can_learn(nodes: Sequence[Node]) -> None:
    """A softmax of a softmax still trains, but badly, and its probabilities are wrong. So with two sigmoids."""
    last, cost = before_cost(nodes), nodes[-1].layer
    if cost.type == f"{last.layer.type}_cost":
        raise TimletError(f"{cost.type} applies the {last.layer.type} itself, so take out the layer {last.name}")


def _wire(unfolded: Sequence[tuple[Layer, tuple[int, ...]]]) -> dict[str, Layer]:
    """Each layer by name, with its name and its inputs set."""
    if not 1 <= len(unfolded) <= MAX_LAYERS:
        raise TimletError(f"a network has from 1 to {MAX_LAYERS:,} layers, not {len(unfolded):,}")
    names = [*_names([layer for layer, _ in unfolded]), INPUT]
    known = set(names)
    wired: dict[str, Layer] = {}
    for number, ((layer, above), name) in enumerate(zip(unfolded, names, strict=False), start=1):
        with at(f"layer {number} ({name})"):
            if name in wired or name in (INPUT, TRAINER):
                raise TimletError(f"the name {name!r} is already taken")
            if isinstance(layer, CostLayer) and number < len(unfolded):
                raise TimletError("a cost layer must be the last layer")
            inputs = tuple(names[index] for index in above) if layer.inputs is None else layer.inputs
            if layer.takes_several and len(inputs) < 2:
                raise TimletError('takes two inputs or more; name them all, as in inputs = ["relu1", "conv3"]')
            if not layer.takes_several and len(inputs) != 1:
                raise TimletError(f"takes one input, not {len(inputs)}; to join several, use add or concat")
            for source in inputs:
                if source not in known:
                    raise TimletError(f"there is no layer called {source!r} for it to read; {suggest(source, names)}")
        wired[name] = replace(layer, name=name, inputs=inputs)
    return wired


def _in_order(wired: dict[str, Layer], places: dict[str, str]) -> list[str]:
    """As listed, but a layer waits for its inputs. Every layer must lead to the last."""
    numbers = {name: number for number, name in enumerate(wired)}
    sorter = graphlib.TopologicalSorter({name: set(layer.inputs or ()) - {INPUT} for name, layer in wired.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise TimletError(f"{places[cycle[0]]}: it is part of a cycle: {' -> '.join(cycle)}") from None
    read = {source for layer in wired.values() for source in layer.inputs or ()}
    for name in list(wired)[:-1]:
        if name not in read:
            raise TimletError(f"{places[name]}: it is unused: no layer reads it, and only the last layer is an output")
    ready: list[tuple[int, str]] = []
    order = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (numbers[name], name))
        order.append(heapq.heappop(ready)[1])
        sorter.done(order[-1])
    return order


def _place(name: str, layer: Layer, specs: dict[str, Spec]) -> Node:
    if "output_shape" in layer.table():
        raise TimletError("level 1 keeps the key output_shape for itself, so give that setting another name")
    sources = layer.inputs or ()
    spec = layer.declare(*(specs[source].output for source in sources))
    if not isinstance(spec, Spec):
        raise TimletError(f"its declare method must return a Spec, not {spec!r}")
    _check_spec(spec)
    for source in sources:
        if spec.view:
            spec = replace(spec, dtype=specs[source].dtype)
        elif (given := np.dtype(specs[source].dtype)) != layer.input_dtype:
            raise TimletError(f"takes {np.dtype(layer.input_dtype)} values, but {source} gives {given}")
    return Node(name, sources, layer.written_out(specs[sources[0]].output), spec)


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


def _check_spec(spec: Spec) -> None:
    _check_size(spec.output)
    slots = [*spec.parameters, *spec.statistics, *spec.kept, *spec.work]
    slots += [f"d{slot}" for slot in spec.parameters] + [f"next_{slot}" for slot in spec.statistics]
    for slot in slots:
        if not slot.isidentifier() or slot in _TAKEN_SLOTS or _TAKEN_ENDINGS.search(slot) or slots.count(slot) > 1:
            raise TimletError(f"can't declare an array that is called {slot!r}")
    if any(np.dtype(parameter.dtype) != np.float32 for parameter in spec.parameters.values()):
        raise TimletError("a parameter that is trained must be float32")


def _check_output(last: Node, input_shape: Shape) -> None:
    if (
        isinstance(last.layer, CostLayer)
        and last.layer.labels == "none"
        and prod(last.spec.output) != prod(input_shape)
    ):
        raise TimletError(
            f"its target is the network's {shape_text(input_shape)} input, but it gets {shape_text(last.spec.output)}"
        )


def _check_size(shape: Shape) -> None:
    if prod(shape) > MAX_FEATURE_MAP_VALUES:
        raise TimletError(f"{prod(shape):,} values for each sample is over the limit of {MAX_FEATURE_MAP_VALUES:,}")
