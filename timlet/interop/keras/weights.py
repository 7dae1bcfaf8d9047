"""Which arrays of a file belong to which Keras layer."""

import re
from collections import defaultdict
from typing import NamedTuple, TypeAlias

from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.containers import Hdf5
from timlet.interop.keras.config import CELLS, MODELS, KerasLayer

Paths: TypeAlias = dict[KerasLayer, dict[str, str]]  # for each layer, where in the file each of its slots is

_NEVER_TRAINED = ("moving_mean", "moving_variance", "mean", "variance", "count")
_MASKING = ["mask", "threshold"]
_OF_PRUNING = (*_MASKING, "pruning_step")
_BACKWARD = "backward_"
_FOLDER = "layers"
_OLD_FOLDER = "_layer_checkpoint_dependencies"  # up to Keras 2.14


def slots(layer: KerasLayer) -> list[str]:
    """A layer's arrays, in the order in which Keras saves them."""
    config = layer.config
    bias = ["bias"] if config.get("use_bias", True) else []
    affine = [slot for slot, key in (("gamma", "scale"), ("beta", "center")) if config.get(key, True)]
    match re.sub(r"\dD", "", layer.kind).removeprefix("TimeDistributed "):
        case "LSTM" | "GRU" | "SimpleRNN":
            return ["kernel", "recurrent_kernel", *bias]
        case "Bidirectional LSTM" | "Bidirectional GRU" | "Bidirectional SimpleRNN":
            return [way + slot for way in ("", _BACKWARD) for slot in ("kernel", "recurrent_kernel", *bias)]
        case "Embedding":
            return ["embeddings"]
        case "Dense" | "Conv" | "ConvTranspose" | "DepthwiseConv":
            return ["kernel", *bias]
        case "SeparableConv":
            return ["depthwise_kernel", "pointwise_kernel", *bias]
        case "BatchNormalization" | "BatchNormalizationV1" | "SyncBatchNormalization":
            return [*affine, "moving_mean", "moving_variance"]
        case "LayerNormalization" | "GroupNormalization":
            return affine
        case "MultiHeadAttention":
            return [f"{part}/{slot}" for part in ("query", "key", "value", "output") for slot in ("kernel", *bias)]
        case "PReLU":
            return ["alpha"]
        case "Normalization" if config.get("mean") is None:
            return ["mean", "variance", "count"]
    return []


def read(layer: KerasLayer, file: Hdf5, paths: dict[str, str]) -> dict[str, Array]:
    arrays = {slot: file.array(paths[slot]) for slot in slots(layer)}
    if any(values.dtype.kind != "f" for slot, values in arrays.items() if slot != "count"):
        raise TimletError("its weights are quantised")
    if masked := _masked_slot(layer):  # the wrapper applies its mask at each call, so the saved values may lack it
        arrays[masked] = arrays[masked] * file.array(paths["mask"])
    return arrays


def _masked_slot(layer: KerasLayer) -> str | None:
    if not layer.is_pruned or layer.kind.startswith("Depthwise"):
        return None
    return next((slot for slot in slots(layer) if slot in ("kernel", "pointwise_kernel")), None)


def are_by_class(file: Hdf5) -> bool:
    is_by_name = "layer_names" in file.items[""].attrs or "model_weights" in file.items
    return not is_by_name and any(path.partition("/")[0] in (_FOLDER, _OLD_FOLDER) for path in file.items)


def by_class(model: KerasLayer, file: Hdf5, version: int) -> Paths:
    """A .keras or .weights.h5 file names a layer's group after its class, numbered among its like.

    A layer that several models share is saved only with the first of them.
    """
    paths: Paths = {}
    folder = _OLD_FOLDER if any(path.startswith(_OLD_FOLDER) for path in file.items) else _FOLDER
    firsts = set({(layer.class_name, layer.name): layer for layer in reversed(list(model.walk()))}.values())
    earlier: dict[tuple[str, str], list[KerasLayer]] = defaultdict(list)

    def place(layer: KerasLayer, group: str | None) -> None:
        twins = earlier[layer.class_name, layer.name]
        if group is not None and (found := _in_group(layer, file, group)):
            paths[layer] = found
        elif len(saved := {tuple(paths[twin].items()) for twin in twins if twin in paths}) == 1:
            paths[layer] = dict(saved.pop())
        twins.append(layer)
        groups = {} if group is None else _inner_groups(layer, file, group + folder, version, firsts)
        for inner in layer.layers:
            place(inner, groups.get(inner))

    place(model, "")
    return paths


def _inner_groups(
    model: KerasLayer, file: Hdf5, folder: str, version: int, firsts: set[KerasLayer]
) -> dict[KerasLayer, str]:
    """`firsts` are the layers whose class and name no earlier one has."""
    groups: dict[KerasLayer, str] = {}
    for stem, alike in _by_stem(model.layers).items():
        start = f"{folder}/{stem}"
        names = [f"{start}_{number}" if number else start for number in range(2 * len(alike))]
        if version < 3:  # each saved layer has a group, but which numbers are passed over depends on the release
            names = [name for name in names if name in file.items]
            alike = [layer for layer in alike if layer in firsts or len(names) == len(alike)]
            if len(names) != len(alike):
                continue
        groups |= {layer: f"{name}/" for layer, name in zip(alike, names, strict=False)}
    return groups


