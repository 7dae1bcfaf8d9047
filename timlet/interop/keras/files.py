"""Keras's two kinds of file."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from timlet.errors import TimletError
from timlet.interop.building import ends
from timlet.interop.building.steps import Draft
from timlet.interop.containers import Hdf5, open_hdf5
from timlet.interop.keras import config, weights
from timlet.interop.keras.graph import Conversion
from timlet.messages import say


def read_h5(file: Hdf5, input_shape: Sequence[int] | None, output: str | None) -> Draft:
    attributes = file.items[""].attrs
    model, version = _model(attributes["model_config"]), _major(attributes.get("keras_version", "2"))
    conversion = Conversion(model, file, weights.in_h5(model, file, version), version, output)
    return _draft(conversion, input_shape, json.loads(attributes.get("training_config", "{}")))


def read_archive(path: Path, archive: zipfile.ZipFile, input_shape: Sequence[int] | None, output: str | None) -> Draft:
    if "model.weights.h5" not in archive.namelist():
        raise TimletError("the file has no model.weights.h5; save the model without max_shard_size or weights_format")
    text, version = archive.read("config.json"), _major(json.loads(archive.read("metadata.json"))["keras_version"])
    model = _model(text)
    with open_hdf5(path, archive.read("model.weights.h5")) as file:
        conversion = Conversion(model, file, weights.in_archive(model), version, output)
        return _draft(conversion, input_shape, json.loads(text).get("compile_config"))


def _major(version: str | bytes) -> int:
    if int(version[:1]) < 2:
        raise TimletError("this model is from Keras 1; load it in Keras 2 and save it again")
    return int(version[:1])


def _model(text: str | bytes) -> config.KerasLayer:
    entry = json.loads(text)
    if (model := config.parse(entry)).kind not in config.MODELS:
        raise TimletError(
            f"the model is of the class {entry['class_name']}, whose code is not in the file; export ONNX"
        )
    return model


def _draft(conversion: Conversion, input_shape: Sequence[int] | None, training: Any) -> Draft:
    configs = [layer.config for layer in conversion.model.walk()]
    as_is = all(settings.get("data_format") != "channels_first" for settings in configs)
    draft = ends.draft(conversion.run, conversion.model.sample_shape(), input_shape, as_is)
    if any(_policy(settings).endswith("float16") for settings in configs):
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
