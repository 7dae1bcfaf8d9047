"""Keras's kinds of file: .h5, .keras, and weights alone beside a description."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from timlet.errors import TimletError
from timlet.interop.building import ends
from timlet.interop.building.steps import Draft
from timlet.interop.containers import Hdf5, open_hdf5
from timlet.interop.keras import config, descriptions, weights
from timlet.interop.keras.graph import Conversion
from timlet.support.messages import say
from timlet.support.paths import PathLike


def read_h5(file: Hdf5, input_shape: Sequence[int] | None, output: str | None) -> Draft:
    attributes = file.items[""].attrs
    model, version = _model(json.loads(attributes["model_config"])), _major(attributes.get("keras_version", "2"))
    conversion = Conversion(model, file, weights.by_name(model, file, version), version, output)
    return _draft(conversion, input_shape, json.loads(attributes.get("training_config", "{}")))


def read_archive(path: Path, archive: zipfile.ZipFile, input_shape: Sequence[int] | None, output: str | None) -> Draft:
    if "model.weights.h5" not in archive.namelist():
        raise TimletError("the file has no model.weights.h5; save the model without max_shard_size or weights_format")
    entry, metadata = (json.loads(archive.read(name)) for name in ("config.json", "metadata.json"))
    model, version = _model(entry), _major(metadata["keras_version"])
    with open_hdf5(path, archive.read("model.weights.h5")) as file:
        conversion = Conversion(model, file, weights.by_class(model, file, version), version, output)
        return _draft(conversion, input_shape, entry.get("compile_config"))


def holds_weights_alone(file: Hdf5) -> bool:
    return "layer_names" in file.items[""].attrs or weights.are_by_class(file)


def read_weights(
    path: Path, file: Hdf5, description: PathLike | None, input_shape: Sequence[int] | None, output: str | None
) -> Draft:
    source = descriptions.beside(path) if description is None else Path(description).expanduser()
    model = _model(entry := descriptions.read(source))
    is_older = any("batch_input_shape" in layer.config for layer in model.walk())  # Keras 3 says batch_shape
    version = _major(entry.get("keras_version", "2" if is_older else "3"))
    paths = (weights.by_class if weights.are_by_class(file) else weights.by_name)(model, file, version)
    if description is None:
        say(f"The layers are those of {source}.")
    return _draft(Conversion(model, file, paths, version, output), input_shape, entry.get("compile_config"))


def _major(version: str | bytes) -> int:
    if int(version[:1]) < 2:
        raise TimletError("this model is from Keras 1; load it in Keras 2 and save it again")
    return int(version[:1])


def _model(entry: dict[str, Any]) -> config.KerasLayer:
    if (model := config.parse(entry)).kind not in config.MODELS:
        raise TimletError(
            f"the model is of the class {entry['class_name']}, whose code is not in the file; export ONNX"
        )
    return model


def _draft(conversion: Conversion, input_shape: Sequence[int] | None, training: Any) -> Draft:
    configs = [layer.config for layer in conversion.model.walk()]
    as_is = all(settings.get("data_format") != "channels_first" for settings in configs)
    draft = ends.draft(conversion.run, conversion.model.sample_shape(), input_shape, as_is)
    keywords = [given for layer in conversion.model.walk() for _, given in layer.calls]  # a tf.cast's type is there
    if any(_policy(settings).endswith("float16") for settings in configs + keywords):
        say("The model ran in half precision. It now runs in float32, so its outputs will differ a little.")
    loss = (training or {}).get("loss")
    loss = loss.get("config") if isinstance(loss, dict) else loss
    loss = loss.get("name") if isinstance(loss, dict) else loss
    if conversion.output is None and str(loss).lower() in ("mse", "mean_squared_error"):
        draft.cost = "mean_squared_error"
    return draft


def _policy(settings: dict[str, Any]) -> str:
    """The name of a layer's number types, such as mixed_float16."""
    match settings.get("dtype"):
        case str(name) | {"config": {"name": str(name)}}:
            return name
    return ""
