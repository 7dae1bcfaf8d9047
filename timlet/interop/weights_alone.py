"""Files that hold weights but no layers: safetensors from a PyTorch state_dict, and Caffe's HDF5.

A recipe gives the layers. Every array must find a place in them, and every place an array.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from timlet import io
from timlet import layers as L
from timlet.errors import TimletError, at
from timlet.interop.building.steps import Array, Imported, ImportedHead, ImportedInput, Step
from timlet.interop.containers import Hdf5
from timlet.io.snapshot import Manifest
from timlet.layers.base import Shape
from timlet.network import Network
from timlet.network.graph import Node, own_arrays
from timlet.network.manifest import NetworkSettings, build, parse
from timlet.settings import known_keys, spelled
from timlet.support.messages import option, say, shape_text
from timlet.support.paths import PathLike

MANIFEST_KEY = "timlet"
_EPSILON = 1e-5  # of batch norm, in both PyTorch and Caffe
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I8": "i1", "U8": "u1", "BOOL": "?"}
_POOLS = ("max_pool", "avg_pool")
_PYTORCH_SLOTS = {"running_mean": "mean", "running_var": "variance"}
Modules: TypeAlias = dict[str, dict[str, Array]]  # by the other framework's layer name: weight, bias, mean, variance

_THEIR_SLOTS = {"weights": "weight", "gamma": "weight", "beta": "bias"}


def from_safetensors(path: Path, recipe: PathLike | None) -> Imported:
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
        model = _fill_exactly(_own_network(saved, recipe), arrays, saved["network"].get("frozen") or ())
        model.settings["imported"] = saved["network"].get("imported")
        return model
    modules: Modules = defaultdict(dict)
    for name, values in sorted(arrays.items()):
        module, _, slot = name.rpartition(".")
        if slot != "num_batches_tracked":
            modules[module][_PYTORCH_SLOTS.get(slot, slot)] = values
    return _fill_channels_first(_network(recipe, "PyTorch"), modules)


def from_caffe(file: Hdf5, recipe: PathLike | None) -> Imported:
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
    return _fill_channels_first(_network(recipe, "Caffe"), modules)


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
        return Network.from_manifest(written | {"network": _overlaid(saved["network"], given)})


def _overlaid(saved: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The saved table of a network, an input or a head, with the keys that the recipe fixes."""
    table = saved | given
    if spelled(given.get("scaling"), ["standardize"]) and "scaling" in saved:
        table["scaling"] = saved["scaling"]
    for key in {"inputs", "heads"} & saved.keys() & given.keys():
        entries = given[key] if isinstance(given[key], dict) else {name: {} for name in given[key]}
        table[key] = {
            name: _overlaid(saved[key].get(name, {}), entry if isinstance(entry, dict) else {"shape": entry})
            for name, entry in entries.items()
        }
    return table


def _network(recipe: PathLike | None, maker: str) -> Network:
    """Keys that the recipe leaves out mean what they mean to the weights' maker, where its defaults are not ours."""
    if recipe is None:
        raise TimletError(f"this file holds weights alone; give the layers with {option('recipe')}")
    manifest = io.read_recipe(recipe)
    with at(recipe):
        (_, written), tables = parse(manifest), manifest["layer"]
        notes = _fill_in(tables, [_defaults(layer.table(), maker) for layer in written], maker)
        nodes, _ = build(*parse(manifest))  # which work out what "same" pads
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


def _fill_exactly(network: Network, arrays: Mapping[str, Array], frozen: Collection[str]) -> Imported:
    """The network with arrays that have timlet's own names and layouts."""
    if missing := [name for name in network.parameters if name not in arrays]:
        raise TimletError(f"the file has no {', '.join(missing)}")
    by_layer = {node.name: {slot: arrays[f"{node.owner}/{slot}"] for slot in _slots(node)} for node in network.nodes}
    return _imported(network, by_layer, frozen)


def _fill_channels_first(network: Network, modules: Modules) -> Imported:
    """The network with the arrays of a framework that has its channels first."""
    shapes = network.map_shapes()
    wanted = {node.name: _their_shapes(node, shapes[node.sources[0]]) for node in network.nodes if own_arrays(node)}
    chosen = _matched(wanted, modules)
    orders = {name: _channels_first(each.shape) for name, each in network.inputs.items()}
    arrays: Modules = defaultdict(dict)
    for node in network.nodes:
        for slot in _slots(node):
            values = chosen[node.owner][_THEIR_SLOTS.get(slot, slot)]
            arrays[node.name][slot] = _converted(node, slot, values, orders[node.sources[0]])
        orders[node.name] = _order_after(node, [orders[source] for source in node.sources])
    if any(len(shapes[name]) == 1 and (np.diff(orders[name]) < 0).any() for name in network.heads):
        raise TimletError("the recipe's output is a flattened image, whose order would differ; end before the flatten")
    return replace(_imported(network, arrays), has_pytorch_order=True)


