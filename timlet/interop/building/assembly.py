"""Turn a draft into the network that one would have written by hand."""

import re
from collections import Counter
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.steps import Array, Draft, Step
from timlet.layers.base import Layer
from timlet.layers.weighted import Weighted
from timlet.messages import say, shape_text
from timlet.network import Network, Scaling
from timlet.network.graph import INPUT, TRAINER

# Each cost, and the last layers that it takes the place of.
COSTS: dict[str, tuple[Layer, tuple[type[Layer], ...]]] = {
    "softmax_cost": (L.SoftmaxCost(), (L.Softmax, L.LogSoftmax)),
    "sigmoid_cost": (L.SigmoidCost(), (L.Sigmoid,)),
    "mean_squared_error": (L.MeanSquaredError(), ()),
    "reconstruction": (L.MeanSquaredError(target="input"), ()),
}


def assemble(draft: Draft, name: str, mean: Array, std: Array) -> Network:
    """`mean` and `std` scale the input before anything that the file does to it."""
    output = _with_cost(draft.output, draft.cost)
    notes = dict.fromkeys(note for step in output.history() for note in step.notes)
    target_scaling = _scaling(mean, std) if draft.cost == "reconstruction" else None  # back to the input's units
    if not draft.settings:  # a recipe's layers stay as they were written
        _absorb_biases(output)
        if draft.cost == "mean_squared_error":
            target_scaling = _absorb_target_scaling(output)
        mean, std = _absorb_scaling(output, mean, std)
    first, *steps = output.history()
    names = _names(steps) | {first: INPUT}
    layers = [
        replace(step.layer, name=names[step], inputs=tuple(names[source] for source in step.sources))
        for step in steps
        if step.layer
    ]
    settings: dict[str, Any] = {"name": name, "encoding": draft.encoding}
    if isinstance(output.layer, L.MeanSquaredError):
        settings["target_scaling"] = target_scaling or "none"
    settings |= draft.settings
    network = Network(layers, first.shape, scaling=_scaling(mean, std), classes=draft.classes, **settings)
    parameters = network.parameters
    for step in steps:
        for slot, values in step.arrays.items():
            parameters[f"{names[step]}/{slot}"][...] = values
    for end, moved, shape in (("input", draft.moved_input, first.shape), ("output", draft.moved_output, output.shape)):
        if moved:
            say(
                f"The {end} has its channels last here: {shape_text(shape)}, not {shape_text(shape[-1:] + shape[:-1])}."
            )
    for note in notes:
        say(note)
    return network


def _scaling(mean: Array, std: Array) -> Scaling | None:
    if not mean.any() and (std == 1).all():
        return None
    shortest = [[float(str(value)) for value in np.ravel(values).astype(np.float32)] for values in (mean, std)]
    return Scaling(*(values[0] if len(set(values)) == 1 else tuple(values) for values in shortest))


def _with_cost(output: Step, cost: str | None) -> Step:
    """By default a last softmax or sigmoid becomes the cost layer that has the same outputs."""
    last = output
    if isinstance(output.layer, L.Reshape | L.Flatten) and output.shape[-1] == output.sources[0].shape[-1]:
        last = output.sources[0]
    if cost is None and isinstance(last.layer, L.Softmax) and last.shape[-1] > 1:
        cost = "softmax_cost"
    elif cost is None and isinstance(last.layer, L.Sigmoid):
        cost = "sigmoid_cost"
    if cost is None:
        return output if output.layer else output.then(L.Reshape(output.shape))
    layer, replaced = COSTS[cost]
    if isinstance(output.layer, L.CostLayer):
        raise TimletError(f"the recipe has a cost layer already: {output.layer.type}")
    if not isinstance(last.layer, replaced):
        return output.then(layer)
    step = last.sources[0].reshaped(output.shape).then(layer)
    step.name, step.notes = last.name, last.notes + output.notes
    return step


def _readers(output: Step) -> Counter[Step]:
    return Counter(source for step in output.history() for source in step.sources)


def _absorb_biases(output: Step) -> None:
    """A constant that is added straight after a layer with no bias is that layer's bias."""
    readers = _readers(output)
    for step in output.history():
        if not (isinstance(step.layer, L.Rescale) and step.layer.scale == 1):
            continue
        (source,) = step.sources
        if isinstance(source.layer, Weighted) and not source.layer.bias and readers[source] == 1:
            step.arrays = source.arrays | {"bias": np.broadcast_to(step.layer.offset, step.shape[-1])}
            step.layer, step.sources, step.name = replace(source.layer, bias=True), source.sources, source.name


def _absorb_scaling(output: Step, mean: Array, std: Array) -> tuple[Array, Array]:
    """Rescaling at the very start is the network's input scaling."""
    first, *steps = output.history()
    Scaling(tuple(np.ravel(mean)), tuple(np.ravel(std))).check_fits(first.shape[-1])
    readers = _readers(output)
    for step in steps[:-1]:
        if not (isinstance(step.layer, L.Rescale) and np.min(step.layer.scale) > 0 and readers[first] == 1):
            break
        std = std / step.layer.scale
        mean = mean - std * step.layer.offset
        first, step.layer, step.sources = step, None, ()
    return mean, std


def _absorb_target_scaling(cost: Step) -> Scaling | None:
    """Rescaling at the very end is the targets' scaling."""
    mean, std = np.zeros(1), np.ones(1)
    while isinstance(layer := cost.sources[0].layer, L.Rescale) and np.min(layer.scale) > 0:
        mean, std = mean + std * layer.offset, std * layer.scale
        cost.sources = cost.sources[0].sources
    return _scaling(mean, std)


def _names(steps: list[Step]) -> dict[Step, str]:
    """The file's names, made plain and distinct. Other layers are numbered by type, as in a recipe."""
    names: dict[Step, str] = {}
    taken = {INPUT, TRAINER}
    numbers: dict[str, count[int]] = {}
    for step in sorted(steps, key=lambda step: not step.name):
        assert step.layer
        name = step.layer.name or re.sub(r"[^\w.-]+", "_", step.name or "").strip("_.")[:180]
        stem = f"{name}_" if name else step.layer.default_name or step.layer.type
        while not name or name in taken:
            name = f"{stem}{next(numbers.setdefault(stem, count(1)))}"
        names[step] = name
        taken.add(name)
    return names
