"""The JSON that describes a Keras model, in the dialects of Keras 2 and Keras 3."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from timlet.errors import TimletError

MODELS = ("Sequential", "Functional", "Model")
CELLS = ("LSTM", "GRU", "SimpleRNN")
WRAPPERS = ("Bidirectional", "TimeDistributed")
MAX_NESTING = 32
_PRUNING = "PruneLowMagnitude"  # the wrapper of TensorFlow's Model Optimization Toolkit


class Link(NamedTuple):
    """An output of a layer, from one of the times that it is called. Only a nested model has several."""

    layer: str
    call: int = 0
    output: int = 0

    @property
    def maker(self) -> "Link":
        """The call that gives it."""
        return Link(self.layer, self.call)


@dataclass(eq=False)
class KerasLayer:
    """A layer or a model, as the file describes it.

    Each of `calls` holds positional and keyword arguments, with a `Link` for each tensor.
    `kind` says what it computes, and `class_name` what it was saved as, which may be a wrapper.
    """

    kind: str
    class_name: str
    name: str
    config: dict[str, Any]
    calls: list[tuple[list[Any], dict[str, Any]]]
    layers: list["KerasLayer"] = field(default_factory=list)  # the rest is for models
    inputs: list[Link] = field(default_factory=list)
    outputs: list[Link] = field(default_factory=list)
    output_keys: list[str] = field(default_factory=list)  # where its outputs are a dictionary
    input_keys: list[str] = field(default_factory=list)  # likewise
    built_for: list[int | None] | None = None

    @property
    def is_pruned(self) -> bool:
        return self.class_name == _PRUNING

    @property
    def trainable(self) -> bool:
        return bool(self.config.get("trainable", True))

    def walk(self) -> Iterator["KerasLayer"]:
        """Itself, and the layers inside it at any depth."""
        yield self
        for layer in self.layers:
            yield from layer.walk()

    def sample_shape(self) -> list[int | None]:
        shape = self.config.get("batch_shape") or self.config.get("batch_input_shape") or self.built_for
        if shape:
            return list(shape[1:])
        if not self.layers:
            raise TimletError("the model was saved before it was built, so it has no input shape and no weights")
        return next((k for k in self.layers if Link(k.name) in self.inputs), self.layers[0]).sample_shape()


def parse(entry: dict[str, Any], depth: int = 0) -> KerasLayer:
    config = entry["config"]
    config = {"layers": config} if isinstance(config, list) else config  # a Sequential before Keras 2.2.3
    kind, class_name = _kind(entry), entry["class_name"]
    name = entry.get("name") or config.get("name") or kind
    if class_name == _PRUNING:
        kind, config = _kind(config["layer"]), config | config["layer"]["config"]
    elif kind in WRAPPERS:
        kind, config = f"{kind} {_kind(config['layer'])}", _unwrapped(config)
    if kind.split()[-1] in CELLS:  # a cell's activation is not applied to its output, as other layers' is
        config = config | {"cell_activation": config["activation"], "activation": None}
    layer = KerasLayer(kind, class_name, name, plain(config | {"layers": None}), [])
    layer.calls = [_call(node) for node in entry.get("inbound_nodes") or []]
    layer.built_for = config.get("build_input_shape") or (entry.get("build_config") or {}).get("input_shape")
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        layer.kind = f"tf.{config['function']}"
    elif kind == "TensorFlowOpLayer":  # how TensorFlow 2.0 to 2.3 saved an operator
        layer.kind = f"tf.raw_ops.{config['node_def']['op']}"
        for arguments, _ in layer.calls:
            for place, constant in sorted((config.get("constants") or {}).items()):
                arguments.insert(int(place), constant)
    elif kind in MODELS:
        if depth > MAX_NESTING:
            raise TimletError(f"models are nested more than {MAX_NESTING} deep")
        layer.layers = [parse(inner, depth + 1) for inner in config["layers"]]
        if kind == "Sequential":
            _chain(layer)
        else:
            layer.inputs, layer.input_keys = _ends(config["input_layers"])
            layer.outputs, layer.output_keys = _ends(config["output_layers"])
    return layer


def _unwrapped(config: dict[str, Any]) -> dict[str, Any]:
    """A wrapper's settings, with those of the layer inside it."""
    inner, other = config["layer"], config.get("backward_layer") or config["layer"]
    shared = "units", "activation", "recurrent_activation", "use_bias", "reset_after"
    is_alike = _kind(inner) == _kind(other) and all(inner["config"].get(k) == other["config"].get(k) for k in shared)
    trainable = config.get("trainable", True) and inner["config"].get("trainable", True)
    return config | inner["config"] | {"trainable": trainable, "has_unlike_halves": not is_alike}


