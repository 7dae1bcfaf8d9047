"""Each layer's figures, and what looks wrong in them. A fault is named where it starts, not wherever it shows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from timlet.dumps.arrays import ArraySummary, constant_share, distinct_samples, share_outside
from timlet.dumps.faults import first_fault
from timlet.dumps.graph import Head, downstream, heads_of, inputs_of
from timlet.dumps.history import Epoch
from timlet.dumps.through_time import FAINT, RECURRENT, fading_of
from timlet.io.snapshot import Snapshot

TRACE_CHECKS = ["the traced batch's units and gradients"]

_COMMON_KEYS = ("name", "type", "inputs", "output_shape")
_SHARES = ("softmax", "softmax_cost", "sigmoid_cost", "affine_softmax")  # an unlikely class may well be 0 throughout
_ENOUGH_VALUES = 16  # for each unit, to tell a dead one from a quiet one
_DEAD = 0.5  # of a layer's units
_DEAD_IN_FEW = 0.7  # with few values for each, since a quarter of a sound ReLU layer can be silent for a whole batch
_MANY_VALUES = 512
_SATURATED = 0.75  # of a layer's outputs
_CLIPPED = 0.1  # of an integer layer's outputs
_HUGE_VALUE = 1e6
_EXPLODING_NORM = 1e3
_VANISHING = 1e-4  # of the largest gradient norm among the later layers
_ABRUPT = 300  # a layer that scales the gradient by more than this, up or down, is the cause
_RUNAWAY = 20  # times the first epoch's cost
_STEPS_TO_START = 20
_STILL = 1e-3  # of the training cost, over all epochs
_REARRANGING = ("flatten", "reshape", "permute")  # their units may be pixels, such as those of a blank border
_TAKING_LOGITS = ("softmax", "softmax_cost", "sigmoid_cost")
_FLAT_BEYOND = {"sigmoid": (0.01, 0.99), "tanh": (-0.99, 0.99)}


@dataclass(frozen=True)
class LayerFigures:
    """A layer's table, and its figures. `dead` is the share of its channels that don't respond to the samples."""

    name: str
    type: str
    inputs: list[str]
    table: dict[str, Any]
    weights: list[ArraySummary]
    output: ArraySummary | None
    gradient_norm: float | None  # over all its parameters
    gain: float | None  # the gradient's norm at its input, over that at its output
    dead: float | None

    def described(self) -> dict[str, Any]:
        """The layer's table of level 1, with its arrays named and its figures added."""
        return self.table | {
            "settings": {key: value for key, value in self.table.items() if key not in _COMMON_KEYS},
            "weights": [array.name for array in self.weights],
            "parameters": sum(math.prod(array.shape) for array in self.weights),
            "feature_map": self.output,
            "gradient_norm": self.gradient_norm,
            "dead": self.dead,
        }


def layer_figures(stored: Snapshot, summaries: Mapping[str, ArraySummary]) -> list[LayerFigures]:
    weights = defaultdict(list)
    for array in stored.views.values():
        if array.level == 2:
            weights[array.layer].append(summaries[array.name])
    distinct = {}  # how many different samples reach a layer, since one input may be the same throughout the batch
    for name in inputs_of(stored.manifest["network"]):
        seen = summaries.get(f"{name}/feature_map")
        distinct[name] = distinct_samples(stored.views[seen.name]) if seen and seen.min is not None else 0
    layers = []
    for table in stored.manifest["layer"]:
        name, output = table["name"], summaries.get(f"{table['name']}/feature_map")
        gradients = [found for array in weights[name] if (found := summaries.get(f"{array.name}_gradient"))]
        norms = [found.norm for found in gradients if found.norm is not None and not found.non_finite]
        norm = math.hypot(*norms) if gradients and len(norms) == len(gradients) else None
        inputs = [str(source) for source in table.get("inputs", ())]
        distinct[name] = max((distinct.get(source, 0) for source in inputs), default=0)
        dead = _dead_share(stored, output, distinct[name]) if output and table["type"] not in _SHARES else None
        dx, dy = (summaries.get(f"{layer}/gradient") for layer in (next(iter(inputs), None), name))
        gain = dx.norm / dy.norm if dx and dy and dx.norm is not None and dy.norm else None
        layers.append(LayerFigures(name, table["type"], inputs, table, weights[name], output, norm, gain, dead))
    return layers


