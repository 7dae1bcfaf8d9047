"""Turn an imported model into the network that one would have written by hand."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import count
from math import prod
from typing import Literal, TypeGuard

import numpy as np

from timlet import layers as L
from timlet.codec.encoding import Scaling
from timlet.errors import TimletError
from timlet.interop.building.attention import complete_attention
from timlet.interop.building.layouts import absorb_permutes, lay_out_as
from timlet.interop.building.steps import Array, Imported, ImportedHead, ImportedInput, Step
from timlet.interop.choices import named, plain_name
from timlet.layers.base import CostLayer, Layer
from timlet.layers.dense import Weighted
from timlet.network import Network
from timlet.network.editor import Draft
from timlet.network.graph import INPUT, TRAINER
from timlet.network.manifest import NetworkSettings
from timlet.support.arrays import shortest
from timlet.support.messages import say, shape_text

COSTS: dict[str, CostLayer] = {
    "softmax_cost": L.SoftmaxCost(),
    "sigmoid_cost": L.SigmoidCost(),
    "mean_squared_error": L.MeanSquaredError(),
    "reconstruction": L.MeanSquaredError(target=INPUT),
}
# The last layers that a cost layer takes the place of.
_REPLACED: dict[str, tuple[type[Layer], ...]] = {
    "softmax_cost": (L.Softmax, L.LogSoftmax),
    "sigmoid_cost": (L.Sigmoid,),
}
_SQUASHING = (L.Softmax, L.LogSoftmax, L.Sigmoid)


def assemble(model: Imported, name: str) -> Network:
    """The network of an imported model, which this changes. It tells the user what differs from the original."""
    for head in model.heads.values():
        _end_head(model, head)
    starts = [each.step for each in model.inputs.values()]
    notes = [note for step in starts + model.steps() for note in step.notes]
    if not model.is_recipe:
        _simplify(model)
    names = _names(model)
    notes += _share_weights(model, names)
    network = _network(model, names, name)
    for noun, ends in (("input", model.inputs), ("output", model.heads)):
        for end in ends.values():
            if end.moved:
                label, shape = f"{noun} {names[end.step]}" if len(ends) > 1 else noun, end.step.shape
                before = shape_text(shape[-1:] + shape[:-1])
                say(f"The {label} has its channels last here: {shape_text(shape)}, not {before}.")
    for note in dict.fromkeys(notes):
        say(note)
    return network


def _network(model: Imported, names: dict[Step, str], name: str) -> Network:
    steps = model.steps()
    inputs, heads = {}, {}
    for each in model.inputs.values():
        inputs[names[each.step]] = replace(each.settings, scaling=_shortened(each.settings.applied_scaling))
    for head in model.heads.values():
        scaling = head.settings.target_scaling
        scaling = _shortened(scaling) if head.cost and isinstance(scaling, Scaling) else scaling
        heads[names[head.step]] = replace(head.settings, target_scaling=scaling)
    frozen = tuple(names[step] for step in steps if step.frozen) or None
    settings = NetworkSettings(name=name, inputs=inputs, heads=heads, frozen=frozen, imported=True)
    draft = Draft(replace(settings, **model.settings))
    for step in steps:
        layer = step.layer
        assert layer
        if isinstance(layer, L.MeanSquaredError) and (target := _target_of(model, layer)):
            layer = replace(layer, target=names[target.step])
        draft.add(names[step], layer, [names[source] for source in step.sources], step.arrays)
    return draft.network()


def _shortened(scaling: Scaling) -> Scaling | Literal["none"]:
    """A scaling with no more digits than float32 needs, and one number for channels that are all alike."""
    mean, std = _mean_and_std(scaling)
    if not mean.any() and (std == 1).all():
        return "none"
    written = [[shortest(value) for value in values] for values in (mean, std)]
    return Scaling(*(values[0] if len(set(values)) == 1 else tuple(values) for values in written))


def _target_of(model: Imported, cost: Layer | None) -> ImportedInput | None:
    """The input that a cost layer compares with, if it is an auto-encoder's whose target is no feature layer."""
    if not isinstance(cost, L.MeanSquaredError) or cost.target == "labels":
        return None
    if any(isinstance(step.layer, L.FeatureLayer) and step.layer.name == cost.target for step in model.steps()):
        return None
    if cost.target == INPUT and len(model.inputs) == 1:
        return next(iter(model.inputs.values()))
    if cost.target == INPUT and INPUT not in model.inputs:
        example = plain_name(next(iter(model.inputs)))
        raise TimletError(f"the model has several inputs, so name the one to reconstruct: reconstruction:{example}")
    return model.inputs[named(cost.target, model.inputs, "input")]


