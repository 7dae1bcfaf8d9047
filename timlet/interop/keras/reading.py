"""Read Keras's kinds of file: .h5, .keras, and weights alone beside the .json from `model.to_json()`."""

import contextlib
import json
import re
import zipfile
from pathlib import Path
from typing import Any

from timlet import layers as L
from timlet.errors import TimletError, at
from timlet.interop.building import layouts
from timlet.interop.building.steps import Imported
from timlet.interop.choices import Choices
from timlet.interop.containers import Hdf5, open_hdf5
from timlet.interop.keras import config, weights
from timlet.interop.keras.graph import Conversion
from timlet.support.messages import abridged, option, say
from timlet.support.paths import PathLike

_MOST_BYTES = 64 << 20
_PLAIN_WORDS = {"architecture", "config", "model", "weight", "weights"}


def read_h5(file: Hdf5, choices: Choices) -> Imported:
    attributes = file.items[""].attrs
    model, release = _model(json.loads(attributes["model_config"])), _release(attributes.get("keras_version", "2"))
    conversion = Conversion(model, file, weights.by_name(model, file, release[0]), release, choices.outputs)
    return _imported(conversion, choices, json.loads(attributes.get("training_config", "{}")))


def read_archive(path: Path, archive: zipfile.ZipFile, choices: Choices) -> Imported:
    if "model.weights.h5" not in archive.namelist():
        raise TimletError("the file has no model.weights.h5; save the model without max_shard_size or weights_format")
    entry, metadata = (json.loads(archive.read(name)) for name in ("config.json", "metadata.json"))
    model, release = _model(entry), _release(metadata["keras_version"])
    with open_hdf5(path, archive.read("model.weights.h5")) as file:
        conversion = Conversion(model, file, weights.by_class(model, file, release[0]), release, choices.outputs)
        return _imported(conversion, choices, entry.get("compile_config"))


def holds_weights_alone(file: Hdf5) -> bool:
    return "layer_names" in file.items[""].attrs or weights.are_by_class(file)


def read_weights(path: Path, file: Hdf5, description: PathLike | None, choices: Choices) -> Imported:
    source = _description_beside(path) if description is None else Path(description).expanduser()
    model = _model(entry := _read_description(source))
    is_older = any("batch_input_shape" in layer.config for layer in model.walk())  # Keras 3 says batch_shape
    release = _release(entry.get("keras_version", "2" if is_older else "3"))
    paths = (weights.by_class if weights.are_by_class(file) else weights.by_name)(model, file, release[0])
    if description is None:
        say(f"The layers are those of {source}.")
    return _imported(Conversion(model, file, paths, release, choices.outputs), choices, entry.get("compile_config"))


def _release(version: str | bytes) -> tuple[int, ...]:
    if (release := tuple(map(int, re.findall(r"\d+", str(version))[:2]))) < (2,):
        raise TimletError("this model is from Keras 1; load it in Keras 2 and save it again")
    return release


def _model(entry: dict[str, Any]) -> config.KerasLayer:
    if (model := config.parse(entry)).kind not in config.MODELS:
        raise TimletError(
            f"the model is of the class {entry['class_name']}, whose code is not in the file; export ONNX"
        )
    return model


def _imported(conversion: Conversion, choices: Choices, training: Any) -> Imported:
    configs = [layer.config for layer in conversion.model.walk()]
    as_is = all(settings.get("data_format") != "channels_first" for settings in configs)
    model = layouts.in_best_layout(conversion.run, conversion.sample_shapes(), choices, as_is)
    keywords = [given for layer in conversion.model.walk() for _, given in layer.calls]  # a tf.cast's type is there
    if any(_policy(settings).endswith("float16") for settings in configs + keywords):
        say("The model ran in half precision. It now runs in float32, so its outputs will differ a little.")
    if training and training.get("loss"):
        _take_losses(model, conversion, training)
    return model


def _take_losses(model: Imported, conversion: Conversion, training: dict[str, Any]) -> None:
    """Give the heads that are the model's own outputs what `compile` said of them."""
    outputs = conversion.model.outputs
    for name, link in conversion.outputs.items():
        if link not in outputs:
            continue
        head, place = model.heads[name], outputs.index(link)
        loss, weight = (_for_output(training.get(key), conversion.model, place) for key in ("loss", "loss_weights"))
        head.trained = loss is not None or len(model.heads) == 1
        if weight is not None and len(model.heads) > 1:
            head.weight = float(weight)
        loss = loss.get("config") if isinstance(loss, dict) else loss
        loss = loss.get("name") if isinstance(loss, dict) else loss
        if str(loss).lower() in ("mse", "mean_squared_error"):
            head.cost = L.MeanSquaredError()


def _for_output(given: Any, model: config.KerasLayer, place: int) -> Any:
    """One output's part of an argument of `compile`, which is a list, a dictionary by name, or one for all."""
    given = config.plain(given)
    if isinstance(given, list):
        return given[place] if place < len(given) else None
    if isinstance(given, dict) and "class_name" not in given:
        keys = [*model.output_keys[place : place + 1], model.outputs[place].layer]
        return next((given[key] for key in keys if key in given), None)
    return given


def _policy(settings: dict[str, Any]) -> str:
    """The name of a layer's number types, such as mixed_float16."""
    match settings.get("dtype"):
        case str(name) | {"config": {"name": str(name)}}:
            return name
    return ""


def _description_beside(weights: Path) -> Path:
    """The description with the weights' own name, or else with that name but for words such as "weights"."""
    others = sorted(path for path in weights.parent.iterdir() if path.suffix.lower() == ".json")
    alike = [path for path in others if _words(path) == _words(weights) and _is_description(path)]
    same = [path for path in others if path.stem == weights.stem.removesuffix(".weights")]
    if len(found := same or alike) == 1:
        return found[0]
    if found:
        listed = abridged((path.name for path in found), 5)
        raise TimletError(f"each of {listed} could describe these weights' model; choose one with {option('recipe')}")
    raise TimletError(
        "this file holds Keras weights alone, and no .json of the same name describes their model. Give the file "
        f"from model.to_json() with {option('recipe')}, or in Keras use model.save, not save_weights"
    )


def _read_description(path: Path) -> dict[str, Any]:
    with at(path):
        if path.stat().st_size > _MOST_BYTES:
            raise TimletError(f"larger than the limit of {_MOST_BYTES >> 20} MiB for a model's description")
        try:
            entry = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise TimletError(
                f"Keras weights take the JSON from model.to_json(), but this is not JSON: {error}"
            ) from error
        if not isinstance(entry, dict) or not {"class_name", "config"} <= entry.keys():
            raise TimletError("this JSON describes no Keras model; write it with model.to_json()")
    return entry


def _words(path: Path) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", path.stem.lower()) if word not in _PLAIN_WORDS]


def _is_description(path: Path) -> bool:
    with contextlib.suppress(TimletError):
        return bool(_read_description(path))
    return False