def _slots(node: Node) -> dict[str, Shape]:
    return {slot: array.shape for slot, array in {**node.spec.parameters, **node.spec.statistics}.items()}


def _their_shapes(node: Node, x: Shape) -> dict[str, Shape]:
    shapes = {_THEIR_SLOTS.get(slot, slot): shape for slot, shape in _slots(node).items()}
    if isinstance(node.layer, L.Dense):
        shapes["weight"] = (node.layer.units, prod(x))
    elif isinstance(node.layer, L.Conv2D | L.DepthwiseConv2D):
        channels = 1 if isinstance(node.layer, L.DepthwiseConv2D) else x[-1]
        shapes["weight"] = (node.spec.output[-1], channels, *shapes["weight"][: len(x) - 1])
    elif not isinstance(node.layer, L.BatchNorm | L.LayerNorm):
        raise TimletError(f"{node.name}: it is not known how the weights of a {node.layer.type} layer are laid out")
    return shapes


def _matched(wanted: dict[str, dict[str, Shape]], modules: Modules) -> Modules:
    """By name, or else by shapes that only one layer and only one module have."""
    held = {name: {slot: values.shape for slot, values in arrays.items()} for name, arrays in modules.items()}
    matches = {}
    for name, shapes in wanted.items():
        alike = [module for module in held if held[module] == shapes]
        if name in alike:
            matches[name] = name
        elif len(alike) == 1 and list(wanted.values()).count(shapes) == 1:
            matches[name] = alike[0]
    sides = {
        "the recipe's layers": {name: shapes for name, shapes in wanted.items() if name not in matches},
        "the file's": {name: shapes for name, shapes in held.items() if name not in matches.values()},
    }
    if any(sides.values()):
        listed = "; and of ".join(f"{side}: {_described(left) or 'none'}" for side, left in sides.items())
        raise TimletError(f"layers are matched by name or by distinct shapes, which leaves over, of {listed}")
    return {name: modules[module] for name, module in matches.items()}


def _described(layers: dict[str, dict[str, Shape]]) -> str:
    arrays = {
        name: ", ".join(f"{slot} {shape_text(s)}" for slot, s in shapes.items()) for name, shapes in layers.items()
    }
    return ", ".join(f"{name} ({text})" for name, text in arrays.items())


def _converted(node: Node, slot: str, values: Array, order: Array) -> Array:
    if values.dtype.kind != "f":
        raise TimletError(f"{node.name}: its weights are quantised")
    if isinstance(node.layer, L.Dense):
        return values.T[order.ravel()].reshape(_slots(node)[slot]) if slot == "weights" else values
    if isinstance(node.layer, L.Conv2D | L.DepthwiseConv2D):
        return np.moveaxis(values, (0, 1), (-1, -2)).reshape(_slots(node)[slot]) if slot == "weights" else values
    return values[order] if order.ndim == 1 else values


def _order_after(node: Node, orders: list[Array]) -> Array:
    """Where the other framework holds each value of the layer's output."""
    shape, order = node.spec.output, orders[0]
    if len(shape) == 1 and isinstance(node.layer, L.Concat):
        starts = np.cumsum([0, *map(len, orders)])
        return np.concatenate([part + start for part, start in zip(orders, starts, strict=False)])
    if len(shape) == 1 and (node.spec.view or (order.ndim == 1 and not isinstance(node.layer, L.Dense))):
        if all(np.array_equal(order, other) for other in orders):
            return order.ravel()
    elif not (node.spec.view or isinstance(node.layer, L.Permute)):
        return _channels_first(shape)
    elif node.spec.view and np.array_equal(order.reshape(shape), _channels_first(shape)):
        return order.reshape(shape)
    raise TimletError(f"{node.name}: this {node.layer.type} means something else with channels first; import ONNX")


def _channels_first(shape: Shape) -> Array:
    return np.moveaxis(np.arange(prod(shape)).reshape(shape[-1], *shape[:-1]), 0, -1)


def _imported(network: Network, arrays: Modules, frozen: Collection[str] = ()) -> Imported:
    """A recipe's network, with each layer's arrays by slot."""
    codec, settings = network.codec.settled(), network.settings
    steps = {name: Step(None, each.shape) for name, each in codec.inputs.items()}
    for node in network.nodes:
        first, *others = (steps[source] for source in node.sources)
        steps[node.name] = step = first.then(replace(node.layer, weights_of=None), *others, arrays=arrays[node.name])
        step.origin, step.frozen = node.owner, node.owner in frozen
    inputs = {name: ImportedInput(steps[name], each) for name, each in codec.inputs.items()}
    heads = {name: ImportedHead(steps[name], settings=head.settings()) for name, head in codec.heads.items()}
    kept = {"name": settings.name, "seed": settings.seed, "encoding": settings.encoding}
    return Imported(inputs, heads, is_ours=True, is_recipe=True, settings=kept)
