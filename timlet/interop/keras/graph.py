"""Walk a Keras model from its inputs to its outputs, through any models nested in it."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from timlet.errors import TimletError, suggest
from timlet.interop.building.steps import Array, are_constant, next_number
from timlet.interop.building.tensor import Tensor
from timlet.interop.containers import Hdf5
from timlet.interop.keras import masks, weights
from timlet.interop.keras.config import MODELS, KerasLayer, Link, links, parse
from timlet.interop.keras.converters import ACTIVATIONS, Call
from timlet.interop.keras.layers import LAYERS
from timlet.interop.refusals import Refusals
from timlet.network.graph import INPUT, MAX_LAYERS

_Call: TypeAlias = tuple[KerasLayer, list[Any], dict[str, Any]]  # with its arguments and its keywords

_FOR_ALL: dict[str, list[Any]] = {"training": [None, False], "mask": [None], "quantization_config": [None]}
_LEFT_OUT = {
    "_regularizer": "The model's regularizers are left out; the optimizer's weight_decay can stand in for L2.",
    "_constraint": "The model's constraints on its weights are left out, so training may break them.",
    "noise_shape": "Dropout's noise_shape is left out, so it drops single values here.",
}
_PRUNED = "The pruned weights are plain zeros here, which training is free to change."


@dataclass
class Conversion:
    """A walk through a model as far as the `chosen` layers, or else its own outputs.

    After a refusal it goes on with None for a tensor, to find what else is unsupported.
    """

    model: KerasLayer
    file: Hdf5
    paths: weights.Paths
    release: tuple[int, ...]
    chosen: Sequence[str]
    _weights: dict[KerasLayer, dict[str, Array]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.version = self.release[0]
        for model in self.model.walk():
            masks.drop_automatic_masks(model)
        self.outputs = self._outputs()
        calls = _calls_in_order(self.model, list(self.outputs.values()))
        used = {*self.outputs.values(), *links([call[1:] for call in calls.values()])}
        names = self.model.input_keys or [link.layer or INPUT for link in self.model.inputs]
        self.inputs = {name: link for name, link in zip(names, self.model.inputs, strict=True) if link in used}

    def sample_shapes(self) -> dict[str, list[int | None]]:
        """The file's shape for each input that the outputs depend on."""
        if len(self.model.inputs) == 1:
            return dict.fromkeys(self.inputs, self.model.sample_shape())
        layers = {layer.name: layer for layer in self.model.layers}
        return {name: layers[link.layer].sample_shape() for name, link in self.inputs.items()}

    def run(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        self._refusals, self._calls = Refusals(), 0
        self._masks = masks.Masks(self.release)
        self._frozen = _frozen_layers(self.model, self.version)
        self._unmatched: list[KerasLayer] = []
        known: dict[Link, Tensor | None] = {self.inputs[name]: x for name, x in inputs.items()}
        results = self._through(self.model, known, list(self.outputs.values()))
        self._refusals.raise_any(self.outputs)
        if None in results:
            unmatched = ", ".join(layer.name for layer in self._unmatched)
            raise TimletError(f"the weights in the file don't match the layers {unmatched}")
        return {name: y for name, y in zip(self.outputs, results, strict=True) if y}

    def _outputs(self) -> dict[str, Link]:
        """Each output by its key, or else by its layer's name, numbered if that layer gives several."""
        own: dict[str, Link] = {}
        for place, link in enumerate(self.model.outputs):
            name = self.model.output_keys[place] if self.model.output_keys else link.layer
            own[f"{name}_{place}" if name in own else name] = link
        first_calls = {link.layer: link for link in [*self.model.inputs, *reversed(_calls_of(self.model))]}
        known = first_calls | own
        for name in self.chosen:
            if name not in known:
                raise TimletError(f"there is no layer {name!r}; {suggest(name, known)}")
        return {name: known[name] for name in self.chosen} or own

    def _through(self, model: KerasLayer, known: dict[Link, Tensor | None], ends: list[Link]) -> list[Tensor | None]:
        """The tensors at these `ends` of a model, whose inputs are `known`."""
        for link, (layer, arguments, keywords) in _calls_in_order(model, ends).items():
            self._calls += 1
            if self._calls > 4 * MAX_LAYERS:
                raise TimletError(f"the model has far more layers than the limit of {MAX_LAYERS:,}")
            operands = [_filled(item, known) for value in arguments for item in _spread(value)]
            if any(known.get(source) is None for source in links(keywords)):
                operands = [None] * len(operands)
            keywords = {key: _filled(value, known) for key, value in keywords.items()}
            if layer.kind in MODELS:
                self._refusals.allow(layer.kind, layer.name, layer.config | keywords, _FOR_ALL)
                results = self._through(layer, dict(zip(layer.inputs, operands, strict=True)), layer.outputs)
            else:
                results = [self._call(layer, operands, keywords)]
            known |= {link._replace(output=number): y for number, y in enumerate(results)}
        return [known.get(link) for link in ends]

    def _call(self, layer: KerasLayer, operands: list[Any], keywords: dict[str, Any]) -> Tensor | None:
        settings = layer.config | keywords
        if self.version >= 3 and layer.kind in LAYERS and LAYERS[layer.kind].augments:
            settings["training"] = False  # Keras 3.3 to 3.13 record the default, True, which `predict` overrides
        is_supported = self._refusals.allow(layer.kind, layer.name, settings, _FOR_ALL)
        if layer.kind not in LAYERS:
            self._refusals.add(layer.kind + (", whose code is never run" if layer.kind == "Lambda" else ""), layer.name)
            return None
        is_supported &= self._refusals.allow(layer.kind, layer.name, settings, LAYERS[layer.kind].only)
        activation = settings.get("activation") or "linear"
        if isinstance(activation, dict) and activation["class_name"] == "function":
            activation = f"the function {activation['config']}"
        if isinstance(activation, str):
            is_supported &= self._refusals.allow(
                layer.kind, layer.name, {"activation": activation}, {"activation": ACTIVATIONS}
            )
        y = None
        if layer not in self.paths and weights.slots(layer):  # as when it is nested beside a layer of unknown kind
            self._unmatched.append(layer)
        elif is_supported and all(operand is not None for operand in operands):
            with self._refusals.gathering(layer.kind, layer.name):
                operands = self._masks.before(layer, operands)
                since = next_number()
                y = LAYERS[layer.kind].convert(Call(settings, operands, self._weights_of(layer), self.version))
                if isinstance(activation, str):
                    y = ACTIVATIONS[activation](Call({}, [y], {}, self.version))
                y.step.name_since(since, layer.name)
                y.step.trace_since(since, self._origin(layer), layer in self._frozen)
                y.step.notes += _training_notes(layer)
                y = self._masks.after(layer, y)
        return y if isinstance(activation, str) else self._call(parse(activation), [y], {})

    def _origin(self, layer: KerasLayer) -> Hashable:
        """What identifies a layer's weights. Each model that shares it describes it anew, so its name and values do."""
        arrays = self._weights_of(layer).values()
        if are_constant(arrays):
            return layer
        return layer.name, *(hashlib.sha256(values.tobytes()).digest() for values in arrays)

    def _weights_of(self, layer: KerasLayer) -> dict[str, Array]:
        if layer not in self._weights:
            self._weights[layer] = weights.read(layer, self.file, self.paths.get(layer, {}))
        return self._weights[layer]


def _calls_in_order(model: KerasLayer, ends: list[Link]) -> dict[Link, _Call]:
    """The calls that these ends depend on, each after those that it reads."""
    calls, inputs = _calls_of(model), set(model.inputs)
    places = {link: place for place, link in enumerate(calls)}
    ordered: dict[Link, _Call] = {}
    waiting, started = [link.maker for link in reversed(ends)], set()
    while waiting:
        link = waiting[-1]
        if link in ordered or link in inputs:
            waiting.pop()
            continue
        sources = {source.maker for source in links(calls[link][1:])}
        if not (missing := [source for source in sources if source not in ordered and source not in inputs]):
            ordered[link] = calls[link]
        elif link in started:
            raise TimletError(f"the layer {link.layer} depends on itself")
        started.add(link)
        waiting += sorted(missing, key=places.__getitem__, reverse=True)
    return ordered


def _calls_of(model: KerasLayer) -> dict[Link, _Call]:
    """Every call of a model's layers. Some versions count a nested model's from 1, so those start at the lowest."""
    first: dict[str, int] = {}
    for link in links([model.outputs, [layer.calls for layer in model.layers]]):
        first[link.layer] = min(link.call, first.get(link.layer, link.call))
    return {
        Link(layer.name, number): (layer, *call)
        for layer in model.layers
        for number, call in enumerate(layer.calls, start=first.get(layer.name, 0) if layer.kind in MODELS else 0)
    }


def _spread(argument: Any) -> list[Any]:
    if isinstance(argument, dict):
        return links(argument) or [argument]
    return argument if isinstance(argument, list) and links(argument) else [argument]


def _filled(value: Any, known: dict[Link, Tensor | None]) -> Any:
    return known.get(value) if isinstance(value, Link) else value


def _frozen_layers(model: KerasLayer, version: int) -> set[KerasLayer]:
    """A frozen model freezes all inside it, but in Keras 3 a layer of a nested one can be thawed again."""
    frozen = [layer for layer in model.walk() if not layer.trainable]
    return {inner for layer in frozen for inner in (layer.walk() if version < 3 or layer is model else [layer])}


def _training_notes(layer: KerasLayer) -> list[str]:
    given = [key for key, value in layer.config.items() if value]
    found = [note for ending, note in _LEFT_OUT.items() if any(key.endswith(ending) for key in given)]
    return found + [_PRUNED] * layer.is_pruned
