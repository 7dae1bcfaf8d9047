"""Name the layers, connect them and work out their shapes."""

import graphlib
import heapq
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import Any

import numpy as np

from timlet.codec.samples import Input
from timlet.errors import TimletError, at, suggest
from timlet.layers.base import CostLayer, Layer, Parameter, Shape, Spec
from timlet.layers.blocks import Path, Placed, unfold
from timlet.layers.sequences import Embedding, Masking
from timlet.network.masks import ignoring_padding, mask_read, passes_mask_on
from timlet.settings import replace_independent
from timlet.support.messages import shape_text

INPUT = "input"  # the name of a lone input that has no other
TRAINER = "trainer"  # stands in the place of a layer in the names of the run's own arrays
MAX_LAYERS = 4096
MAX_FEATURE_MAP_VALUES = 1 << 27
MAX_PARAMETERS = 1 << 30
_TAKEN_SLOTS = {
    *("feature_map", "gradient", "x", "y", "dx", "dy", "xs", "dxs", "training", "needs_dx", "needs_dparameters"),
    *("needs_kept", "unscaled"),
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
    mask: str | None = None  # the layer that keeps `real_steps` for it, if its sequences are padded

    @property
    def owner(self) -> str:
        """The layer under whose name its parameters and statistics are stored."""
        return self.layer.weights_of or self.name

    @property
    def output_mask(self) -> str | None:
        return self.mask if passes_mask_on(self.layer, self.spec) else None

    def table(self) -> dict[str, Any]:
        config = self.layer.table()
        inputs = config.pop("inputs")
        return {"name": self.name, **config, "inputs": inputs, "output_shape": self.spec.output}


def twin_inputs(nodes: Sequence[Node], inputs: Mapping[str, Input]) -> dict[str, str]:
    """For each input that enters the same weights as an earlier one, that one. Equal samples must reach them equal."""
    origins = {name: {name} for name in inputs}  # the inputs that reach a layer's output through no weights
    families = {name: {name} for name in inputs}
    first_users: dict[tuple[str, int], str] = {}
    for node in nodes:
        read = {name for source in node.sources for name in origins[source]}
        origins[node.name] = set() if node.spec.parameters else read
        if node.spec.parameters and len(read) == 1:
            (name,) = read
            first = first_users.setdefault((node.owner, inputs[name].shape[-1]), name)
            family = families[name] | families[first]
            families.update(dict.fromkeys(family, family))
    eldest = {name: next(other for other in inputs if other in family) for name, family in families.items()}
    return {name: other for name, other in eldest.items() if other != name}


def connect(layers: Path, inputs: Mapping[str, Input], heads: Collection[str] = ()) -> tuple[Node, ...]:
    """The layers in order of execution. Each must lead to a cost layer, to one of the `heads`, or to the last."""
    for name, each in inputs.items():
        with at("input_shape" if name == INPUT else f"the input {name}"):
            _check_size(each.shape)
    wired = _wire(unfold(layers), list(inputs))
    places = {name: f"layer {number} ({name})" for number, name in enumerate(wired, start=1)}
    order = _in_order(wired, places)
    _check_all_are_used(wired, places, inputs, heads)
    inputs = as_read(inputs, wired.values())
    specs = {name: Spec(each.shape, dtype=np.dtype(each.dtype).type) for name, each in inputs.items()}
    nodes: dict[str, Node] = {}
    parameters = 0
    for name in order:
        with at(places[name]):
            nodes[name] = node = _place(name, wired[name], specs, nodes)
            parameters += sum(prod(array.shape) for array in own_arrays(node).values())
            if parameters > MAX_PARAMETERS:
                raise TimletError(f"brings the network to {parameters:,} parameters; the limit is {MAX_PARAMETERS:,}")
        specs[name] = node.spec
    for name, node in nodes.items():
        with at(places[name]):
            _check_sharing(node, nodes)
    return tuple(nodes.values())


def as_read(inputs: Mapping[str, Input], layers: Iterable[Layer]) -> dict[str, Input]:
    """The inputs with what their readers say of them: that they are ids, or which value is padding."""
    found = dict(inputs)
    for layer in layers:
        for name in found.keys() & set(layer.inputs or ()):
            if isinstance(layer, Embedding):
                vocabulary = min(layer.vocabulary, found[name].vocabulary or layer.vocabulary)
                with at(f"{layer.name} reads the input {name} as ids"):
                    found[name] = replace(found[name], dtype="int32", vocabulary=vocabulary)
            elif isinstance(layer, Masking):
                found[name] = replace(found[name], padding=layer.value)
    return found


def head_nodes(nodes: Sequence[Node], named: Collection[str] = ()) -> list[Node]:
    """The outputs: those that are `named`, and every layer that no other reads."""
    read = {source for node in nodes for source in node.sources}
    return [node for node in nodes if node.name in named or node.name not in read]


def own_arrays(node: Node) -> dict[str, Parameter]:
    """Its parameters and then its statistics, by slot, unless they are another layer's."""
    return {} if node.layer.weights_of else {**node.spec.parameters, **node.spec.statistics}


def leading_to(nodes: Sequence[Node], ends: Collection[str]) -> set[str]:
    """Those layers, and all the layers and inputs that they are computed from."""
    needed = set(ends)
    for node in reversed(nodes):
        if node.name in needed:
            needed.update(node.sources)
    return needed


def before_cost(nodes: Sequence[Node], head: Node) -> Node:
    """The layer that computes what a cost layer reads, or the cost layer itself if that reads an input."""
    by_name = {node.name: node for node in nodes}
    found = by_name.get(head.sources[0])
    while found and found.spec.view:
        found = by_name.get(found.sources[0])
    return found or head


def check_can_learn(nodes: Sequence[Node]) -> None:
    """A softmax of a softmax still trains, but badly, and its probabilities are wrong. So with two sigmoids."""
    for head in head_nodes(nodes):
        last, cost = before_cost(nodes, head), head.layer
        if cost.type == f"{last.layer.type}_cost":
            raise TimletError(f"{cost.type} applies the {last.layer.type} itself, so take out the layer {last.name}")


def _wire(unfolded: Sequence[Placed], inputs: Sequence[str]) -> dict[str, Layer]:
    """Each layer by name, with its name and its inputs set."""
    if not 1 <= len(unfolded) <= MAX_LAYERS:
        raise TimletError(f"a network has from 1 to {MAX_LAYERS:,} layers, not {len(unfolded):,}")
    names = [*layer_names([placed.layer for placed in unfolded], inputs), *reversed(inputs)]  # so -1 is the first input
    known, costs = set(names), {n for n, p in zip(names, unfolded, strict=False) if isinstance(p.layer, CostLayer)}
    wired: dict[str, Layer] = {}
    for number, ((layer, above, original), name) in enumerate(zip(unfolded, names, strict=False), start=1):
        with at(f"layer {number} ({name})"):
            if name in wired or name in (*inputs, INPUT, TRAINER):
                raise TimletError(f"the name {name!r} is already taken")
            sources = layer.inputs
            if sources is None:
                sources = tuple(each if isinstance(each, str) else names[each] for each in above)
            if layer.takes_several and len(sources) < 2:
                raise TimletError('takes two inputs or more; name them all, as in inputs = ["relu1", "conv3"]')
            if not layer.takes_several and len(sources) != 1:
                raise TimletError(f"takes one input, not {len(sources)}; to join several, use add or concat")
            for source in sources:
                if source not in known:
                    raise TimletError(f"there is no layer called {source!r} for it to read; {suggest(source, names)}")
                if source in costs:
                    raise TimletError(
                        f"it reads {source}, but a cost layer must be the last layer of its head; "
                        "to start another head, name its `inputs`"
                    )
        owner = layer.weights_of or (None if original is None else names[original])
        wired[name] = replace_independent(layer, name=name, inputs=sources, weights_of=owner)
    return wired


def _in_order(wired: dict[str, Layer], places: dict[str, str]) -> list[str]:
    """As listed, but a layer waits for its inputs."""
    numbers = {name: number for number, name in enumerate(wired)}
    sorter = graphlib.TopologicalSorter({name: wired.keys() & set(each.inputs or ()) for name, each in wired.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise TimletError(f"{places[cycle[0]]}: it is part of a cycle: {' -> '.join(cycle)}") from None
    ready: list[tuple[int, str]] = []
    order = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (numbers[name], name))
        order.append(heapq.heappop(ready)[1])
        sorter.done(order[-1])
    return order


def _check_all_are_used(
    wired: dict[str, Layer], places: dict[str, str], inputs: Collection[str], heads: Collection[str]
) -> None:
    read = {source for layer in wired.values() for source in layer.inputs or ()}
    for name in heads:
        if name not in wired:
            raise TimletError(f"heads: there is no layer called {name!r}; {suggest(name, wired)}")
    for name in list(wired)[:-1]:
        if name not in read and name not in heads and not isinstance(wired[name], CostLayer):
            raise TimletError(f"{places[name]}: it is unused: no layer reads it, and `heads` doesn't name it")
    if unread := [name for name in inputs if name not in read]:
        raise TimletError(f"no layer reads the input {unread[0]}; name it in the `inputs` of one")


def _place(name: str, layer: Layer, specs: dict[str, Spec], earlier: Mapping[str, Node]) -> Node:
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
    if layer.weights_of and not spec.parameters and not spec.statistics:
        layer = replace(layer, weights_of=None)
    x = specs[sources[0]].output
    layer, masks = layer.written_out(x), [earlier[source].output_mask for source in sources if source in earlier]
    mask = mask_read(name, layer, spec, x, masks)
    return Node(name, tuple(sources), ignoring_padding(layer, mask), spec, mask)


def _check_sharing(node: Node, nodes: Mapping[str, Node]) -> None:
    if not node.layer.weights_of:
        return
    owners = [name for name, other in nodes.items() if own_arrays(other)]
    if node.owner not in owners:
        raise TimletError(f"weights_of: {node.owner!r} is no layer with its own weights; {suggest(node.owner, owners)}")
    ours, theirs = (_array_shapes(each.spec) for each in (node, nodes[node.owner]))
    if ours != theirs:
        raise TimletError(f"it needs {ours}, but {node.owner}, whose weights it uses, has {theirs}")


def _array_shapes(spec: Spec) -> str:
    arrays = {**spec.parameters, **spec.statistics}
    return " and ".join(f"{slot} of {shape_text(array.shape)}" for slot, array in arrays.items())


def layer_names(layers: Sequence[Layer], inputs: Sequence[str]) -> list[str]:
    """Each layer's name. One that has none is numbered among those of its type: conv1, conv2."""
    for number, layer in enumerate(layers, start=1):
        if not isinstance(layer, Layer):
            raise TimletError(f"layer {number}: expected a layer, such as ReLU(), not {layer!r}")
        if not layer.type:
            raise TimletError(f'layer {number}: give its class a type: class {type(layer).__name__}(..., type="...")')
    taken = {*inputs, *(layer.name for layer in layers)}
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


def _check_size(shape: Shape) -> None:
    if prod(shape) > MAX_FEATURE_MAP_VALUES:
        raise TimletError(f"{prod(shape):,} values for each sample is over the limit of {MAX_FEATURE_MAP_VALUES:,}")