def _end_head(model: Imported, head: ImportedHead) -> None:
    """Give a head a last layer of its own, which is its cost layer if it has one."""
    if target := _target_of(model, head.cost):
        lay_out_as(head, target)
    if isinstance(head.cost, L.MeanSquaredError):  # an auto-encoder's output is scaled as its input was
        head.settings = replace(head.settings, target_scaling=target.settings.applied_scaling if target else Scaling())
    head.step = _with_squashing_last(head.step)
    if cost := head.cost or _implied_cost(head):
        head.step = _with_cost(head.step, replace(cost, weight=head.weight))
    elif not head.step.layer or sum(other.step is head.step for other in model.heads.values()) > 1:
        head.step = head.step.then(L.Reshape(head.step.shape))
    target = _target_of(model, head.step.layer)
    has_channels = target and 1 < target.step.shape[-1] < prod(target.step.shape)
    if model.has_pytorch_order and has_channels and len(head.step.shape) == 1:
        raise TimletError("the flat output has its channels first, but the input has them last; import ONNX")


def _implied_cost(head: ImportedHead) -> CostLayer | None:
    """The cost layer that has the same outputs as a last softmax or sigmoid."""
    if head.trained and isinstance(head.step.layer, L.Softmax) and head.step.shape[-1] > 1:
        return L.SoftmaxCost()
    return L.SigmoidCost() if head.trained and isinstance(head.step.layer, L.Sigmoid) else None


def _with_cost(output: Step, cost: CostLayer) -> Step:
    if isinstance(output.layer, CostLayer):
        raise TimletError(f"the recipe has a cost layer already: {output.layer.type}")
    replaced = _REPLACED.get(cost.type, ())
    if isinstance(output.layer, replaced):
        return _in_place_of(output, output.sources[0].then(cost))
    step, last = output.then(cost), _last_moves(output)[0].layer
    if replaced and isinstance(last, _SQUASHING):
        step.notes.append(f"{cost.type} takes logits, but the model ends in a {last.type}, so its outputs change.")
    return step


def _last_moves(output: Step) -> tuple[Step, list[Step]]:
    """The last step that computes, and those after it that only rearrange its values."""
    moves: list[Step] = []
    while output.layer and output.layer.moves_values:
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


def _simplify(model: Imported) -> None:
    """Do without the layers that are only a bias, an order of weights, or a scaling of inputs or targets."""
    _absorb_biases(model)
    _absorb_gammas(model)
    complete_attention(model)
    if any(end.moved for ends in (model.inputs, model.heads) for end in ends.values()):
        absorb_permutes(model)
    for head in model.heads.values():
        if isinstance(head.step.layer, L.MeanSquaredError):
            _absorb_target_scaling(head, _target_of(model, head.step.layer))
    readers = model.reader_counts()
    reader_of = {source: step for step in model.steps() for source in step.sources}
    ends = {head.step for head in model.heads.values()}
    for each in model.inputs.values():
        mean, std = _mean_and_std(each.settings.applied_scaling)
        while readers[each.step] == 1 and (step := reader_of[each.step]) not in ends and _is_scaling(step.layer):
            std = std / step.layer.scale
            mean = mean - std * step.layer.offset
            each.step, step.layer, step.sources = step, None, ()
        each.settings = replace(each.settings, scaling=Scaling(tuple(mean.tolist()), tuple(std.tolist())))


def _absorb_biases(model: Imported) -> None:
    """A constant that is added straight after a layer with no bias is that layer's bias."""
    readers = model.reader_counts()
    for step in model.steps():
        if not (isinstance(step.layer, L.Rescale) and step.layer.scale == 1):
            continue
        (source,) = step.sources
        if isinstance(source.layer, Weighted) and not source.layer.bias and readers[source] == 1:
            step.arrays = source.arrays | {"bias": np.broadcast_to(step.layer.offset, step.shape[-1])}
            step.layer, step.sources, step.name = replace(source.layer, bias=True), source.sources, source.name
            step.frozen, step.origin = source.frozen, source.origin


