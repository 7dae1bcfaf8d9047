"""Files that hold weights but no layers: safetensors from a PyTorch state_dict, and Caffe's HDF5."""

import json
import re
from collections import defaultdict
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from timlet import io
from timlet.errors import TimletError, at
from timlet.interop.building.steps import Array, Draft
from timlet.interop.containers import Hdf5
from timlet.interop.filling import Modules, fill_channels_first, fill_exactly
from timlet.io.snapshot import Manifest
from timlet.network import Network
from timlet.network.graph import connect
from timlet.network.manifest import NetworkSettings, parse
from timlet.settings import known_keys, spelled
from timlet.support.messages import say
from timlet.support.paths import PathLike

MANIFEST_KEY = "timlet"
_EPSILON = 1e-5  # of batch norm, in both PyTorch and Caffe
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I8": "i1", "U8": "u1", "BOOL": "?"}
_POOLS = ("max_pool", "avg_pool")
_PYTORCH_SLOTS = {"running_mean": "mean", "running_var": "variance"}


def from_safetensors(path: Path, recipe: PathLike | None) -> Draft:
    import safetensors

    content = path.read_bytes()
    try:
        entries = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise TimletError(f"the safetensors file is cut short or damaged: {error}") from error
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])  # `safe_open` would map the file
    manifest = (header.get("__metadata__") or {}).get(MANIFEST_KEY)
    del content
    arrays = {name: _array(name, entry) for name, entry in entries}  # its NumPy reader lacks bfloat16
    if manifest:
        saved = json.loads(manifest)
        draft = fill_exactly(_own_network(saved, recipe), arrays)
        draft.settings |= {key: saved["network"].get(key) for key in ("frozen", "imported")}
        return draft
    modules: Modules = defaultdict(dict)
    for name, values in sorted(arrays.items()):
        module, _, slot = name.rpartition(".")
        if slot != "num_batches_tracked":
            modules[module][_PYTORCH_SLOTS.get(slot, slot)] = values
    return fill_channels_first(_network(recipe, "PyTorch"), modules)


def from_caffe(file: Hdf5, recipe: PathLike | None) -> Draft:
    blobs: dict[str, dict[int, Array]] = defaultdict(dict)
    for path, item in file.items.items():
        if (match := re.fullmatch(r"data/(.+)/(\d+)", path)) and hasattr(item, "dtype"):
            blobs[match[1]][int(match[2])] = file.array(path)
    modules: Modules = {}
    for name, arrays in blobs.items():
        if len(arrays) == 3:  # BatchNorm keeps sums, and what to divide them by
            share = 1 / arrays[2].item() if arrays[2].item() else 0.0
            modules[name] = {"mean": arrays[0] * share, "variance": arrays[1] * share}
        else:
            modules[name] = {("weight", "bias")[place]: values for place, values in arrays.items()}
    for name in [name for name in modules if "mean" in modules[name]]:  # its gamma and beta are in a Scale layer
        if scale := next(
            (n for n in (name.replace("bn", "scale"), f"{name}/scale") if n != name and n in modules), None
        ):
            modules[name] |= modules.pop(scale)
    return fill_channels_first(_network(recipe, "Caffe"), modules)


def _array(name: str, entry: dict[str, Any]) -> Array:
    if entry["dtype"] == "BF16":  # the upper half of a float32
        return (np.frombuffer(entry["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])
    if entry["dtype"] not in _DTYPES:
        raise TimletError(f"the array {name!r} is of the unsupported type {entry['dtype']}")
    return np.frombuffer(entry["data"], _DTYPES[entry["dtype"]]).reshape(entry["shape"])


def _own_network(saved: Manifest, recipe: PathLike | None) -> Network:
    """What training learned, such as the scaling, comes from the file wherever the recipe leaves it open."""
    if recipe is None:
        return Network.from_manifest(saved)
    written = io.read_recipe(recipe)
    with at(recipe):
        given = known_keys(written.get("network", {}), [field.name for field in fields(NetworkSettings)])
        if spelled(given.get("scaling"), ["standardize"]):
            del given["scaling"]
        return Network.from_manifest(written | {"network": saved["network"] | given})


def _network(recipe: PathLike | None, maker: str) -> Network:
    """Keys that the recipe leaves out mean what they mean to the weights' maker, where its defaults are not ours."""
    if recipe is None:
        raise TimletError("this file holds weights alone; give the layers with --recipe")
    manifest = io.read_recipe(recipe)
    with at(recipe):
        (settings, written), tables = parse(manifest), manifest["layer"]
        notes = _fill_in(tables, [_defaults(layer.table(), maker) for layer in written], maker)
        nodes = connect(parse(manifest)[1], settings.input_shape)  # which work out what "same" pads
        for layer, node in zip(written, nodes, strict=True):
            if layer.table().get("padding") == "same" and _is_ambiguous(keys := node.layer.table(), maker):
                raise TimletError(
                    f'{node.name}: "same" pads {list(keys["padding"])} at this stride, but {maker} pads both sides '
                    "alike, whatever the stride; write the model's own padding as a number, and any ceil_mode"
                )
        notes |= _fill_in(tables, [_padding_defaults(node.layer.table()) for node in nodes], maker)
        network = Network.from_manifest(manifest)
    for note in notes.values():
        say(note)
    return network


def _fill_in(tables: list[dict[str, Any]], defaults: list[dict[str, object]], maker: str) -> dict[str, str]:
    """Give each table the defaults that it leaves open. Returns a note for each key."""
    notes = {}
    for table, values in zip(tables, defaults, strict=True):
        for key, value in values.items():
            if not spelled(key, table):
                table[key] = value
                notes[key] = f"Where the recipe gives no {key}, it is {str(value).lower()}, as in {maker}."
    return notes


def _defaults(layer: dict[str, Any], maker: str) -> dict[str, object]:
    if layer["type"] in _POOLS and maker == "Caffe" and layer["padding"] != "same":
        return {"ceil_mode": True}
    return {"epsilon": _EPSILON} if layer["type"] == "batch_norm" else {}


def _padding_defaults(layer: dict[str, Any]) -> dict[str, object]:
    """Both makers pad evenly, and count those pads in an average."""
    pads = layer["padding"] if layer["type"] == "avg_pool" else ()
    return {"count_padding": True} if any(pads) and pads[::2] == pads[1::2] else {}


def _is_ambiguous(layer: dict[str, Any], maker: str) -> bool:
    """Whether "same" differs from half the window on each side, which is what the maker's users mean by it."""
    pads, is_pool = layer["padding"], layer["type"] in _POOLS
    if max(layer["stride"]) == 1 or (is_pool and maker == "Caffe" and not any(pads[::2])):  # as its overhang does
        return False
    sizes = zip(layer["size" if is_pool else "kernel"], layer.get("dilation", (1, 1)), strict=True)
    halves = [(size - 1) * dilation // 2 for size, dilation in sizes]
    return not list(pads[::2]) == list(pads[1::2]) == halves
