"""Which arrays of a file belong to which Keras layer."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

from timlet.errors import TimletError
from timlet.interop.containers import Hdf5
from timlet.interop.keras.config import MODELS, KerasLayer

Paths: TypeAlias = dict[KerasLayer, dict[str, str]]  # for each layer, where in the file each of its slots is

_NEVER_TRAINED = ("moving_mean", "moving_variance", "mean", "variance", "count")


def slots(layer: KerasLayer) -> list[str]:
    """A layer's arrays, in the order in which Keras saves them."""
    config = layer.config
    bias = ["bias"] if config.get("use_bias", True) else []
    affine = [slot for slot, key in (("gamma", "scale"), ("beta", "center")) if config.get(key, True)]
    match re.sub(r"\dD", "", layer.kind):
        case "Dense" | "Conv" | "ConvTranspose" | "DepthwiseConv":
            return ["kernel", *bias]
        case "SeparableConv":
            return ["depthwise_kernel", "pointwise_kernel", *bias]
        case "BatchNormalization" | "BatchNormalizationV1" | "SyncBatchNormalization":
            return [*affine, "moving_mean", "moving_variance"]
        case "LayerNormalization":
            return affine
        case "PReLU":
            return ["alpha"]
        case "Normalization" if config.get("mean") is None:
            return ["mean", "variance", "count"]
    return []


def in_archive(model: KerasLayer, folder: str = "") -> Paths:
    """A .keras file names a layer's group after its class, numbered among its like."""
    paths: Paths = {}
    seen: Counter[str] = Counter()
    for layer in model.layers:
        stem = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer.kind).lower()
        group = f"{folder}layers/{stem}" + (f"_{seen[stem]}" if seen[stem] else "")
        seen[stem] += 1
        paths[layer] = {slot: f"{group}/vars/{number}" for number, slot in enumerate(slots(layer))}
        paths |= in_archive(layer, f"{group}/")
    return paths


def in_h5(model: KerasLayer, file: Hdf5, version: int) -> Paths:
    """An .h5 file has a group for each outermost layer. A layer is left out if its group is not as expected."""
    paths: Paths = {}
    for outer in model.layers:
        group = f"model_weights/{outer.name}"
        names = _weight_names(file, group)
        leaves = list(_leaves(outer, version))
        wanted = [
            (leaf, slot, trains and slot not in _NEVER_TRAINED) for leaf, trains in leaves for slot in slots(leaf)
        ]
        wanted.sort(key=lambda entry: not entry[2])  # all that trains comes first, across a whole nested model
        if len(names) == len(wanted) and all(slot in name for (_, slot, _), name in zip(wanted, names, strict=True)):
            paths |= {leaf: {} for leaf, _ in leaves}
            for (leaf, slot, _), name in zip(wanted, names, strict=True):
                paths[leaf][slot] = f"{group}/{name}"
    return paths


def _leaves(layer: KerasLayer, version: int, may_train: bool = True) -> Iterator[tuple[KerasLayer, bool]]:
    trains = may_train and layer.config.get("trainable", True)
    if layer.kind not in MODELS:
        yield layer, trains
    for inner in layer.layers:
        yield from _leaves(inner, version, trains or version < 3)


def _weight_names(file: Hdf5, group: str) -> list[str]:
    if "model_weights" not in file.items:
        raise TimletError("the file describes a model, but holds no weights")
    attributes = file.items[group].attrs if group in file.items else {}
    parts = sorted((key for key in attributes if key.startswith("weight_names")), key=lambda key: (len(key), key))
    return [name.decode() if isinstance(name, bytes) else name for key in parts for name in attributes[key]]