def _absorb_gammas(model: Imported) -> None:
    """Constants for each channel straight after a group norm are its gamma and beta."""
    readers = model.reader_counts()
    for step in model.steps():
        if not isinstance(step.layer, L.Rescale):
            continue
        (norm,) = step.sources
        if isinstance(norm.layer, L.GroupNorm) and len(norm.arrays) == 2 and readers[norm] == 1:
            gamma, beta = (norm.arrays[slot] * step.layer.scale for slot in ("gamma", "beta"))
            step.arrays = {"gamma": gamma, "beta": beta + step.layer.offset}
            step.layer, step.sources, step.name, step.frozen = norm.layer, norm.sources, norm.name, norm.frozen


def _absorb_target_scaling(head: ImportedHead, target: ImportedInput | None) -> None:
    """Rescaling at the very end is part of the targets' scaling."""
    cost = head.step
    channels = (target.step if target else cost).shape[-1]
    assert isinstance(head.settings.target_scaling, Scaling)
    mean, std = _mean_and_std(head.settings.target_scaling)
    while _is_scaling(layer := cost.sources[0].layer):
        whole = [np.broadcast_to(values, cost.shape).ravel() for values in (layer.scale, layer.offset)]
        if any((np.resize(values[:channels], len(values)) != values).any() for values in whole):
            break  # a flat output that is scaled by more than the target's channels
        scale, offset = (np.resize(values, channels) for values in whole)
        mean, std = mean + std * offset, std * scale
        cost.sources = cost.sources[0].sources
    head.settings = replace(head.settings, target_scaling=Scaling(tuple(mean.tolist()), tuple(std.tolist())))


def _is_scaling(layer: Layer | None) -> TypeGuard[L.Rescale]:
    return isinstance(layer, L.Rescale) and bool(np.min(layer.scale) > 0)


def _mean_and_std(scaling: Scaling) -> tuple[Array, Array]:
    return np.ravel(scaling.mean), np.ravel(scaling.std)


def _share_weights(model: Imported, names: dict[Step, str]) -> list[str]:
    """Let later uses of the same weights take them from the first. Gives a note for each use that can't."""
    owners: dict[Hashable, list[Step]] = {}
    notes = []
    for step in model.steps():
        if step.origin is None or step.layer is None:
            continue
        earlier = owners.setdefault(step.origin, [])
        if owner := next((other for other in earlier if _have_same_weights(step, other)), None):
            step.layer, step.arrays, step.frozen = replace(step.layer, weights_of=names[owner]), {}, False
            continue
        if earlier:
            notes.append(f"{names[step]} uses the weights of {names[earlier[0]]} in another way, so they train apart.")
        earlier.append(step)
    return notes


def _have_same_weights(a: Step, b: Step) -> bool:
    if type(a.layer) is not type(b.layer) or a.arrays.keys() != b.arrays.keys():
        return False
    return all(np.array_equal(values, b.arrays[slot], equal_nan=True) for slot, values in a.arrays.items())


def _names(model: Imported) -> dict[Step, str]:
    """The file's names, made plain and distinct. Other layers are numbered by type, as in a recipe.

    Where there are several inputs or heads, users address them by name, so they choose first.
    """
    names: dict[Step, str] = {}
    taken = {TRAINER}
    numbers: dict[str, count[int]] = {}
    spelled = str if model.is_ours else plain_name

    def give(step: Step, name: str, kind: str) -> None:
        stem = f"{name}_" if name else kind
        while not name or name in taken:
            name = f"{stem}{next(numbers.setdefault(stem, count(1)))}"
        names[step] = name
        taken.add(name)

    for name, each in model.inputs.items():
        give(each.step, spelled(name) if len(model.inputs) > 1 or model.is_ours else INPUT, INPUT)
    taken.add(INPUT)
    for name, head in model.heads.items() if len(model.heads) > 1 else ():
        give(head.step, spelled(name), "head")
    ends = set(names.values()) - {INPUT}
    for step in sorted(model.steps(), key=lambda step: not step.name):
        if step.layer and step not in names:
            name = step.layer.name or plain_name(step.name or "")
            give(
                step, f"{name}_{step.layer.type}" if name in ends else name, step.layer.default_name or step.layer.type
            )
    return names
