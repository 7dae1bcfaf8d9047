"""Turn a draft into the network that one would have written by hand."""

import re
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.layouts import absorb_permutes, laid_out_as_input
from timlet.interop.building.steps import Array, Draft, Step
from timlet.layers.base import Layer
from timlet.layers.weighted import Weighted
from timlet.network import Network, Scaling
from timlet.network.graph import INPUT, TRAINER
from timlet.support.arrays import shortest
from timlet.support.messages import say, shape_text

# Each cost, and the last layers that it takes the place of.
COSTS: dict[str, tuple[Layer, tuple[type[Layer], ...]]] = {
    "softmax_cost": (L.SoftmaxCost(), (L.Softmax, L.LogSoftmax)),
    "sigmoid_cost": (L.SigmoidCost(), (L.Sigmoid,)),
    "mean_squared_error": (L.MeanSquaredError(), ()),
    "reconstruction": (L.MeanSquaredError(target="input"), ()),
}
_SQUASHING = (L.Softmax, L.LogSoftmax, L.Sigmoid)


def assemble(draft: Draft, name: str, mean: Array, std: Array) -> Network:
    """`mean` and `std` scale the input before anything that the file does to it."""
    if draft.cost == "reconstruction":
        draft = laid_out_as_input(draft)
    output = _with_cost(_with_squashing_last(draft.output), draft.cost)
    if draft.flat_output_is_planar and isinstance(output.layer, L.MeanSquaredError) and output.layer.target == "input":
        raise TimletError("the flat output has its channels first, but the input has them last; import ONNX")
    notes = dict.fromkeys(note for step in output.history() for note in step.notes)
    targets = (mean, std) if draft.cost == "reconstruction" else (np.zeros(1), np.ones(1))  # in the input's units
    if not draft.settings:  # a recipe's layers stay as they were written
        _absorb_biases(output)
        if draft.moved_input or draft.moved_output:
            absorb_permutes(output)
        mean, std = _absorb_scaling(output, mean, std)
        if isinstance(output.layer, L.MeanSquaredError):
            target = output.history()[0] if output.layer.target == "input" else output
            targets = _absorb_target_scaling(output, target.shape[-1], *targets)
    first, *steps = output.history()
    names = _names(steps) | {first: INPUT}
    layers = [
        replace(step.layer, name=names[step], inputs=tuple(names[source] for source in step.sources))
        for step in steps
        if step.layer
    ]
    frozen = [names[step] for step in steps if step.frozen]
    settings: dict[str, Any] = {"name": name, "encoding": draft.encoding, "frozen": frozen, "imported": True}
    if isinstance(output.layer, L.MeanSquaredError):
        settings["target_scaling"] = _scaling(*targets) or "none"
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
    written = [[shortest(value) for value in np.ravel(values)] for values in (mean, std)]
    return Scaling(*(values[0] if len(set(values)) == 1 else tuple(values) for values in written))


def _with_cost(output: Step, cost: str | None) -> Step:
    """By default a last softmax or sigmoid becomes the cost layer that has the same outputs."""
    if cost is None and isinstance(output.layer, L.Softmax) and output.shape[-1] > 1:
        cost = "softmax_cost"
    elif cost is None and isinstance(output.layer, L.Sigmoid):
        cost = "sigmoid_cost"
    if cost is None:
        return output if output.layer else output.then(L.Reshape(output.shape))
    layer, replaced = COSTS[cost]
    if isinstance(output.layer, L.CostLayer):
        raise TimletError(f"the recipe has a cost layer already: {output.layer.type}")
    if isinstance(output.layer, replaced):
        return _in_place_of(output, output.sources[0].then(layer))
    step, last = output.then(layer), _last_moves(output)[0].layer
    if replaced and isinstance(last, _SQUASHING):
        step.notes.append(f"{cost} takes logits, but the model ends in a {last.type}, so its outputs change.")
    return step


def _last_moves(output: Step) -> tuple[Step, list[Step]]:
    """The last step that computes, and those after it that only rearrange its values."""
    moves: list[Step] = []
    while isinstance(output.layer, L.Reshape | L.Flatten | L.Permute):
        moves, output = [output, *moves], output.sources[0]
    return output, moves


def _with_squashing_last(output: Step) -> Step:
    """Costs and quantising know a softmax or sigmoid only as the last layer, so the moves after it go before it."""
    last, moves = _last_moves(output)
    keeps_channels = output.shape[-1] == last.shape[-1] and not any(isinstance(m.layer, L.Permute) for m in moves)
    if not (moves and isinstance(last.layer, _SQUASHING) and (keeps_channels or isinstance(last.layer, L.Sigmoid))):
        return output
    step = last.sources[0]
    for move in moves:
        step = step.then(move.layer) if isinstance(move.layer, L.Permute) else step.reshaped(move.shape)
    step = _in_place_of(last, step.then(last.layer))
    step.notes += [note for move in moves for note in move.notes]
    return step


def _in_place_of(old: Step, new: Step) -> Step:
    new.name, new.notes = old.name, list(old.notes)
    return new


def _absorb_biases(output: Step) -> None:
    """A constant that is added straight after a layer with no bias is that layer's bias."""
    readers = output.reader_counts()
    for step in output.history():
        if not (isinstance(step.layer, L.Rescale) and step.layer.scale == 1):
            continue
        (source,) = step.sources
        if isinstance(source.layer, Weighted) and not source.layer.bias and readers[source] == 1:
            step.arrays = source.arrays | {"bias": np.broadcast_to(step.layer.offset, step.shape[-1])}
            step.layer, step.sources, step.name = replace(source.layer, bias=True), source.sources, source.name
            step.frozen = source.frozen


def _absorb_scaling(output: Step, mean: Array, std: Array) -> tuple[Array, Array]:
    """Rescaling at the very start is the network's input scaling."""
    first, *steps = output.history()
    Scaling(tuple(np.ravel(mean)), tuple(np.ravel(std))).check_fits(first.shape[-1])
    readers = output.reader_counts()
    for step in steps[:-1]:
        if not (isinstance(step.layer, L.Rescale) and np.min(step.layer.scale) > 0 and readers[first] == 1):
            break
        std = std / step.layer.scale
        mean = mean - std * step.layer.offset
        first, step.layer, step.sources = step, None, ()
    return mean, std


def _absorb_target_scaling(cost: Step, channels: int, mean: Array, std: Array) -> tuple[Array, Array]:
    """Rescaling at the very end is part of the targets' scaling."""
    while isinstance(layer := cost.sources[0].layer, L.Rescale) and np.min(layer.scale) > 0:
        whole = [np.broadcast_to(values, cost.shape).ravel() for values in (layer.scale, layer.offset)]
        if any((np.resize(values[:channels], len(values)) != values).any() for values in whole):
            break  # a flat output that is scaled by more than the target's channels
        scale, offset = (np.resize(values, channels) for values in whole)
        mean, std = mean + std * offset, std * scale
        cost.sources = cost.sources[0].sources
    return mean, std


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