def _dead_share(stored: Snapshot, output: ArraySummary, samples: int) -> float | None:
    array = stored.views[output.name]
    if samples < 2 or output.min is None or len(array.shape) < 2:
        return None
    if output.min == output.max:
        return 1.0
    return constant_share(array) if samples * math.prod(array.shape[1:-1]) >= _ENOUGH_VALUES else None


@dataclass(frozen=True)
class Finding:
    """Something that looks wrong. `samples` are the rows of the traced batch that cause it, if any do."""

    kind: str
    layer: str | None
    message: str
    samples: list[int] = field(default_factory=list)


def findings(
    stored: Snapshot,
    summaries: Mapping[str, ArraySummary],
    layers: Sequence[LayerFigures],
    epochs: Sequence[Epoch],
    is_stuck: bool,
) -> list[Finding]:
    if fault := first_fault(stored, summaries):  # every later figure follows from it
        sources = [*_huge_values(layers), *_through_time(stored, layers, is_stuck=False)]
        return [*sources, Finding("non_finite", fault.layer, fault.message, fault.samples)]
    found = [*_huge_values(layers), *_dead_units(stored, layers), *_saturation(stored, layers)]
    found += list(_through_time(stored, layers, is_stuck)) or _exploding(layers)
    if not any(finding.kind == "dead" for finding in found):
        for name in inputs_of(stored.manifest["network"]):
            path = _among(layers, downstream(stored, name))
            found += [finding for finding in _vanishing(path) if finding not in found]
    return found + progress_findings(stored, epochs, summaries)


def progress_findings(
    stored: Snapshot, epochs: Sequence[Epoch], summaries: Mapping[str, ArraySummary]
) -> list[Finding]:
    """What each head's training costs show."""
    tables, found = {table["name"]: table for table in stored.manifest["layer"]}, list[Finding]()
    for head in heads_of(stored):
        found += _progress(epochs, head, tables[head.name], summaries.get(f"{head.name}/cost"))
    return found


def _among(layers: Sequence[LayerFigures], names: set[str]) -> list[LayerFigures]:
    return [layer for layer in layers if layer.name in names]


def _huge_values(layers: Sequence[LayerFigures]) -> Iterator[Finding]:
    for layer in layers:
        if layer.type in ("mean_squared_error", "mean_absolute_error", "huber"):  # its output is in the labels' units
            continue
        if layer.output and layer.output.dtype.startswith("float") and layer.output.largest > _HUGE_VALUE:
            size = f"{layer.name} is the first layer whose output is huge: it reaches {layer.output.largest:.3g}"
            yield Finding("huge_values", layer.name, f"{size}. Check the input's scaling and the learning rate")
            return


def _dead_units(stored: Snapshot, layers: Sequence[LayerFigures]) -> Iterator[Finding]:
    dead = set(inputs_of(stored.manifest["network"]))  # a layer may inherit some silent units from these
    cut_off: set[str] = set()  # no sample reaches beyond these
    for layer in layers:
        if layer.inputs and cut_off.issuperset(layer.inputs):
            cut_off.add(layer.name)
            continue
        if layer.dead is None or layer.output is None:
            continue
        is_well_sampled = stored.shown_samples * math.prod(layer.output.shape[1:-1]) >= _MANY_VALUES
        if layer.dead < (_DEAD if is_well_sampled else _DEAD_IN_FEW):
            continue
        dead.add(layer.name)
        if layer.dead == 1:
            cut_off.add(layer.name)
        if layer.dead == 1 or (dead.isdisjoint(layer.inputs) and layer.type not in _REARRANGING):
            units = layer.output.shape[-1]
            share = f"{round(layer.dead * units):,} of its {units:,} units give one value for all"
            state = "is dead" if layer.dead == 1 else "has dead units"
            message = f"{layer.name} {state}: {share} {stored.shown_samples:,} traced samples"
            if layer.type == "relu" and not layer.table.get("ceiling"):
                message += (
                    f", as {' and '.join(layer.inputs)} stays below 0 there. No gradient passes them. "
                    "Try a lower learning rate, or leaky_relu"
                )
            yield Finding("dead", layer.name, message)