def _by_stem(layers: list[KerasLayer]) -> dict[str, list[KerasLayer]]:
    """Those that have weights or may hold some, by their class's name in snake case."""
    found = defaultdict(list)
    for layer in layers:
        found[re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", layer.class_name).lower()].append(layer)
    return {stem: alike for stem, alike in found.items() if any(slots(layer) or layer.layers for layer in alike)}


def _in_group(layer: KerasLayer, file: Hdf5, group: str) -> dict[str, str]:
    if layer.kind == "MultiHeadAttention":
        return _in_projections(layer, file, group)
    if layer.kind.split()[-1] in CELLS:
        return _in_cells(layer, file, group)
    is_wrapped = layer.is_pruned or layer.class_name == "TimeDistributed"
    folder = f"{group}layer/vars" if is_wrapped else f"{group}vars"
    if f"{folder}/0" not in file.items:
        return {}
    found = {slot: f"{folder}/{number}" for number, slot in enumerate(slots(layer))}
    if _masked_slot(layer):
        found["mask"] = f"{group}vars/{len(file.items[f'{group}vars']) - len(_OF_PRUNING)}"
    return found


def _in_cells(layer: KerasLayer, file: Hdf5, group: str) -> dict[str, str]:
    ways = ("forward_layer/", "backward_layer/") if layer.class_name == "Bidirectional" else ("",)
    paths = [f"{group}{way}cell/vars/{number}" for way in ways for number in range(len(slots(layer)) // len(ways))]
    return dict(zip(slots(layer), paths, strict=True)) if all(path in file.items for path in paths) else {}


def _in_projections(layer: KerasLayer, file: Hdf5, group: str) -> dict[str, str]:
    """Each projection is a layer of its own. Keras 2 starts their names with an underscore."""
    start = group + "_" * (f"{group}_query_dense" in file.items)
    places = {"/kernel": "_dense/vars/0", "/bias": "_dense/vars/1"}
    found = {slot: start + re.sub("/.*", lambda end: places[end[0]], slot) for slot in slots(layer)}
    return found if all(path in file.items for path in found.values()) else {}


class _Weight(NamedTuple):
    layer: KerasLayer
    slot: str

    @property
    def owner(self) -> str:
        """The name that its own name should hold, before the slot."""
        return self.layer.name if self.slot in _OF_PRUNING else self.layer.config.get("name", "")


def by_name(model: KerasLayer, file: Hdf5, version: int) -> Paths:
    """An .h5 file has a group for each outermost layer. A layer is left out if its group is not as expected."""
    paths: Paths = defaultdict(dict)
    for outer, group in _groups(model, file).items():
        names = _listed(file, group, "weight_names")
        trained, others = _in_saved_order(outer, version)
        wanted = trained + others
        # Keras goes by order alone, but that depends on which models were frozen, and not every file says so.
        if sorted(map(_owner, names)) == sorted(weight.owner for weight in wanted):
            names, wanted = sorted(names, key=_owner), sorted(wanted, key=lambda weight: weight.owner)
        parts = [weight.slot.removeprefix(_BACKWARD) for weight in wanted]
        if len(names) == len(wanted) and all(part in name for part, name in zip(parts, names, strict=True)):
            for (layer, slot), name in zip(wanted, names, strict=True):
                paths[layer][slot] = f"{group}/{name}"
    return dict(paths)


def _owner(name: str) -> str:
    return name.rpartition("/")[0].rpartition("/")[2]


def _groups(model: KerasLayer, file: Hdf5) -> dict[KerasLayer, str]:
    if "model_weights" in file.items:
        return {layer: f"model_weights/{layer.name}" for layer in model.layers}
    if not (saved := [name for name in _listed(file, "", "layer_names") if _listed(file, name, "weight_names")]):
        raise TimletError("the file describes a model, but holds no weights")
    if set(saved) <= {layer.name for layer in model.layers}:
        return {layer: layer.name for layer in model.layers}
    # Weights alone may be of another build of the model, whose layers had other numbers in their names.
    layers = [layer for layer in model.layers if any(map(_saved_slots, layer.walk()))]
    if len(layers) != len(saved):
        raise TimletError(f"the file has weights for {len(saved)} layers, but the model has {len(layers)} with weights")
    return dict(zip(layers, saved, strict=True))


def _saved_slots(layer: KerasLayer) -> list[str]:
    return slots(layer) + _MASKING * bool(_masked_slot(layer)) + ["pruning_step"] * layer.is_pruned


def _in_saved_order(layer: KerasLayer, version: int, is_outer: bool = True) -> tuple[list[_Weight], list[_Weight]]:
    """The weights that train, and the others. In Keras 3 a frozen model further in has no say in that."""
    if layer.kind not in MODELS:
        own = [_Weight(layer, slot) for slot in _saved_slots(layer)]
        trained = [weight for weight in own if layer.trainable and weight.slot not in _NEVER_TRAINED + _OF_PRUNING]
        return trained, own[len(trained) :]
    if version >= 3 and is_outer and not layer.trainable:
        return [], [_Weight(inner, slot) for inner in layer.walk() for slot in _saved_slots(inner)]
    parts = [_in_saved_order(inner, version, is_outer=False) for inner in layer.layers]
    trained, others = ([weight for part in parts for weight in part[side]] for side in (0, 1))
    return (trained, others) if layer.trainable or version >= 3 else ([], trained + others)


def _listed(file: Hdf5, group: str, key: str) -> list[str]:
    """A long list is split over numbered attributes."""
    attributes = file.items[group].attrs if group in file.items else {}
    parts = sorted((part for part in attributes if part.startswith(key)), key=lambda part: (len(part), part))
    return [name.decode() if isinstance(name, bytes) else name for part in parts for name in attributes[part]]
