"""Read another framework's model file into a network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from timlet.errors import TimletError, at, needs_extra, suggest
from timlet.interop.building.assembly import COSTS, assemble
from timlet.interop.building.steps import Array, Draft
from timlet.interop.refusals import well_formed
from timlet.network import Network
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
    mean: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    std: ArrayLike | None = None,
    classes: Sequence[str] | None = None,
    cost: str | None = None,
    input_shape: Sequence[int] | None = None,
    output: str | None = None,
) -> Network:
    """The network in a Keras or ONNX file, or the `recipe` with the weights of a safetensors or Caffe HDF5 file.

    Keras weights alone take the .json file beside them, or the one that `recipe` names.

    It takes what the original took, channels last, unless `mean` and `scale` or `std` say how the original's input was
    prepared: (x - mean) * scale, or (x - mean) / std. `cost` adds a cost layer, `input_shape` fixes sizes that the
    file leaves free, and `output` names the layer or tensor to end at.
    """
    if scale is not None and std is not None:
        raise TimletError("give scale (which multiplies) or std (which divides), not both")
    if recipe is not None and (input_shape or output) and Path(recipe).suffix.lower() != ".json":
        raise TimletError("a recipe gives the input shape and the last layer itself, so change them there")
    if isinstance(classes, str):
        raise TimletError("classes must be a list of names")
    if cost is not None and not spelled(cost, COSTS):
        raise TimletError(f"unknown cost {cost!r}; {suggest(cost, COSTS)}")
    means, stds = _numbers("mean", mean, 0), _numbers("std", std, 1) / _numbers("scale", scale, 1)
    if scale is not None and stds.max() < 1 / 100:
        say("The scale multiplies the input. If you meant to divide by it, give it as the std.")
    file = Path(path).expanduser()
    with at(path):
        with well_formed():
            draft = _read(file, recipe, input_shape, output)
        if draft.scaling and mean is scale is std is None:
            means, stds = np.ravel(draft.scaling.mean), np.ravel(draft.scaling.std)
        draft.classes = draft.classes if classes is None else list(classes)
        draft.cost = draft.cost if cost is None else spelled(cost, COSTS)
        return assemble(draft, file.stem[:200], means, stds)


def _numbers(key: str, values: ArrayLike | None, default: float) -> Array:
    numbers = as_numbers(default if values is None else values, key).astype(np.float64).ravel()
    if not (len(numbers) and np.isfinite(numbers).all() and (key == "mean" or (numbers > 0).all())):
        raise TimletError(f"{key} must be finite{'' if key == 'mean' else ' and above 0'}, not {numbers.tolist()}")
    return numbers


def _read(path: Path, recipe: PathLike | None, input_shape: Sequence[int] | None, output: str | None) -> Draft:
    """A file is known by what it starts with, whatever it is called."""
    from timlet.interop import weights_alone  # the readers would slow the start of every command
    from timlet.interop.containers import open_hdf5, open_zip
    from timlet.interop.keras import reading as keras

    if path.is_dir():
        raise TimletError("this is a folder; a TensorFlow SavedModel must be saved as .keras, .h5 or ONNX")
    with path.open("rb") as file:
        start = file.read(32)
    if start[8:9] == b"{" and not any(start[4:8]):
        return weights_alone.from_safetensors(path, recipe)
    if start.startswith(b"\x89HDF"):
        with open_hdf5(path) as hdf5:
            if keras.holds_weights_alone(hdf5):
                return keras.read_weights(path, hdf5, recipe, input_shape, output)
            if "data" in hdf5.items:
                return weights_alone.from_caffe(hdf5, recipe)
            if "model_config" not in hdf5.items[""].attrs:
                raise TimletError("this HDF5 file describes no model, and holds no weights of Keras or Caffe")
            _refuse_recipe(recipe)
            return keras.read_h5(hdf5, input_shape, output)
    if start.startswith(b"PK"):
        with open_zip(path) as archive:
            if "config.json" not in archive.namelist():
                raise TimletError(_what_else_is_zipped(archive.namelist()))
            _refuse_recipe(recipe)
            return keras.read_archive(path, archive, input_shape, output)
    if start.startswith(b"\x08") or (path.suffix.lower() == ".onnx" and start[:1] in b"\x12\x1a\x3a" and start):
        _refuse_recipe(recipe)
        with needs_extra("onnx"):
            from timlet.interop.onnx.reading import read_onnx
        return read_onnx(path, input_shape, output)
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
    found = "empty" if not start else "TensorFlow Lite" if start[4:8] == b"TFL3" else "of no known kind"
    return f"this file is {found}; timlet imports Keras (.h5, .keras), ONNX, safetensors and Caffe's HDF5"
