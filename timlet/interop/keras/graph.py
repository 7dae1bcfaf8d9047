"""Walk a Keras model from its input to its output, through any models nested in it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from timlet.errors import TimletError, suggest
from timlet.interop.building.steps import Array, Step, next_number
from timlet.interop.building.tensor import Tensor
from timlet.interop.containers import Hdf5
from timlet.interop.keras import weights
from timlet.interop.keras.config import MODELS, KerasLayer, Link, links, parse
from timlet.interop.keras.converters import ACTIVATIONS, Call
from timlet.interop.keras.layers import LAYERS
from timlet.interop.refusals import Refusals
from timlet.network.graph import MAX_LAYERS

_FOR_ALL: dict[str, list[Any]] = {"training": [None, False], "mask": [None], "quantization_config": [None]}
_LEFT_OUT = {
    "_regularizer": "The model's regularizers are left out; the optimizer's weight_decay can stand in for L2.",
    "_constraint": "The model's constraints on its weights are left out, so training may break them.",
    "noise_shape": "Dropout's noise_shape is left out, so it drops single values here.",
}
_PRUNED = "The pruned weights are plain zeros here, which training is free to change."


@dataclass
class Conversion:
    """After a refusal the walk goes on with None for a tensor, to find what else is unsupported."""

    model: KerasLayer
    file: Hdf5
    paths: weights.Paths
    version: int
    output: str | None
    _weights: dict[KerasLayer, dict[str, Array]] = field(default_factory=dict)

    def run(self, x: Tensor) -> Tensor:
        self._refusals, self._calls = Refusals(), 0
        self._converted: dict[str, dict[str, Array]] = {}
        self._frozen = _frozen_layers(self.model, self.version)
        self._unmatched: list[KerasLayer] = []
        names = [layer.name for layer in self.model.layers]
        if self.output is not None and self.output not in names:
            raise TimletError(f"there is no layer {self.output!r}; {suggest(self.output, names)}")
        outputs = self.model.outputs if self.output is None else [Link(self.output, -1)]
        if len(outputs) > 1:
            listed = ", ".join(link.layer for link in outputs)
            raise TimletError(f"the model has {len(outputs)} outputs ({listed}); choose one with --output")
        if len(self.model.inputs) > 1:
            listed = ", ".join(link.layer for link in self.model.inputs)
            raise TimletError(f"the model has {len(self.model.inputs)} inputs ({listed}), but a network takes one")
        y = self._through(self.model, [x], outputs[0])
        self._refusals.raise_any()
        if y is None:
            unmatched = ", ".join(layer.name for layer in self._unmatched)
            raise TimletError(f"the weights in the file don't match the layers {unmatched}")
        return y

    def _through(self, model: KerasLayer, inputs: list[Tensor | None], output: Link) -> Tensor | None:
        calls = _calls_of(model)
        if output.call < 0:
            output = next((link for link in calls if link.layer == output.layer), Link(output.layer))
        known = dict(zip(model.inputs, inputs, strict=True))
        waiting, started, places = [output], set(), {link: place for place, link in enumerate(calls)}
        while waiting:
            link = waiting[-1]
            if link in known:
                waiting.pop()
                continue
            layer, arguments, keywords = calls[link]
            if missing := [source for source in links([arguments, keywords]) if source not in known]:
                if link in started:
                    raise TimletError(f"the layer {layer.name} depends on itself")
                started.add(link)
                waiting += sorted(missing, key=places.__getitem__, reverse=True)
                continue
            operands = [_filled(item, known) for value in arguments for item in _spread(value)]
            if any(known[source] is None for source in links(keywords)):
                operands = [None] * len(operands)
            known[link] = self._call(layer, operands, {key: _filled(value, known) for key, value in keywords.items()})
        return known[output]

    def _call(self, layer: KerasLayer, operands: list[Any], keywords: dict[str, Any]) -> Tensor | None:
        self._calls += 1
        if self._calls > 4 * MAX_LAYERS:
            raise TimletError(f"the model has far more layers than the limit of {MAX_LAYERS:,}")
        settings = layer.config | keywords
        if self.version >= 3 and layer.kind in LAYERS and LAYERS[layer.kind].augments:
            settings["training"] = False  # Keras 3.3 to 3.13 record the default, True, which `predict` overrides
        is_supported = self._refusals.allow(layer.kind, layer.name, settings, _FOR_ALL)
        if layer.kind in MODELS and len(layer.outputs) == 1:
            return self._through(layer, operands, layer.outputs[0])
        if layer.kind not in LAYERS:
            reasons = {"Lambda": ", whose code is never run", **dict.fromkeys(MODELS, " nested with several outputs")}
            self._refusals.add(layer.kind + reasons.get(layer.kind, ""), layer.name)
            return None
        is_supported &= self._refusals.allow(layer.kind, layer.name, settings, LAYERS[layer.kind].only)
        activation = settings.get("activation") or "linear"
        if isinstance(activation, dict) and activation["class_name"] == "function":
            activation = f"the function {activation['config']}"
        if isinstance(activation, str):
            is_supported &= self._refusals.allow(
                layer.kind, layer.name, {"activation": activation}, {"activation": ACTIVATIONS}
            )
        since, y = next_number(), None
        if layer not in self.paths and weights.slots(layer):  # as when it is nested beside a layer of unknown kind
            self._unmatched.append(layer)
        elif is_supported and all(operand is not None for operand in operands):
            with self._refusals.gathering(layer.kind, layer.name):
                y = LAYERS[layer.kind].convert(Call(settings, operands, self._weights_of(layer), self.version))
                if isinstance(activation, str):
                    y = ACTIVATIONS[activation](Call({}, [y], {}, self.version))
                y.step.name_since(since, layer.name)
                self._carry_training(layer, y.step, since)
        return y if isinstance(activation, str) else self._call(parse(activation), [y], {})

    def _carry_training(self, layer: KerasLayer, last: Step, since: int) -> None:
        """Freeze the steps that a frozen layer became, and note where they will train in another way."""
        for step in last.history(since):
            step.frozen = bool(step.arrays) and layer in self._frozen
        last.notes += _training_notes(layer)
        arrays, earlier = self._weights_of(layer), self._converted.get(layer.name, {})
        # Each model that shares a layer describes it anew, so it is known by its name and its values.
        if arrays and all(np.array_equal(values, earlier.get(slot, ())) for slot, values in arrays.items()):
            last.notes.append(f"{layer.name} is used more than once; its copies will train apart.")
        self._converted[layer.name] = arrays

    def _weights_of(self, layer: KerasLayer) -> dict[str, Array]:
        if layer not in self._weights:
            self._weights[layer] = weights.read(layer, self.file, self.paths.get(layer, {}))
        return self._weights[layer]


def _calls_of(model: KerasLayer) -> dict[Link, tuple[KerasLayer, list[Any], dict[str, Any]]]:
    """Some versions number the calls of a nested model from 1, so each layer starts at the lowest number in use."""
    first: dict[str, int] = {}
    for link in links([model.outputs, [layer.calls for layer in model.layers]]):
        first[link.layer] = min(link.call, first.get(link.layer, link.call))
    return {
        Link(layer.name, number): (layer, *call)
        for layer in model.layers
        for number, call in enumerate(layer.calls, start=first.get(layer.name, 0) if layer.kind in MODELS else 0)
    }


def _spread(argument: Any) -> list[Any]:
    return argument if isinstance(argument, list) and links(argument) else [argument]


def _filled(value: Any, known: dict[Link, Tensor | None]) -> Any:
    return known[value] if isinstance(value, Link) else value


def _frozen_layers(model: KerasLayer, version: int) -> set[KerasLayer]:
    """A frozen model freezes all inside it, but in Keras 3 a layer of a nested one can be thawed again."""
    frozen = [layer for layer in model.walk() if not layer.trainable]
    return {inner for layer in frozen for inner in (layer.walk() if version < 3 or layer is model else [layer])}


def _training_notes(layer: KerasLayer) -> list[str]:
    given = [key for key, value in layer.config.items() if value]
    found = [note for ending, note in _LEFT_OUT.items() if any(key.endswith(ending) for key in given)]
    return found + [_PRUNED] * layer.is_pruned
