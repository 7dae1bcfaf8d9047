"""Read another framework's model file into a network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from timlet.errors import TimletError, at, needs_extra, suggest
from timlet.interop.building.assembly import COSTS, assemble
from timlet.interop.building.steps import Array, Imported
from timlet.interop.choices import Choices
from timlet.interop.refusals import well_formed
from timlet.layers import MeanSquaredError
from timlet.layers.base import CostLayer
from timlet.layers.integer.affine.ends import DeviceCost
from timlet.network import Network, Scaling
from timlet.settings import spelled
from timlet.support.arrays import as_numbers
from timlet.support.messages import say
from timlet.support.paths import PathLike

_PICKLED = (
    "this is a pickle, such as PyTorch saves, and reading one would run its code. In PyTorch, write the model with "
    'torch.onnx.export(model.eval(), (example,), "model.onnx"), or its weights with '
    'safetensors.torch.save_file(model.state_dict(), "model.safetensors"), and import that'
)


def import_model(
    path: PathLike,
    *,
    recipe: PathLike | None = None,
    mean: ArrayLike | Mapping[str, ArrayLike] | None = None,
    scale: ArrayLike | Mapping[str, ArrayLike] | None = None,
    std: ArrayLike | Mapping[str, ArrayLike] | None = None,
    classes: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    cost: str | Mapping[str, str] | None = None,
    input_shape: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    output: str | Sequence[str] | None = None,
) -> Network:
    """Import another framework's model as a `Network`.

    The network in a Keras, ONNX or TFLite file, or the `recipe` with weights from safetensors or Caffe's HDF5.

    Keras weights alone take the .json file beside them, or the one that `recipe` names.

    It takes what the original took, channels last, unless `mean` and `scale` or `std` say how the original's input was
    prepared: (x - mean) * scale, or (x - mean) / std. `cost` adds a cost layer, `input_shape` fixes sizes that the
    file leaves free, and `output` names the layers or tensors to end at. For a model with several inputs or heads,
    these options are dictionaries by name: `mean={"image": 127.5}`.
    """
    if recipe is not None and (input_shape or output) and Path(recipe).suffix.lower() != ".json":
        raise TimletError("a recipe gives the input shape and the last layer itself, so change them there")
    outputs = [output] if isinstance(output, str) else list(dict.fromkeys(output or ()))
    options = {"mean": mean, "scale": scale, "std": std, "classes": classes, "cost": cost, "input_shape": input_shape}
    choices, file = Choices(outputs, options), Path(path).expanduser()
    with at(path):
        with well_formed():
            model = _read(file, recipe, choices)
        _scale_inputs(model, choices)
        _describe_heads(model, choices)
        return assemble(model, file.stem[:200])


def _scale_inputs(model: Imported, choices: Choices) -> None:
    means, scales, stds = (choices.by_name(option, model.inputs) for option in ("mean", "scale", "std"))
    if scales.keys() & stds.keys():
        raise TimletError("give scale (which multiplies) or std (which divides), not both")
    for name in means | scales | stds:
        mean = _numbers("mean", means.get(name), 0)
        std = _numbers("std", stds.get(name), 1) / _numbers("scale", scales.get(name), 1)
        if name in scales and std.max() < 1 / 100:
            say("The scale multiplies the input. If you meant to divide by it, give it as the std.")
        scaling = Scaling(tuple(mean.tolist()), tuple(std.tolist()))
        model.inputs[name].settings = replace(model.inputs[name].settings, scaling=scaling)


def _describe_heads(model: Imported, choices: Choices) -> None:
    for name, classes in choices.by_name("classes", model.heads).items():
        if isinstance(classes, str):
            raise TimletError("classes must be a list of names")
        model.heads[name].settings = replace(model.heads[name].settings, classes=tuple(classes))
    for name, text in choices.by_name("cost", model.heads).items():
        head, cost = model.heads[name], _cost(text)
        if isinstance(head.step.layer, DeviceCost):  # the file's own softmax or sigmoid has made one
            if isinstance(head.step.layer, type(cost)):
                continue
            raise TimletError(f"the int8 model gives probabilities, which {text} doesn't suit")
        # The file's own cost of that kind has the settings that the model was trained with.
        if type(cost) is not type(head.cost) or isinstance(cost, MeanSquaredError):
            head.cost = cost


def _cost(text: str) -> CostLayer:
    """A cost by its name, or `reconstruction:INPUT`."""
    kind, _, target = str(text).partition(":")
    name = spelled(kind, COSTS)
    if name is None or (target and name != "reconstruction"):
        raise TimletError(f"unknown cost {text!r}; {suggest(kind, COSTS)}")
    return MeanSquaredError(target=target) if target else COSTS[name]


def _numbers(key: str, values: ArrayLike | None, default: float) -> Array:
    numbers = as_numbers(default if values is None else values, key).astype(np.float64).ravel()
    if not (len(numbers) and np.isfinite(numbers).all() and (key == "mean" or (numbers > 0).all())):
        raise TimletError(f"{key} must be finite{'' if key == 'mean' else ' and above 0'}, not {numbers.tolist()}")
    return numbers


def _read(path: Path, recipe: PathLike | None, choices: Choices) -> Imported:
    """A file is known by what it starts with, whatever it is called."""
    from timlet.interop import weights_alone  # the readers would slow the start of every command
    from timlet.interop.containers import open_hdf5, open_zip
    from timlet.interop.keras import reading as keras

    if path.is_dir():
        raise TimletError("this is a folder; a TensorFlow SavedModel must be saved as .keras, .h5, .tflite or ONNX")
    with path.open("rb") as file:
        start = file.read(32)
    if start[4:8] == b"TFL3":
        from timlet.interop.tflite.reading import read_tflite

        _refuse_recipe(recipe)
        return read_tflite(path, choices)
    if start[8:9] == b"{" and not any(start[4:8]):
        return weights_alone.from_safetensors(path, recipe)
    if start.startswith(b"\x89HDF"):
        with open_hdf5(path) as hdf5:
            if keras.holds_weights_alone(hdf5):
                return keras.read_weights(path, hdf5, recipe, choices)
            if "data" in hdf5.items:
                return weights_alone.from_caffe(hdf5, recipe)
            if "model_config" not in hdf5.items[""].attrs:
                raise TimletError("this HDF5 file describes no model, and holds no weights of Keras or Caffe")
            _refuse_recipe(recipe)
            return keras.read_h5(hdf5, choices)
    if start.startswith(b"PK"):
        with open_zip(path) as archive:
            if "config.json" not in archive.namelist():
                raise TimletError(_what_else_is_zipped(archive.namelist()))
            _refuse_recipe(recipe)
            return keras.read_archive(path, archive, choices)
    if start.startswith(b"\x08") or (path.suffix.lower() == ".onnx" and start[:1] in b"\x12\x1a\x3a" and start):
        _refuse_recipe(recipe)
        with needs_extra("onnx"):
            from timlet.interop.onnx.reading import read_onnx
        return read_onnx(path, choices)
    raise TimletError(_what_else(start))


def _refuse_recipe(recipe: object) -> None:
    if recipe is not None:
        raise TimletError("this file describes its own layers, so it takes no recipe")


def _what_else_is_zipped(names: list[str]) -> str:
    if any(name.endswith((".pkl", "/archive_format")) for name in names):
        return _PICKLED
    if any(name.endswith(".npy") for name in names):
        return "an npz file holds arrays alone; to import a network again, export it as safetensors or HDF5"
    return "this zip file is no .keras model: it has no config.json"


def _what_else(start: bytes) -> str:
    if start.startswith(b"\x80"):
        return _PICKLED
    if start.startswith((b'{"class_name"', b'{"module"')):
        return "this describes a Keras model's layers alone; import the file of its weights, which lies beside it"
    if start.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the model itself; fetch that with `git lfs pull`"
    found = "empty" if not start else "of no known kind"
    return f"this file is {found}; timlet imports Keras (.h5, .keras), ONNX, TFLite, safetensors and Caffe's HDF5"