def _hidden(layers: Sequence[LayerFigures]) -> set[str]:
    """The layers that give no answers. After the last weights an activation does, and may well be sure of itself."""
    hidden = {layer.name for layer in layers if layer.weights or layer.table.get("weights_of")} | {layers[0].name}
    for layer in reversed(layers):
        if layer.name in hidden or layer.type in _TAKING_LOGITS:
            hidden.update(layer.inputs)
    return hidden - {layers[-1].name}


def _saturation(stored: Snapshot, layers: Sequence[LayerFigures]) -> Iterator[Finding]:
    for layer in _among(layers, _hidden(layers)):
        if layer.output is None or _only_restates(layer):
            continue
        ceiling = layer.table.get("ceiling") if layer.type == "relu" else None
        bounds = (-math.inf, ceiling) if isinstance(ceiling, int | float) else _FLAT_BEYOND.get(layer.type)
        limit, where = _SATURATED, "where it is flat, so little gradient passes. Its input is too large"
        values = stored.views[layer.output.name]
        if layer.output.dtype == "int8":
            bounds, limit, where = (-128, 127), _CLIPPED, "at the ends of int8's range"
            if layer.table.get("zero_point") == -128:  # the lowest value stands for 0
                bounds = -math.inf, 127
        if real_range := _range_of_int8_input(layer):
            # Black and white pixels rightly lie at the ends, so only what was cut off counts.
            values = stored.views.get(f"{next(iter(layer.inputs), None)}/feature_map", values)
            bounds = real_range
        if bounds and (share := share_outside(values, *bounds)) >= limit:
            yield Finding("saturated", layer.name, f"{layer.name} is saturated: {share:.0%} of its outputs lie {where}")


def _only_restates(layer: LayerFigures) -> bool:
    """Whether it saturates only where its source does: a view, or the layer that holds an int8 input's scaling."""
    is_scaling = layer.type == "affine_depthwise_conv2d" and layer.name.endswith("_scaling")
    return is_scaling or layer.type in ("flatten", "reshape")


def _range_of_int8_input(layer: LayerFigures) -> tuple[float, float] | None:
    """For a layer that quantises, the real values beyond which it cuts off."""
    match layer.table:
        case {"type": "int8_input", "dec": int(dec)} if abs(dec) < 128:
            return -129 / 2**dec, 129 / 2**dec
        case {"type": "affine_quantize", "scale": float(scale), "zero_point": int(zero_point)} if (
            abs(zero_point) <= 128
        ):
            return (-129 - zero_point) * scale, (128 - zero_point) * scale
    return None


def _exploding(layers: Sequence[LayerFigures]) -> Iterator[Finding]:
    worst = max(layers, key=lambda layer: layer.gradient_norm or 0)
    if (norm := worst.gradient_norm or 0) > _EXPLODING_NORM:
        size = f"the gradient explodes: its norm is {norm:.3g} at {worst.name}"
        culprit = max(layers, key=lambda layer: layer.gain or 0)
        if (culprit.gain or 0) > _ABRUPT:
            yield Finding("exploding_gradient", culprit.name, f"{size}. {_gain_text(culprit)}")
        else:
            yield Finding("exploding_gradient", worst.name, f"{size}. Scale the input, or lower the learning rate")


