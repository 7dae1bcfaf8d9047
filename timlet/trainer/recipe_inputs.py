"""Load a recipe's data, and take from it the shapes of the inputs that the recipe leaves open."""

import contextlib
from pathlib import Path
from typing import Any

from timlet.codec.codec import HeadSettings
from timlet.codec.encoding import Schema
from timlet.codec.routing import route
from timlet.codec.samples import ColumnNames, Input, Shape, input_shape_for
from timlet.codec.tables.table import Table
from timlet.datasets import Dataset, DataSettings
from timlet.datasets.sources import load_for
from timlet.errors import TimletError, at
from timlet.io.snapshot import Manifest
from timlet.layers.base import CostLayer
from timlet.network.graph import INPUT, layer_names
from timlet.network.manifest import NetworkSettings, parse
from timlet.settings import checked, spelled
from timlet.support.messages import option
from timlet.support.paths import PathLike
from timlet.trainer.data_arguments import SOURCES, DataChanges, as_settings


def recipe_data(
    recipe: PathLike, manifest: Manifest, data: Any, start: NetworkSettings | None = None
) -> tuple[Manifest, Any]:
    """The recipe with the shapes of its inputs filled in, and its data. What `data` says overrides [data].

    `start` has the settings of the network that it is fine-tuned from.
    """
    with at(f"{recipe}: [data]"):
        written = DataSettings.from_table(manifest.get("data", {})).starting_from(Path(recipe).expanduser().parent)
    if data is None or isinstance(data, SOURCES):
        data = DataChanges(as_settings(data)).applied_to(written)
        if not data.source:
            raise TimletError(f"{recipe}: say what to train on: {option('data')}, or `source` in [data]")
    table = manifest.get("network", {})
    if not isinstance(table, dict) or not (open_inputs := _without_shape(table)):
        return manifest, data
    with at(recipe):
        schema = _schema_of(manifest)
    data = data if isinstance(data, Dataset) else load_for(schema, data, DataSettings())
    options, split = data.settings or DataSettings(), data.train or data.reported()[1]
    is_routed = not schema.is_plain or isinstance(split.x, dict)
    samples = route(schema, split, options)[0] if is_routed else dict.fromkeys(schema.inputs, split.x)
    loaded = start.named_inputs() if start else {}
    shapes = {
        name: _shape_for(samples[name], options, None if spelled("encoding", given) else loaded.get(name))
        for name, given in open_inputs.items()
    }
    if (key := spelled("inputs", table)) is None:
        return manifest | {"network": table | {"input_shape": shapes[INPUT]}}, data
    inputs = {name: given | {"shape": shapes[name]} for name, given in open_inputs.items()}
    return manifest | {"network": table | {key: table[key] | inputs}}, data


def _without_shape(network: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The tables of a recipe's inputs that leave their shape to the data."""
    if spelled("input_shape", network):
        return {}
    inputs = network[key] if (key := spelled("inputs", network)) else {INPUT: network}
    named = inputs.items() if isinstance(inputs, dict) else ()
    return {name: given for name, given in named if isinstance(given, dict) and not spelled("shape", given)}


def _schema_of(manifest: Manifest) -> Schema:
    """What a recipe expects of its data. No network can be built from it yet, since it lacks shapes."""
    table = manifest.get("network", {})
    inputs = {}
    for name, given in (table[key] if (key := spelled("inputs", table)) else {INPUT: {}}).items():
        columns = given.get("columns") if isinstance(given, dict) else None
        inputs[name] = checked(f"[network]: inputs: {name}: columns", columns or (), ColumnNames)
    heads = table[key] if (key := spelled("heads", table)) else None
    settings, layers = parse(manifest | {"network": {"input_shape": (1,), "heads": heads}})
    named = settings.heads or {}
    costs = {
        name: layer
        for name, layer in zip(layer_names(layers, list(inputs)), layers, strict=True)
        if isinstance(layer, CostLayer)
    }
    labelled = [name for name, layer in costs.items() if layer.target_for((2,)).needs_labels]
    columns = {name: named.get(name, HeadSettings()).columns or () for name in labelled}
    is_plain = len(inputs) == 1 and len({*costs, *named}) <= 1 and not any([*inputs.values(), *columns.values()])
    return Schema(inputs, columns, {}, is_plain)


def _shape_for(x: Any, options: DataSettings, loaded: Input | None) -> Shape:
    """An input's shape. A table with the columns that loaded weights know is read as theirs was."""
    if loaded and loaded.encoding and loaded.encoding.columns and isinstance(x, Table):
        with contextlib.suppress(TimletError):
            x.check_has_inputs(loaded.encoding.columns)
            return loaded.shape
    return input_shape_for(x, options.channels_first)