def _ends(entry: Any) -> tuple[list[Link], list[str]]:
    """A model's inputs or outputs, and their keys if they are a flat dictionary."""
    ends = _old_argument(entry)
    is_keyed = isinstance(ends, dict) and all(isinstance(link, Link) for link in ends.values())
    return links(ends), sorted(ends) if is_keyed else []


def _kind(entry: dict[str, Any]) -> str:
    """An operation may share its name with a layer that does something else, as Average does."""
    name, module = entry["class_name"], entry.get("module")
    if not (module or "keras").startswith(("keras", "tf_keras")) or ">" in str(entry.get("registered_name")):
        return f"the custom layer {name}"
    if module:
        is_operation = module.startswith(("keras.src.ops", "keras.src.activations"))
    else:  # an .h5 file names no modules, but of all that Keras 3 calls, only operations don't say if they train
        is_called = any(isinstance(node, dict) for node in entry.get("inbound_nodes") or [])
        is_operation = is_called and name not in MODELS and "trainable" not in entry["config"]
    return f"keras.ops.{name}" if is_operation else name


def links(value: Any) -> list[Link]:
    """The links in nested lists and dictionaries, in Keras's order, which sorts the keys."""
    if isinstance(value, Link):
        return [value]
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return [link for item in value for link in links(item)] if isinstance(value, list | tuple) else []


def _chain(model: KerasLayer) -> None:
    model.inputs = model.outputs = [Link("")]
    for layer in model.layers:
        if layer.kind != "InputLayer":
            layer.calls, model.outputs = [([model.outputs[0]], {})], [Link(layer.name)]


def _call(node: Any) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return plain(node["args"]), plain(node["kwargs"])
    # Keras 2 writes [layer, call, output, keywords] for each tensor of the first argument.
    node = [node[key] for key in sorted(node)] if isinstance(node, dict) else node
    entries = [node] if isinstance(node[0], str) else node
    keywords = entries[0][3] if len(entries[0]) > 3 else {}
    return [_old_argument(entry) for entry in entries], _old_argument(keywords)


def _old_argument(value: Any) -> Any:
    match value:
        case ["_CONSTANT_VALUE", -1, constant, *_]:
            return constant
        case [str(layer), int(call), int(output), *_]:
            return Link(layer, call, output)
        case list():
            return [_old_argument(item) for item in value]
        case {"start": start, "stop": stop, "step": step}:
            return slice(*_old_argument([start, stop, step]))
        case dict() if "class_name" not in value:
            return {key: _old_argument(item) for key, item in value.items()}
    return plain(value)


def plain(value: Any) -> Any:
    """The value without the wrappers that carry tensors, arrays, tuples and slices through JSON."""
    match value:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [layer, call, output]}}:
            return Link(layer, call, output)
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": values}}:
            return np.array(values, np.float64).tolist()
        case {"class_name": "__tuple__", "items": items} | {"class_name": "__tuple__", "config": {"value": items}}:
            return plain(items)
        case {"class_name": "__slice__", "config": {"start": start, "stop": stop, "step": step}}:
            return slice(*plain([start, stop, step]))
        case {"class_name": "__ellipsis__"}:
            return ...
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case list():
            return [plain(item) for item in value]
    return value