def _vanishing(layers: Sequence[LayerFigures]) -> Iterator[Finding]:
    strongest, strongest_name = 0.0, ""
    starved: list[LayerFigures] = []
    for layer in reversed(layers):
        if layer.gradient_norm is None:
            continue
        if layer.gradient_norm > strongest:
            strongest, strongest_name = layer.gradient_norm, layer.name
        # A lone layer may rightly have none, as a bias before batch norm does. Only an unbroken fading counts.
        starved = [*starved, layer] if layer.gradient_norm < _VANISHING * strongest else []
    if starved:
        first, span = starved[-1], f"{starved[-1].name} to {starved[0].name}"
        size = f"its norm is {first.gradient_norm:.3g} at {first.name}, against {strongest:.3g} at {strongest_name}"
        slow = f"The layers from {span} hardly learn" if len(starved) > 1 else f"{first.name} hardly learns"
        culprit = min(layers, key=lambda layer: math.inf if layer.gain is None else layer.gain)
        if culprit.gain is not None and culprit.gain < 1 / _ABRUPT:
            first, slow = culprit, f"{slow}. {_gain_text(culprit)}"
        yield Finding("vanishing_gradient", first.name, f"the gradient vanishes: {size}. {slow}")


def _through_time(stored: Snapshot, layers: Sequence[LayerFigures], is_stuck: bool) -> Iterator[Finding]:
    """A gradient that fades is no fault where the last steps tell enough, so that takes a run that is stuck."""
    for layer in (layer for layer in layers if layer.type in RECURRENT and layer.inputs):
        if not (fading := fading_of(stored.views.get(f"{layer.inputs[0]}/gradient"))):
            continue
        if min(layer.gain or 0, fading.span) > _ABRUPT:
            yield Finding(
                "exploding_gradient",
                layer.name,
                f"the gradient explodes through time: it grows {fading.span:.2g} times on its way back through the "
                f"{fading.steps:,.0f} steps of {layer.name}. Set the optimizer's clip_norm, or lower the learning rate",
            )
        elif is_stuck and fading.reach < 0.75 * fading.steps:
            cure = "Use lstm or gru, or" if layer.type == "rnn" else "Try"
            yield Finding(
                "vanishing_gradient",
                layer.name,
                f"the gradient vanishes through time: only {fading.reach:,.0f} steps of {layer.name} get over "
                f"{FAINT:g} of the strongest one's, so it can't learn from the others. {cure} a shorter sequence, "
                "as a strided convolution gives",
            )


def _gain_text(layer: LayerFigures) -> str:
    return f"The backward pass of {layer.name} multiplies it by {layer.gain:.3g}"


def _progress(
    epochs: Sequence[Epoch], head: Head, table: dict[str, Any], traced_cost: ArraySummary | None
) -> Iterator[Finding]:
    weight = table.get("weight", 1)
    if not epochs or not isinstance(weight, int | float) or weight == 0:  # such a head is only watched
        return
    scale = weight if head.is_alone else 1  # a lone head has only the weighted cost
    costs = [epoch.get(head.column("train", "cost"), 0.0) / scale for epoch in epochs]
    name, subject = (None, "the network") if head.is_alone else (head.name, f"the head {head.name}")
    if traced_cost and traced_cost.mean and traced_cost.mean > _RUNAWAY * max(costs[0], 1):
        size = f"the traced batch costs {traced_cost.mean:.3g}, against {costs[0]:.3g} in the first epoch"
        where = f" at {name}" if name else ""
        yield Finding("diverging", name, f"the training diverges{where}: {size}. Try a lower learning rate")
    elif len(epochs) > 1 and epochs[-1].get("step", 0) >= _STEPS_TO_START and (sign := _no_progress(costs, table)):
        cost = f"after {len(epochs):,} epochs the training cost is {costs[-1]:.3g}"
        yield Finding("not_learning", name, f"{subject} doesn't learn: {cost}, {sign}")


def _no_progress(costs: Sequence[float], head: dict[str, Any]) -> str | None:
    classes = max([2, *head["output_shape"][-1:]]) if head["type"] == "softmax_cost" else 2
    if head["type"] in ("softmax_cost", "sigmoid_cost") and costs[-1] > 0.98 * math.log(classes):
        return f"and guessing among {classes:,} classes costs {math.log(classes):.3g}"
    if max(costs) - min(costs) < _STILL * costs[-1]:
        return "as it was after the first. Check the learning rate, and which layers are frozen"
    return None
